"""Per-image metrics. All images are (batch, 3, H, W) in [−1, 1], and each metric returns (batch,)."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure

from datamodules.batches import to_model_range, to_pixels

MAX_PSNR = 100.0  # an exact copy's infinite PSNR would make any mean infinite
SSIM_WINDOW_SIZE = 7
EDGE_IMAGE_SIZE = 32
CONTRAST_RAMP = (0.2, 0.4)  # the mean edge strength, relative to the input's
POLARITY_RAMP = (-0.8, -0.5)  # the cosine between the signed gradients; recoloring reverses only some edges
RGB_TO_XYZ = torch.tensor(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
D65_WHITE = torch.tensor([0.95047, 1.0, 1.08883])


def quantize_images(images: Tensor) -> Tensor:
    """Round `images` to 8 bits, exactly as if they were saved and loaded.

    The memory layout also matches that of a loaded file, because the rounding of later kernels depends on it.
    """
    return to_model_range(to_pixels(images).contiguous())


def resize_images(images: Tensor, size: int) -> Tensor:
    """Resize square `images` to (batch, channels, size, size), with antialiasing."""
    return images if images.shape[-1] == size else F.interpolate(images, (size, size), mode="bilinear", antialias=True)


def compute_psnr(images: Tensor, originals: Tensor) -> Tensor:
    """Return the PSNR in dB, capped at MAX_PSNR."""
    return peak_signal_noise_ratio(images, originals, 2.0, reduction="none", dim=(1, 2, 3)).clamp(max=MAX_PSNR)


def compute_ssim(images: Tensor, originals: Tensor) -> Tensor:
    """Return the SSIM with scikit-image's defaults: a uniform 7×7 window, sample variances, and a cropped border."""
    # Scaling every variance by n/(n − 1) equals scaling the constant that is added to them by the inverse.
    k2 = 0.03 * math.sqrt(1 - 1 / SSIM_WINDOW_SIZE**2)
    _, ssim_map = structural_similarity_index_measure(
        images + 1,
        originals + 1,
        gaussian_kernel=False,
        kernel_size=SSIM_WINDOW_SIZE,
        data_range=2.0,
        k2=k2,
        return_full_image=True,
    )
    border = SSIM_WINDOW_SIZE // 2
    return ssim_map[..., border:-border, border:-border].mean((1, 2, 3))


def compute_edge_correlation(images: Tensor, originals: Tensor) -> Tensor:
    """Return the correlation of the gradient magnitudes at 32 px, in [−1, 1]. It ignores color and fine texture.

    Correlation also ignores the gradients' scale and sign, so the result is attenuated to 0 for a nearly flat image
    and for an inverted one.
    """
    gradients = _compute_gradients(images)
    original_gradients = _compute_gradients(originals)
    magnitudes = gradients.norm(dim=1).flatten(1)
    original_magnitudes = original_gradients.norm(dim=1).flatten(1)
    correlation = F.cosine_similarity(
        magnitudes - magnitudes.mean(1, keepdim=True), original_magnitudes - original_magnitudes.mean(1, keepdim=True)
    )
    contrast = (magnitudes.mean(1) + 1e-6) / (original_magnitudes.mean(1) + 1e-6)
    polarity = F.cosine_similarity(gradients.flatten(1), original_gradients.flatten(1))
    return correlation * _apply_ramp(contrast, *CONTRAST_RAMP) * _apply_ramp(polarity, *POLARITY_RAMP)


def measure_preservation(images: Tensor, inputs: Tensor, background_mask: Tensor | None = None) -> dict[str, Tensor]:
    """Measure how much of its input each image preserves.

    Args:
        images: The translations.
        inputs: Their inputs.
        background_mask: Boolean (batch, H, W). By default the two top corners, each 1/8 of the image size.

    Returns:
        "structure", the edge correlation, and "background", the mean absolute change there in 8-bit levels.
    """
    if background_mask is None:
        corner_size = max(1, images.shape[-1] // 8)
        background_mask = torch.zeros_like(images[:, 0], dtype=torch.bool)
        background_mask[:, :corner_size, :corner_size] = True
        background_mask[:, :corner_size, -corner_size:] = True
    change = (images - inputs).abs().mean(1) * 127.5
    background_change = (change * background_mask).sum((1, 2)) / background_mask.sum((1, 2))
    return {"structure": compute_edge_correlation(images, inputs), "background": background_change}


def to_lab(images: Tensor) -> Tensor:
    """Convert sRGB `images` to (batch, 3, H, W) CIELAB, in which a distance (ΔE) of about 2 is just noticeable."""
    rgb = (images + 1) / 2
    linear = torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = torch.einsum("kc,bchw->bkhw", (RGB_TO_XYZ / D65_WHITE[:, None]).to(images), linear)
    x, y, z = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116).unbind(1)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], 1)


def _compute_gradients(images: Tensor) -> Tensor:
    """Return the vertical and horizontal gradients of each channel, (batch, 6, EDGE_IMAGE_SIZE, EDGE_IMAGE_SIZE)."""
    return torch.cat(torch.gradient(resize_images(images, EDGE_IMAGE_SIZE), dim=(2, 3)), 1)


def _apply_ramp(values: Tensor, zero_at: float, one_at: float) -> Tensor:
    return ((values - zero_at) / (one_at - zero_at)).clamp(0, 1)
