"""Seeded assignment of samples to splits, and detection of duplicates that would leak between splits."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from datamodules.utils.checksums import UNKNOWN_CHECKSUM, Checksums

EXCLUDED = ""  # the split name of a sample that is in no split
SPLIT_NAME_DTYPE = "U5"  # fits "train"
# For each held-out split, the splits that must not contain duplicates of its images
LOWER_PRIORITY_SPLITS = {"test": ("train", "val"), "val": ("train",)}


def select_holdout(keys: Sequence[str], count: int, seed: int) -> set[str]:
    """Select `count` of `keys` by a seeded hash.

    The selection does not depend on the order of `keys`, and adding a key displaces at most one selected key.
    """

    def hash_key(key: str) -> bytes:
        return hashlib.sha256(f"{seed}/{key!a}".encode()).digest()

    return set(sorted(keys, key=hash_key)[:count])


def split_by_seed(keys: Sequence[str], seed: int) -> list[str]:
    """Return "train", "val" or "test" for each key: 5% are val and 10% are test, with at least one of each."""
    test_count = max(1, len(keys) // 10)
    val_count = max(1, len(keys) // 20)
    # The larger selection contains the smaller one.
    split_by_key = dict.fromkeys(select_holdout(keys, test_count + val_count, seed), "val")
    split_by_key |= dict.fromkeys(select_holdout(keys, test_count, seed), "test")
    return [split_by_key.get(key, "train") for key in keys]


def merge_duplicate_keys(keys: Sequence[str], checksums: Checksums) -> list[str]:
    """Give each sample the key of the first sample with the same content, so that duplicates share a split.

    Args:
        keys: One key per sample.
        checksums: Shape (samples,). A sample with UNKNOWN_CHECKSUM keeps its own key.
    """
    _, first_indices, group_indices = np.unique(checksums, return_index=True, return_inverse=True)
    key_indices = np.where(checksums == UNKNOWN_CHECKSUM, np.arange(len(checksums)), first_indices[group_indices])
    return [keys[index] for index in key_indices.tolist()]


def find_leaked_duplicates(split_names: NDArray[np.str_], checksums: Checksums) -> NDArray[np.bool_]:
    """Find the samples that duplicate an image of a higher-priority split (test, then val, then train).

    Args:
        split_names: Each sample's split, shape (samples,).
        checksums: Shape (samples,). UNKNOWN_CHECKSUM matches nothing.

    Returns:
        A mask of the samples to exclude, shape (samples,).
    """
    is_leaked = np.zeros(len(split_names), bool)
    for held_out_split, other_splits in LOWER_PRIORITY_SPLITS.items():
        held_out_checksums = checksums[(split_names == held_out_split) & (checksums != UNKNOWN_CHECKSUM)]
        is_leaked |= np.isin(split_names, other_splits) & np.isin(checksums, held_out_checksums)
    return is_leaked
