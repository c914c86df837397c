"""metrics.csv: one row for each logged step, however often the run was stopped."""

import csv
import io
import math
import shutil
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from datamodules.utils.atomic import open_atomic
from lightning_modules.training.file_names import find_unused_name

Row = dict[str, Any]


class MetricsCsvLogger(Logger):
    """Appends to a CSV file. Lightning's CSVLogger deletes an existing file, and writes a row for each call.

    No method holds the file in memory.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._columns = ["step"]
        self._last_row: Row = {}
        self._last_row_offset = 0  # in bytes

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing: config.yaml has them."""

    def drop_rows_after(self, step: int, keep_backup: bool = False) -> int:
        """Delete the rows after `step`, which the resumed run is about to write again.

        Args:
            step: The last step to keep.
            keep_backup: If there are later rows, first copy the file to metrics-to-step-N.csv.

        Returns:
            The highest step that the file had, or 0.
        """
        if not self.path.exists():
            return 0
        last_step = max(map(_parse_step, self._iterate_row_lines()), default=0)
        if keep_backup and last_step > step:
            backup = find_unused_name(self.path.with_name(f"{self.path.stem}-to-step-{last_step}"), [".csv"])
            shutil.copy(self.path, backup.with_suffix(".csv"))
        self._rewrite_file(line for line in self._iterate_row_lines() if _parse_step(line) <= step)
        return last_step

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Append a row, or extend the last one if it has the same `step`."""
        row: Row = {"step": step} | {name: f"{value:.7g}" for name, value in metrics.items()}
        if row.keys() - self._columns or not self.path.exists():
            self._rewrite_file(self._iterate_row_lines(), row)
        is_same_step = str(self._last_row.get("step")) == str(step)
        if is_same_step:
            row = self._last_row | row
        with self.path.open("r+b") as stream:
            self._last_row_offset = stream.seek(self._last_row_offset) if is_same_step else stream.seek(0, io.SEEK_END)
            stream.write(self._format_row(row))
            stream.truncate()
        self._last_row = row

    def _iterate_row_lines(self) -> Iterator[str]:
        return islice(_iterate_lines(self.path), 1, None)

    def _rewrite_file(self, row_lines: Iterable[str], required_columns: Iterable[str] = ()) -> None:
        """Replace the file's rows with `row_lines`, which have its present columns, and add the missing columns."""
        stored_columns = next(csv.reader(_iterate_lines(self.path)), [])
        self._columns = list(dict.fromkeys([*stored_columns, *self._columns, *required_columns]))
        ending = "," * (len(self._columns) - len(stored_columns)) + "\n"
        last_line = ""
        with open_atomic(self.path) as stream:
            stream.write(self._format_row({name: name for name in self._columns}))
            for line in row_lines:
                last_line = line + ending
                stream.write(last_line.encode())
            self._last_row_offset = stream.tell() - len(last_line.encode())
        self._last_row = next(csv.DictReader([last_line], self._columns), {})

    def _format_row(self, row: Row) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerow(row)
        return text.getvalue().encode()


def read_rows(path: Path) -> list[Row]:
    """Return the rows of a metrics.csv as strings; none if it is missing."""
    return list(csv.DictReader(_iterate_lines(path)))


def sample_rows(path: Path, max_count: int) -> list[Row]:
    """Like `read_rows`, but return at most `max_count` evenly spaced rows, besides those with a validation score."""
    stride = max(1, math.ceil(sum(1 for _ in _iterate_lines(path)) / max_count))
    reader = csv.reader(_iterate_lines(path))
    columns = next(reader, [])
    score_indices = [index for index, name in enumerate(columns) if name.startswith("val/")]
    return [
        dict(zip(columns, cells, strict=False))
        for index, cells in enumerate(reader)
        if index % stride == 0 or any(map(cells.__getitem__, score_indices))
    ]


def _iterate_lines(path: Path) -> Iterator[str]:
    """Yield the lines without their endings. Empty ones are skipped, and so is a last one that a kill truncated."""
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig") as stream:
        for line in stream:
            if line.endswith("\n") and line != "\n":
                yield line[:-1]


def _parse_step(line: str) -> int:
    return int(line.partition(",")[0])
