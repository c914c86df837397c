"""The networks of UNIT (Liu et al., NeurIPS 2017) and MUNIT (Huang et al., ECCV 2018), one of each for each domain."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks import funit
from networks.layers.blocks import build_residual_block
from networks.layers.convolution import build_reflection_padded_conv
from networks.layers.initialization import init_dcgan_normal, initialize_weights
from networks.layers.precision import FullPrecisionTanh, to_full_precision

CONTENT_DEPTH = 2  # downsampling layers in the content encoder
STYLE_DEPTH = 4  # downsampling layers in MUNIT's style encoder


class LayerNormUpsampler(funit.Upsampler):
    """Uses the reference implementation's layer norm, which divides by the unbiased standard deviation plus ε."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels))
        self.shift = nn.Parameter(torch.zeros(out_channels))

    def normalize_features(self, x: Tensor, class_code: Tensor | None) -> Tensor:
        upcast = to_full_precision(x)
        centered = upcast - upcast.mean((1, 2, 3), keepdim=True)
        std = torch.linalg.vector_norm(centered, dim=(1, 2, 3), keepdim=True) / (x[0].numel() - 1) ** 0.5
        return torch.addcmul(self.shift[:, None, None], centered, self.scale[:, None, None] / (std + 1e-5)).to(x)


class Autoencoder(nn.Module):
    """UNIT's autoencoder between one domain's images and the latent space that both domains share.

    Args:
        width: Channels of the encoder's first layer.
        block_count: Number of residual blocks in the encoder, and in the decoder.
    """

    def __init__(self, width: int, block_count: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(CONTENT_DEPTH + 1)]
        # The converter for the reference implementation's weights relies on the order of these attributes.
        self.content_encoder = funit.ContentEncoder(widths, block_count)
        self.blocks = nn.Sequential(*(build_residual_block(widths[-1]) for _ in range(block_count)))
        self.upsamplers = nn.ModuleList(
            LayerNormUpsampler(in_channels, out_channels) for in_channels, out_channels in pairwise(reversed(widths))
        )
        self.to_image = nn.Sequential(build_reflection_padded_conv(width, 3, 7), FullPrecisionTanh())
        initialize_weights(self, nn.init.kaiming_normal_)

    def decode_image(self, content_code: Tensor) -> Tensor:
        """Decode (batch, 4 × width, H / 4, W / 4) content codes to (batch, 3, H, W) images."""
        x = self.blocks(content_code)
        for upsampler in self.upsamplers:
            x = upsampler(x, None)
        return self.to_image(x)


class StyledAutoencoder(funit.Generator):
    """MUNIT's autoencoder. FUNIT's generator derives from it, and its class code is the style code here.

    Args:
        width: Channels of each encoder's first layer.
        block_count: Number of residual blocks in the content encoder, and in the decoder.
        style_size: Length of the style code.
        mlp_width: Hidden units of the MLP that maps the style code to the AdaIN parameters.
    """

    def __init__(self, width: int, block_count: int, style_size: int, mlp_width: int) -> None:
        super().__init__(width, CONTENT_DEPTH, block_count, style_size, mlp_width)
        self.class_encoder = funit.ClassEncoder(width, STYLE_DEPTH, style_size)
        initialize_weights(self.class_encoder, nn.init.kaiming_normal_)

    def build_upsampler(self, in_channels: int, out_channels: int, code_size: int) -> nn.Module:
        return LayerNormUpsampler(in_channels, out_channels)

    def encode_image(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the content code, (batch, 4 × width, H / 4, W / 4), and the style code, (batch, style_size)."""
        return self.content_encoder(image), self.class_encoder(image)


class MultiScaleDiscriminator(nn.ModuleList):
    """One patch discriminator for each level of an image pyramid.

    Args:
        width: Channels of each discriminator's first layer.
        depth: Number of downsampling layers in each discriminator.
        scale_count: Number of levels, each at half the resolution of the previous one.
    """

    def __init__(self, width: int, depth: int, scale_count: int) -> None:
        widths = [3, *(width * 2**level for level in range(depth))]
        super().__init__(_build_patch_discriminator(widths) for _ in range(scale_count))
        initialize_weights(self, init_dcgan_normal)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the patch scores, (batch, 1, h, w), at each scale, starting from the finest."""
        pyramid = [image]
        while len(pyramid) < len(self):
            pyramid.append(F.avg_pool2d(pyramid[-1], 3, stride=2, padding=1, count_include_pad=False))
        return [to_full_precision(network(level)) for network, level in zip(self, pyramid, strict=True)]


def _build_patch_discriminator(widths: list[int]) -> nn.Module:
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        layers += [
            build_reflection_padded_conv(in_channels, out_channels, 4, stride=2),
            nn.LeakyReLU(0.2, inplace=True),
        ]
    return nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 1))
