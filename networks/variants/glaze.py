"""GlazeGAN's generator: a learned segmentation of the face, and a color transfer for each region.

The transfer moves a region's mean color to the reference's, so it cannot draw a pattern. `eye_warp` adds the details
around the eyes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.layers.spatial import compute_weighted_mean
from networks.pretrained.efficientnet import FEATURE_CHANNELS, FrozenFeatures
from networks.variants.eye_warp import transfer_eye_makeup
from networks.variants.mouth_refiner import MouthRefiner
from networks.variants.unet import UNet

UNET_DEPTH = 4
REGIONS = ("skin", "shadow", "lids", "lips")  # in the order in which their color transfers are applied
WARP_REGIONS = ("skin", "lips", "eyes")  # with `warp_eyes`
INITIAL_LOGIT = -4.0  # of the lips and the eyes in WARP_REGIONS, which each cover about 2% of the image
BLACK_OFFSET = 0.02  # added to intensities in [0, 1], so that a multiplicative change can tint black too


class GlazeGenerator(nn.Module):
    """Segments a face into the soft REGIONS or WARP_REGIONS.

    Args:
        width: Channels of the U-Net's first layer.
        input_size: Height and width to which a face is resized for segmentation.
        warp_eyes: Segment WARP_REGIONS, and transfer eye makeup by a warp instead of by its mean color.
        feature_skips: Pass the backbone's two finer feature maps to the U-Net too.
        mouth_width: Channels of the first layer of a `MouthRefiner`, or 0 for none.
    """

    def __init__(
        self, width: int, input_size: int, warp_eyes: bool = False, feature_skips: bool = False, mouth_width: int = 0
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.warp_eyes = warp_eyes
        self.regions: tuple[str, ...] = WARP_REGIONS if warp_eyes else REGIONS
        region_count = len(self.regions)
        self.unet = UNet(3, region_count, width, UNET_DEPTH, bottleneck_channels=FEATURE_CHANNELS[2])
        self.skip_projection = nn.Conv2d(sum(FEATURE_CHANNELS[:2]), 2 * width, 1) if feature_skips else None
        lips_index = self.regions.index("lips")
        self.mouth_refiner = MouthRefiner(mouth_width, region_count, lips_index) if mouth_width else None
        if warp_eyes:
            assert self.unet.last.bias is not None
            nn.init.constant_(self.unet.last.bias[1:], INITIAL_LOGIT)

    def forward(self, faces: Tensor, backbone: FrozenFeatures) -> Tensor:
        """Return the region logits, (batch, R, H, W), of (batch, 3, H, W) faces. `backbone` has three levels."""
        is_downscaling = faces.shape[-1] > self.input_size
        resized = F.interpolate(faces, (self.input_size, self.input_size), mode="bilinear", antialias=is_downscaling)
        fine, medium, coarse = backbone(resized)
        spatial_bias = None
        if self.skip_projection is not None:
            medium = F.interpolate(medium, fine.shape[2:], mode="bilinear")
            spatial_bias = self.skip_projection(torch.cat([fine, medium], 1))
        logits = self.unet(resized, bottleneck_features=coarse, spatial_bias=spatial_bias)
        upsampled = F.interpolate(logits, faces.shape[2:], mode="bilinear")
        return upsampled if self.mouth_refiner is None else self.mouth_refiner(faces, logits) + upsampled

    def compute_masks(self, logits: Tensor) -> Tensor:
        """Convert (batch, R, H, W) logits to the soft masks of `apply_makeup`, in the same shape."""
        return logits.sigmoid().contiguous() if self.warp_eyes else compute_region_masks(logits)

    def apply_makeup(self, faces: Tensor, masks: Tensor, references: Tensor, reference_masks: Tensor) -> Tensor:
        """Return `faces` with the makeup of `references`. For the arguments, see `apply_color_transfer`."""
        if not self.warp_eyes:
            return apply_color_transfer(faces, masks, references, reference_masks)
        references = references.contiguous()  # broadcasting a mask over channels-last images is much slower
        recolored = apply_color_transfer(faces.contiguous(), masks[:, :2], references, reference_masks[:, :2])
        return transfer_eye_makeup(recolored, masks, references, reference_masks)


def compute_region_masks(logits: Tensor) -> Tensor:
    """Convert (batch, 4, H, W) logits to soft masks, with the shadow inside the skin and the lids inside the shadow."""
    skin, shadow, lids, lips = logits.sigmoid().unbind(1)
    return torch.stack([skin, skin * shadow, skin * shadow * lids, lips], 1)


def apply_color_transfer(faces: Tensor, masks: Tensor, references: Tensor, reference_masks: Tensor) -> Tensor:
    """Move the mean color of each region, in turn, to that of the same region in the reference.

    The change is proportional to each pixel's intensity, which preserves pores, shading and dark lines.

    Args:
        faces: (batch, 3, H, W) in [−1, 1].
        masks: Soft masks of the R regions in `faces`, (batch, R, H, W).
        references: (batch or 1, 3, H, W) in [−1, 1].
        reference_masks: Soft masks of the same regions in `references`, (batch or 1, R, H, W).

    Returns:
        The recolored faces, (batch, 3, H, W) in [−1, 1].
    """
    x = (faces + 1) / 2
    references = (references + 1) / 2
    for mask, reference_mask in zip(masks.split(1, 1), reference_masks.split(1, 1), strict=True):
        color_shift = _compute_masked_mean(references, reference_mask) - _compute_masked_mean(x, mask)
        # A positive shift is attenuated in the highlights.
        weight = mask * (x + BLACK_OFFSET) * torch.where(color_shift > 0, 1 + BLACK_OFFSET - x, 1)
        x = (x + weight * color_shift / (_compute_masked_mean(weight, mask) + 1e-3)).clamp(0, 1)
    return 2 * x - 1


def _compute_masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Return the spatial mean weighted by the squared mask, which favors a region's interior."""
    return compute_weighted_mean(x, mask.square())
