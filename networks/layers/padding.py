"""Reflection and replication padding that preserves the channels-last layout."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def pad_edges(x: Tensor, row_padding: int, column_padding: int, mode: str = "reflect") -> Tensor:
    """Pad like `F.pad`, but preserve a channels-last layout on a GPU too.

    Args:
        x: Feature maps, (batch, channels, H, W).
        row_padding: Rows to add at the top, and at the bottom.
        column_padding: Columns to add on the left, and on the right.
        mode: "reflect" or "replicate".

    Returns:
        (batch, channels, H + 2 × row_padding, W + 2 × column_padding).
    """
    # CUDA's 2D kernels copy to NCHW, and the next convolution copies back. Its 3D kernels treat (H, W, C) as a volume
    # and need no copy, but have no deterministic backward pass.
    # On a CPU, the backward pass of 2D replication returns a layout that the compiler does not expect.
    if mode == "replicate" or (x.is_cuda and not torch.are_deterministic_algorithms_enabled()):
        return _pad_as_volume(x, row_padding, column_padding, mode)
    return F.pad(x, (column_padding, column_padding, row_padding, row_padding), mode)


def _pad_as_volume(x: Tensor, row_padding: int, column_padding: int, mode: str) -> Tensor:
    padding = (0, 0, column_padding, column_padding, row_padding, row_padding)
    return F.pad(x.movedim(1, -1), padding, mode).movedim(-1, 1)


class ReflectionPad(nn.Module):
    """Reflection padding of one pixel on every side."""

    def forward(self, x: Tensor) -> Tensor:
        return pad_edges(x, 1, 1)
