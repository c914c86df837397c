import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules.splitting import find_leaked_duplicates, merge_duplicate_keys, split_by_seed
from datamodules.utils.checksums import UNKNOWN_CHECKSUM


@given(st.integers(0, 2**32 - 1), st.lists(st.text(max_size=5), min_size=3, max_size=60, unique=True))
def test_split_by_seed_fills_all_splits_and_ignores_order(seed, keys):
    split_names = split_by_seed(keys, seed)
    assert set(split_names) == {"train", "val", "test"}
    assert split_by_seed(keys[::-1], seed) == split_names[::-1]


def test_merge_duplicate_keys_does_not_merge_unreadable_files():
    checksums = np.array([7, UNKNOWN_CHECKSUM, 7, UNKNOWN_CHECKSUM, 3])
    assert merge_duplicate_keys(["a", "b", "c", "d", "e"], checksums) == ["a", "b", "a", "d", "e"]


def test_find_leaked_duplicates_keeps_the_copy_in_the_highest_priority_split():
    samples = [  # split, checksum, whether it is excluded
        ("train", 1, True),
        ("val", 1, True),
        ("test", 1, False),
        ("train", 2, True),
        ("val", 2, False),
        ("train", 3, False),
        ("train", 3, False),
        ("train", UNKNOWN_CHECKSUM, False),
        ("test", UNKNOWN_CHECKSUM, False),
    ]
    split_names, checksums, expected = map(np.array, zip(*samples, strict=True))
    assert find_leaked_duplicates(split_names, checksums).tolist() == expected.tolist()
