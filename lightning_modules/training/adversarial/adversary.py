"""The adversarial loss terms of any model, as its options configure them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from datamodules.batches import Tensors
from lightning_modules.errors import RunError
from lightning_modules.training.adversarial.augmentation import DiscriminatorAugmentation
from lightning_modules.training.adversarial.options import PENALTY_TERMS, AdversarialDefaults, AdversarialOptions
from lightning_modules.training.adversarial.projected_losses import compute_hinge_losses, compute_negative_score
from lightning_modules.training.objective import Losses
from lightning_modules.training.seeding import SeededBatch
from losses import adversarial
from networks.noise import generate_uniform_noise
from networks.projected import ProjectedDiscriminator

# Maps (batch, 3, H, W) images to their scores, (batch, …); to a list of such scores, one for each scale; or to a tuple
# of either and one more output, (batch, …), such as classification logits.
Discriminate = Callable[[Tensor], Any]

REAL_SIGN = "real_sign"  # the auxiliary output of a discriminator update that ADA adapts to
FEATURE_TERM_PREFIX = "feature_"
FEATURE_ADVERSARIAL_TERM = "feature_adversarial"
FEATURE_HEAD_WIDTH = 64
FEATURE_LEVEL_COUNT = 4
INTERPOLATION_NOISE = 3  # a `purpose` of the samples' seeds, distinct from those of the augmentations


class DiscriminatorLosses(NamedTuple):
    """One discriminator's unweighted terms, each summed over its scales.

    Attributes:
        real: The loss of the real images.
        fake: The loss of the fakes.
        penalties: The gradient penalty's terms, by name.
        real_output: The discriminator's second output for the real images, (batch, …), or None if it has none.
    """

    real: Tensor
    fake: Tensor
    penalties: Losses
    real_output: Any

    def to_terms(self) -> Losses:
        """Return "real", "fake" and the penalty's terms."""
        return {"real": self.real, "fake": self.fake} | self.penalties


@dataclass
class _Update:
    """The inputs and the side outputs of one call of a model's loss function."""

    seeds: Tensor | None = None
    applies_penalty: bool = True
    has_computed_loss: bool = False
    real_signs: list[Tensor] = field(default_factory=list)


class Adversary(nn.Module):
    """Computes the adversarial terms for a model's loss functions, which call it with their own discriminator.

    Its methods accept several batches concatenated, such as both domains'. They are traceable.

    Attributes:
        options: The options, with the model's defaults filled in.
        weights: The weights of the loss terms that the options add.
    """

    def __init__(self, options: AdversarialOptions, defaults: AdversarialDefaults) -> None:
        super().__init__()
        self.options = options.resolve_defaults(defaults)
        self.loss = self.options.adversarial_loss or defaults.loss
        self.penalty = self.options.gradient_penalty or defaults.penalty
        self.weights = dict.fromkeys(PENALTY_TERMS[self.penalty], self.options.penalty_weight or 0.0)
        self.augmentation = None
        if options.discriminator_augmentation != "none":
            is_adaptive = options.discriminator_augmentation == "ada"
            self.augmentation = DiscriminatorAugmentation(
                is_adaptive, options.augmentation_probability, options.ada_ramp_images
            )
        self.feature_discriminator = None
        if options.feature_discriminator is not None:
            self.feature_discriminator = ProjectedDiscriminator(
                FEATURE_HEAD_WIDTH,
                options.feature_discriminator_size,
                condition_size=defaults.label_count,
                level_count=FEATURE_LEVEL_COUNT,
                backbone_name=options.feature_discriminator,
            )
            self.weights[FEATURE_ADVERSARIAL_TERM] = options.feature_adversarial_weight
        self._is_configured = bool(set(options.list_changed_names()) - {"penalty_weight"})
        self._is_backbone_loaded = False
        self._update = _Update()

    def load_backbone(self) -> None:
        """Load the feature discriminator's pretrained weights, unless it is absent or has them."""
        if self.feature_discriminator is not None and not self._is_backbone_loaded:
            self.feature_discriminator.features.load_weights(self.options.feature_discriminator_weights)
            self._is_backbone_loaded = True

    def bind_losses[Batch: Tensors](
        self, compute_losses: Callable[[Batch], Losses], batch_type: type[Batch], applies_penalty: bool = True
    ) -> Callable[[SeededBatch], Losses]:
        """Adapt a model's loss function to seeded batches, whose seeds the other methods use while it runs.

        Args:
            compute_losses: `discriminator_losses` or `generator_losses`.
            batch_type: The class of the batch that it takes.
            applies_penalty: If false, the gradient penalty is skipped, and its terms are 0.

        Returns:
            A loss function. With ADA, the discriminator's also returns REAL_SIGN, (batch,).
        """

        def compute_seeded_losses(batch: SeededBatch) -> Losses:
            *fields, seeds = batch
            update = _Update(seeds, applies_penalty)
            self._update = update
            try:
                losses = compute_losses(batch_type(*fields))
            finally:
                self._update = _Update()
            if self._is_configured and not update.has_computed_loss:
                raise RunError(
                    f"{compute_losses.__qualname__} does not get its adversarial loss from self.adversary, so the "
                    "options of adversarial training, such as model.adversarial_loss, would have no effect."
                )
            if update.real_signs:
                losses = losses | {REAL_SIGN: torch.stack(update.real_signs).mean().repeat(len(seeds))}
            return losses

        return compute_seeded_losses

    def augment_images(self, images: Tensor) -> Tensor:
        """Augment (batch, 3, H, W) images, if configured. In one update, a sample's images get the same transforms."""
        if self.augmentation is None:
            return images
        return self.augmentation(images, self._get_seeds(images))

    def compute_discriminator_losses(
        self, discriminate: Discriminate, real: Tensor, fake: Tensor, mix: Tensor | None = None
    ) -> DiscriminatorLosses:
        """Augment and score the images, and compute a discriminator's adversarial loss and gradient penalty.

        Args:
            discriminate: The discriminator. It may get `real` and `fake` concatenated.
            real: (batch, 3, H, W).
            fake: (batch, 3, H, W). The relativistic loss and WGAN-GP pair each with the real image at its index.
            mix: WGAN-GP's interpolation weights from `real` to `fake`, (batch,). By default they follow from the seeds.
        """
        self._update.has_computed_loss = True
        penalty = self.penalty if self._update.applies_penalty else "none"
        real = self.augment_images(real.detach())
        fake = self.augment_images(fake.detach())
        if penalty in ("r1", "r1_r2"):  # separate passes, so that R1's double backward covers only the real images
            real_scores, real_output = _score_images(discriminate, real.requires_grad_())
            fake_scores, _ = _score_images(discriminate, fake.requires_grad_(penalty == "r1_r2"))
        else:
            scores, output = _score_images(discriminate, torch.cat([real, fake]))
            real_scores, fake_scores = zip(*(scale.chunk(2) for scale in scores), strict=True)
            real_output = None if output is None else output.chunk(2)[0]
        pairs = list(zip(real_scores, fake_scores, strict=True))
        real_losses, fake_losses = zip(
            *(adversarial.compute_discriminator_loss(self.loss, *pair) for pair in pairs), strict=True
        )
        if self.augmentation is not None and self.augmentation.is_adaptive:
            self._update.real_signs += [adversarial.compute_real_sign(self.loss, *pair) for pair in pairs]

        penalties = {}
        if penalty == "wgan_gp":
            penalties["penalty"] = self._compute_wgan_penalty(discriminate, real, fake, mix)
        if penalty in ("r1", "r1_r2"):
            penalties["r1"] = adversarial.r1_penalty(_sum_tensors(map(_average_patches, real_scores)), real)
        if penalty == "r1_r2":
            penalties["r2"] = adversarial.r1_penalty(_sum_tensors(map(_average_patches, fake_scores)), fake)
        # Lazy regularization scales the penalty, so that its mean over all updates does not depend on the interval.
        penalty_terms = {
            name: self.options.penalty_interval * penalties[name] if penalties else real.new_zeros(())
            for name in PENALTY_TERMS[self.penalty]
        }
        return DiscriminatorLosses(_sum_tensors(real_losses), _sum_tensors(fake_losses), penalty_terms, real_output)

    def compute_generator_loss(self, discriminate: Discriminate, real: Tensor, fake: Tensor) -> tuple[Tensor, Any]:
        """Augment and score the fakes, and compute the generator's adversarial loss, summed over the scales.

        Args:
            discriminate: The discriminator.
            real: The images that the relativistic loss pairs with the fakes, (batch, 3, H, W). No other scores them.
            fake: (batch, 3, H, W).

        Returns:
            The loss, and the discriminator's second output for the fakes, or None if it has none.
        """
        self._update.has_computed_loss = True
        fake_scores, fake_output = _score_images(discriminate, self.augment_images(fake))
        real_scores: Sequence[Tensor | None] = [None] * len(fake_scores)
        if self.loss == "relativistic":
            with torch.no_grad():
                real_scores, _ = _score_images(discriminate, self.augment_images(real))
        pairs = zip(real_scores, fake_scores, strict=True)
        return _sum_tensors(adversarial.compute_generator_loss(self.loss, *pair) for pair in pairs), fake_output

    def compute_feature_discriminator_losses(
        self, real: Tensor, fake: Tensor, real_labels: Tensor | None = None, fake_labels: Tensor | None = None
    ) -> Losses:
        """Compute the feature discriminator's terms, "feature_real" and "feature_fake", or none if it is absent.

        Args:
            real: (batch, 3, H, W).
            fake: (batch, 3, H, W).
            real_labels: (batch, label_count).
            fake_labels: The labels that the fakes should have, (batch, label_count). By default, `real_labels`.
        """
        if self.feature_discriminator is None:
            return {}
        labels = None
        if real_labels is not None:
            labels = torch.cat([real_labels, real_labels if fake_labels is None else fake_labels])
        result = compute_hinge_losses(self.feature_discriminator, real, fake.detach(), self._get_seeds(real), labels)
        return {FEATURE_TERM_PREFIX + name: loss for name, loss in result.losses.items()}

    def compute_feature_generator_losses(self, fake: Tensor, fake_labels: Tensor | None = None) -> Losses:
        """Compute the generator's term "feature_adversarial", or none. See `compute_feature_discriminator_losses`."""
        if self.feature_discriminator is None:
            return {}
        loss, _ = compute_negative_score(self.feature_discriminator, fake, self._get_seeds(fake), fake_labels)
        return {FEATURE_ADVERSARIAL_TERM: loss}

    def _compute_wgan_penalty(
        self, discriminate: Discriminate, real: Tensor, fake: Tensor, mix: Tensor | None
    ) -> Tensor:
        if mix is None:
            mix = generate_uniform_noise(self._get_seeds(real), INTERPOLATION_NOISE, 1)[:, 0].to(real.dtype)
        interpolated = torch.lerp(real, fake.to(real.dtype), mix[:, None, None, None]).requires_grad_()
        scores, _ = _score_images(discriminate, interpolated)
        return adversarial.gradient_penalty(_sum_tensors(scale.sum() for scale in scores), interpolated)

    def _get_seeds(self, images: Tensor) -> Tensor:
        """Return the seed of each image's sample. Outside training, that is its index."""
        seeds = self._update.seeds
        if seeds is None:
            return torch.arange(len(images), device=images.device)
        return seeds.repeat(len(images) // len(seeds))


def encode_domains(images: Tensor) -> Tensor:
    """Return one-hot labels, (2 × batch, 2), for one domain's batch followed by the other's, (2 × batch, …)."""
    return torch.eye(2, dtype=images.dtype, device=images.device).repeat_interleave(len(images) // 2, 0)


def sum_losses(*losses: Losses) -> Losses:
    """Add the terms of several discriminators by name."""
    return {name: _sum_tensors(terms[name] for terms in losses) for name in losses[0]}


def _score_images(discriminate: Discriminate, images: Tensor) -> tuple[Sequence[Tensor], Any]:
    """Return the scores at each scale, and the discriminator's second output or None."""
    result = discriminate(images)
    scores, output = result if isinstance(result, tuple) else (result, None)
    return [scores] if isinstance(scores, Tensor) else scores, output


def _average_patches(scores: Tensor) -> Tensor:
    return scores.reshape(len(scores), -1).mean(1)


def _sum_tensors(tensors: Iterable[Tensor]) -> Tensor:
    return reduce(torch.add, tensors)
