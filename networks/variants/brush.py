"""BrushGAN's networks.

An `edit_vector` is (batch, 2 × attribute_count): how much of each attribute to add, then how much of each to remove.
"""

import torch
from torch import Tensor, nn

from networks.pretrained.efficientnet import FEATURE_CHANNELS
from networks.projected import ProjectedDiscriminator
from networks.variants.unet import UNet

CODE_SIZE = 64
STENCIL_SIZE = 32
# Adam updates every parameter at about the same rate, so a gain acts as a learning rate multiplier for its table.
STENCIL_GAIN = 8
MEAN_GAIN = 0.25  # a mean embedding then averages over about the last fifty images of its edit
MAGNITUDE_GAIN = 10
MAGNITUDE_MAP_SIZE = 16
INITIAL_MAGNITUDE = 0.25  # that of a strong edit, so the locality loss is low everywhere until edits have formed


class BrushGenerator(nn.Module):
    """Predicts a per-pixel gain and color shift, so that pixels outside the edit keep their values.

    Each edit has a stencil: a learned, left-right symmetric feature map that encodes what to draw where on an aligned
    face. Only its left half is stored.

    Args:
        attribute_count: Number of attributes.
        width: Channels of the U-Net's first layer.
        depth: Number of the U-Net's downsampling layers.
    """

    def __init__(self, attribute_count: int, width: int, depth: int) -> None:
        super().__init__()
        self.from_attributes = nn.Linear(2 * attribute_count, CODE_SIZE, bias=False)
        nn.init.normal_(self.from_attributes.weight)
        stencil_numel = STENCIL_SIZE * (STENCIL_SIZE // 2) * (2 * width)
        self.stencils = nn.Parameter(torch.zeros(2 * attribute_count, stencil_numel))
        self.unet = UNet(3, 3 + 1, width, depth, CODE_SIZE)

    def forward(self, image: Tensor, edit_vector: Tensor) -> Tensor:
        """Return the edited images, (batch, 3, H, W). They are not clamped to [−1, 1]."""
        stencil = _mirror_left_half(STENCIL_GAIN * edit_vector @ self.stencils, STENCIL_SIZE)
        shift, gain = self.unet(image, self.from_attributes(edit_vector), spatial_bias=stencil).split(3, 1)
        return image + gain * image + shift


class BrushDiscriminator(ProjectedDiscriminator):
    """Also learns two mean embeddings for each edit: of real faces in its target state, and of edited faces.

    Args:
        width: Hidden channels of each head.
        input_size: Height and width to which an image is resized for the backbone.
        attribute_count: Number of attributes.
        has_magnitudes: Whether to learn a magnitude map for each edit too. See `get_magnitude_maps`.
    """

    def __init__(self, width: int, input_size: int, attribute_count: int, has_magnitudes: bool = False) -> None:
        super().__init__(
            width, input_size, condition_size=2 * attribute_count, label_count=attribute_count, level_count=4
        )
        self.means = nn.Parameter(torch.zeros(2, 2 * attribute_count, FEATURE_CHANNELS[-1]))
        if has_magnitudes:
            self.log_magnitudes = nn.Parameter(torch.zeros(2 * attribute_count, MAGNITUDE_MAP_SIZE**2 // 2))

    def get_mean_embeddings(self, edit_vector: Tensor) -> Tensor:
        """Return each sample's learned means, (2, batch, channels): that of real faces, then that of edited ones."""
        with torch.autocast(edit_vector.device.type, enabled=False):  # bf16 resolves their small difference poorly
            return MEAN_GAIN * edit_vector @ self.means

    def get_magnitude_maps(self, edit_vector: Tensor) -> Tensor:
        """Return the mean absolute change that each sample's edit makes at each position of an aligned face.

        Returns:
            Left-right symmetric maps, (batch, 1, MAGNITUDE_MAP_SIZE, MAGNITUDE_MAP_SIZE). Those of combined edits add.
        """
        with torch.autocast(edit_vector.device.type, enabled=False):
            magnitudes = INITIAL_MAGNITUDE * (MAGNITUDE_GAIN * self.log_magnitudes).exp()
            return _mirror_left_half(edit_vector @ magnitudes, MAGNITUDE_MAP_SIZE)


def _mirror_left_half(values: Tensor, size: int) -> Tensor:
    """Expand (batch, size × size / 2 × channels) values to symmetric maps, (batch, channels, size, size)."""
    left_half = values.unflatten(1, (size, size // 2, -1))
    return torch.cat([left_half, left_half.flip(2)], 2).movedim(-1, 1)
