"""PaletteGAN: our makeup transfer."""

from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batches import MakeupBatch
from lightning_modules.beautygan import BeautyGAN
from lightning_modules.training.gan import Losses
from networks.variants.palette import PaletteGenerator


class PaletteGAN(BeautyGAN):
    """BeautyGAN's losses, with a generator that swaps the mean colors of learned regions between two faces."""

    def __init__(self, palette_regions: int = 6, background_weight: float = 100.0, **kwargs: Any) -> None:
        """
        Args:
            palette_regions: Number of regions that the generator learns; 0 selects BeautyGAN's generator.
            background_weight: Weight of the L1 distance from the input outside the makeup regions.
        """
        self.palette_regions = palette_regions  # set first, because BeautyGAN's constructor builds the generator
        super().__init__(**kwargs)
        if background_weight:
            self.weights["background"] = background_weight

    def make_generator(self, width: int, block_count: int) -> nn.Module:
        if not self.palette_regions:
            return super().make_generator(width, block_count)
        return PaletteGenerator(width, block_count, self.palette_regions)

    def makeup_losses(self, applied: Tensor, removed: Tensor, batch: MakeupBatch) -> Losses:
        """Add the "background" loss, summed over the two outputs, to BeautyGAN's histogram losses."""
        losses = super().makeup_losses(applied, removed, batch)
        if "background" in self.weights:
            background_mask = ~torch.cat([batch.source_regions, batch.reference_regions]).any(1, keepdim=True)
            difference = torch.cat([applied, removed]) - torch.cat([batch.source, batch.reference])
            losses["background"] = 2 * (difference.abs() * background_mask).mean()
        return losses
