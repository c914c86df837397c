"""Writing a manifest as CSV, JSON Lines or Parquet, from which `read_manifest` restores the same samples."""

import codecs
import csv
import json
import re
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.manifests.columns import Column
from datamodules.manifests.manifest import LabelType, Manifest, derive_keys
from datamodules.manifests.options import KEY_COLUMN, ORDER_COLUMN
from datamodules.manifests.reading import PANDAS_INDEX_COLUMNS
from datamodules.manifests.tables import ESCAPED_PREFIXES, normalize_attribute_name
from datamodules.utils.atomic import open_atomic
from datamodules.utils.errors import DataError

MANIFEST_SUFFIXES = (".csv", ".jsonl", ".parquet")
NEGATIVE_NUMBER_PATTERN = re.compile(r"-\d+(\.\d+)?")


def check_manifest_path(path: Path) -> None:
    """Raise DataError unless `path` is a new file with one of MANIFEST_SUFFIXES."""
    if path.suffix.lower() not in MANIFEST_SUFFIXES:
        raise DataError(f"The manifest {path} must have one of the suffixes {', '.join(MANIFEST_SUFFIXES)}.")
    if path.exists():
        raise DataError(f"{path} already exists, and may have been edited. Remove it, or choose another name.")


def write_manifest(manifest: Manifest, label_type: LabelType, path: Path) -> None:
    """Write `manifest` to a new file at `path`, in the format that its suffix gives.

    Raises:
        DataError: If `path` is invalid, or the format cannot represent a name.
    """
    check_manifest_path(path)
    columns = _collect_columns(manifest, label_type)
    writers = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
    try:
        with open_atomic(path) as stream:
            writers[path.suffix.lower()](columns, stream)
    except UnicodeEncodeError as error:
        raise DataError(f"The name {error.object!a} is not UTF-8. Write a .jsonl manifest, or rename it.") from error
    except OSError as error:
        raise DataError(f"Cannot write the manifest {path}: {error.strerror}.") from error


def _collect_columns(manifest: Manifest, label_type: LabelType) -> dict[str, Column]:
    """Return the columns by name. Keys and positions are included only if they differ from the defaults."""
    cells = {
        "path": manifest.paths,
        "split": manifest.splits,
        "class" if label_type == "class" else "domain": manifest.classes,
        "mask": manifest.masks,
        "box": [" ".join(map(str, box or ())) for box in manifest.boxes] if any(manifest.boxes) else [],
    }
    if manifest.keys != derive_keys(manifest.paths, manifest.classes, label_type):
        cells[KEY_COLUMN] = manifest.keys
    if manifest.keys != sorted(manifest.keys):
        cells[ORDER_COLUMN] = list(map(str, range(len(manifest))))
    reserved_names = {"path", "split", "box", *PANDAS_INDEX_COLUMNS, *(["domain"] if label_type == "domain" else [])}
    for name in manifest.attributes:
        if normalize_attribute_name(name) in reserved_names:
            raise DataError(f"The label {name} has the name of one of a manifest's own columns. Rename it.")
    return {name: Column.from_texts(texts) for name, texts in cells.items() if texts} | manifest.attributes


def _write_csv(columns: dict[str, Column], stream: BinaryIO) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(stream), lineterminator="\n")
    writer.writerow(map(_escape_cell, columns))
    escaped_columns = (Column(list(map(_escape_cell, column.values)), column.codes) for column in columns.values())
    writer.writerows(zip(*(column.to_list() for column in escaped_columns), strict=True))


def _escape_cell(cell: str) -> str:
    if cell != cell.rstrip() or "\n" in cell or "\r" in cell:
        raise DataError(f"CSV would not keep the whitespace in {cell!r}. Write a .jsonl or .parquet manifest.")
    return f"'{cell}" if cell.startswith(ESCAPED_PREFIXES) and not NEGATIVE_NUMBER_PATTERN.fullmatch(cell) else cell


def _write_json_lines(columns: dict[str, Column], stream: BinaryIO) -> None:
    for cells in zip(*(column.to_list() for column in columns.values()), strict=True):
        stream.write(json.dumps(dict(zip(columns, cells, strict=True))).encode() + b"\n")


def _write_parquet(columns: dict[str, Column], stream: BinaryIO) -> None:
    arrays = {name: pa.array(column.values, pa.string()).take(column.codes) for name, column in columns.items()}
    pq.write_table(pa.table(arrays), stream)
