"""StarGAN's networks (Choi et al., CVPR 2018)."""

from itertools import pairwise

from torch import Tensor, nn

from networks.layers.blocks import append_affine_norm_relu, build_residual_trunk
from networks.layers.convolution import build_zero_padded_conv
from networks.layers.double_backward import DoubleBackwardConv2d
from networks.layers.normalization import InstanceNorm
from networks.layers.precision import FullPrecisionTanh, to_full_precision
from networks.layers.spatial import tile_vectors


class Generator(nn.Module):
    """Translates an image to the given target labels.

    Args:
        label_count: Number of attributes or classes.
        width: Channels of the first layer.
        block_count: Number of residual blocks.
    """

    def __init__(self, label_count: int, width: int, block_count: int) -> None:
        super().__init__()
        # The sum of these two is one convolution over [image, tiled labels], and is initialized as such.
        self.from_image = build_zero_padded_conv(3, width, 7)
        self.from_attributes = build_zero_padded_conv(label_count, width, 7)
        bound = ((3 + label_count) * 7 * 7) ** -0.5
        for conv in (self.from_image, self.from_attributes):
            nn.init.uniform_(conv.weight, -bound, bound)
        self.layers = nn.Sequential(
            InstanceNorm(width, affine=True),
            nn.ReLU(),
            *append_affine_norm_relu(build_zero_padded_conv(width, 2 * width, 4, stride=2)),
            *build_residual_trunk(2 * width, width, block_count),
            build_zero_padded_conv(width, 3, 7),
            FullPrecisionTanh(),
        )

    def forward(self, image: Tensor, *conditions: Tensor) -> tuple[Tensor, ...]:
        """Return one translation of `image`, (batch, 3, H, W), for each (batch, label_count) condition."""
        features = self.from_image(image)
        return tuple(
            self.layers(features + self.from_attributes(tile_vectors(condition, image))) for condition in conditions
        )


class Discriminator(nn.Module):
    """A patch critic and a classifier on shared features.

    Args:
        label_count: Number of attributes or classes.
        image_size: Height and width of the input.
        width: Channels of the first layer.
        depth: Number of downsampling layers.
    """

    def __init__(self, label_count: int, image_size: int, width: int, depth: int) -> None:
        super().__init__()
        widths = [3, *(width * 2**level for level in range(depth))]
        self.features = nn.Sequential()
        for in_channels, out_channels in pairwise(widths):
            self.features.extend([DoubleBackwardConv2d(in_channels, out_channels, 4, 2, 1), nn.LeakyReLU(0.01)])
        self.critic = DoubleBackwardConv2d(widths[-1], 1, 3, padding=1, bias=False)
        self.to_attributes = nn.Conv2d(widths[-1], label_count, image_size >> depth, bias=False)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the patch scores, (batch, patches), and the logits, (batch, label_count), of a batch of images."""
        features = self.features(image)
        scores = to_full_precision(self.critic(features)).flatten(1)
        logits = to_full_precision(self.to_attributes(features)).flatten(1)
        return scores, logits
