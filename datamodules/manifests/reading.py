"""Building a manifest from the rows of tables."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from datamodules.files import strip_extension
from datamodules.images import IMAGE_SUFFIXES, Box
from datamodules.manifests.columns import Column
from datamodules.manifests.file_index import normalize_unicode
from datamodules.manifests.inventory import FileInventory
from datamodules.manifests.labels import (
    DEFAULT_LABELS,
    MISSING_VALUES,
    UNKNOWN,
    drop_duplicate_rows,
    get_configured_labels,
    normalize_value,
)
from datamodules.manifests.manifest import Manifest, derive_keys
from datamodules.manifests.options import KEY_COLUMN, ORDER_COLUMN, ROLE_COLUMNS, TableOptions
from datamodules.manifests.records import read_table
from datamodules.manifests.split_columns import find_split_columns, read_splits
from datamodules.manifests.split_names import parse_paths, resolve_split_conflict
from datamodules.manifests.tables import Table, find_column, normalize_attribute_name
from datamodules.utils.archives import split_archive_path
from datamodules.utils.errors import DataError

PANDAS_INDEX_COLUMNS = ("", "index", "unnamed:_0", "__index_level_0__")
BLANK_CLASSES = ("", "NA", "N/A", "n/a", "NaN", "NULL")
MAX_COORDINATE = 2**16


class TableRows:
    """A table whose columns have been assigned their roles.

    Attributes:
        table: The table.
        role_columns: The indices of the columns for each role that the table has.
        label_columns: The index of each other column, by normalized name.
        splits: Each row's split according to its columns, or "" if the table has no split column.
    """

    def __init__(self, table: Table, options: TableOptions, default_roles: Collection[str]) -> None:
        """Assign the columns that `options.columns` names, and for `default_roles` those with conventional names.

        Raises:
            DataError: If the table has no header, two columns have the same name, or a split is invalid.
        """
        self.table = table
        keys = list(map(normalize_attribute_name, table.header))
        if table.columns and all(normalize_value(name) in DEFAULT_LABELS for name in table.header):
            raise DataError(f"{table.path} needs a header above its first image, with one attribute name per value.")
        self.role_columns = {name: [keys.index(name)] for name in (KEY_COLUMN, ORDER_COLUMN) if name in keys}
        for role in options.roles[1:]:
            default_names = [name for name in ROLE_COLUMNS[role] if name in keys and role in default_roles]
            names = options.columns.get(role, default_names[:1]) or []
            names = [names] if isinstance(names, str) else names
            if names:
                self.role_columns[role] = [find_column(table.path, table.header, name, role) for name in names]
        assigned_columns = {index for indices in self.role_columns.values() for index in indices}
        if "split" not in options.columns and (split_columns := find_split_columns(table, assigned_columns)):
            self.role_columns["split"] = split_columns
            assigned_columns.update(split_columns)
        self.splits = read_splits(table, self.role_columns.get("split", ()))

        self.label_columns: dict[str, int] = {}
        for index, key in enumerate(keys):
            if key not in PANDAS_INDEX_COLUMNS and keys.index(key) != index:
                raise DataError(f"The column {table.header[index]} appears twice in {table.path}. Rename one.")
            if index not in assigned_columns and key not in PANDAS_INDEX_COLUMNS:
                self.label_columns[key] = index

    def read_role(self, role: str) -> list[str]:
        """Return each row's cell for `role`, or an empty list if no column has it. Several are joined by spaces."""
        columns = [self.table.columns[index].to_list() for index in self.role_columns.get(role, ())]
        return columns[0] if len(columns) == 1 else [" ".join(cells) for cells in zip(*columns, strict=True)]


def read_manifest(files: dict[Path, str], inventory: FileInventory, options: TableOptions) -> Manifest:
    """Read manifest files or shards, in which every row must name an existing file.

    Args:
        files: The split that each file's name gives, or "".
        inventory: Gives the root that paths are relative to, and records what is used and excluded.
        options: How to read the columns.

    Raises:
        DataError: If a file is malformed, or an image is missing.
    """
    resolver = _PathResolver(inventory.root)
    tables = []
    paths = []
    original_names = []
    masks = []
    splits = []
    for file, file_split in files.items():
        table = read_table(file, options.path_column)
        rows = TableRows(table, options, set(options.roles) - {"split"})
        prefix = f"{inventory.get_relative_path(file)}/".removeprefix("./") if table.embedded_names else ""
        table_paths = resolver.resolve_paths(table, prefix, table.images)
        paths += table_paths
        masks += resolver.resolve_paths(table, prefix, rows.read_role("mask"))
        names = table.embedded_names or table_paths
        original_names += [name or path for name, path in zip(names, table_paths, strict=True)]
        row_splits = rows.splits
        if "split" not in rows.role_columns and "split" not in options.columns and not file_split:
            row_splits = [info.split for info in parse_paths(names)]
        splits += [resolve_split_conflict(split, file_split) or "train" for split in row_splits]
        tables.append((rows, range(len(table.images))))

    manifest = Manifest(paths, [], splits, masks=masks)
    add_table_columns(manifest, tables, inventory, options)
    manifest.keys = _concatenate_role(tables, KEY_COLUMN)
    manifest.keys = manifest.keys or derive_keys(original_names, manifest.classes, options.label_type)
    inventory.mark_used([*paths, *masks])
    order_cells = _concatenate_role(tables, ORDER_COLUMN)
    # A row that was added without a position goes last.
    positions = [int(cell) if cell.isdecimal() else len(order_cells) for cell in order_cells]
    sort_keys = positions or manifest.keys
    rows_to_use = filter_class_rows(manifest, inventory, options)
    return manifest.select_rows(sorted(rows_to_use, key=sort_keys.__getitem__))


def add_table_columns(
    manifest: Manifest,
    tables: Sequence[tuple[TableRows, Sequence[int]]],
    inventory: FileInventory,
    options: TableOptions,
) -> None:
    """Fill a manifest's labels, boxes and line numbers from tables.

    Args:
        manifest: Has a row for each selected row of `tables`, in order.
        tables: Each table with the indices of its selected rows.
        inventory: Records the tables, and their excluded lines and columns.
        options: Gives the type of labels.

    Raises:
        DataError: If the tables' columns differ, a required column is missing, or a box is invalid.
    """
    first = tables[0][0]
    for rows, indices in tables:
        table = rows.table
        unshared_keys = rows.label_columns.keys() ^ first.label_columns.keys()
        if unshared_keys := unshared_keys | (rows.role_columns.keys() ^ first.role_columns.keys()) - {"split"}:
            raise DataError(f"Only one of {first.table.path} and {table.path} has the column {min(unshared_keys)}.")
        inventory.mark_table_used(table.path)
        for line_number, reason in table.skipped_lines.items():
            inventory.exclude_lines(table.path, [line_number], reason)
        manifest.tables += [table.path] * len(indices)
        manifest.line_numbers += [table.line_numbers[index] for index in indices]

    role = "class" if options.label_type == "class" else "domain"
    manifest.classes = _concatenate_role(tables, role)
    if options.label_type in ("class", "makeup") and not manifest.classes:
        raise DataError(
            f"{first.table.path} has no column named {role}. It has: {', '.join(first.table.header) or 'no others'}.\n"
            f"Name the one to use with --data.columns.{role} NAME."
        )
    for key, first_index in first.label_columns.items():
        name = first.table.header[first_index]
        if manifest.classes:
            inventory.exclude_column(first.table.path, name, f"the {role} column gives the labels")
        else:
            columns = [rows.table.columns[rows.label_columns[key]].select_rows(indices) for rows, indices in tables]
            manifest.attributes[name] = Column.concatenate_rows(columns)
    manifest.boxes = [_parse_box(cell, manifest, row) for row, cell in enumerate(_concatenate_role(tables, "box"))]


def filter_class_rows(manifest: Manifest, inventory: FileInventory, options: TableOptions) -> Sequence[int]:
    """Return the rows to use of a manifest from tables: all except duplicates and those of an unknown class."""
    if not manifest.classes:
        return range(len(manifest))
    column = Column.from_texts(manifest.classes)
    configured_labels = get_configured_labels(options)
    keys = list(map(normalize_value, column.values))
    is_unknown_value = [
        value in BLANK_CLASSES or configured_labels.get(key) == UNKNOWN
        for value, key in zip(column.values, keys, strict=True)
    ]
    first_values: dict[str, str] = {}
    for value, key, is_excluded in zip(column.values, keys, is_unknown_value, strict=True):
        if not is_excluded and first_values.setdefault(key, value) != value:
            location = manifest.format_location(manifest.classes.index(value))
            raise DataError(f"{location}: the label {value!r} is also spelled {first_values[key]!r}. Use one spelling.")
    is_unknown = np.array(is_unknown_value)[column.codes]
    inventory.exclude_rows(manifest, np.flatnonzero(is_unknown).tolist(), "a label is unknown")
    return drop_duplicate_rows(manifest, np.flatnonzero(~is_unknown).tolist(), column.codes, inventory)


def _concatenate_role(tables: Sequence[tuple[TableRows, Sequence[int]]], role: str) -> list[str]:
    cells = []
    for rows, indices in tables:
        if table_cells := rows.read_role(role):
            cells += [table_cells[index] for index in indices]
    return cells


def _parse_box(cell: str, manifest: Manifest, row: int) -> Box | None:
    if cell.strip().lower() in MISSING_VALUES:
        return None
    with suppress(ValueError, OverflowError):
        left, top, right, bottom = (round(float(text)) for text in re.findall(r"[^\s,;\[\]()]+", cell))
        if left + 1 < right and top + 1 < bottom and max(map(abs, (left, top, right, bottom))) <= MAX_COORDINATE:
            return left, top, right, bottom
    raise DataError(
        f"{manifest.format_location(row)}: the box is {cell!r}, not left, top, right and bottom in pixels, as in "
        "10 20 110 140. If the column is not a box, add --data.columns.box null."
    )


class _PathResolver:
    """Finds the file that a path names, under Unicode normalization. Each directory is listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._entries: dict[str, dict[str, str]] = {}  # by directory: its files' paths, by normalized name
        self._members: dict[object, dict[str, list[str]]] = {}  # by archive: the names in each of its directories

    def resolve_paths(self, table: Table, prefix: str, cells: list[str]) -> list[str]:
        """Return the stored path for each of a table's `cells`, or raise DataError if a file is missing."""
        paths = [self._resolve_path(prefix + cell.replace("\\", "/")) if cell else "" for cell in cells]
        if "" in paths:
            row = paths.index("")
            raise DataError(
                f"{table.format_location(row)}: {cells[row]!r} is not a file in {self.root} "
                f"({paths.count(''):,} of {len(paths):,} are missing).\n"
                "Set --data.root to the directory that the paths are relative to, or correct or remove those rows."
            )
        return paths

    def _resolve_path(self, path: str) -> str:
        directory, separator, name = path.rpartition("/")
        entries = self._get_entries(directory or separator)
        return entries.get(name) or entries.get(normalize_unicode(name), "")

    def _get_entries(self, directory: str) -> dict[str, str]:
        if directory not in self._entries:
            stored_directory = posixpath.normpath(directory).removesuffix(".") if directory else ""
            names = self._list_names(stored_directory)
            if not names and directory.strip("./"):
                stored_directory = self._resolve_path(stored_directory)
                names = self._list_names(stored_directory) if stored_directory else []
            paths = {name: posixpath.join(stored_directory, name) for name in names}
            stem_counts = Counter(
                map(strip_extension, (name for name in names if name.lower().endswith(IMAGE_SUFFIXES)))
            )
            # An image may be named without its extension, if no other has the same stem.
            stems = {
                strip_extension(name): path
                for name, path in paths.items()
                if name.lower().endswith(IMAGE_SUFFIXES) and stem_counts[strip_extension(name)] == 1
            }
            paths = stems | paths
            self._entries[directory] = {normalize_unicode(name): path for name, path in paths.items()} | paths
        return self._entries[directory]

    def _list_names(self, directory: str) -> list[str]:
        path = os.path.join(self.root, directory, "")  # noqa: PTH118 (Path drops the final separator)
        if member := split_archive_path(path):
            archive, member_directory = member
            if archive not in self._members:
                self._members[archive] = defaultdict(list)
                for member_name in archive.list_members():
                    parent, separator, name = member_name.rpartition("/")
                    self._members[archive][parent + separator].append(name)
            return self._members[archive][member_directory]
        with suppress(OSError, ValueError):
            return os.listdir(path)  # noqa: PTH208 (Path is slow)
        return []
