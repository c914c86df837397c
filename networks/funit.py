"""FUNIT's networks (Liu et al., ICCV 2019)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.layers.blocks import append_norm_relu, build_residual_block
from networks.layers.convolution import build_reflection_padded_conv
from networks.layers.double_backward import DoubleBackwardConv2d
from networks.layers.initialization import initialize_weights
from networks.layers.normalization import freeze_bias, instance_norm
from networks.layers.padding import ReflectionPad, pad_edges
from networks.layers.precision import FullPrecisionTanh, to_full_precision

MAX_DISCRIMINATOR_WIDTH = 1024
MIN_CHANNELS_TO_FOLD = 64  # with fewer channels, the extra calls cost more than the arithmetic that folding saves


class ContentEncoder(nn.Sequential):
    """Maps an image to a content code: a feature map that keeps the pose, while instance norm removes the appearance.

    Args:
        widths: Channels at each resolution, from the image's down.
        block_count: Number of residual blocks at the lowest resolution.
    """

    def __init__(self, widths: list[int], block_count: int) -> None:
        layers = append_norm_relu(build_reflection_padded_conv(3, widths[0], 7))
        for in_channels, out_channels in pairwise(widths):
            layers += append_norm_relu(build_reflection_padded_conv(in_channels, out_channels, 4, stride=2))
        layers += [build_residual_block(widths[-1]) for _ in range(block_count)]
        super().__init__(*layers)


class ClassEncoder(nn.Sequential):
    """Maps (batch, 3, H, W) images to (batch, code_size) class codes, which describe their appearance.

    Args:
        width: Channels of the first layer.
        depth: Number of downsampling layers.
        code_size: Length of a class code.
    """

    def __init__(self, width: int, depth: int, code_size: int) -> None:
        widths = [width * 2 ** min(level, 2) for level in range(depth + 1)]
        layers: list[nn.Module] = [build_reflection_padded_conv(3, width, 7), nn.ReLU()]
        for in_channels, out_channels in pairwise(widths):
            layers += [build_reflection_padded_conv(in_channels, out_channels, 4, stride=2), nn.ReLU()]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Conv2d(widths[-1], code_size, 1), nn.Flatten())


class AdaptiveResidual(nn.Module):
    """A residual block whose two instance norms take their shift and scale from the class code (AdaIN)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = freeze_bias(build_reflection_padded_conv(channels, channels, 3))
        self.second = freeze_bias(build_reflection_padded_conv(channels, channels, 3))

    def forward(self, x: Tensor, modulation: Tensor) -> Tensor:
        """Transform `x`, (batch, channels, H, W), with the AdaIN parameters `modulation`, (batch, 4 × channels)."""
        first_shift, first_scale, second_shift, second_scale = modulation.chunk(4, 1)
        hidden = F.relu(instance_norm(self.first(x), first_scale, first_shift))
        return x + instance_norm(self.second(hidden), second_scale, second_shift)


class Upsampler(nn.Module):
    """Nearest-neighbor upsampling by 2, a 5×5 convolution, normalization and a ReLU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = build_reflection_padded_conv(in_channels, out_channels, 5)

    def forward(self, x: Tensor, class_code: Tensor) -> Tensor:
        """Map (batch, in_channels, H, W) to (batch, out_channels, 2H, 2W). Only subclasses use `class_code`."""
        should_fold = self.conv.in_channels >= MIN_CHANNELS_TO_FOLD
        x = self.upsample_folded(x) if should_fold else self.upsample_direct(x)
        return F.relu(self.normalize_features(x, class_code))

    def normalize_features(self, x: Tensor, class_code: Tensor) -> Tensor:
        """Normalize the convolution's output."""
        return instance_norm(x)

    def upsample_direct(self, x: Tensor) -> Tensor:
        """Upsample, then convolve."""
        return self.conv(F.interpolate(x, scale_factor=2))

    def upsample_folded(self, x: Tensor) -> Tensor:
        """Compute `upsample_direct(x)` with under half the arithmetic, by folding the upsampling into the kernel.

        Over duplicated pixels, the 5×5 taps sum to a 3×3 kernel for each of the four output phases.
        """
        kernel = 4 * F.avg_pool2d(F.pad(self.conv.weight, (1, 1, 1, 1)), 2, stride=1)
        padded = pad_edges(x, 1, 1, "replicate")
        interior = F.conv_transpose2d(padded, kernel.flip(2, 3).transpose(0, 1), self.conv.bias, stride=2, padding=5)
        # The outermost output pixels read reflected pixels that are not duplicated, so they are computed separately.
        top, bottom = self._convolve_borders(x[:, :, :2], x[:, :, -2:].flip(2), dim=2)
        left, right = self._convolve_borders(x[..., :2], x[..., -2:].flip(3), dim=3)
        return torch.cat([top, torch.cat([left[:, :, 1:-1], interior, right[:, :, 1:-1]], 3), bottom], 2)

    def _convolve_borders(self, first: Tensor, last: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        """Return the output's first and last line along `dim`, each from two input lines, the outer one first."""
        # After reflection, these three groups of taps read the inner, the outer and the inner line.
        leading_tap, center_taps, trailing_tap = self.conv.weight.split([1, 3, 1], dim)
        kernel = torch.cat([center_taps.sum(dim, keepdim=True), leading_tap + trailing_tap], dim)
        scale_factor = (1.0, 2.0) if dim == 2 else (2.0, 1.0)
        padding = (0, 2) if dim == 2 else (2, 0)
        lines = pad_edges(F.interpolate(torch.cat([first, last]), scale_factor=scale_factor), *padding)
        borders = F.conv2d(lines, kernel, self.conv.bias)
        batch_size = first.shape[0]
        return borders[:batch_size], borders[batch_size:]


class Generator(nn.Module):
    """Combines the pose of a content image with the appearance of a few class images.

    Args:
        width: Channels of each encoder's first layer.
        depth: Number of downsampling layers in the content encoder. The class encoder has one more.
        block_count: Number of residual blocks in the content encoder, and in the decoder.
        code_size: Length of the class code.
        mlp_width: Hidden units of the MLP that maps the class code to the AdaIN parameters.
    """

    def __init__(self, width: int, depth: int, block_count: int, code_size: int, mlp_width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(depth + 1)]
        # The converters for the reference implementations' weights rely on the order of these attributes.
        self.content_encoder = ContentEncoder(widths, block_count)
        self.class_encoder = ClassEncoder(width, depth + 1, code_size)
        self.mlp = nn.Sequential(
            nn.Linear(code_size, mlp_width),
            nn.ReLU(),
            nn.Linear(mlp_width, mlp_width),
            nn.ReLU(),
            nn.Linear(mlp_width, block_count * 4 * widths[-1]),
        )
        self.adaptive_blocks = nn.ModuleList(AdaptiveResidual(widths[-1]) for _ in range(block_count))
        self.upsamplers = nn.ModuleList(
            self.build_upsampler(in_channels, out_channels, code_size)
            for in_channels, out_channels in pairwise(reversed(widths))
        )
        self.to_image = nn.Sequential(build_reflection_padded_conv(width, 3, 7), FullPrecisionTanh())
        self.initialize_parameters()

    def build_upsampler(self, in_channels: int, out_channels: int, code_size: int) -> nn.Module:
        """Build one upsampling layer of the decoder. Subclasses override this to change its normalization."""
        return Upsampler(in_channels, out_channels)

    def initialize_parameters(self) -> None:
        """Apply Kaiming initialization."""
        initialize_weights(self, nn.init.kaiming_normal_)

    def forward(self, content: Tensor, *references: Tensor) -> tuple[Tensor, ...]:
        """Encode `content` once, and translate it with each set of class images.

        Args:
            content: (batch, 3, H, W).
            references: Sets of K class images for each sample, each (batch, K, 3, H, W).

        Returns:
            One batch of translations, (batch, 3, H, W), for each set.
        """
        content_code = self.content_encoder(content)
        return tuple(self.decode_image(content_code, self.encode_class(images)) for images in references)

    def encode_class(self, references: Tensor) -> Tensor:
        """Return the mean class code, (batch, code_size), of (batch, K, 3, H, W) class images."""
        return self.class_encoder(references.flatten(0, 1)).unflatten(0, references.shape[:2]).mean(1)

    def decode_image(self, content_code: Tensor, class_code: Tensor) -> Tensor:
        """Decode the content encoder's output and a (batch, code_size) class code to (batch, 3, H, W) images."""
        modulations = self.mlp(class_code).chunk(len(self.adaptive_blocks), 1)
        x = content_code
        for block, modulation in zip(self.adaptive_blocks, modulations, strict=True):
            x = block(x, modulation)
        for upsampler in self.upsamplers:
            x = upsampler(x, class_code)
        return self.to_image(x)


class DiscriminatorBlock(nn.Module):
    """A pre-activation residual block."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = build_reflection_padded_conv(in_channels, in_channels, 3, conv_class=DoubleBackwardConv2d)
        self.second = build_reflection_padded_conv(in_channels, out_channels, 3, conv_class=DoubleBackwardConv2d)
        needs_projection = in_channels != out_channels
        self.shortcut = DoubleBackwardConv2d(in_channels, out_channels, 1, bias=False) if needs_projection else None

    def forward(self, x: Tensor) -> Tensor:
        activated = F.leaky_relu(x, 0.2)
        branch = self.second(F.leaky_relu(self.first(activated), 0.2))
        # The reference implementation activates in place, so its identity shortcut carries the activated input.
        return branch + (activated if self.shortcut is None else self.shortcut(x))


class Discriminator(nn.Module):
    """A patch discriminator with one real-or-fake output for each source class.

    Args:
        class_count: Number of source classes.
        width: Channels of the first layer.
        stage_count: Number of pairs of residual blocks, with downsampling between the pairs.
    """

    def __init__(self, class_count: int, width: int, stage_count: int) -> None:
        super().__init__()
        widths = [min(width * 2**stage, MAX_DISCRIMINATOR_WIDTH) for stage in range(stage_count + 1)]
        self.features = nn.Sequential(build_reflection_padded_conv(3, width, 7, conv_class=DoubleBackwardConv2d))
        for stage, (in_channels, out_channels) in enumerate(pairwise(widths)):
            if stage > 0:
                self.features.extend([ReflectionPad(), nn.AvgPool2d(3, stride=2)])
            self.features.append(DiscriminatorBlock(in_channels, in_channels))
            self.features.append(DiscriminatorBlock(in_channels, out_channels))
        self.features.append(nn.LeakyReLU(0.2))
        # A converted model has no classes, and PyTorch warns about a layer without outputs.
        self.to_classes = nn.Linear(widths[-1], max(1, class_count))  # equivalent to a 1×1 convolution
        initialize_weights(self, nn.init.kaiming_normal_)

    def forward(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """Score each image as a member of its class.

        Args:
            image: (batch, 3, H, W).
            label: Class indices, (batch,).

        Returns:
            The patch scores for `label`, (batch, patches), and the spatial mean of the features, (batch, channels).
        """
        features = self.features(image).movedim(1, -1).flatten(1, 2)
        scores = to_full_precision(self.to_classes(features))
        is_label = label[:, None, None] == torch.arange(scores.shape[-1], device=label.device)
        return (scores * is_label).sum(-1), to_full_precision(features).mean(1)
