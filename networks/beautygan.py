"""BeautyGAN's networks (Li et al., ACM MM 2018)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from networks.layers.blocks import append_affine_norm_relu, build_residual_trunk
from networks.layers.convolution import build_zero_padded_conv
from networks.layers.initialization import initialize_weights
from networks.layers.precision import FullPrecisionTanh, to_full_precision
from networks.layers.spectral_norm import SpectralConv2d


def _build_input_branch(width: int) -> nn.Sequential:
    return nn.Sequential(
        *append_affine_norm_relu(build_zero_padded_conv(3, width, 7)),
        *append_affine_norm_relu(build_zero_padded_conv(width, 2 * width, 4, stride=2)),
    )


def _build_output_branch(width: int) -> nn.Sequential:
    return nn.Sequential(
        *append_affine_norm_relu(build_zero_padded_conv(width, width, 3)),
        *append_affine_norm_relu(build_zero_padded_conv(width, width, 3)),
        build_zero_padded_conv(width, 3, 7),
        FullPrecisionTanh(),
    )


class Generator(nn.Module):
    """Two input branches, a shared residual trunk and two output branches.

    Args:
        width: Channels of each input branch's first layer.
        block_count: Number of residual blocks in the trunk.
    """

    def __init__(self, width: int, block_count: int) -> None:
        super().__init__()
        self.from_source = _build_input_branch(width)
        self.from_reference = _build_input_branch(width)
        self.trunk = nn.Sequential(*build_residual_trunk(4 * width, width, block_count))
        # These names are state_dict keys: the branches that apply makeup and that remove it.
        self.to_made_up = _build_output_branch(width)
        self.to_cleaned = _build_output_branch(width)
        initialize_weights(self, nn.init.xavier_normal_)

    def forward(self, source: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Transfer the makeup from `reference` to `source`.

        Args:
            source: Faces without makeup, (batch, 3, H, W).
            reference: Faces with makeup, (batch or 1, 3, H, W).

        Returns:
            The source with the reference's makeup, and the reference without it, each (batch, 3, H, W).
        """
        features = self._encode_pair(source, reference)
        return self.to_made_up(features), self.to_cleaned(features)

    def apply_makeup(self, source: Tensor, reference: Tensor) -> Tensor:
        """Compute only the first output of `forward`."""
        return self.to_made_up(self._encode_pair(source, reference))

    def _encode_pair(self, source: Tensor, reference: Tensor) -> Tensor:
        source_features = self.from_source(source)
        return self.trunk(torch.cat([source_features, self.from_reference(reference).expand_as(source_features)], 1))


class PatchDiscriminator(nn.Module):
    """Scores overlapping patches as real or fake. At the paper's depth of 3, a patch is 70×70 pixels.

    Args:
        width: Channels of the first layer.
        depth: Number of downsampling layers.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        widths = [3, *(width * 2**level for level in range(depth + 1))]
        self.layers = nn.Sequential()
        for level, (in_channels, out_channels) in enumerate(pairwise(widths)):
            stride = 2 if level < depth else 1
            self.layers.extend([SpectralConv2d(in_channels, out_channels, 4, stride), nn.LeakyReLU(0.01)])
        self.layers.append(SpectralConv2d(widths[-1], 1, 4, stride=1, bias=False))

    def forward(self, image: Tensor) -> Tensor:
        """Return the patch scores, (batch, 1, h, w), of (batch, 3, H, W) images."""
        return to_full_precision(self.layers(image))


class DomainDiscriminators(nn.Module):
    """One `PatchDiscriminator` for faces with makeup, and one for faces without."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        # These names are state_dict keys.
        self.made_up = PatchDiscriminator(width, depth)
        self.bare = PatchDiscriminator(width, depth)
