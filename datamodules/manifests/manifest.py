"""The manifest: a row for each image. Every layout yields one, and every data module is built from one."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from datamodules.images import Box
from datamodules.manifests.columns import Column, RowIndices
from datamodules.manifests.file_index import FileIndex

# What a data module needs of each image. "makeup" is a domain with an optional mask.
LabelType = Literal["attributes", "class", "domain", "makeup"]
ROW_FIELDS = ("paths", "keys", "splits", "classes", "masks", "boxes", "tables", "line_numbers")


@dataclass
class Manifest:
    """The images of a data set. Each list has one item per row, or none if the data set lacks that field.

    Attributes:
        paths: The image files, relative to the data root or absolute.
        keys: The names that are hashed for a seeded split. They do not depend on where the files are stored.
        splits: The predefined splits, with "train" where the data set gives none.
        classes: The classes or domains.
        attributes: The label columns by name, as they are written. `select_attributes` interprets them.
        masks: The mask files, like `paths`.
        boxes: The regions to crop, with None for a whole image.
        tables: The table that each row was read from, for error messages.
        line_numbers: Each row's line in its table.
    """

    paths: list[str]
    keys: list[str]
    splits: list[str]
    classes: list[str] = field(default_factory=list)
    attributes: dict[str, Column] = field(default_factory=dict)
    masks: list[str] = field(default_factory=list)
    boxes: list[Box | None] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.paths)

    def select_rows(self, rows: RowIndices) -> Self:
        """Return a manifest of the given rows, in that order."""
        row_array = np.asarray(rows, int)
        row_list = row_array.tolist()
        fields: dict[str, Any] = {
            name: [items[row] for row in row_list] for name in ROW_FIELDS if (items := getattr(self, name))
        }
        attributes = {name: column.select_rows(row_array) for name, column in self.attributes.items()}
        return replace(self, attributes=attributes, **fields)

    def sort_by_key(self) -> Self:
        """Return the rows sorted by key, so that the order of files and rows does not affect a run."""
        return self.select_rows(sorted(range(len(self)), key=self.keys.__getitem__))

    def get_boxes(self) -> dict[int, Box]:
        """Return the boxes by row, as `ImageStore` takes them."""
        return {row: box for row, box in enumerate(self.boxes) if box}

    def format_location(self, row: int) -> str:
        """Return a row's table and line, or else its image, for an error message."""
        return format_table_location(self.tables[row], self.line_numbers[row]) if self.tables else self.paths[row]


def format_table_location(path: Path | str, line_number: int) -> str:
    """Return "labels.csv, line 3", or "labels.parquet, row 3" for a format without lines."""
    return f"{path}, {'row' if str(path).lower().endswith(('.parquet', '.tar')) else 'line'} {line_number}"


def derive_keys(paths: list[str], classes: list[str], label_type: LabelType) -> list[str]:
    """Return the default key of each image: its path below its class's directory, or else its `FileIndex` key."""
    if label_type == "class":
        return [path.partition(f"{name}/")[2] or path for path, name in zip(paths, classes, strict=True)]
    return FileIndex(paths).keys


def encode_classes(classes: list[str]) -> dict[str, Column]:
    """Return a binary column for each class, by name."""
    column = Column.from_texts(classes)
    return {
        name: Column.from_codes(["0", "1"], (column.codes == code).view(np.uint8))
        for code, name in enumerate(column.values)
    }
