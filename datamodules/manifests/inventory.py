"""The inventory of a data directory: each file and table row is either used, or excluded with a reason."""

import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path, PurePosixPath

from datamodules.files import NOT_AN_IMAGE, SYSTEM_PREFIXES, get_skip_reason
from datamodules.images import IMAGE_SUFFIXES
from datamodules.manifests.manifest import Manifest, format_table_location

# Exclusion reasons that several layouts give
MISSING_IMAGE = "its image is missing"
DUPLICATE_LINE = "duplicates an earlier line"
OUTSIDE_LAYOUT = "not part of this layout"


class FileInventory:
    """Records the files that a layout uses. All else under the root counts as excluded, so nothing goes unreported.

    Attributes:
        root: The data directory. Methods take paths that are relative to it.
        layout_name: The name of the detected layout, or "" before detection.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.layout_name = ""
        # Paths are relative to the root, and the dictionaries' values are reasons.
        self._used_paths: set[str] = set()
        self._excluded_paths: dict[str, str] = {}
        self._excluded_items: dict[str, str] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._used_paths or path in self._excluded_paths

    def mark_used(self, paths: Iterable[str]) -> None:
        """Record that the files at `paths` are used."""
        self._used_paths.update(paths)

    def mark_table_used(self, path: Path) -> None:
        """Record that a table or a list is used. Its `path` includes the root."""
        self._used_paths.add(self.get_relative_path(path))

    def exclude_files(self, paths: Iterable[str], reason: str) -> None:
        """Record why the files at `paths` are excluded."""
        self._excluded_paths.update(dict.fromkeys(paths, reason))

    def exclude_lines(self, path: Path, line_numbers: Iterable[int], reason: str) -> None:
        """Record why lines of the table or list at `path` are excluded."""
        name = self.get_relative_path(path)
        self._excluded_items.update({format_table_location(name, number): reason for number in line_numbers})

    def exclude_rows(self, manifest: Manifest, rows: Iterable[int], reason: str) -> None:
        """Record why rows of a manifest that was read from tables are excluded."""
        for table, table_rows in groupby(rows, manifest.tables.__getitem__):
            self.exclude_lines(table, (manifest.line_numbers[row] for row in table_rows), reason)

    def exclude_column(self, path: Path, column_name: str, reason: str) -> None:
        """Record why a column of the table at `path` is excluded."""
        self._excluded_items[f"{self.get_relative_path(path)}, column {column_name}"] = reason

    def get_relative_path(self, path: Path) -> str:
        """Return `path` relative to the root, or as an absolute path if it is outside the root."""
        absolute_path = os.path.abspath(path)  # noqa: PTH100 (a link inside the root must not be resolved)
        relative_path = Path(os.path.relpath(absolute_path, self.root))
        return Path(absolute_path if ".." in relative_path.parts else relative_path).as_posix()

    def get_exclusions(self) -> dict[str, str]:
        """Return the reason for each excluded file, directory, line and column, by name.

        A directory that contains no recorded file is reported as one entry, whose name ends in a slash.
        """
        exclusions = dict(self._excluded_paths)
        recorded_paths = self._used_paths | self._excluded_paths.keys()
        parents = {path.rpartition("/")[0] for path in recorded_paths}
        parents = {parent for parent in parents if not Path(parent).is_absolute() and not parent.startswith("..")}
        visited_directories = {
            str(ancestor) for parent in parents for ancestor in (parent or ".", *PurePosixPath(parent).parents)
        }
        for relative_directory in sorted(visited_directories):
            directory = self.root / relative_directory
            if not directory.is_dir():  # it is inside an archive
                continue
            prefix = "" if relative_directory == "." else f"{relative_directory}/"
            for name in sorted(os.listdir(directory)):  # noqa: PTH208 (Path is slow)
                relative_path = prefix + name
                if relative_path in recorded_paths or relative_path in visited_directories:
                    continue
                is_directory = os.path.isdir(directory / name)  # noqa: PTH112 (Path raises without permission)
                key = f"{relative_path}/" if is_directory else relative_path
                exclusions[key] = _infer_exclusion_reason(directory / name, is_directory)
        return exclusions | self._excluded_items


def _infer_exclusion_reason(path: Path, is_directory: bool) -> str:
    if path.name.startswith(SYSTEM_PREFIXES):
        return "hidden"
    if is_directory:
        return get_skip_reason(path, (path.parent.resolve(),)) or OUTSIDE_LAYOUT
    return OUTSIDE_LAYOUT if path.name.lower().endswith(IMAGE_SUFFIXES) else NOT_AN_IMAGE


def group_by_reason(exclusions: dict[str, str]) -> list[tuple[str, list[str]]]:
    """Invert a mapping from names to reasons into (reason, names) pairs, the most frequent reason first."""
    names_by_reason = defaultdict(list)
    for name, reason in exclusions.items():
        names_by_reason[reason].append(name)
    return sorted(names_by_reason.items(), key=lambda item: -len(item[1]))
