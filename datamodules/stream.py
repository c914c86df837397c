"""An infinite stream of samples, in which every random choice is a function of a seed and a position."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from datamodules.splitting import split_by_seed

SPLITS = ("train", "val", "test")
Indices = NDArray[np.int64]


@dataclass
class Draw:
    """The random choices for consecutive samples of the stream.

    Each method takes a `purpose`, which selects an independent random sequence. It is hashed into the seed, so
    changing a purpose string changes a resumed run.

    Attributes:
        seed: The stream's seed.
        start: The position of the first sample.
        size: The number of samples.
    """

    seed: int
    start: int
    size: int

    def indices(self, purpose: str, population: int) -> Indices:
        """Return indices of shape (size,) from a concatenation of random permutations of `range(population)`."""
        epochs, offsets = np.divmod(np.arange(self.start, self.start + self.size), population)
        return np.array(
            [
                _get_permutation(self.seed, purpose, population, epoch)[offset]
                for epoch, offset in zip(epochs, offsets, strict=True)
            ]
        )

    def sample_uniform(self, purpose: str) -> NDArray[np.float64]:
        """Return uniform values in [0, 1), shape (size,)."""
        bit_generator = np.random.PCG64([self.seed, zlib.crc32(purpose.encode())])
        bit_generator.advance(self.start)  # each float consumes one step of the generator
        return np.random.Generator(bit_generator).random(self.size)

    def sample_seeds(self, purpose: str) -> list[int]:
        """Return a 32-bit seed for each sample, for choices that need several random numbers."""
        return [int(value * 2**32) for value in self.sample_uniform(purpose)]


@lru_cache(maxsize=8)
def _get_permutation(seed: int, purpose: str, population: int, epoch: int) -> Indices:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), epoch + 1]).permutation(population)


class Split[Batch](Protocol):
    """The training, validation or test split of a data set."""

    def __len__(self) -> int:
        """Return the number of samples in one epoch."""

    def batch(self, draw: Draw) -> Batch:
        """Return the `draw.size` samples that start at position `draw.start` of the split's stream."""


def completed(split_names: Sequence[str], keys: Sequence[str], seed: int) -> list[str]:
    """Complete a split assignment: hold a missing validation or test split out of the training samples.

    Args:
        split_names: Each sample's predefined split, or "train" if the data set gives none.
        keys: Each sample's key, from `StreamDataModule.split_keys`. Samples with equal keys stay together.
        seed: Selects the held-out samples.

    Returns:
        Each sample's split.
    """
    missing_splits = {"val", "test"} - set(split_names)
    samples = list(zip(keys, split_names, strict=True))
    if not missing_splits:
        return list(split_names)
    training_keys = list({key for key, split in samples if split == "train"})
    seeded_splits = zip(training_keys, split_by_seed(training_keys, seed), strict=True)
    reassigned = {key: split for key, split in seeded_splits if split in missing_splits}
    return [reassigned.get(key, split) if split == "train" else split for key, split in samples]
