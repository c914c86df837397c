"""The seeds of one update. They follow from the run's seed and the step, so a resumed run draws the same numbers."""

import zlib
from typing import Self

import torch
from torch import Tensor

from datamodules.batches import Tensors


class SeededBatch(tuple[Tensor, ...]):
    """A batch's fields, followed by a 32-bit seed for each sample, (batch,).

    As a field, the seeds are split into micro-batches, and are an input of compiled graphs and CUDA graphs.
    """

    def __new__(cls, *tensors: Tensor) -> Self:
        return super().__new__(cls, tensors)


def derive_seed(*keys: int) -> int:
    """Hash integers to a 32-bit seed. Changing the hash changes a resumed run."""
    return zlib.crc32(repr(keys).encode())


def append_sample_seeds(batch: Tensors, update_seed: int, rank: int) -> SeededBatch:
    """Give each sample of this rank's `batch` a seed, from its index in the batch of all ranks."""
    batch_size = len(batch[0])
    first_seed = update_seed + rank * batch_size
    seeds = torch.arange(first_seed, first_seed + batch_size, device=batch[0].device) % 2**32
    return SeededBatch(*batch, seeds)


def seed_default_generators(seed: int, device: torch.device) -> None:
    """Seed the CPU's and `device`'s generators. `torch.manual_seed` formats a traceback for each absent backend."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
