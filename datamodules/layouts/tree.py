"""A snapshot of a data directory, in which an archive of images is a subdirectory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Self

from datamodules.files import NO_PERMISSION, NOT_AN_IMAGE, SYSTEM_PREFIXES, scan_directory
from datamodules.images import IMAGE_SUFFIXES
from datamodules.manifests.file_index import normalize_unicode
from datamodules.manifests.inventory import FileInventory
from datamodules.manifests.split_names import strip_archive_suffix
from datamodules.utils.archives import ARCHIVE_SUFFIXES, UNNAMED_IMAGE_SUFFIX, open_archive

MEMBER_IMAGE_SUFFIXES = (*IMAGE_SUFFIXES, UNNAMED_IMAGE_SUFFIX)


@dataclass(eq=False)
class Directory:
    """A directory that contains at least one file, at any depth.

    Attributes:
        path: Its path, including the root.
        prefix: Its path relative to the root, ending in a slash; or "" for the root.
        images: The sorted names of its own images.
        files: The sorted names of its other files.
        children: Its subdirectories, by name.
        is_archive: Whether it is a zip, tar or Parquet file.
    """

    path: Path
    prefix: str = ""
    images: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    children: dict[str, Self] = field(default_factory=dict)
    is_archive: bool = False

    def find_directory(self, *names: str) -> Self | None:
        """Return the subdirectory with the first of the lowercase `names` that exists, ignoring case."""
        by_lowercase = {name.lower(): child for name, child in self.children.items()}
        return next((by_lowercase[name] for name in names if name in by_lowercase), None)

    def find_file(self, *names: str) -> Path | None:
        """Return the path of the first of the lowercase `names` that is among `files`, ignoring case."""
        by_lowercase = {name.lower(): name for name in self.files}
        return next((self.path / by_lowercase[name] for name in names if name in by_lowercase), None)

    def iter_directories(self) -> Iterator[Self]:
        """Yield this directory, and then all directories below it in sorted order."""
        yield self
        for name in sorted(self.children):
            yield from self.children[name].iter_directories()

    def list_images(self) -> list[str]:
        """Return the paths of all images at any depth, relative to this directory, in the order of `images_below`."""
        return [node.prefix[len(self.prefix) :] + name for node in self.iter_directories() for name in node.images]

    def list_image_children(self) -> list[Self]:
        """Return the sorted subdirectories that have an image at any depth."""
        return [
            child for _, child in sorted(self.children.items()) if any(node.images for node in child.iter_directories())
        ]

    def create_directory(self, relative_path: str) -> Self:
        """Return the node at `relative_path`, adding it and its ancestors if they are new."""
        node = self
        for name in filter(None, relative_path.split("/")):
            if name not in node.children:
                node.children[name] = type(self)(node.path / name, f"{node.prefix}{name}/")
            node = node.children[name]
        return node


def scan_tree(inventory: FileInventory, ignored: re.Pattern[str] | None) -> tuple[Directory, list[str]]:
    """Scan the inventory's root, and index its archives of images, except those that have been extracted.

    Args:
        inventory: Gives the root, and records the files that `ignored` matches.
        ignored: Matches the relative paths to omit.

    Returns:
        The root's node, and the relative paths of the directories that could not be read.
    """
    root = Directory(inventory.root)

    def add_files(paths: list[str], image_suffixes: tuple[str, ...]) -> None:
        ignored_paths = {path for path in paths if ignored.fullmatch(normalize_unicode(path))} if ignored else set()
        inventory.exclude_files(sorted(ignored_paths), "matches data.ignore")
        kept_paths = (path.rpartition("/") for path in paths if path not in ignored_paths)
        for directory, entries in groupby(kept_paths, itemgetter(0)):
            node = root.create_directory(directory)
            for _, _, name in entries:
                (node.images if name.lower().endswith(image_suffixes) else node.files).append(name)

    if inventory.root.is_file():
        root.is_archive = True
        add_files(_list_members(root.path), MEMBER_IMAGE_SUFFIXES)
        return root, []
    images, skipped = scan_directory(root.path)
    add_files(images + [path for path, reason in skipped.items() if reason == NOT_AN_IMAGE], IMAGE_SUFFIXES)
    image_names = {name for node in root.iter_directories() for name in node.images}
    for node in list(root.iter_directories()):
        for name in [name for name in node.files if name.lower().endswith(ARCHIVE_SUFFIXES)]:
            members = [] if strip_archive_suffix(name) in node.children else _list_members(node.path / name)
            member_images = {
                path.rpartition("/")[2] for path in members if path.lower().endswith(MEMBER_IMAGE_SUFFIXES)
            }
            if member_images - image_names:
                node.files.remove(name)
                node.create_directory(name).is_archive = True
                add_files([f"{node.prefix}{name}/{path}" for path in members], MEMBER_IMAGE_SUFFIXES)
    unreadable = [path for path, reason in skipped.items() if reason == NO_PERMISSION]
    return root, [path for path in unreadable if not (ignored and ignored.fullmatch(normalize_unicode(path)))]


def _list_members(archive_path: Path) -> list[str]:
    members = open_archive(archive_path).list_members()
    return sorted(path for path in members if not any(part.startswith(SYSTEM_PREFIXES) for part in path.split("/")))
