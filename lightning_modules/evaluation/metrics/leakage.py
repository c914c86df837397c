"""Leakage: how much an edit changes the part of the image that its label has least to do with."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_modules.evaluation.metrics.image import resize_images

REGION_GRID_SIZE = 16
RIDGE_PENALTY = 1.0


def find_unrelated_regions(images: Tensor, labels: Tensor) -> Tensor:
    """Return for each label the half of the image on which it has the least effect, in aligned real images.

    The effects are the coefficients of one regression of the pixels on all labels. So what merely comes with a label,
    such as short hair with a mustache, is attributed to the label that explains it better.

    Args:
        images: (images, 3, H, W).
        labels: (images, labels), each 0 or 1.

    Returns:
        Boolean masks, (labels, REGION_GRID_SIZE, REGION_GRID_SIZE).
    """
    pixels = resize_images(images, REGION_GRID_SIZE).flatten(1).cpu().double()
    design = labels.double() - labels.double().mean(0)
    covariance = design.T @ design + RIDGE_PENALTY * torch.eye(design.shape[1])
    effects = torch.linalg.solve(covariance, design.T @ pixels).unflatten(1, (3, -1)).norm(dim=1)
    is_unrelated = effects <= effects.median(1, keepdim=True).values
    return is_unrelated.unflatten(1, (REGION_GRID_SIZE, REGION_GRID_SIZE))


def measure_leakage(edits: Tensor, inputs: Tensor, regions: Tensor) -> Tensor:
    """Return the mean absolute change in each label's region, in 8-bit levels, as (batch, labels).

    Args:
        edits: (batch, labels, 3, H, W), with one label changed in each.
        inputs: (batch, 3, H, W).
        regions: From `find_unrelated_regions`.
    """
    change = F.adaptive_avg_pool2d((edits - inputs[:, None]).abs().mean(2) * 127.5, REGION_GRID_SIZE).cpu()
    return (change * regions).sum((2, 3)) / regions.sum((1, 2))
