"""Writing and reading a report's files: JSON, CSV, HTML, and a PNG of its examples."""

import json
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.utils import make_grid

from datamodules.batches import to_model_range, to_pixels
from datamodules.images import read_image
from datamodules.utils.atomic import open_atomic
from lightning_modules.errors import RunError
from lightning_modules.evaluation.reporting.html import encode_png, render_html
from lightning_modules.evaluation.reporting.report import Example, Report
from lightning_modules.evaluation.reporting.schema import StoredReport, serialize_report
from lightning_modules.evaluation.reporting.table_formats import format_csv
from lightning_modules.training.file_names import find_unused_name

log = logging.getLogger(__name__)

SUFFIXES = (".json", ".csv", ".html", ".png")


def write_report(report: Report, path: Path) -> None:
    """Write the report's files.

    Args:
        report: The report.
        path: The files' path without a suffix. A different report at that path is renamed to `<path>-step-N`.

    Raises:
        RunError: If a file that is not part of a report would be overwritten.
    """
    # The JSON file is written first, because it identifies the others as parts of a report.
    contents = {
        ".json": (json.dumps(serialize_report(report), indent=2, allow_nan=False) + "\n").encode(),
        ".csv": format_csv(report.by_label).encode(),
        ".html": render_html(report).encode(),
    }
    if report.examples:
        contents[".png"] = encode_png(_tile_examples(report.examples))
    files = {path.with_suffix(suffix): content for suffix, content in contents.items()}
    if any(file.exists() and file.read_bytes() != content for file, content in files.items()):
        _rename_previous_report(path)
    for file, content in files.items():
        with open_atomic(file) as stream:
            stream.write(content)


def check_report_path(path: Path) -> int | None:
    """Check that a report can be written to `path`, which has no suffix.

    Returns:
        The training step of the report that is already there, or None.

    Raises:
        RunError: If a file that is not part of a report has one of the report's file names.
    """
    if report := read_report(path.with_suffix(".json")):
        return int(report["step"])
    existing_files = _list_existing_files(path)
    if existing_files:
        raise RunError(
            f"{existing_files[0]} was not written by this project, so it is not replaced. Choose another --output."
        )
    return None


def read_report(file: Path) -> StoredReport | None:
    """Return the content of a report's JSON file, or None if `file` is unreadable or is not a report."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        report = json.loads(file.read_text(encoding="utf-8"))
        if isinstance(report["step"], int) and all("floor" in score for score in dict(report["scores"]).values()):
            return report
    return None


def read_examples(file: Path, report: StoredReport) -> list[Example]:
    """Return the examples of `report`, whose images are in the PNG file next to its JSON `file`.

    Raises:
        RunError: If the report lists no examples, or the PNG file is missing.
    """
    entries = report.get("examples")
    image_file = file.with_suffix(".png")
    if not (entries and image_file.is_file()):
        raise RunError(f"{file} has no example images in {image_file.name}. Run `test` again to write them.")
    rows = to_model_range(torch.from_numpy(np.array(read_image(image_file)))).chunk(len(entries), 1)
    return [
        Example(entry["name"], entry["request"], torch.stack(row.split(row.shape[1], 2)))
        for entry, row in zip(entries, rows, strict=True)
    ]


def _tile_examples(examples: list[Example]) -> Image.Image:
    """Tile one row per example, at full size and with no padding or captions, so that `read_examples` can split it."""
    grid = make_grid(torch.cat([example.images for example in examples]), nrow=len(examples[0].images), padding=0)
    return Image.fromarray(to_pixels(grid).numpy())


def _rename_previous_report(path: Path) -> None:
    step = check_report_path(path)
    new_path = find_unused_name(path.with_name(f"{path.name}-step-{step}"), SUFFIXES)
    for file in reversed(_list_existing_files(path)):  # the JSON file last
        file.rename(new_path.with_suffix(file.suffix))
    log.info(f"The previous report was renamed to {new_path}.html.")


def _list_existing_files(path: Path) -> list[Path]:
    return [file for file in map(path.with_suffix, SUFFIXES) if file.exists()]
