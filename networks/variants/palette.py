"""PaletteGAN's generator for small datasets. It replaces BeautyGAN's generator, and trains with the same losses."""

import torch
from torch import Tensor, nn

from networks.layers.blocks import Residual
from networks.layers.precision import to_full_precision
from networks.layers.spatial import build_coordinate_axes, upsample_2x


def _build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(1, out_channels), nn.ReLU())


class PaletteGenerator(nn.Module):
    """Learns to segment any face into soft regions, and swaps the regions' mean colors between two faces.

    It cannot memorize a face or a color, so a few dozen images are enough to train it. It also cannot draw a pattern
    or an eyelash.

    Args:
        width: Channels of the first layer.
        block_count: Number of residual blocks at the lowest resolution.
        region_count: Number of regions whose colors are swapped.
    """

    def __init__(self, width: int, block_count: int, region_count: int) -> None:
        super().__init__()
        coarse_width = 4 * width
        self.fine = _build_conv_block(3 + 2, width)
        self.middle = _build_conv_block(width, 2 * width, 4, stride=2)
        self.coarse = nn.Sequential(_build_conv_block(2 * width, coarse_width, 4, stride=2))
        for _ in range(block_count):
            block = _build_conv_block(coarse_width, coarse_width)
            self.coarse.append(Residual(block, nn.Conv2d(coarse_width, coarse_width, 3, padding=1)))
        self.coarse.append(_build_conv_block(coarse_width, 2 * width))
        self.merge = _build_conv_block(2 * width, width)
        self.to_regions = nn.Conv2d(width, 1 + region_count, 3, padding=1)  # channel 0 is the unchanged background

    def forward(self, source: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Swap the colors of two batches of faces, each (batch, 3, H, W).

        Returns:
            The source in the reference's colors, and the reference in the source's.
        """
        batch_size = source.shape[0]
        faces = torch.cat([source, reference])
        masks = self.predict_masks(faces)
        with torch.autocast(faces.device.type, enabled=False):  # bf16 cannot resolve 8-bit colors
            weights = masks.square()
            colors = torch.einsum("brhw,bchw->brc", weights, faces) / (weights.sum((2, 3))[..., None] + 1e-3)
            swapped_colors = torch.cat([colors[batch_size:], colors[:batch_size]])
            shifts = torch.einsum("brhw,brc->bchw", masks, swapped_colors - colors)
        swapped = (faces + shifts).clamp(-1, 1)
        return swapped[:batch_size], swapped[batch_size:]

    def apply_makeup(self, source: Tensor, reference: Tensor) -> Tensor:
        """Return only the first output of `forward`. `reference` may have a batch size of 1."""
        return self(source, reference.expand_as(source))[0]

    def predict_masks(self, faces: Tensor) -> Tensor:
        """Return the soft region masks, (batch, region_count, H, W), of (batch, 3, H, W) faces."""
        coordinates = torch.stack(torch.meshgrid(*build_coordinate_axes(faces), indexing="ij"))
        fine = self.fine(torch.cat([faces, coordinates.expand(faces.shape[0], -1, -1, -1)], 1))
        middle = self.middle(fine)
        features = upsample_2x(self.merge(upsample_2x(self.coarse(middle)) + middle)) + fine
        return to_full_precision(self.to_regions(features)).softmax(1)[:, 1:]
