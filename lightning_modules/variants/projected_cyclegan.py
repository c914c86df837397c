"""ProjectedCycleGAN: CycleGAN's generators, trained against our discriminator on frozen features."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_modules.cyclegan import CycleGAN, PooledBatch
from lightning_modules.training.adversarial.adversary import encode_domains
from lightning_modules.training.adversarial.projected_losses import compute_hinge_losses, compute_negative_score
from lightning_modules.training.gan import Losses
from lightning_modules.variants.projected_gan import ProjectedGAN
from networks.projected import ProjectedDiscriminator


class ProjectedCycleGAN(ProjectedGAN[PooledBatch, nn.ModuleDict], CycleGAN):  # type: ignore[misc]
    """CycleGAN with one projected discriminator, conditioned on the domain, instead of the two PatchGANs."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(discriminator_depth=1, **kwargs)  # this depth only relaxes CycleGAN's minimum image size

    def make_discriminator(self, width: int, depth: int) -> nn.Module:
        """Build the projected discriminator. The PatchGAN's `width` and `depth` do not apply."""
        return ProjectedDiscriminator(*self.discriminator_sizes, condition_size=2)

    def compute_translation_terms(self, batch: PooledBatch, fake_a: Tensor, fake_b: Tensor) -> Losses:
        """Compute the generators' adversarial loss, averaged over the domains, and `compute_fake_losses`."""
        fake = torch.cat([fake_a, fake_b])
        seeds = torch.cat([batch.seed_a, batch.seed_b])
        loss, _ = compute_negative_score(self.discriminator, fake, seeds, encode_domains(fake))
        return {"adversarial": loss} | self.compute_fake_losses(batch, torch.cat([batch.b, batch.a]), fake)

    def discriminator_losses(self, batch: PooledBatch) -> Losses:
        """Compute the hinge losses of the real images and of the pooled fakes, averaged over the two domains."""
        real = torch.cat([batch.a, batch.b])
        fake = torch.cat([batch.fake_a, batch.fake_b])
        seeds = torch.cat([batch.seed_a, batch.seed_b])
        return compute_hinge_losses(self.discriminator, real, fake, seeds, encode_domains(real).repeat(2, 1)).losses
