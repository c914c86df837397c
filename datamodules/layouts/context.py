"""What a layout is, and the state that it works on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from datamodules.layouts.tree import Directory
from datamodules.manifests.inventory import FileInventory
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.options import TableOptions


@dataclass
class DetectionContext:
    """The state of one detection. Whatever a layout neither records in `inventory` nor explains is refused.

    Attributes:
        root: The data root.
        inventory: Records the used and the excluded files.
        options: The type of labels, and how to read tables.
        explained_directories: Directories whose own images the layout documents as unused.
        explained_files: Tables and lists that the layout documents as unused.
        problems: What the layout cannot explain, with the cause, by path relative to the root.
    """

    root: Directory
    inventory: FileInventory
    options: TableOptions
    explained_directories: set[Directory] = field(default_factory=set)
    explained_files: set[Path] = field(default_factory=set)
    problems: dict[str, str] = field(default_factory=dict)

    def explain_tree(self, directory: Directory) -> None:
        """Accept that images, tables and lists at any depth under `directory` are unused."""
        for node in directory.iter_directories():
            self.explained_directories.add(node)
            self.explained_files.update(node.path / name for name in node.files)


class Layout(NamedTuple):
    """One way to arrange a data set on disk."""

    name: str
    read: Callable[[Directory, DetectionContext], Manifest]
    # Only a layout that is detected needs these. An option selects any other.
    matches: Callable[[Directory], object] = bool  # returns a truthy value if the directory has this layout
    description: str = ""  # the expected files, for error messages
