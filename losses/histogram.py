"""BeautyGAN's makeup loss: the distance of each face region from a histogram-matched copy of itself."""

import torch
from torch import Tensor

LEVEL_COUNT = 256
SQUARED_ERROR_SCALE = 16  # an error of this many 8-bit levels has the same cost in the squared loss as in the L1 loss


def match_histograms(image: Tensor, regions: Tensor, reference: Tensor, reference_regions: Tensor) -> Tensor:
    """Recolor `image` once for each region, so that the region's histograms match those in `reference`.

    Args:
        image: (batch, 3, H, W) in [−1, 1].
        regions: Boolean masks of the R regions in `image`, (batch, R, H, W).
        reference: (batch, 3, H, W) in [−1, 1].
        reference_regions: Boolean masks of the same regions in `reference`, (batch, R, H, W).

    Returns:
        (batch, R, 3, H, W) in 8-bit levels, 0 to 255. Each copy is valid only inside its region.
    """
    region_count = regions.shape[1]
    levels = _to_levels(image).long().flatten(2)[:, None].expand(-1, region_count, -1, -1)
    # The reference was decoded from 8 bits. Rounding recovers its levels exactly, and flooring may not.
    reference_levels = _to_levels(reference).round().long().flatten(2)[:, None].expand(-1, region_count, -1, -1)
    cdf = _compute_cumulative_histogram(levels, regions)
    reference_cdf = _compute_cumulative_histogram(reference_levels, reference_regions)
    # Level i maps to the first j with reference_cdf[j] / reference_cdf[-1] ≥ cdf[i] / cdf[-1].
    # Cross-multiplying the integer counts keeps ties exact.
    lookup_table = torch.searchsorted(reference_cdf * cdf[..., -1:], cdf * reference_cdf[..., -1:])
    return lookup_table.gather(-1, levels).unflatten(-1, image.shape[2:]).to(image.dtype)


def histogram_loss(
    image: Tensor, regions: Tensor, reference: Tensor, reference_regions: Tensor, squared: bool = False
) -> Tensor:
    """Compute each region's distance from its histogram-matched copy, in 8-bit levels.

    As in the reference implementation, the mean is over the whole image, so a larger region has a larger weight. A
    region that is empty in either face, such as a closed eye, contributes 0.

    Args:
        image: (batch, 3, H, W) in [−1, 1].
        regions: Boolean masks of the R regions in `image`, (batch, R, H, W).
        reference: (batch, 3, H, W) in [−1, 1].
        reference_regions: Boolean masks of the same regions in `reference`, (batch, R, H, W).
        squared: Use the squared error divided by SQUARED_ERROR_SCALE instead of the absolute error.

    Returns:
        One loss for each region, (R,).
    """
    target = match_histograms(image.detach(), regions, reference, reference_regions)
    mask = regions & reference_regions.any(dim=(2, 3), keepdim=True)
    error = _to_levels(image)[:, None] - target
    distance = error.square() / SQUARED_ERROR_SCALE if squared else error.abs()
    return (distance * mask[:, :, None]).mean((0, 2, 3, 4))


def _to_levels(image: Tensor) -> Tensor:
    # NaN has no histogram bin, so it becomes 0. The other loss terms still propagate it to the non-finite check.
    return ((image + 1) * 127.5).clamp(0, LEVEL_COUNT - 1).nan_to_num()


def _compute_cumulative_histogram(levels: Tensor, regions: Tensor) -> Tensor:
    """Map (batch, R, 3, H × W) levels to cumulative pixel counts within each region, (batch, R, 3, LEVEL_COUNT)."""
    mask = regions.flatten(2)[:, :, None].expand_as(levels).int()
    return mask.new_zeros(*levels.shape[:-1], LEVEL_COUNT).scatter_add(-1, levels, mask).cumsum(-1)
