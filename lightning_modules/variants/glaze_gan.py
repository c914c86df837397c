"""GlazeGAN: our makeup transfer on frozen features."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, interpolate, softplus

from datamodules.batches import find_enclosed_pixels, to_model_range
from datamodules.utils.validation import check_minimum
from lightning_modules.errors import check_downsampling_count
from lightning_modules.makeup_translator import MakeupTranslator
from lightning_modules.training.adversarial.projected_losses import compute_hinge_losses, compute_negative_score
from lightning_modules.training.gan import Losses
from lightning_modules.variants.projected_gan import ProjectedGAN
from losses.smoothness import seam_loss
from networks.pretrained.efficientnet import FrozenFeatures
from networks.projected import ProjectedDiscriminator
from networks.variants.glaze import UNET_DEPTH, GlazeGenerator

COLOR_LOSS_NAME = "colour"  # stored in metrics.csv
LIPS_LOSS_WEIGHT = 10  # the lips cover only a fiftieth of the image
EYES_LOSS_WEIGHT = 10
# The width of the blur on the eye shadow masks, as a fraction of the image size. They are rectangles, whose corners
# must not be visible.
SHADOW_BLUR_FRACTION = 1 / 16
REFERENCE_SEED_BIT = 2**30  # flipped in the reference's seed, so that its augmentation is independent of the source's


class GlazeBatch(NamedTuple):
    """A `MakeupBatch` as (source, reference) pairs, with the fields that `ProjectedGAN` needs."""

    faces: Tensor  # (batch, 2, 3, H, W)
    regions: Tensor  # boolean, (batch, 2, 4, H, W)
    seed: Tensor
    fake: Tensor  # (batch, 2, 3, H, W), or at `loss_size`


class GlazeGAN(ProjectedGAN[GlazeBatch, GlazeGenerator], MakeupTranslator[GlazeGenerator]):
    """Learns to segment skin, eye shadow and lips, and transfers each region's makeup from the reference."""

    inference_modules = ("averaged_generator", "features")

    def __init__(
        self,
        width: int = 16,
        region_size: int = 128,
        adversarial_weight: float = 0.05,
        colour_weight: float = 6.0,
        seam_weight: float = 100.0,
        teeth_weight: float = 0.0,
        warp_eyes: bool = False,
        feature_skips: bool = False,
        mouth_width: int = 0,
        loss_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            width: Channels of the generator's first layer.
            region_size: Height and width at which the generator segments a face.
            adversarial_weight: Weight of the generator's adversarial loss.
            colour_weight: Weight of the L1 distance between each region's mean color and the reference's.
            seam_weight: Weight of the penalty on edges that the makeup adds where the face has none.
            teeth_weight: Weight of the penalty on segmenting the inside of the mouth as lips or skin.
            warp_eyes: Warp the reference's eyeliner and eye shadow onto the face, instead of transferring their mean
                color.
            feature_skips: Give the generator EfficientNet's fine feature maps too, so that it learns outlines sooner.
            mouth_width: Channels of the first layer of a second U-Net, which separates the lips from the teeth on a
                crop of the mouth; 0 for none.
            loss_size: Maximum height and width of the fakes in training, which saves time. The segmentation is always
                trained at the images' size.
        """
        check_minimum("model", 1, width=width)
        check_minimum("model", 0, mouth_width=mouth_width)
        check_minimum("model", 2, loss_size=loss_size)
        check_downsampling_count(region_size, UNET_DEPTH)
        super().__init__(**kwargs)
        self.features = FrozenFeatures(level_count=3, persistent=True)
        self.loss_size = loss_size
        generator = GlazeGenerator(width, region_size, warp_eyes, feature_skips, mouth_width)
        self.hold(generator, ProjectedDiscriminator(*self.discriminator_sizes))
        self.weights = {"adversarial": adversarial_weight, COLOR_LOSS_NAME: colour_weight, "seams": seam_weight}
        if teeth_weight:
            self.weights["teeth"] = teeth_weight

    def training_batch(self, batch: Any) -> GlazeBatch:
        """Pair a `MakeupBatch`'s faces, and add augmentation seeds and a placeholder for the fakes."""
        faces = torch.stack([batch.source, batch.reference], 1)
        regions = torch.stack([batch.source_regions, batch.reference_regions], 1)
        placeholder = to_model_range(faces, next(self.parameters()).dtype)
        placeholder = self._resize_for_losses(placeholder.flatten(0, 1)).unflatten(0, (-1, 2))
        return GlazeBatch(faces, regions, self.sample_seeds(faces), placeholder)

    def generator_losses(self, batch: GlazeBatch) -> Losses:
        """Swap each pair's colors, compute the losses of both results, and return those fakes with them."""
        faces = batch.faces.flatten(0, 1)
        regions = batch.regions.flatten(0, 1)
        logits = self.generator(faces, self.features)
        faces = self._resize_for_losses(faces)
        target_masks = self._resize_for_losses(regions.to(faces.dtype))
        masks = self._resize_for_losses(self.generator.compute_masks(logits))
        fake = self.generator.apply_makeup(faces, masks, _swap_pairs(faces), _swap_pairs(masks))
        areas = target_masks.sum((2, 3))[..., None]
        fake_colors = _compute_mean_colors(fake, target_masks, areas)
        real_colors = _compute_mean_colors(faces, target_masks, areas)
        return {
            "adversarial": compute_negative_score(self.discriminator, fake, _expand_seeds(batch.seed))[0],
            **self._compute_segmentation_losses(logits, regions),
            # A region that is empty in either face contributes 0.
            COLOR_LOSS_NAME: ((fake_colors - _swap_pairs(real_colors)).abs() * (areas * _swap_pairs(areas) > 0)).mean(),
            "seams": seam_loss(fake, faces),
            **self.compute_fake_losses(batch, faces, fake),
            "fake": fake.unflatten(0, (-1, 2)),
        }

    def discriminator_losses(self, batch: GlazeBatch) -> Losses:
        """Compute the hinge losses. Real and fake both contain both domains, so only artifacts distinguish them."""
        real = self._resize_for_losses(batch.faces.flatten(0, 1))
        fake = batch.fake.flatten(0, 1)
        return compute_hinge_losses(self.discriminator, real, fake, _expand_seeds(batch.seed)).losses

    def forward(self, source: Tensor, reference: Tensor) -> Tensor:
        generator = self.averaged_generator
        source_masks = generator.compute_masks(generator(source, self.features))
        reference_masks = generator.compute_masks(generator(reference, self.features))
        return generator.apply_makeup(source, source_masks, reference, reference_masks)

    def remove_makeup(self, face: Tensor, bare: Tensor) -> Tensor:
        return self(face, bare)

    def _resize_for_losses(self, images: Tensor) -> Tensor:
        """Downsample (batch, channels, H, W) images or masks that are larger than `loss_size`."""
        if self.loss_size is None or self.loss_size >= images.shape[-1]:
            return images
        return interpolate(images, (self.loss_size, self.loss_size), mode="bilinear")

    def _compute_segmentation_losses(self, logits: Tensor, regions: Tensor) -> Losses:
        """Return the terms that compare (batch, R, H, W) `logits` with the boolean (batch, 4, H, W) `regions`."""
        if self.generator.warp_eyes:
            logits = logits.contiguous()
            losses = {"regions": _compute_warp_segmentation_loss(logits, regions)}
        else:
            losses = {"regions": _segmentation_loss(logits, regions.to(logits.dtype))}
        if "teeth" in self.weights:
            names = self.generator.regions
            losses["teeth"] = _compute_teeth_loss(
                logits[:, names.index("skin")], logits[:, names.index("lips")], regions
            )
        return losses


def _segmentation_loss(logits: Tensor, target_masks: Tensor) -> Tensor:
    """Return the binary cross-entropy of skin, shadow and lips. The lids have no target, so other terms train them."""
    lips, left_shadow, right_shadow, skin = target_masks.split(1, 1)
    radius = int(SHADOW_BLUR_FRACTION * target_masks.shape[-1] / 2)
    shadow = avg_pool2d(left_shadow + right_shadow, (2 * radius + 1, 1), 1, (radius, 0))
    shadow = avg_pool2d(shadow, (1, 2 * radius + 1), 1, (0, radius)).clamp(max=1)
    skin_logits, shadow_logits, _, lips_logits = logits.split(1, 1)
    return (
        binary_cross_entropy_with_logits(skin_logits, skin)
        + binary_cross_entropy_with_logits(shadow_logits, shadow)
        + LIPS_LOSS_WEIGHT * binary_cross_entropy_with_logits(lips_logits, lips)
    )


def _compute_warp_segmentation_loss(logits: Tensor, regions: Tensor) -> Tensor:
    """Return the binary cross-entropy of WARP_REGIONS. An eye is the hole in its eye shadow's mask."""
    lips, left_shadow, right_shadow, skin = regions.unbind(1)
    eyes = find_enclosed_pixels(left_shadow | right_shadow, regions)
    skin_logits, lips_logits, eyes_logits = logits.unbind(1)
    return (
        binary_cross_entropy_with_logits(skin_logits, skin.to(logits.dtype))
        + LIPS_LOSS_WEIGHT * binary_cross_entropy_with_logits(lips_logits, lips.to(logits.dtype))
        + EYES_LOSS_WEIGHT * binary_cross_entropy_with_logits(eyes_logits, eyes.to(logits.dtype))
    )


def _compute_teeth_loss(skin_logits: Tensor, lips_logits: Tensor, regions: Tensor) -> Tensor:
    """Return the cross-entropy of (batch, H, W) logits inside the mouth. Each open mouth counts equally."""
    mouth = find_enclosed_pixels(regions[:, 0], regions)
    cross_entropy = (softplus(skin_logits) + softplus(lips_logits)) * mouth
    return (cross_entropy.sum((1, 2)) / mouth.sum((1, 2)).clamp(min=1)).mean()


def _compute_mean_colors(images: Tensor, masks: Tensor, areas: Tensor) -> Tensor:
    """Return each region's mean color, (batch, regions, 3). `areas` are the masks' sums, (batch, regions, 1)."""
    return (images[:, None] * masks[:, :, None]).sum((3, 4)) / areas.clamp(min=1)


def _swap_pairs(x: Tensor) -> Tensor:
    """Swap each source with its reference, in a tensor whose rows alternate between the two."""
    return x.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)


def _expand_seeds(seeds: Tensor) -> Tensor:
    """Expand one seed for each pair to one for each face, (2 × batch,)."""
    return torch.stack([seeds, seeds ^ REFERENCE_SEED_BIT], 1).flatten()
