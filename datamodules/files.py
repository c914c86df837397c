"""Listing image files and directories."""

import os
from pathlib import Path
from typing import NamedTuple

from datamodules.images import IMAGE_SUFFIXES, OUTPUT_MARKER, read_comment

# Names of hidden files and of files that an operating system or a NAS creates
SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found", "~$")
EXCLUSIONS_FILE_PREFIX = "left-out"  # of the report that `prepare` writes; stored in existing run directories
NOT_AN_IMAGE = "not an image"
NO_PERMISSION = "no read permission"


class ScanResult(NamedTuple):
    """The contents of a directory tree, as paths relative to its root."""

    images: list[str]
    skipped: dict[str, str]  # the reason for each other file and skipped directory; a directory ends in a slash


def scan_directory(directory: Path) -> ScanResult:
    """List the images under `directory` recursively, in a deterministic order. System files are ignored."""
    return _scan_tree(directory, ancestors=())


def images_below(directory: Path) -> list[str]:
    """Return the relative paths of all images under `directory`, at any depth, in a deterministic order."""
    return scan_directory(directory).images


def _scan_tree(directory: Path, ancestors: tuple[Path, ...]) -> ScanResult:
    result = ScanResult([], {})
    file_names, subdirectory_names = _partition_entries(directory)
    ancestors = (*ancestors, directory.resolve())
    for name in sorted(file_names):
        if name.startswith("preview-") and read_comment(directory / name) == OUTPUT_MARKER:
            result.skipped[name] = "written by `prepare`"
        elif name.lower().endswith(IMAGE_SUFFIXES):
            result.images.append(name)
        else:
            result.skipped[name] = NOT_AN_IMAGE
    for name in sorted(subdirectory_names):
        if reason := get_skip_reason(directory / name, ancestors):
            result.skipped[f"{name}/"] = reason
            continue
        subtree = _scan_tree(directory / name, ancestors)
        result.images.extend(f"{name}/{path}" for path in subtree.images)
        result.skipped.update({f"{name}/{path}": reason for path, reason in subtree.skipped.items()})
    return result


def get_skip_reason(directory: Path, ancestors: tuple[Path, ...]) -> str | None:
    """Return why a scan must not enter `directory`, or None if it may.

    Args:
        directory: The directory to check.
        ancestors: The resolved paths of the directories that the scan passed through, to detect symbolic link cycles.
    """
    if any(ancestor.is_relative_to(directory.resolve()) for ancestor in ancestors):
        return "a link to an ancestor directory"
    if not os.access(directory, os.R_OK | os.X_OK):
        return NO_PERMISSION
    if _contains_runs(directory):
        return "contains training runs"
    return None


def _contains_runs(directory: Path) -> bool:
    """Detect a run directory, or the default runs/ directory, which also has previews and the demo's data."""
    if directory.name == "runs":
        return any(any(directory.glob(pattern)) for pattern in ("preview-*.png", "*/run.json", "demo/data"))
    return (directory / "run.json").exists() and (directory / "config.yaml").exists()


def list_visible_entries(directory: Path) -> list[str]:
    """Return the sorted names of the files and subdirectories in `directory`, except system files."""
    return sorted(path.name for path in directory.iterdir() if not path.name.startswith(SYSTEM_PREFIXES))


def find_child(directory: Path, *names: str) -> Path | None:
    """Return the first of the lowercase `names` that exists in `directory`, ignoring case, or None."""
    by_lowercase = {name.lower(): name for name in os.listdir(directory)}  # noqa: PTH208 (Path is slow)
    return next((directory / by_lowercase[name] for name in names if name in by_lowercase), None)


def strip_extension(name: str) -> str:
    """Return a file name without its extension. Path.stem would take seconds over a large data set."""
    return name.rpartition(".")[0] or name


def _partition_entries(directory: Path) -> tuple[list[str], list[str]]:
    """Return the unsorted names of the files and of the subdirectories, except system files."""
    file_names = []
    subdirectory_names = []
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(SYSTEM_PREFIXES):
                continue
            if _is_directory(entry):
                subdirectory_names.append(entry.name)
            else:
                file_names.append(entry.name)
    return file_names, subdirectory_names


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a symbolic link to itself
        return False
