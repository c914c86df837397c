"""Reading JSON Lines, Parquet and WebDataset shards as tables."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.files import SYSTEM_PREFIXES
from datamodules.images import IMAGE_SUFFIXES
from datamodules.manifests.columns import Column, create_encoder
from datamodules.manifests.manifest import format_table_location
from datamodules.manifests.options import ROLE_COLUMNS
from datamodules.manifests.tables import Table, choose_path_column, find_column, read_lines, read_text_table
from datamodules.utils.archives import UNNAMED_IMAGE_SUFFIX, ParquetArchive, open_archive
from datamodules.utils.errors import DataError, summarize_error

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

Record = dict[str, Any]


def read_table(path: Path, path_column: str | None = None) -> Table:
    """Read a table in the format that its suffix gives: JSON Lines, Parquet, a WebDataset shard, or else text.

    Args:
        path: The table's file.
        path_column: The name of the column of images. By default, the only such column.

    Raises:
        DataError: If the file is malformed, or its column of images is missing or ambiguous.
    """
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(path, path_column)
    if suffix == ".tar":
        return _read_webdataset(path, path_column)
    if suffix in JSON_LINES_SUFFIXES:
        lines = ((number, line) for number, line in enumerate(read_lines(path), 1) if line.strip())
        records = ((number, _parse_record(line, path, number)) for number, line in lines)
        return _create_table(path, *_encode_records(records), path_column)
    return read_text_table(path, path_column)


def _parse_record(text: str | bytes, path: Path, line_number: int) -> Record:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        location = format_table_location(path, line_number)
        raise DataError(f"{location}: invalid JSON ({summarize_error(error)}). Write one object per line.") from error
    if not isinstance(record, dict):
        raise DataError(f"{format_table_location(path, line_number)}: expected a JSON object, with a key per column.")
    return record


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=str)
    return str(value)


def _encode_records(records: Iterable[tuple[int, Record]]) -> tuple[dict[str, Column], Sequence[int]]:
    """Return the columns by name, with "" where a record lacks a key, and the line numbers."""
    line_numbers = array("I")
    code_by_value = create_encoder()
    blank_code = code_by_value[""]
    codes_by_name: defaultdict[str, array[int]] = defaultdict(lambda: array("I"))
    for row, (line_number, record) in enumerate(records):
        line_numbers.append(line_number)
        for name, value in record.items():
            codes = codes_by_name[name]
            if len(codes) < row:
                codes.extend(repeat(blank_code, row - len(codes)))
            codes.append(code_by_value[_format_cell(value)])
    values = list(code_by_value)
    columns = {}
    for name, codes in codes_by_name.items():
        codes.extend(repeat(blank_code, len(line_numbers) - len(codes)))
        columns[name] = Column.from_codes(values, np.asarray(codes))
    return columns, line_numbers


def _create_table(
    path: Path, columns: dict[str, Column], line_numbers: Sequence[int], path_column: str | None
) -> Table:
    if not line_numbers:
        raise DataError(f"{path} has no rows.")
    image_suffixes = (*IMAGE_SUFFIXES, UNNAMED_IMAGE_SUFFIX)
    candidates = [name for name, column in columns.items() if max(column.values[:2]).lower().endswith(image_suffixes)]
    names = list(columns)
    image_name = names.pop(find_column(path, names, path_column or choose_path_column(path, candidates), "path"))
    table = Table(path, names, [columns[name] for name in names], line_numbers, columns[image_name].to_list())
    if path.suffix.lower() == ".tar":
        table.embedded_names = table.images
    elif path.suffix.lower() == ".parquet":
        table.embedded_names = cast(ParquetArchive, open_archive(path)).original_names.get(image_name, [])
    return table


def _read_parquet(path: Path, path_column: str | None) -> Table:
    """Read all columns except the bytes of embedded images. Hugging Face's class indices become class names."""
    archive = cast(ParquetArchive, open_archive(path))
    columns = {name: Column.from_texts(archive.list_column_members(name)) for name in archive.original_names}
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
            for name in schema.names:
                if name not in columns:
                    columns[name] = _encode_arrow_column(file.read([name]).column(0), features.get(name))
            row_count = file.metadata.num_rows
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} cannot be read: {summarize_error(error)}") from error
    return _create_table(path, columns, range(1, row_count + 1), path_column)


def _encode_arrow_column(cells: Any, feature: object) -> Column:
    if pa.types.is_nested(cells.type) or pa.types.is_dictionary(cells.type) or pa.types.is_null(cells.type):
        return Column.from_texts(map(_format_cell, cells.to_pylist()))
    encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
    values = encoded.dictionary.to_pylist()
    if isinstance(feature, dict) and "names" in feature:  # a ClassLabel, in which -1 means unlabeled
        name_by_index = dict(enumerate(feature["names"])) | {-1: None}
        values = [name_by_index.get(value, value) for value in values]
    return Column.from_codes(list(map(_format_cell, values)), encoded.indices.to_numpy())


def _read_webdataset(path: Path, path_column: str | None) -> Table:
    """Give each sample a row. Its columns are the keys of its JSON member, `cls`, and its images."""
    return _create_table(path, *_encode_records(enumerate(_iter_samples(path), 1)), path_column)


def _iter_samples(path: Path) -> Iterator[Record]:
    archive = open_archive(path)
    members_by_key: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for member in archive.list_members():
        file_name = member.rpartition("/")[2]
        extension = file_name.partition(".")[2]  # WebDataset's key ends at the first dot
        if not file_name.startswith(SYSTEM_PREFIXES):
            members_by_key[member.removesuffix(extension)][extension.lower()] = member
    for number, members in enumerate(members_by_key.values(), 1):
        # x.jpg is in the column "image", and x.mask.png is in the column "mask".
        images = {
            extension.rpartition(".")[0] or "image": member
            for extension, member in members.items()
            if member.lower().endswith(IMAGE_SUFFIXES)
        }
        if len(images) < sum(member.lower().endswith(IMAGE_SUFFIXES) for member in members.values()):
            raise DataError(
                f"{format_table_location(path, number)}: the sample has several images: {', '.join(members.values())}. "
                "Name the others like 0001.mask.png."
            )
        record = _parse_record(archive.read_member(members["json"]), path, number) if "json" in members else {}
        if "cls" in members:
            record["cls"] = archive.read_member(members["cls"]).decode(errors="replace").strip()
        if images:
            # The JSON may name the file that an image came from, which is not a member.
            yield {name: value for name, value in record.items() if name not in ROLE_COLUMNS["path"]} | images
