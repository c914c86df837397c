"""Choosing the patches of an image from which its normalization statistics are estimated."""

from math import ceil

import numpy as np
import torch
from torch import Tensor

from datamodules.images import Pixels

PATCH_SIZE = 128
PATCH_COUNT = 64  # they pass through the model as one batch


def select_patches(pixels: Pixels, multiple: int) -> tuple[Pixels, Tensor]:
    """Cover an image with patches, cluster them by color and texture, and return one from each cluster.

    Args:
        pixels: (H, W, 3). H and W are multiples of `multiple`.
        multiple: The patches' positions and sizes are multiples of this too.

    Returns:
        At most PATCH_COUNT patches, (count, h, w, 3), and the fraction of the image that each represents, (count,).
    """
    height, width = (min(length, ceil(PATCH_SIZE / multiple) * multiple) for length in pixels.shape[:2])
    patches = [
        pixels[top : top + height, left : left + width]
        for top in distribute_windows(pixels.shape[0], height, ceil(pixels.shape[0] / height), multiple)
        for left in distribute_windows(pixels.shape[1], width, ceil(pixels.shape[1] / width), multiple)
    ]
    features = torch.from_numpy(np.stack([_compute_features(patch) for patch in patches]))
    clusters = _cluster_features(features)
    selected = [patches[int(members[_compute_distances(features[members]).argmin()])] for members in clusters]
    return np.stack(selected), torch.tensor([len(members) / len(patches) for members in clusters])


def distribute_windows(length: int, window_length: int, count: int, multiple: int) -> list[int]:
    """Return the starts of `count` evenly spaced windows that span `length`, as multiples of `multiple`."""
    return [multiple * round(start) for start in np.linspace(0, (length - window_length) / multiple, count)]


def _compute_features(patch: Pixels) -> np.ndarray:
    """Return each channel's mean and standard deviation, and the root mean square of its two gradients."""
    values = torch.tensor(patch).movedim(-1, 0).contiguous().float()
    gradients = [values.diff(dim=axis).square().mean((1, 2)).sqrt() for axis in (1, 2)]
    return torch.cat([values.mean((1, 2)), values.std((1, 2)), *(3 * each for each in gradients)]).numpy()


def _cluster_features(features: Tensor) -> list[Tensor]:
    """Return the row indices of at most PATCH_COUNT clusters: split the one of most variance along its main axis."""
    clusters = [torch.arange(len(features))]
    errors = [_compute_distances(features).sum()]
    while len(clusters) < PATCH_COUNT and max(errors) > 0:
        index = errors.index(max(errors))
        members = clusters[index]
        centered = features[members] - features[members].mean(0)
        is_above = centered @ torch.linalg.eigh(centered.T @ centered).eigenvectors[:, -1] > 0
        if is_above.all() or not is_above.any():  # the variance is only rounding error
            break
        halves = [members[is_above], members[~is_above]]
        clusters[index : index + 1] = halves
        errors[index : index + 1] = [_compute_distances(features[half]).sum() for half in halves]
    return clusters


def _compute_distances(features: Tensor) -> Tensor:
    """Return each row's squared distance from the mean row."""
    return (features - features.mean(0)).square().sum(1)
