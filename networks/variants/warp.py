"""A smooth warp from one image to another, fitted to the similarities of their grid cells.

A position is (x, y) in `grid_sample`'s coordinates, in which an image spans [−1, 1]. The cells of a square grid are in
row-major order. A warp, (…, cells, 2), gives each cell of the output its sampling position in the warped image.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from networks.layers.spatial import build_pixel_centers

INVERSE_TEMPERATURE = 20  # of the softmaxes over the cells' cosine similarities
SEARCH_RADII = (0.3, 0.2, 0.12)  # for each iteration, the standard deviation of a match around the previous warp
SMOOTHING_RADIUS = 0.45  # the standard deviation of the Gaussian that weights the matches around a cell
GLOBAL_WEIGHT = 0.02  # added to that Gaussian, so that a cell with no match nearby follows the whole image
IDENTITY_WEIGHT = 0.02  # regularizes rotation and scale toward the identity
SCALE_EXPONENT = 0.5  # applied to the fitted scale, because uncertain matches bias it toward magnification
DISPLACEMENT_WEIGHT = 0.2  # of a cell's squared displacement, in a warp's score
MIN_EXPONENT = -15  # of a Gaussian along one axis; avoids subnormal products, which are slow on a CPU


def fit_warps(cosines: Tensor, cell_weights: Tensor) -> Tensor:
    """Fit warps by alternating soft mutual nearest-neighbor matching and moving least squares.

    Args:
        cosines: The similarity of each output cell to each cell of the image to warp, (…, cells, cells).
        cell_weights: The non-negative weight of each output cell's match, (…, cells, 1).

    Returns:
        The warps, (…, cells, 2).
    """
    logits = INVERSE_TEMPERATURE * cosines
    mutual_probabilities = logits.softmax(-1) * logits.softmax(-2)
    positions = _build_positions(math.isqrt(cosines.shape[-1]), cosines)
    kernel = _compute_gaussians(positions, SMOOTHING_RADIUS) + GLOBAL_WEIGHT
    warps = positions
    for radius in SEARCH_RADII:
        matches = mutual_probabilities * _compute_gaussians(warps, radius)
        confidence = matches.sum(-1, keepdim=True) + 1e-12
        match_weights = confidence.sqrt() * cell_weights + 1e-5
        warps = _fit_similarity_transforms(positions, matches @ positions / confidence, match_weights, kernel)
    return warps


def score_warps(warps: Tensor, cosines: Tensor, cell_weights: Tensor) -> Tensor:
    """Score each warp by the mean similarity of the cells that it aligns, less a penalty on its displacement.

    A cell that samples outside the image has a similarity of 0.

    Args:
        warps: (…, cells, 2).
        cosines: As for `fit_warps`.
        cell_weights: As for `fit_warps`.

    Returns:
        The scores, (…).
    """
    grid_size = math.isqrt(cosines.shape[-1])
    sampling_weights = _compute_gaussians(warps, 1 / grid_size)
    similarities = (sampling_weights * cosines).sum(-1) / (sampling_weights.sum(-1) + 1e-3)
    penalties = DISPLACEMENT_WEIGHT * (warps - _build_positions(grid_size, warps)).square().sum(-1)
    weights = cell_weights[..., 0]
    return ((similarities - penalties) * weights).sum(-1) / (weights.sum(-1) + 1e-6)


def apply_warps(images: Tensor, warps: Tensor, padding_mode: str) -> Tensor:
    """Resample square images bicubically.

    Args:
        images: (batch, channels, H, W).
        warps: (batch, cells, 2). Their displacements are interpolated to H × W.
        padding_mode: `grid_sample`'s, for positions outside an image.

    Returns:
        (batch, channels, H, W).
    """
    image_size = images.shape[-1]
    grid_size = math.isqrt(warps.shape[1])
    displacements = (warps - _build_positions(grid_size, warps)).mT.unflatten(2, (grid_size, grid_size))
    displacements = F.interpolate(displacements, (image_size, image_size), mode="bilinear").movedim(1, -1)
    grid = displacements + _build_positions(image_size, warps).unflatten(0, (image_size, image_size))
    return F.grid_sample(images, grid, "bicubic", padding_mode, align_corners=False)


def _build_positions(grid_size: int, like: Tensor) -> Tensor:
    """Return the (cells, 2) positions of the cells' centers, which are the identity warp."""
    axis = build_pixel_centers(grid_size, like)
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1).flatten(0, 1)


def _compute_gaussians(centers: Tensor, radius: float) -> Tensor:
    """Evaluate a Gaussian of peak 1 around each of the (…, cells, 2) `centers` at every cell: (…, cells, cells)."""
    offsets = centers[..., None] - build_pixel_centers(math.isqrt(centers.shape[-2]), centers)
    horizontal, vertical = (offsets.square() / (-2 * radius**2)).clamp(min=MIN_EXPONENT).exp().unbind(-2)
    return (vertical[..., None] * horizontal[..., None, :]).flatten(-2)


def _fit_similarity_transforms(sources: Tensor, targets: Tensor, match_weights: Tensor, kernel: Tensor) -> Tensor:
    """Move each source point by the rotation, scale and translation that best fit the matches around it.

    This is the closed form of Schaefer et al., "Image Deformation Using Moving Least Squares" (SIGGRAPH 2006).

    Args:
        sources: (cells, 2).
        targets: The position that each source point matches, (…, cells, 2).
        match_weights: Positive, (…, cells, 1).
        kernel: The weight of each match in the fit at each source point, (cells, cells).

    Returns:
        The moved points, (…, cells, 2).
    """
    total_weights = kernel @ match_weights

    def compute_mean(values: Tensor) -> Tensor:
        return kernel @ (match_weights * values) / total_weights

    def compute_covariance(first: Tensor, second: Tensor) -> Tensor:
        return (compute_mean(first * second) - compute_mean(first) * compute_mean(second)).sum(-1, keepdim=True)

    variance = compute_covariance(sources, sources) + IDENTITY_WEIGHT
    scaled_cosine = (compute_covariance(sources, targets) + IDENTITY_WEIGHT) / variance
    scaled_sine = compute_covariance(_rotate_quarter_turn(sources), targets) / variance
    scale = (scaled_cosine.square() + scaled_sine.square() + 1e-6).sqrt()
    offsets = sources - compute_mean(sources)
    rotated_offsets = (scaled_cosine * offsets + scaled_sine * _rotate_quarter_turn(offsets)) / scale
    return compute_mean(targets) + scale**SCALE_EXPONENT * rotated_offsets


def _rotate_quarter_turn(points: Tensor) -> Tensor:
    return torch.cat([-points[..., 1:], points[..., :1]], -1)
