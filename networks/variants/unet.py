"""The U-Net in the generators of BrushGAN, CollageGAN and GlazeGAN."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.layers.initialization import init_near_zero, initialize_weights
from networks.layers.normalization import instance_norm
from networks.layers.precision import to_full_precision
from networks.layers.spatial import build_coordinate_axes, upsample_2x

MAX_WIDTH_MULTIPLIER = 8  # the deepest levels have at most this many times the first layer's channels


def append_coordinates(image: Tensor) -> Tensor:
    """Append two channels to (batch, channels, H, W): the vertical coordinate, and the distance from the center column.

    The result is channels-last.
    """
    y, x = build_coordinate_axes(image)
    coordinates = torch.stack(torch.meshgrid(y, x.abs(), indexing="ij"), -1).expand(image.shape[0], -1, -1, -1)
    return torch.cat([image.movedim(1, -1), coordinates], -1).movedim(-1, 1)


def _add_resized(x: Tensor, other: Tensor) -> Tensor:
    return x + F.interpolate(other, x.shape[2:], mode="bilinear").to(x.dtype)


class _ConvBlock(nn.Module):
    """A convolution, an instance norm and a leaky ReLU. With a `code_size`, a code scales and shifts it (AdaIN)."""

    def __init__(self, in_channels: int, out_channels: int, code_size: int = 0, downsample: bool = False) -> None:
        super().__init__()
        kernel_size = 4 if downsample else 3
        stride = 2 if downsample else 1
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=1, bias=False)
        self.from_code = nn.Linear(code_size, 2 * out_channels) if code_size else None

    def forward(self, x: Tensor, code: Tensor | None = None) -> Tensor:
        if self.from_code is None:
            return F.leaky_relu(instance_norm(self.conv(x)), 0.2)
        shift, scale = self.from_code(code).chunk(2, 1)
        return F.leaky_relu(instance_norm(self.conv(x), 1 + scale, shift), 0.2)


class UNet(nn.Module):
    """A U-Net with additive skip connections, whose output starts near zero.

    The outermost skip connection is not normalized, so absolute color reaches the output.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        width: Channels of the first layer.
        depth: Number of downsampling layers.
        code_size: Length of the code that modulates every normalized layer, or 0 for none.
        bottleneck_channels: Channels of the features that are injected at the deepest level, or 0 for none.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        width: int,
        depth: int,
        code_size: int = 0,
        bottleneck_channels: int = 0,
    ) -> None:
        super().__init__()
        widths = [width * min(2**level, MAX_WIDTH_MULTIPLIER) for level in range(depth + 1)]
        # These attribute names are state_dict keys.
        self.first = nn.Conv2d(in_channels + 2, width, 3, padding=1)
        self.halvings = nn.ModuleList(  # the encoder's downsampling blocks
            _ConvBlock(*channels, code_size, downsample=True) for channels in pairwise(widths)
        )
        self.from_hints = nn.Conv2d(bottleneck_channels, widths[-1], 1) if bottleneck_channels else None
        self.mixers = nn.ModuleList(  # the decoder's residual blocks
            _ConvBlock(channels, channels, code_size) for channels in widths[:0:-1]
        )
        self.narrowings = nn.ModuleList(  # the decoder's channel reductions, each before an upsampling
            _ConvBlock(*channels, code_size) for channels in pairwise(reversed(widths))
        )
        self.finish = _ConvBlock(width, width, code_size)  # a residual block at full resolution
        self.last = nn.Conv2d(width, out_channels, 3, padding=1)
        initialize_weights(self.first, nn.init.kaiming_normal_)
        initialize_weights(self.last, init_near_zero)

    def forward(
        self,
        image: Tensor,
        code: Tensor | None = None,
        bottleneck_features: Tensor | None = None,
        spatial_bias: Tensor | None = None,
    ) -> Tensor:
        """Run the network.

        Args:
            image: (batch, in_channels, H, W).
            code: (batch, code_size).
            bottleneck_features: (batch, bottleneck_channels, h, w) at any resolution. They are projected, resized and
                added to the deepest level.
            spatial_bias: (batch, 2 × width, h, w) at any resolution. It is resized and added to the output of the
                first downsampling block.

        Returns:
            (batch, out_channels, H, W), in full precision.
        """
        skips = [F.leaky_relu(self.first(append_coordinates(image)), 0.2)]
        for level, downsample in enumerate(self.halvings):
            x = downsample(skips[-1], code)
            if level == 0 and spatial_bias is not None:
                x = _add_resized(x, spatial_bias)
            skips.append(x)
        x = skips.pop()
        if self.from_hints is not None:
            x = _add_resized(x, self.from_hints(bottleneck_features))
        for residual, reduce_channels in zip(self.mixers, self.narrowings, strict=True):
            x = upsample_2x(reduce_channels(x + residual(x, code), code)).to(x.dtype) + skips.pop()
        return to_full_precision(self.last(x + self.finish(x, code)))
