"""Running one network on several batches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def forward_batches(network: Callable[[Tensor], Tensor], *batches: Tensor) -> Sequence[Tensor]:
    """Apply `network` to each batch.

    A GPU is faster with few forward passes, so it gets the concatenated batches. A CPU is faster with small ones.

    Args:
        network: It must treat samples independently, so it cannot contain BatchNorm.
        batches: Tensors of equal shape.

    Returns:
        One output for each batch.
    """
    if batches[0].is_cuda:
        return network(torch.cat(batches)).chunk(len(batches))
    return [network(batch) for batch in batches]
