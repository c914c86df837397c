"""The `seams` metric: artificial edges that an edit adds to smooth skin."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_modules.evaluation.metrics.image import to_lab

MAX_IMAGE_SIZE = 64  # at this size a seam is one pixel wide, and blush is many pixels wide
WORST_PIXEL_FRACTION = 0.02  # of the skin: about one line across the nose


def measure_seams(images: Tensor, sources: Tensor, skin_mask: Tensor, eye_shadow_mask: Tensor) -> Tensor:
    """Estimate the height, in ΔE, of the strongest step edges that an edit added to the skin.

    Makeup may be sharp around the eyes and at the skin's outline, so those areas are excluded. The boundary of
    `eye_shadow_mask` is included.

    Args:
        images: The edited faces, (batch, 3, H, W) in [−1, 1].
        sources: The faces before the edit.
        skin_mask: Boolean (batch, H, W).
        eye_shadow_mask: Boolean (batch, H, W).

    Returns:
        (batch,); NaN for a face with no skin pixel to measure.
    """
    size = min(MAX_IMAGE_SIZE, images.shape[-1])
    skin = F.adaptive_avg_pool2d(skin_mask.float(), size) == 1
    eye_shadow = F.adaptive_avg_pool2d(eye_shadow_mask.float(), size) == 1
    masks = _erode_mask(_erode_mask(skin) & ~_erode_mask(eye_shadow))  # masks are often off by one pixel
    details = _apply_high_pass(to_lab(F.adaptive_avg_pool2d(images, size)))
    source_details = _apply_high_pass(to_lab(F.adaptive_avg_pool2d(sources, size)))
    heights = [
        _measure_added_edges(detail[:, mask].T, source_detail[:, mask].T)
        for detail, source_detail, mask in zip(details, source_details, masks, strict=True)
    ]
    return torch.tensor(heights)


def _measure_added_edges(detail: Tensor, source_detail: Tensor) -> float:
    """Return the mean of the largest residuals of a linear fit from `source_detail` to `detail`, both (pixels, 3).

    The fit excludes the detail that the skin already had, even if the edit tints, amplifies or smooths it.
    """
    if not len(detail):
        return math.nan
    detail = detail.cpu().double()
    source_detail = source_detail.cpu().double()
    residual = detail - source_detail @ torch.linalg.lstsq(source_detail, detail, driver="gelsd").solution
    return float(residual.norm(dim=1).topk(math.ceil(WORST_PIXEL_FRACTION * len(residual))).values.mean())


def _apply_high_pass(images: Tensor) -> Tensor:
    """Return a response that is 0 on a linear ramp, and equals a step edge's height on both sides of it."""
    return 3 * (images - F.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False))


def _erode_mask(mask: Tensor) -> Tensor:
    return F.max_pool2d((~mask).float(), 3, stride=1, padding=1) == 0
