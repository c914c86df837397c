"""A data set's predefined splits, merged from directories, columns and lists. A conflict holds the image out."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from datamodules.files import strip_extension
from datamodules.layouts.context import DetectionContext
from datamodules.layouts.tree import Directory
from datamodules.manifests.file_index import FileIndex, FileIndices
from datamodules.manifests.inventory import MISSING_IMAGE
from datamodules.manifests.split_columns import find_split_columns, read_splits
from datamodules.manifests.split_names import WORD_PATTERN, parse_paths, parse_split_name, resolve_split_conflict
from datamodules.manifests.tables import IMAGE_SUFFIX_PATTERN, Table, read_lines, read_text_table
from datamodules.utils.errors import DataError

METADATA_DIRECTORIES = ("anno", "annotations", "eval", "lists", "meta", "splits")

Line = tuple[int, str, str]  # a line number, the listed path and its split


class PredefinedSplits:
    """The split of each file, initially from its directories, and updated by the tables and lists that are read.

    Attributes:
        files: The files' paths relative to their directory.
        path_infos: What each file's directories imply.
        split_names: Each file's split, or "" if nothing specifies one.
        has_partition_file: Whether a partition file has been read.
    """

    def __init__(self, directory: Directory, files: Sequence[str], context: DetectionContext) -> None:
        self.files = files
        self.path_infos = parse_paths(files)
        self.split_names = [info.split for info in self.path_infos]
        self.has_partition_file = False
        self._context = context
        self._subdirectory_names = {parse_split_name(name): name for name in directory.children}

    @cached_property
    def file_index(self) -> FileIndex:
        return FileIndex(self.files)

    def assign_split(self, index: int, split: str) -> None:
        """Assign the file at `index` to `split`, unless it already has a split of higher priority."""
        self.split_names[index] = resolve_split_conflict(self.split_names[index], split)

    def resolve_path(self, listed_path: str, split: str, prefix: str = "") -> FileIndices:
        """Return the indices of the matching files. Of several, prefer those under `prefix`, or else in `split`."""
        matches = self.file_index.resolve_path(listed_path.removeprefix("./"))
        if len(matches) < 2:
            return matches
        matches = [index for index in matches if self.files[index].startswith(prefix)] or matches
        return [index for index in matches if self.path_infos[index].split == split] or matches

    def create_ambiguity_error(self, location: str, listed_path: str, matches: FileIndices) -> DataError:
        """Return the error for the line at `location`, whose `listed_path` matches several files."""
        return DataError(
            f"{location}: {listed_path} may be {self.files[matches[0]]} or {self.files[matches[1]]}. "
            "Give its directory and extension, or omit a directory with --data.ignore."
        )

    def read_split_files(self, base: Directory, required_indices: Collection[int]) -> None:
        """Apply the partition files, the lists such as test.txt, and the split columns of tables.

        A list with another name, such as old_test.txt, is explained only if it agrees with those.

        Args:
            base: Searched along with the root, and the METADATA_DIRECTORIES of both.
            required_indices: The files that each partition file must list, as must the training lists together.

        Raises:
            DataError: If a file is malformed, a held-out line is ambiguous, or a partition file is incomplete.
        """
        training_lists: dict[Path, set[int]] = {}
        other_lists = []
        for path in self._list_unread_files(base):
            split, remainder = parse_split_name(strip_extension(path.name))
            if is_partition_file(path.name):
                self._read_partition_file(path, required_indices)
            elif split and (remainder.lower() in ("", "labels") or (split, remainder) in self._subdirectory_names):
                listed_indices = self._apply_lines(path, _read_list_file(path, split))
                if split == "train":
                    training_lists[path] = listed_indices
            elif path.suffix.lower() != ".txt" and (table := _read_table_with_splits(path)):
                self._apply_table(table, find_split_columns(table))
            elif split:
                other_lists.append((path, split))
        for path, split in other_lists:
            matches = [self.resolve_path(listed_path, split) for _, listed_path, _ in _read_list_file(path, split)]
            listed_indices = {index for indices in matches for index in indices}
            if {self.split_names[index] for index in listed_indices} == {split}:
                self._context.explained_files.add(path)

        training_indices = set().union(*training_lists.values())
        unlisted = [i for i in required_indices if self.split_names[i] in ("", "train") and i not in training_indices]
        for path in training_lists if unlisted else ():
            problem = f"omits {len(unlisted):,} images that are in no other split, such as {self.files[unlisted[0]]}"
            self._context.problems[self._context.inventory.get_relative_path(path)] = problem

    def _list_unread_files(self, base: Directory) -> list[Path]:
        context = self._context
        directories = [base, context.root]
        directories += [
            node for parent in directories for node in map(parent.find_directory, METADATA_DIRECTORIES) if node
        ]
        return [
            node.path / name
            for node in dict.fromkeys(directories)
            for name in node.files
            if name.lower().endswith((".txt", ".csv", ".tsv"))
            and node.prefix + name not in context.inventory
            and node.path / name not in context.explained_files
        ]

    def _read_partition_file(self, path: Path, required_indices: Collection[int]) -> None:
        try:
            table = read_text_table(path)
            if not table.columns:
                raise DataError(f"{path} has no split column.")
        except DataError as error:
            raise DataError(
                f"{error}\nIts name marks it as a partition file. If it is not, add it to --data.ignore."
            ) from None
        listed_indices = self._apply_table(table, find_split_columns(table)[:1] or [-1])
        if unlisted := [index for index in required_indices if index not in listed_indices]:
            raise DataError(f"{path} gives no split for {len(unlisted):,} images, such as {self.files[unlisted[0]]}.")
        self.has_partition_file = True

    def _apply_table(self, table: Table, column_indices: list[int]) -> set[int]:
        lines = zip(table.line_numbers, table.images, read_splits(table, column_indices), strict=True)
        return self._apply_lines(table.path, lines)

    def _apply_lines(self, path: Path, lines: Iterable[Line]) -> set[int]:
        """Assign the lines' splits, and return the indices of the files that they list."""
        inventory = self._context.inventory
        # The paths in MUNIT's list_trainA.txt are relative to trainA/.
        subdirectory_name = self._subdirectory_names.get(parse_split_name(strip_extension(path.name)))
        prefix = f"{subdirectory_name}/" if subdirectory_name else ""
        listed_indices: set[int] = set()
        unmatched_lines = []
        for line_number, listed_path, split in lines:
            matches = self.resolve_path(listed_path, split, prefix)
            if len(matches) > 1 and split != "train":
                raise self.create_ambiguity_error(f"{path}, line {line_number}", listed_path, matches)
            if matches:
                self.assign_split(matches[0], split)
                listed_indices.update(matches)
            else:
                unmatched_lines.append(line_number)
        if unmatched_lines and not listed_indices:
            self._context.problems[inventory.get_relative_path(path)] = "none of its lines names one of the images"
        inventory.mark_table_used(path)
        inventory.exclude_lines(path, unmatched_lines, MISSING_IMAGE)
        return listed_indices


def is_partition_file(file_name: str) -> bool:
    """Return whether a file's name indicates a table that gives only each image's split."""
    if "partition" in file_name.lower():
        return True
    stem = strip_extension(file_name)
    split_word_count = sum(bool(parse_split_name(word).split) for word in WORD_PATTERN.findall(stem))
    # A name with exactly one split word, such as test_split.txt, is a list of that split's images.
    return "split" in file_name.lower() and not parse_split_name(stem).remainder and split_word_count != 1


def parse_listed_path(line: str) -> str:
    """Return the first image path in a list's line, or its first word if none has an extension. A comment gives ""."""
    if line.startswith("#"):
        return ""
    line = line.strip()
    if extension := IMAGE_SUFFIX_PATTERN.search(line):
        return re.split(r"[,;\t\"]", line[: extension.end()])[-1].strip()
    return re.split(r"[\s,;]", line)[0].strip('"')


def _read_list_file(path: Path, split: str) -> list[Line]:
    listed_paths = enumerate(map(parse_listed_path, read_lines(path)), 1)
    return [(number, listed_path, split) for number, listed_path in listed_paths if listed_path]


def _read_table_with_splits(path: Path) -> Table | None:
    with suppress(DataError):  # the file is then refused as unexplained
        table = read_text_table(path)
        return table if find_split_columns(table) else None
    return None
