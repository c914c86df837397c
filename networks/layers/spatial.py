"""Operations on the spatial dimensions of channels-last feature maps."""

import torch
from torch import Tensor
from torch.nn import functional as F


def upsample_2x(x: Tensor) -> Tensor:
    """Upsample (batch, channels, H, W) bilinearly to (batch, channels, 2H, 2W)."""
    return F.interpolate(x, scale_factor=2, mode="bilinear")


def tile_vectors(vectors: Tensor, like: Tensor) -> Tensor:
    """Repeat each sample's vector at every spatial position.

    Args:
        vectors: (batch, channels).
        like: A tensor of shape (…, …, H, W), which gives the size.

    Returns:
        (batch, channels, H, W), channels-last.
    """
    return vectors[:, None, None].expand(-1, *like.shape[2:], -1).contiguous().movedim(-1, 1)


def build_coordinate_axes(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the coordinates in [−1, 1] of the rows, (H,), and the columns, (W,), of (batch, channels, H, W) images."""
    y = torch.linspace(-1, 1, image.shape[2], dtype=image.dtype, device=image.device)
    x = torch.linspace(-1, 1, image.shape[3], dtype=image.dtype, device=image.device)
    return y, x


def build_pixel_centers(size: int, like: Tensor) -> Tensor:
    """Return the (size,) pixel centers of an axis whose edges are −1 and 1, with the dtype and device of `like`."""
    return (2 * torch.arange(size, dtype=like.dtype, device=like.device) + 1) / size - 1


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the spatial mean of `values`, (batch, channels, 1, 1), which is 0 if all `weights` are.

    Args:
        values: Broadcastable with `weights`.
        weights: Non-negative, (batch, channels or 1, H, W).
    """
    return (values * weights).sum((2, 3), keepdim=True) / (weights.sum((2, 3), keepdim=True) + 1e-3)
