"""Differentiable augmentation of a discriminator's input."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from networks.noise import generate_uniform_noise

MAX_SHIFT = 0.06  # as a fraction of the image size
MAX_ZOOM = 0.1
MAX_BRIGHTNESS = 0.1
MAX_CONTRAST = 0.15
# Only for `augment_with_probability`
MAX_TRANSLATION = 0.125  # as a fraction of the image size
MAX_LOG_SCALE = 0.35 * math.log(2)
MAX_LOG_ASPECT_RATIO = 0.25 * math.log(2)
MAX_SATURATION = 0.2
TRANSFORM_NOISE = 2  # the `purpose` of its noise. Changing it changes a resumed run.


def augment_images(image: Tensor, seeds: Tensor, purpose: int, output_size: int) -> Tensor:
    """Apply a random shift, zoom, horizontal flip, brightness and contrast, as a pure function of the seeds.

    Args:
        image: (batch, 3, H, W).
        seeds: One 32-bit seed for each image, (batch,).
        purpose: A stream index. Different values give independent augmentations from the same seeds.
        output_size: Height and width of the result.

    Returns:
        (batch, 3, output_size, output_size), channels-last.
    """
    noise = 2 * generate_uniform_noise(seeds, purpose, 6).to(image.dtype) - 1
    shift_y, shift_x, zoom, flip, brightness, contrast = noise.unbind(1)
    image = _adjust_tone(image, brightness, contrast)
    scale = 1 + MAX_ZOOM * zoom
    row_weights = _build_resampling_matrix(image.shape[2], output_size, MAX_SHIFT * shift_y, scale)
    column_weights = _build_resampling_matrix(image.shape[3], output_size, MAX_SHIFT * shift_x, scale * flip.sign())
    return _resample_images(image, row_weights, column_weights)


def augment_with_probability(image: Tensor, seeds: Tensor, probability: Tensor) -> Tensor:
    """Apply each transform of a subset of ADA's pipeline with `probability`, as a pure function of the seeds.

    The transforms are a horizontal flip, a rotation by a multiple of 90° (of a square image), a translation by whole
    pixels, isotropic and anisotropic scaling, brightness, contrast and saturation. The last three are mild, and there
    is no hue rotation, luma flip or cutout, so that a label such as hair color stays valid.

    Args:
        image: (batch, 3, H, W).
        seeds: One 32-bit seed for each image, (batch,).
        probability: A scalar.

    Returns:
        (batch, 3, H, W), channels-last, in the dtype of `image`.
    """
    height, width = image.shape[2:]
    gates, values = generate_uniform_noise(seeds, TRANSFORM_NOISE, 20).to(image.dtype).chunk(2, 1)
    # Each is uniform in (−1, 1), or 0 for a skipped transform. The last two columns share the gates of the first two.
    gates = torch.cat([gates[:, :8], gates[:, :2]], 1)
    amounts = ((2 * values - 1) * (gates < probability)).unbind(1)
    shift_y, quarter_turn, flip, zoom, stretch, brightness, contrast, saturation, shift_x, half_turn = amounts

    gray = image.mean(1, keepdim=True)
    image = image + (MAX_SATURATION * saturation)[:, None, None, None] * (image - gray)
    image = _adjust_tone(image, brightness, contrast)
    if height == width:
        image = torch.where((quarter_turn < 0)[:, None, None, None], image.rot90(1, (2, 3)), image)
    sign_y = 1 - 2 * (half_turn < 0).to(image.dtype)
    sign_x = torch.where(flip < 0, -sign_y, sign_y)
    scale_y = sign_y * torch.exp(MAX_LOG_SCALE * zoom + MAX_LOG_ASPECT_RATIO * stretch / 2)
    scale_x = sign_x * torch.exp(MAX_LOG_SCALE * zoom - MAX_LOG_ASPECT_RATIO * stretch / 2)
    row_weights = _build_resampling_matrix(height, height, _round_translation(shift_y, height), scale_y)
    column_weights = _build_resampling_matrix(width, width, _round_translation(shift_x, width), scale_x)
    return _resample_images(image, row_weights, column_weights).to(image.dtype)


def _round_translation(amount: Tensor, size: int) -> Tensor:
    """Map `amount` in (−1, 1) to a whole number of pixels, as a fraction of `size`."""
    return (MAX_TRANSLATION * size * amount).round() / size


def _adjust_tone(image: Tensor, brightness: Tensor, contrast: Tensor) -> Tensor:
    """Change the contrast and the brightness by (batch,) amounts in (−1, 1)."""
    image = image * (1 + MAX_CONTRAST * contrast)[:, None, None, None]
    return image + MAX_BRIGHTNESS * brightness[:, None, None, None]


def _resample_images(image: Tensor, row_weights: Tensor, column_weights: Tensor) -> Tensor:
    # Two matrix products replace grid_sample, which has no deterministic backward pass on a GPU.
    return (row_weights[:, None] @ image @ column_weights[:, None].mT).contiguous(memory_format=torch.channels_last)


def _build_resampling_matrix(input_size: int, output_size: int, shift: Tensor, scale: Tensor) -> Tensor:
    """Return linear interpolation weights, (batch, output_size, input_size), antialiased if the output is smaller."""
    centers = (torch.arange(output_size, device=shift.device) + 0.5) / output_size - 0.5
    positions = ((centers * scale[:, None] + shift[:, None] + 0.5) * input_size - 0.5).clamp(0, input_size - 1)
    distances = (positions[..., None] - torch.arange(input_size, device=shift.device)).abs()
    weights = F.relu(1 - distances / max(1, input_size / output_size))
    return weights / weights.sum(2, keepdim=True)
