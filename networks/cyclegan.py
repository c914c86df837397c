"""CycleGAN's networks (Zhu et al., ICCV 2017). The model has one of each for each direction."""

from itertools import pairwise

from torch import Tensor, nn

from networks.layers.blocks import append_norm_relu, build_residual_block
from networks.layers.convolution import build_reflection_padded_conv
from networks.layers.initialization import init_dcgan_normal, initialize_weights
from networks.layers.nchw_weight_gradient import NchwGradConv2d, NchwGradConvTranspose2d
from networks.layers.normalization import InstanceNorm, freeze_bias
from networks.layers.precision import FullPrecisionTanh, to_full_precision


class Generator(nn.Sequential):
    """Maps (batch, 3, H, W) images through two downsampling layers, residual blocks and two upsampling layers.

    Args:
        width: Channels of the first layer.
        block_count: Number of residual blocks.
    """

    def __init__(self, width: int, block_count: int) -> None:
        widths = [width, 2 * width, 4 * width]
        layers = append_norm_relu(build_reflection_padded_conv(3, width, 7))
        for in_channels, out_channels in pairwise(widths):
            downsample = NchwGradConv2d(in_channels, out_channels, 3, stride=2, padding=1)
            layers += append_norm_relu(downsample)
        layers += [build_residual_block(widths[-1]) for _ in range(block_count)]
        for in_channels, out_channels in pairwise(reversed(widths)):
            upsample = NchwGradConvTranspose2d(in_channels, out_channels, 3, stride=2, padding=1, output_padding=1)
            layers += append_norm_relu(upsample)
        super().__init__(*layers, build_reflection_padded_conv(width, 3, 7), FullPrecisionTanh())
        initialize_weights(self, init_dcgan_normal)


class Discriminator(nn.Sequential):
    """PatchGAN. At depth 3, each score has a receptive field of 70×70 pixels.

    Args:
        width: Channels of the first layer.
        depth: Number of downsampling layers.
    """

    def __init__(self, width: int, depth: int) -> None:
        widths = [width * 2 ** min(level, 3) for level in range(depth + 1)]
        layers: list[nn.Module] = [nn.Conv2d(3, width, 4, stride=2, padding=1), nn.LeakyReLU(0.2, inplace=True)]
        for level, (in_channels, out_channels) in enumerate(pairwise(widths), 1):
            conv = nn.Conv2d(in_channels, out_channels, 4, stride=2 if level < depth else 1, padding=1)
            layers += [freeze_bias(conv), InstanceNorm(out_channels), nn.LeakyReLU(0.2)]
        super().__init__(*layers, nn.Conv2d(widths[-1], 1, 4, padding=1))
        initialize_weights(self, init_dcgan_normal)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the patch scores, (batch, 1, h, w), in a list of one, like a multi-scale discriminator."""
        return [to_full_precision(super().forward(image))]
