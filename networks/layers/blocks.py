"""Sequences of convolution, normalization and activation that several generators share.

The builders that return lists are unpacked into an `nn.Sequential`. A layer's index there is in its state_dict keys.
"""

from torch import Tensor, nn

from networks.layers.convolution import build_reflection_padded_conv, build_zero_padded_conv
from networks.layers.nchw_weight_gradient import NchwGradConvTranspose2d
from networks.layers.normalization import InstanceNorm, freeze_bias


class Residual(nn.Sequential):
    """A sequence of layers whose output is added to its input."""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def append_norm_relu(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    """Return `conv` with its bias frozen, an instance norm without parameters, and a ReLU."""
    return [freeze_bias(conv), InstanceNorm(conv.out_channels), nn.ReLU()]


def append_affine_norm_relu(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    """Return `conv`, an instance norm with a learned scale and shift, and a ReLU."""
    return [conv, InstanceNorm(conv.out_channels, affine=True), nn.ReLU(inplace=True)]


def build_residual_block(channels: int) -> nn.Module:
    """Build the reflection-padded residual block of CycleGAN, UNIT, MUNIT and FUNIT."""
    return Residual(
        *append_norm_relu(build_reflection_padded_conv(channels, channels, 3)),
        freeze_bias(build_reflection_padded_conv(channels, channels, 3)),
        InstanceNorm(channels),
    )


def build_affine_residual_block(channels: int) -> nn.Module:
    """Build the zero-padded residual block of StarGAN and BeautyGAN."""
    return Residual(
        *append_affine_norm_relu(build_zero_padded_conv(channels, channels, 3)),
        build_zero_padded_conv(channels, channels, 3),
        InstanceNorm(channels, affine=True),
    )


def build_residual_trunk(in_channels: int, width: int, block_count: int) -> list[nn.Module]:
    """Build the trunk of StarGAN's and BeautyGAN's generators: one downsampling, residual blocks, two upsamplings.

    Args:
        in_channels: Channels of the input.
        width: Channels of the output. The residual blocks have four times as many.
        block_count: Number of residual blocks.

    Returns:
        Layers that map (batch, in_channels, H, W) to (batch, width, 2H, 2W).
    """
    layers = append_affine_norm_relu(build_zero_padded_conv(in_channels, 4 * width, 4, stride=2))
    layers += [build_affine_residual_block(4 * width) for _ in range(block_count)]
    layers += append_affine_norm_relu(NchwGradConvTranspose2d(4 * width, 2 * width, 4, 2, 1, bias=False))
    layers += append_affine_norm_relu(NchwGradConvTranspose2d(2 * width, width, 4, 2, 1, bias=False))
    return layers
