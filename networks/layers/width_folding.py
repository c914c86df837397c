"""Fast 7×7 convolutions with few input or output channels on a GPU, by folding the width into the channels.

cuDNN pads 3 channels to a tile of 8 or 32, so most of its arithmetic is on zeros. In a channels-last tensor, 8 adjacent
pixels have the memory layout of one pixel with 8 times the channels. A convolution over that view computes the same
sums with full tiles.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FOLD_FACTOR = 8  # pixels per folded pixel; a row of the kernel then spans two folded pixels


def should_fold_width(conv: nn.Conv2d, x: Tensor) -> bool:
    """Return whether `convolve_folded` is valid and faster for `conv` on the input `x`."""
    is_image_conv = min(conv.in_channels, conv.out_channels) <= 4 and conv.kernel_size == (7, 7)
    return x.is_cuda and is_image_conv and conv.stride == (1, 1) and x.shape[3] % FOLD_FACTOR == 0


def convolve_folded(x: Tensor, weight: Tensor, convolve: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Compute `convolve(x, weight)` on width-folded tensors.

    Args:
        x: (batch, in_channels, H, W), with its columns already padded.
        weight: (out_channels, in_channels, kernel height, kernel width).
        convolve: A convolution of (input, weight) that pads no columns. The width of `convolve(x, weight)` must be a
            multiple of FOLD_FACTOR.

    Returns:
        (batch, out_channels, output height, output width), channels-last.
    """
    extra_columns = FOLD_FACTOR + 1 - weight.shape[3]
    nhwc = F.pad(x.movedim(1, -1), (0, 0, 0, extra_columns))
    x = nhwc.reshape(*nhwc.shape[:2], -1, FOLD_FACTOR * nhwc.shape[3]).movedim(-1, 1)
    # One copy of the kernel for each output pixel within a folded pixel, shifted by that pixel's offset.
    kernel = weight.movedim(1, -1)
    total_padding = FOLD_FACTOR + extra_columns - 1
    kernels = torch.cat([F.pad(kernel, (0, 0, offset, total_padding - offset)) for offset in range(FOLD_FACTOR)])
    folded_weight = kernels.reshape(*kernels.shape[:2], 2, -1).movedim(-1, 1)
    nhwc = convolve(x, folded_weight).movedim(1, -1)
    return nhwc.reshape(*nhwc.shape[:2], -1, weight.shape[0]).movedim(-1, 1)
