"""STGAN's networks (Liu et al., CVPR 2019).

A `condition` is a (batch, attribute_count) tensor: the attribute difference vector, or AttGAN's target attributes.
"""

import math
from collections.abc import Callable
from itertools import pairwise, zip_longest
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.layers.double_backward import DoubleBackwardConv2d
from networks.layers.initialization import initialize_weights
from networks.layers.normalization import InstanceNorm
from networks.layers.precision import FullPrecisionTanh, to_full_precision
from networks.layers.spatial import tile_vectors

MAX_WIDTH = 1024
SkipUnitType = Literal["stu", "gru", "res", "conv", "conv-res", "raw"]


def _compute_widths(width: int, depth: int) -> list[int]:
    return [min(width * 2**level, MAX_WIDTH) for level in range(depth)]


def _build_batch_norm(channels: int) -> nn.BatchNorm2d:
    # With the reference implementation's momentum of 0.001, the running statistics lag by thousands of steps.
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.1)


def _initialize_split_conv(module: nn.Module, in_channels: int, out_channels: int, kernel_size: int) -> None:
    """Apply the Xavier initialization of one convolution to the summed convolutions that implement it."""
    bound = math.sqrt(6 / ((in_channels + out_channels) * kernel_size**2))
    initialize_weights(module, lambda weight: nn.init.uniform_(weight, -bound, bound))


class ConditionedUpsample(nn.Module):
    """A transposed convolution over [features, tiled condition]. With `attribute_count=0` it ignores the condition.

    It is implemented as the sum of two. That keeps the features' channel count aligned for tensor cores, and lets the
    features' weights warm-start a run with other attributes.
    """

    def __init__(self, in_channels: int, attribute_count: int, out_channels: int, bias: bool) -> None:
        super().__init__()
        self.from_features = nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=bias)
        self.from_attributes = (
            nn.ConvTranspose2d(attribute_count, out_channels, 4, 2, 1, bias=False) if attribute_count else None
        )
        _initialize_split_conv(self, in_channels + attribute_count, out_channels, kernel_size=4)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        """Map (batch, in_channels, H, W) features to (batch, out_channels, 2H, 2W)."""
        x = self.from_features(features)
        if self.from_attributes is None:
            return x
        return x + self.from_attributes(tile_vectors(condition, features))


class SelectiveTransferUnit(nn.Module):
    """A GRU variant that gates how much of an encoder feature map reaches the decoder.

    Args:
        upsample: Maps the deeper unit's state and the condition to `out_channels` at this unit's resolution.
        feature_channels: Channels of the encoder's feature map.
        out_channels: Channels of the output and of the state.
        unit_type: "stu" is the paper's. "gru" passes the output on as the state, and "res" adds the input to it.
    """

    def __init__(self, upsample: nn.Module, feature_channels: int, out_channels: int, unit_type: SkipUnitType) -> None:
        super().__init__()
        self.upsample = upsample
        self.unit_type = unit_type
        self.gates = nn.Conv2d(feature_channels + out_channels, 2 * out_channels, 3, padding=1)  # reset and update
        self.candidate = nn.Conv2d(feature_channels + out_channels, out_channels, 3, padding=1)
        # The gain gives the fused gates the initial scale of two separate convolutions.
        initialize_weights(self.gates, lambda weight: nn.init.xavier_uniform_(weight, gain=math.sqrt(4 / 3)))
        initialize_weights(self.candidate, nn.init.xavier_uniform_)

    def forward(self, features: Tensor, state: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Transform an encoder feature map for the decoder.

        Args:
            features: (batch, feature_channels, H, W).
            state: The deeper unit's state, at half that resolution.
            condition: (batch, attribute_count).

        Returns:
            The transformed features and the next state, each (batch, out_channels, H, W).
        """
        upsampled = self.upsample(state, condition)
        reset, update = self.gates(torch.cat([features, upsampled], 1)).sigmoid().chunk(2, 1)
        state = reset * upsampled
        candidate = self.candidate(torch.cat([features, state], 1)).tanh()
        output = upsampled + update * (candidate - upsampled)
        if self.unit_type == "res":
            return features + output, state
        if self.unit_type == "gru":
            return output, output
        return output, state


class ConvolutionUnit(nn.Module):
    """The stateless skip unit of the "conv" and "conv-res" ablations. It passes the state through."""

    def __init__(self, attribute_count: int, feature_channels: int, out_channels: int, unit_type: SkipUnitType) -> None:
        super().__init__()
        self.unit_type = unit_type
        self.from_features = nn.Conv2d(feature_channels, out_channels, 3, padding=1)
        self.from_attributes = nn.Conv2d(attribute_count, out_channels, 3, padding=1, bias=False)
        _initialize_split_conv(self, feature_channels + attribute_count, out_channels, kernel_size=3)

    def forward(self, features: Tensor, state: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        output = (self.from_features(features) + self.from_attributes(tile_vectors(condition, features))).tanh()
        if self.unit_type == "conv-res":
            return features + output, state
        return output, state


class RawSkip(nn.Module):
    """AttGAN's identity skip connection, with the interface of a skip unit."""

    def forward(self, features: Tensor, state: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        return features, state


class Generator(nn.Module):
    """An encoder and a decoder, with a selective transfer unit on every skip connection.

    Args:
        attribute_count: Length of a condition.
        width: Channels of the first layer. They double at each level.
        depth: Number of downsampling layers.
        unit: The type of the skip units.
        unit_width: Channels of the shallowest skip unit. By default, `width`.
        skips: Number of skip connections, counted from the deepest. By default, all.
        injections: Number of decoder layers after the first that receive the condition. By default, all.
        upsample_class: The upsampling layer, with the interface of `ConditionedUpsample`.
    """

    output_channels = 3

    def __init__(
        self,
        attribute_count: int,
        width: int,
        depth: int,
        *,
        unit: SkipUnitType = "stu",
        unit_width: int | None = None,
        skips: int | None = None,
        injections: int | None = None,
        upsample_class: Callable[..., nn.Module] = ConditionedUpsample,
    ) -> None:
        super().__init__()
        widths = _compute_widths(width, depth)
        self.encoder = nn.ModuleList()
        for in_channels, out_channels in pairwise([3, *widths]):
            conv = nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=False)
            self.encoder.append(nn.Sequential(conv, _build_batch_norm(out_channels), nn.LeakyReLU(0.2)))
        initialize_weights(self.encoder, nn.init.xavier_uniform_)

        # From here on, every list of widths starts at the deepest level.
        bottleneck_width, *feature_widths = reversed(widths)
        skip_widths = _compute_widths(unit_width or width, depth - 1)[::-1][:skips]
        state_widths = [bottleneck_width, *skip_widths]
        self.units = nn.ModuleList()
        for state_width, feature_width, skip_width in zip(state_widths, feature_widths, skip_widths, strict=False):
            if unit == "raw":
                self.units.append(RawSkip())
            elif unit in ("conv", "conv-res"):
                self.units.append(ConvolutionUnit(attribute_count, feature_width, skip_width, unit))
            else:
                upsample = upsample_class(state_width, attribute_count, skip_width, bias=True)
                self.units.append(SelectiveTransferUnit(upsample, feature_width, skip_width, unit))

        output_widths = widths[:0:-1]
        input_widths = [bottleneck_width, *map(sum, zip_longest(output_widths, skip_widths, fillvalue=0))]
        condition_sizes = [
            attribute_count if injections is None or level <= injections else 0 for level in range(depth)
        ]
        self.decoder = nn.ModuleList(
            upsample_class(input_widths[level], condition_sizes[level], out_channels, bias=False)
            for level, out_channels in enumerate(output_widths)
        )
        self.decoder_norms = nn.ModuleList(_build_batch_norm(channels) for channels in output_widths)
        self.to_image = upsample_class(input_widths[-1], condition_sizes[-1], self.output_channels, bias=True)
        self.output = FullPrecisionTanh()

    def forward(self, image: Tensor, *conditions: Tensor) -> tuple[Tensor, ...]:
        """Encode `image`, (batch, 3, H, W), once, and return one edited batch of that size for each condition."""
        features = [image]
        for layer in self.encoder:
            features.append(layer(features[-1]))
        return tuple(self._decode_features(features[:0:-1], condition) for condition in conditions)

    def _decode_features(self, features: list[Tensor], condition: Tensor) -> Tensor:
        """Decode the encoder's feature maps, which are ordered from the deepest."""
        x = features[0]
        state = features[0]
        for level, (layer, norm) in enumerate(zip(self.decoder, self.decoder_norms, strict=True)):
            x = F.relu(norm(layer(x, condition)))
            if level < len(self.units):
                skip, state = self.units[level](features[level + 1], state, condition)
                x = torch.cat([x, skip], 1)
        return self.output(self.to_image(x, condition))


class Discriminator(nn.Module):
    """A Wasserstein critic and an attribute classifier on shared features.

    Args:
        attribute_count: Number of the classifier's outputs.
        image_size: Height and width of the input.
        width: Channels of the first layer. They double at each level.
        depth: Number of downsampling layers.
        head_width: Hidden units in each of the two heads.
    """

    def __init__(self, attribute_count: int, image_size: int, width: int, depth: int, head_width: int) -> None:
        super().__init__()
        widths = _compute_widths(width, depth)
        self.features = nn.Sequential()
        for in_channels, out_channels in pairwise([3, *widths]):
            self.features.extend([*self.build_downsampler(in_channels, out_channels), nn.LeakyReLU(0.2)])
        feature_count = widths[-1] * (image_size >> depth) ** 2
        self.critic = nn.Sequential(nn.Linear(feature_count, head_width), nn.LeakyReLU(0.2), nn.Linear(head_width, 1))
        self.classifier = nn.Sequential(nn.Linear(feature_count, head_width), nn.LeakyReLU(0.2))
        self.to_attributes = nn.Linear(head_width, attribute_count)
        initialize_weights(self, nn.init.xavier_uniform_)

    def build_downsampler(self, in_channels: int, out_channels: int) -> list[nn.Module]:
        """Build one level's strided convolution and its normalization."""
        return [
            DoubleBackwardConv2d(in_channels, out_channels, 4, 2, 1, bias=False),
            InstanceNorm(out_channels, eps=1e-6, affine=True),
        ]

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the critic's scores, (batch,), and the logits, (batch, attribute_count), of a batch of images."""
        features = self.features(image).movedim(1, -1).flatten(1)  # a view, in channels-last layout
        scores = self.critic(features).squeeze(1)
        logits = self.to_attributes(self.classifier(features))
        return to_full_precision(scores), to_full_precision(logits)
