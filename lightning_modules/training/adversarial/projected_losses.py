"""The projected discriminator's losses, for `model.feature_discriminator` and for the models built on it."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.training.objective import Losses
from losses.adversarial import hinge
from networks.projected import DiscriminatorOutput, ProjectedDiscriminator

# Values of the augmentation's `purpose`. They are hashed with the seeds, so changing one changes a resumed run.
GENERATOR_AUGMENTATION = 0
DISCRIMINATOR_AUGMENTATION = 1
FAKE_SEED_BIT = 2**31  # flipped in a fake's seed, so that its augmentation is independent of the real image's


class HingeResult(NamedTuple):
    """The discriminator's hinge losses, and the outputs that its other loss terms need."""

    losses: Losses  # "real" and "fake"
    real_logits: Tensor  # (levels, batch, label_count)
    feature_maps: list[Tensor]  # (2 × batch, channels, h, w) for each level: the real images', then the fakes'


def compute_hinge_losses(
    discriminator: ProjectedDiscriminator, real: Tensor, fake: Tensor, seeds: Tensor, conditions: Tensor | None = None
) -> HingeResult:
    """Compute the discriminator's hinge losses, averaged over the patch and image scores of all levels.

    Args:
        discriminator: The network.
        real: (batch, 3, H, W).
        fake: (batch, 3, H, W).
        seeds: The augmentation seeds, (batch,).
        conditions: (2 × batch, condition_size): those of the real images, then those of the fakes.
    """
    seeds = torch.cat([seeds, seeds ^ FAKE_SEED_BIT])
    output = discriminator(torch.cat([real, fake]), seeds, DISCRIMINATOR_AUGMENTATION, conditions)
    real_scores, fake_scores = zip(*(scores.chunk(2) for scores in _list_scores(output)), strict=True)
    losses = {
        "real": _average_terms([hinge(scores, real=True) for scores in real_scores]),
        "fake": _average_terms([hinge(scores, real=False) for scores in fake_scores]),
    }
    real_logits, _ = output.logits.chunk(2, 1)
    return HingeResult(losses, real_logits, output.feature_maps)


def compute_negative_score(
    discriminator: ProjectedDiscriminator, fake: Tensor, seeds: Tensor, condition: Tensor | None = None
) -> tuple[Tensor, DiscriminatorOutput]:
    """Compute the generator's loss: the fakes' negative score, averaged over the patch and image scores of all levels.

    Args:
        discriminator: The network.
        fake: (batch, 3, H, W).
        seeds: The augmentation seeds, (batch,).
        condition: (batch, condition_size).

    Returns:
        The loss, and the discriminator's output for the generator's other loss terms.
    """
    output = discriminator(fake, seeds, GENERATOR_AUGMENTATION, condition)
    return -_average_terms([scores.mean() for scores in _list_scores(output)]), output


def _list_scores(output: DiscriminatorOutput) -> list[Tensor]:
    return [*output.patch_scores, *output.image_scores]


def _average_terms(terms: list[Tensor]) -> Tensor:
    return torch.stack(terms).mean()
