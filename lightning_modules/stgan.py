"""STGAN: facial attribute editing (Liu et al., CVPR 2019)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, l1_loss

from datamodules.batches import AttributeBatch
from datamodules.utils.validation import check_minimum
from lightning_modules.attribute_editor import AttributeEditor
from lightning_modules.errors import RunError, check_downsampling_count
from lightning_modules.training.gan import AdversarialDefaults, Losses
from networks.stgan import Discriminator, Generator, SkipUnitType


class STGAN(AttributeEditor[Generator]):
    """Edits a face's attributes, conditioned only on the difference between the target and the source attributes."""

    def __init__(
        self,
        attributes: list[str],
        image_size: int = 128,
        width: int = 64,
        depth: int = 5,
        unit: SkipUnitType = "stu",
        unit_width: int | None = None,
        skips: int | None = None,
        injections: int | None = None,
        discriminator_width: int = 64,
        head_width: int = 1024,
        discriminator_updates: int = 5,
        penalty_weight: float = 10.0,
        attribute_weight: float = 10.0,
        reconstruction_weight: float = 100.0,
        learning_rate: float = 2e-4,
        decay_step: int = 94_700,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            attributes: The attribute names. Set by the data module.
            image_size: Height and width of the images. Set by the data module.
            width: Channels of the generator's first layer; they double at each level.
            depth: Number of downsampling layers, in both networks.
            unit: The layer on each skip connection: the paper's selective transfer unit (stu), one of its ablations,
                or the identity (raw).
            unit_width: Channels of the shallowest skip unit. By default, the generator's width.
            skips: Number of skip connections, counted from the deepest. By default, all.
            injections: Number of decoder layers after the first that receive the attributes. By default, all.
            discriminator_width: Channels of the discriminator's first layer.
            head_width: Hidden units in each of the discriminator's two heads.
            discriminator_updates: Discriminator updates per step, each on a new batch.
            penalty_weight: Weight of the gradient penalty.
            attribute_weight: Weight of the attribute classification loss of the edited image.
            reconstruction_weight: Weight of the L1 loss of an edit that changes no attribute.
            learning_rate: Adam's learning rate, for the generator and the discriminator.
            decay_step: The step from which the learning rate is multiplied by 0.1.
        """
        check_minimum(
            "model", 1, width=width, depth=depth, discriminator_width=discriminator_width, head_width=head_width
        )
        check_minimum("model", 1, discriminator_updates=discriminator_updates)
        check_downsampling_count(image_size, depth)
        if unit_width not in (None, width) and unit in ("res", "conv-res", "raw"):
            raise RunError(
                f"model.unit={unit} has an identity connection, so model.unit_width={unit_width} must equal "
                f"model.width={width}. Remove model.unit_width."
            )
        super().__init__(attributes, penalty_weight=penalty_weight, **kwargs)
        skip_options = {"unit": unit, "unit_width": unit_width, "skips": skips, "injections": injections}
        self.hold(
            self.make_generator(len(self.labels), width, depth, **skip_options),
            self.make_discriminator(len(self.labels), image_size, discriminator_width, depth, head_width),
        )
        self.discriminator_updates = discriminator_updates
        self.batches_per_step = discriminator_updates + 1
        self.learning_rate = learning_rate
        self.decay_step = decay_step
        self.weights |= {"attribute": attribute_weight, "reconstruction": reconstruction_weight}

    def get_adversarial_defaults(self) -> AdversarialDefaults:
        return AdversarialDefaults("wasserstein", "wgan_gp", len(self.labels))

    def make_generator(self, *sizes: int, **skip_options: Any) -> Generator:
        """Build the generator from the arguments of `networks.stgan.Generator`."""
        return Generator(*sizes, **skip_options)

    def make_discriminator(self, *sizes: int) -> nn.Module:
        """Build the discriminator from the arguments of `networks.stgan.Discriminator`."""
        return Discriminator(*sizes)

    def get_learning_rate_factor(self, step: int) -> float:
        return 1.0 if step < self.decay_step else 0.1

    def discriminator_losses(self, batch: AttributeBatch) -> Losses:
        """Compute the adversarial loss, the gradient penalty, and the classification loss of the real images."""
        with torch.no_grad():
            (edited,) = self.generator(batch.image, self.build_condition(batch.source, batch.target - batch.source))
        critic = self.adversary.compute_discriminator_losses(self.discriminator, batch.image, edited, batch.mix)
        return {
            "adversarial": critic.real + critic.fake,  # L_D_adv
            **critic.penalties,
            "classification": binary_cross_entropy_with_logits(critic.real_output, batch.source),  # L_D_att
            **self.adversary.compute_feature_discriminator_losses(batch.image, edited, batch.source, batch.target),
        }

    def generator_losses(self, batch: AttributeBatch) -> Losses:
        """Compute the adversarial and attribute losses of the edit, and the reconstruction loss."""
        change = batch.target - batch.source  # att_diff
        edit_condition = self.build_condition(batch.source, change)
        identity_condition = self.build_condition(batch.source, 0 * change)
        edited, reconstruction = self.generator(batch.image, edit_condition, identity_condition)
        adversarial, logits = self.adversary.compute_generator_loss(self.discriminator, batch.image, edited)
        return {
            "adversarial": adversarial,  # L_G_adv
            "attribute": binary_cross_entropy_with_logits(logits, batch.target),  # L_G_att
            **self.pixel_losses(batch, edited, reconstruction),
            **self.adversary.compute_feature_generator_losses(edited, batch.target),
            **self.compute_fake_losses(batch, batch.image, edited),
        }

    def pixel_losses(self, batch: AttributeBatch, edited: Tensor, reconstruction: Tensor) -> Losses:
        """Compute the generator's pixel-space terms from its two outputs, each (batch, 3, H, W)."""
        return {"reconstruction": l1_loss(reconstruction, batch.image)}  # L_rec
