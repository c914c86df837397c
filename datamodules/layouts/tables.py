"""Images with a label table, or with one table per split. CelebA and Hugging Face's imagefolder are such layouts."""

from functools import partial
from pathlib import Path

from datamodules.layouts import celeba
from datamodules.layouts.context import DetectionContext, Layout
from datamodules.layouts.directories import IMAGE_DIRECTORIES, has_label_directories
from datamodules.layouts.split_files import PredefinedSplits, is_partition_file
from datamodules.layouts.tree import Directory
from datamodules.manifests.file_index import FileIndices
from datamodules.manifests.inventory import MISSING_IMAGE
from datamodules.manifests.manifest import Manifest, derive_keys
from datamodules.manifests.reading import TableRows, add_table_columns, filter_class_rows
from datamodules.manifests.records import read_table
from datamodules.manifests.split_names import find_split_directories, parse_split_name, resolve_split_conflict
from datamodules.manifests.tables import normalize_attribute_name
from datamodules.utils.errors import DataError, DatasetNotFoundError

MIN_IMAGE_COUNT = 3  # one for each split
NO_LABELS = "has no labels"
METADATA_NAMES = ("metadata.jsonl", "metadata.parquet")  # Hugging Face's, besides metadata.csv

SplitTables = list[tuple[TableRows, str]]  # each table with the split of all its rows, or with ""


def _list_tables(directory: Directory) -> list[Path]:
    """Return the tables, except partition files. A sole table may be named like data_split.csv."""
    names = [
        name
        for name in directory.files
        if (name.lower().endswith((".csv", ".tsv")) or name in METADATA_NAMES) and "partition" not in name.lower()
    ]
    return [directory.path / name for name in names if len(names) == 1 or not is_partition_file(name)]


def find_label_tables(base: Directory) -> dict[Path, str]:
    """Return each label table with its split: "" for a sole table, or else the one that its name or directory gives."""
    if celeba_path := celeba.find_label_file(base):
        return {celeba_path: ""}
    if paths := _list_tables(base):
        return {path: parse_split_name(path.stem).split if len(paths) > 1 else "" for path in paths}
    split_directories = find_split_directories(base.children)
    tables = {
        path: info.split for name, info in split_directories.items() for path in _list_tables(base.children[name])
    }
    return tables if len(tables) > 1 or any(path.name in METADATA_NAMES for path in tables) else {}


def _has_class_tables(base: Directory) -> bool:
    """A CSV file next to class directories gives only splits."""
    paths = find_label_tables(base)
    if any(path.name in METADATA_NAMES for path in paths):
        return True
    return bool(paths) and not any(map(has_label_directories, [base, *base.children.values()]))


def read_label_tables(base: Directory, context: DetectionContext) -> Manifest:
    """Read the tables that `find_label_tables` finds, or raise DataError if they are not one for each split."""
    tables = find_label_tables(base)
    if len(tables) > 1 and len(set(tables.values()) - {""}) < len(tables):
        names = ", ".join(context.inventory.get_relative_path(path) for path in tables)
        option = "manifest" if context.options.label_type == "class" else "label_file"
        raise DataError(
            f"{context.root.path} has several tables: {names}. Select the label table with --data.{option}."
        )
    if base.find_directory("traina") and base.find_directory("trainb"):
        problem = "trainA/ and trainB/ also give labels. To use the table instead, name it with --data.label_file"
        context.problems |= {
            context.inventory.get_relative_path(path): problem for path in tables if path.parent == base.path
        }
    return _read_tables(tables, base, context)


def select_label_file(path: Path | None) -> Layout | None:
    """Return the layout that `data.label_file` selects. The root's other tables are unused, unless they give splits."""

    def read_label_file(table_path: Path, root: Directory, context: DetectionContext) -> Manifest:
        manifest = _read_tables({table_path: ""}, root, context)
        context.explained_files.update(other for other in _list_tables(root) if not parse_split_name(other.stem).split)
        return manifest

    return Layout(ATTRIBUTE_TABLES.name, partial(read_label_file, path)) if path else None


DESCRIPTION = "images, and list_attr_celeba.txt, a CSV, metadata.jsonl, or one such table per split"
ATTRIBUTE_TABLES = Layout("a table of labels", read_label_tables, find_label_tables, DESCRIPTION)
CLASS_TABLES = Layout("a table of classes", read_label_tables, _has_class_tables, "images, and a CSV or metadata.jsonl")


class _MatchedRows:
    """The files under `directory` that each row of each table matches."""

    def __init__(self, directory: Directory, tables: SplitTables, context: DetectionContext) -> None:
        self.directory = directory
        self.splits = PredefinedSplits(directory, directory.list_images(), context)
        self.matches = [self._match_table(rows, split) for rows, split in tables]
        # The files that match with their listed extension, so that masks/7.png does not count for 7.jpg
        self.exact_files = [
            self.splits.files[matches[0]]
            for (rows, _), table_matches in zip(tables, self.matches, strict=True)
            for image, matches in zip(rows.table.images, table_matches, strict=True)
            if len(matches) == 1 and self.splits.files[matches[0]].lower().endswith(image.rpartition(".")[2].lower())
        ]

    def _match_table(self, rows: TableRows, table_split: str) -> list[FileIndices]:
        # The paths of a table in a split's directory are usually relative to that directory.
        parent = rows.table.path.parent
        prefix = f"{parent.name}/" if table_split and parent != self.directory.path else ""
        return [
            self.splits.resolve_path(prefix + image.removeprefix(prefix), resolve_split_conflict(split, table_split))
            or self.splits.resolve_path(image, table_split)
            for image, split in zip(rows.table.images, rows.splits, strict=True)
        ]


def _match_rows(base: Directory, tables: SplitTables, context: DetectionContext) -> _MatchedRows:
    """Match rows in the conventional image directory, or in all of `base` if that matches more of them."""
    directory = _find_conventional_directory(base)
    if directory is None or directory is base:
        return _MatchedRows(base, tables, context)
    conventional = _MatchedRows(directory, tables, context)
    # CelebA may be a subset, and its other directories have unaligned images with the same names.
    if tables[0][0].table.path.stem.lower() in celeba.LABEL_STEMS or all(map(all, conventional.matches)):
        return conventional
    return max(conventional, _MatchedRows(base, tables, context), key=lambda matched: len(matched.exact_files))


def _find_conventional_directory(directory: Directory) -> Directory | None:
    """Descend through IMAGE_DIRECTORIES, which archives nest in several ways, to images or to a zip archive."""
    if directory.path.name.lower() in IMAGE_DIRECTORIES and directory.images:
        return directory
    for child in map(directory.find_directory, IMAGE_DIRECTORIES):
        if child and (found := _find_conventional_directory(child)):
            return found
    return directory.find_directory(*(f"{name}.zip" for name in IMAGE_DIRECTORIES))


def _read_tables(table_splits: dict[Path, str], base: Directory, context: DetectionContext) -> Manifest:
    inventory = context.inventory
    options = context.options
    default_roles = ["class"] if options.label_type == "class" else []
    tables = [
        (TableRows(read_table(path, options.path_column), options, default_roles), split)
        for path, split in table_splits.items()
    ]
    matched = _match_rows(base, tables, context)
    splits = matched.splits
    selections = []
    indices = []  # each selected row's file
    for (rows, table_split), row_matches in zip(tables, matched.matches, strict=True):
        table = rows.table
        row_splits = [resolve_split_conflict(split, table_split) for split in rows.splits]
        for row, matches in enumerate(row_matches):
            if len(matches) > 1:
                raise splits.create_ambiguity_error(table.format_location(row), table.images[row], matches)
            if matches:
                splits.assign_split(matches[0], row_splits[row])
        has_labels = rows.label_columns or rows.role_columns.keys() & {"class", "domain"}
        if not has_labels and set(row_splits) <= {"val", "test"}:  # such as a competition's test.csv
            inventory.mark_table_used(table.path)
            inventory.exclude_lines(table.path, table.line_numbers, NO_LABELS)
            continue
        unmatched_lines = (table.line_numbers[row] for row, matches in enumerate(row_matches) if not matches)
        inventory.exclude_lines(table.path, unmatched_lines, MISSING_IMAGE)
        selections.append((rows, [row for row, matches in enumerate(row_matches) if matches]))
        indices += [matches[0] for matches in row_matches if matches]
    if len(indices) < MIN_IMAGE_COUNT:
        raise DatasetNotFoundError(
            f"{base.path} contains {len(indices)} of the images in {next(iter(table_splits)).name}, and training "
            f"needs at least {MIN_IMAGE_COUNT}."
        )

    prefix = matched.directory.prefix
    manifest = Manifest([prefix + splits.files[index] for index in indices], [], [])
    add_table_columns(manifest, selections, inventory, options)
    manifest.keys = [splits.file_index.keys[index] for index in indices]
    inventory.mark_used(manifest.paths)
    _explain_directories(matched, set(indices), context)

    first_rows = selections[0][0]
    column_keys = map(normalize_attribute_name, first_rows.table.header)
    is_celeba = celeba.is_celeba(first_rows.table.path, matched.directory, column_keys, manifest.keys)
    default_splits = (
        celeba.read_official_splits(first_rows.table.path, base, manifest.keys, context) if is_celeba else []
    )
    splits.read_split_files(base, indices)
    if not default_splits or splits.has_partition_file or "split" in first_rows.role_columns:
        default_splits = ["train"] * len(indices)
    manifest.splits = [
        resolve_split_conflict(splits.split_names[index], split)
        for index, split in zip(indices, default_splits, strict=True)
    ]
    if options.label_type == "class":
        manifest.keys = derive_keys(manifest.paths, manifest.classes, "class")
    return manifest.select_rows(sorted(filter_class_rows(manifest, inventory, options), key=manifest.keys.__getitem__))


def _explain_directories(matched: _MatchedRows, indices: set[int], context: DetectionContext) -> None:
    """An image without a row is explained if it is held out, or if another image in its directory has a row."""
    prefix = matched.directory.prefix
    files = matched.splits.files
    directories = {files[index].rpartition("/")[0] for index in indices}
    unlabeled_files = (
        prefix + file
        for index, (file, split) in enumerate(zip(files, matched.splits.split_names, strict=True))
        if index not in indices and (split in ("val", "test") or file.rpartition("/")[0] in directories)
    )
    context.inventory.exclude_files(unlabeled_files, NO_LABELS)
    if matched.exact_files:
        for directory in sorted(directories - {file.rpartition("/")[0] for file in matched.exact_files}):
            context.problems[f"{prefix}{directory}/".lstrip("/")] = "matches rows only under another extension"
