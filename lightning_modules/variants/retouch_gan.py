"""RetouchGAN: our attribute editor."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import l1_loss

from datamodules.batches import AttributeBatch
from lightning_modules.stgan import STGAN
from lightning_modules.training.gan import Losses
from networks.stgan import ConditionedUpsample, Discriminator, Generator
from networks.variants.retouch import RetouchGenerator, SmoothUpsample, UnnormalizedDiscriminator


class RetouchGAN(STGAN):
    """STGAN's objective, with a generator that predicts a residual for its input instead of a new image."""

    def __init__(
        self,
        attributes: list[str],
        retouch: bool = True,
        smooth_upsampling: bool = True,
        discriminator_norm: bool = False,
        edit_weight: float = 8.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            attributes: The attribute names. Set by the data module.
            retouch: Predict a color shift and a gain for each input pixel, instead of a new image.
            smooth_upsampling: Use bilinear upsampling and 3×3 convolutions instead of transposed convolutions.
            discriminator_norm: Keep STGAN's instance norm in the discriminator.
            edit_weight: Weight of the L1 distance from the input, which limits an edit to what must change.
        """
        # STGAN's constructor builds the networks, so these are set first.
        self.retouch = retouch
        self.smooth_upsampling = smooth_upsampling
        self.discriminator_norm = discriminator_norm
        super().__init__(attributes, **kwargs)
        if edit_weight:
            self.weights["edit"] = edit_weight

    def make_generator(self, *sizes: int, **skip_options: Any) -> Generator:
        generator_class = RetouchGenerator if self.retouch else Generator
        upsample_class = SmoothUpsample if self.smooth_upsampling else ConditionedUpsample
        return generator_class(*sizes, **skip_options, upsample_class=upsample_class)

    def make_discriminator(self, *sizes: int) -> nn.Module:
        discriminator_class = Discriminator if self.discriminator_norm else UnnormalizedDiscriminator
        return discriminator_class(*sizes)

    def pixel_losses(self, batch: AttributeBatch, edited: Tensor, reconstruction: Tensor) -> Losses:
        """Add the "edit" loss to STGAN's reconstruction loss."""
        losses = super().pixel_losses(batch, edited, reconstruction)
        if "edit" in self.weights:
            losses["edit"] = l1_loss(edited, batch.image)
        return losses
