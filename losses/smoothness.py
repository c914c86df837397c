"""An edge-aware smoothness loss, which penalizes blotches and seams."""

import torch
from torch import Tensor

EDGE_SCALE = 0.05  # a difference between adjacent pixels, in the [−1, 1] range, that is large enough to mask a seam


def seam_loss(image: Tensor, original: Tensor) -> Tensor:
    """Compute the total variation of `image - original`, down-weighted where `original` has an edge.

    Args:
        image: The edited images, (batch, 3, H, W).
        original: The images before the edit, (batch, 3, H, W).

    Returns:
        The sum of the vertical and the horizontal mean, a scalar.
    """
    terms = []
    for dim in (2, 3):
        flatness = torch.exp(-original.diff(dim=dim).abs().mean(1, keepdim=True) / EDGE_SCALE)
        terms.append(((image - original).diff(dim=dim).abs() * flatness).mean())
    return terms[0] + terms[1]
