"""The second stage of GlazeGAN's segmentation, which separates the lips from the teeth on a crop of the mouth."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.layers.precision import to_full_precision
from networks.layers.spatial import build_coordinate_axes, build_pixel_centers, compute_weighted_mean
from networks.variants.unet import UNet

CROP_HEIGHT = 56
CROP_WIDTH = 80
FACE_SIZE = 256  # the crop's pixels are those of a face of this size
FADE_WIDTH = 6  # in the crop's pixels: the correction falls to 0 toward the border, so that it leaves no edge
UNET_DEPTH = 3


class MouthRefiner(nn.Module):
    """Corrects region logits around the mouth.

    Args:
        width: Channels of the U-Net's first layer.
        region_count: Channels of the logits.
        lips_index: The channel of the lips, on whose centroid the crop is centered.
    """

    def __init__(self, width: int, region_count: int, lips_index: int) -> None:
        super().__init__()
        self.lips_index = lips_index
        self.unet = UNet(3 + region_count, region_count, width, UNET_DEPTH)

    def forward(self, faces: Tensor, logits: Tensor) -> Tensor:
        """Return a correction, (batch, R, H, W), from (batch, 3, H, W) faces and their (batch, R, h, w) logits."""
        masks = logits.detach().sigmoid()
        lips_weights = masks[:, self.lips_index, None] ** 4  # the power suppresses the background's low probabilities
        y, x = build_coordinate_axes(masks)
        rows = _compute_crop_positions(compute_weighted_mean(y[:, None], lips_weights), CROP_HEIGHT)
        columns = _compute_crop_positions(compute_weighted_mean(x, lips_weights), CROP_WIDTH)
        grid = torch.stack(torch.broadcast_tensors(columns[:, None], rows[:, :, None]), -1)
        crops = [F.grid_sample(layers, grid, align_corners=False) for layers in (faces, masks)]
        correction = self.unet(torch.cat(crops, 1))
        # Two matrix products replace grid_sample, which has no deterministic backward pass on a GPU.
        row_weights = _build_paste_matrix(rows, faces.shape[2])
        column_weights = _build_paste_matrix(columns, faces.shape[3])
        return to_full_precision(row_weights[:, None] @ correction @ column_weights[:, None].mT)


def _compute_crop_positions(centers: Tensor, length: int) -> Tensor:
    """Return the coordinates, (batch, length), of a crop's pixels along one axis. `centers` is (batch, 1, 1, 1)."""
    indices = torch.arange(length, dtype=centers.dtype, device=centers.device)
    return centers.flatten(1) + (indices - (length - 1) / 2) * 2 / FACE_SIZE


def _build_paste_matrix(positions: Tensor, image_size: int) -> Tensor:
    """Return linear interpolation weights, (batch, image_size, length), from a crop's `positions` to an image's."""
    length = positions.shape[1]
    image_positions = build_pixel_centers(image_size, positions)
    weights = F.relu(1 - (image_positions[:, None] - positions[:, None]).abs() * FACE_SIZE / 2)
    indices = torch.arange(length, dtype=positions.dtype, device=positions.device)
    return weights * (indices.minimum(length - 1 - indices) / FADE_WIDTH).clamp(max=1)
