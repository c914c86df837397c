"""The base class of models that translate between two domains."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batches import Tensors
from datamodules.two_domains import DomainBatch
from lightning_modules.tasks.two_domain import DIRECTIONS, Direction, TwoDomainTask
from lightning_modules.training.adversarial.adversary import encode_domains, sum_losses
from lightning_modules.training.gan import GAN, AdversarialDefaults, Losses
from lightning_modules.training.image_grid import ImageGrid

DOMAINS = ("a", "b")  # keys of a ModuleDict, and so stored in the state_dict
PREVIEW_STYLE_COUNT = 3


class TwoDomainTranslator[Batch: Tensors](GAN[Batch, nn.ModuleDict]):
    """Translates between domains A and B.

    `discriminator` has one network for each of DOMAINS. Each returns a list with the patch scores at every scale.
    """

    task = TwoDomainTask
    discriminator: nn.ModuleDict
    directions: Sequence[Direction] = DIRECTIONS
    style_size = 0  # length of the style code, or 0 if an image has only one translation

    def __init__(self, domain_names: list[str] | None = None, **kwargs: Any) -> None:
        """
        Args:
            domain_names: The names of domains A and B. Set by the data module.
        """
        super().__init__(**kwargs)
        self.labels = list(domain_names or ["A", "B"])

    def forward(self, image: Tensor, style: Tensor | None = None, direction: Direction = "AtoB") -> Tensor:
        """Translate images with the EMA generator.

        Args:
            image: (batch, 3, H, W). H and W must be multiples of 4.
            style: Style codes of the target domain, (batch, style_size). A model without styles ignores them.
            direction: "AtoB" or "BtoA".

        Returns:
            The translations, (batch, 3, H, W).
        """
        raise NotImplementedError

    def encode_style(self, image: Tensor, direction: Direction) -> Tensor:
        """Return the style codes, (batch, style_size), of images from the target domain of `direction`."""
        raise NotImplementedError

    def sample_style(self, seeds: Tensor) -> Tensor | None:
        """Return a style code for each of the (batch,) `seeds`, or None if the model has no styles."""
        return None

    def get_adversarial_defaults(self) -> AdversarialDefaults | None:
        return AdversarialDefaults("least_squares", label_count=len(DOMAINS))

    def compute_discriminator_terms(self, real_a: Tensor, real_b: Tensor, fake_a: Tensor, fake_b: Tensor) -> Losses:
        """Compute "real", "fake" and the penalty, each summed over the domains, and the feature discriminator's terms.

        All arguments are (batch, 3, H, W). `fake_a` is a translation into domain A.
        """
        losses_a = self.adversary.compute_discriminator_losses(self.discriminator["a"], real_a, fake_a)
        losses_b = self.adversary.compute_discriminator_losses(self.discriminator["b"], real_b, fake_b)
        real = torch.cat([real_a, real_b])
        fake = torch.cat([fake_a, fake_b])
        feature_losses = self.adversary.compute_feature_discriminator_losses(real, fake, encode_domains(real))
        return sum_losses(losses_a.to_terms(), losses_b.to_terms()) | feature_losses

    def compute_translation_terms(self, batch: Any, fake_a: Tensor, fake_b: Tensor) -> Losses:
        """Compute the generator's adversarial terms, and those of `compute_fake_losses`.

        Args:
            batch: It has the real images `a` and `b`.
            fake_a: The translations of `batch.b` into domain A, (batch, 3, H, W).
            fake_b: The translations of `batch.a` into domain B.
        """
        loss_a, _ = self.adversary.compute_generator_loss(self.discriminator["a"], batch.a, fake_a)
        loss_b, _ = self.adversary.compute_generator_loss(self.discriminator["b"], batch.b, fake_b)
        fake = torch.cat([fake_a, fake_b])
        return {
            "adversarial": loss_a + loss_b,
            **self.adversary.compute_feature_generator_losses(fake, encode_domains(fake)),
            **self.compute_fake_losses(batch, torch.cat([batch.b, batch.a]), fake),
        }

    def predict_step(self, batch: DomainBatch) -> Tensor:
        """Translate the batch's images from A to B."""
        batch = self.prepare_batch(batch)  # type: ignore[arg-type, assignment]
        return self(batch.a, self.sample_style(batch.seed_a))

    def preview(self, batch: Any) -> ImageGrid:
        """Build a grid with a row for each image, those of A first: the input, then its translations."""
        sample_count = PREVIEW_STYLE_COUNT if self.style_size else 1
        rows = []
        for direction, images, seeds in zip(self.directions, batch[:2], batch[2:], strict=False):
            translations = [self(images, self.sample_style(seeds + index), direction) for index in range(sample_count)]
            rows.append(torch.stack([images, *translations], 1))
        return ImageGrid(["input"] + ["translated"] * sample_count, torch.cat(rows))
