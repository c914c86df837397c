"""The data set summary that `fit` and `prepare` print: sample counts, labels and exclusions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules.cache import ImageStore
from datamodules.manifests.inventory import FileInventory, group_by_reason
from datamodules.stream import SPLITS
from datamodules.utils.errors import join_truncated

MAX_LABELS_SHOWN = 8
MAX_REASONS_SHOWN = 4


def format_dataset_summary(root: Path, layout_name: str, split_names: NDArray[np.str_], labels: Sequence[str]) -> str:
    """Return two lines: the layout with each split's sample count, and the labels.

    Args:
        root: The data set's directory.
        layout_name: The layout that was detected there.
        split_names: Each sample's split, shape (samples,).
        labels: The names of the attributes, classes or domains.
    """
    counts = ", ".join(f"{np.count_nonzero(split_names == split):,} {split}" for split in SPLITS)
    return (
        f"Read {root} as {layout_name}: {counts} images.\n"
        f"{len(labels):,} labels: {join_truncated(labels, MAX_LABELS_SHOWN)}"
    )


def collect_exclusions(
    inventories: Sequence[FileInventory], images: ImageStore, is_leaked_duplicate: NDArray[np.bool_]
) -> dict[str, str]:
    """Collect everything that was excluded, while listing the files and while decoding them.

    Args:
        inventories: One for each directory that was read, the root's first.
        images: The samples, with those that could not be decoded.
        is_leaked_duplicate: A mask of the duplicates of held-out images, shape (samples,).

    Returns:
        The reason for each excluded file, directory, line and column. Paths under the root are relative to it.
    """
    root_inventory, *other_inventories = inventories
    root = root_inventory.root
    # A data module that lists its own files detects no layout, and records nothing in its inventory.
    exclusions = root_inventory.get_exclusions() if root_inventory.layout_name else {}
    for inventory in other_inventories:
        exclusions |= {f"{inventory.root}/{name}": reason for name, reason in inventory.get_exclusions().items()}
    duplicates = dict.fromkeys(np.flatnonzero(is_leaked_duplicate).tolist(), "a copy of a held-out image")
    for index, reason in (duplicates | images.unusable).items():
        path = images.source.path / images.samples[index][0]
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)
        exclusions[name] = reason.removeprefix(f"{path} ").rstrip(".")
    return exclusions


def format_exclusions(exclusions: dict[str, str]) -> str:
    """Return one line with an example and a count for each of the most frequent reasons in `exclusions`."""
    groups = []
    for reason, names in group_by_reason(exclusions):
        if len(names) > 1:
            groups.append(f"{names[0]} and {len(names) - 1:,} more ({reason})")
        else:
            groups.append(f"{names[0]} ({reason})")
    return join_truncated(groups, MAX_REASONS_SHOWN, "; ")
