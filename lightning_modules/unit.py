"""UNIT: unpaired translation through a shared latent space (Liu, Breuel and Kautz, NeurIPS 2017)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from datamodules.two_domains import DomainBatch
from datamodules.utils.validation import check_minimum
from lightning_modules.errors import check_downsampling_count
from lightning_modules.tasks.two_domain import Direction
from lightning_modules.training.gan import Losses
from lightning_modules.two_domain_translator import DOMAINS, TwoDomainTranslator
from networks.noise import normal_noise
from networks.unit import CONTENT_DEPTH, Autoencoder, MultiScaleDiscriminator

# Values of `normal_noise`'s `purpose`. They are hashed with the seeds, so changing one changes a resumed run.
DISCRIMINATOR_NOISE = 0
GENERATOR_NOISE = 1
CYCLE_NOISE = 2


class CoupledAutoencoders(TwoDomainTranslator[DomainBatch]):
    """The base class of UNIT and MUNIT: one autoencoder for each domain, whose decoder also reads the other's codes."""

    def __init__(
        self,
        image_size: int = 256,
        discriminator_width: int = 64,
        discriminator_depth: int = 4,
        discriminator_scales: int = 3,
        reconstruction_weight: float = 10.0,
        cycle_weight: float = 10.0,
        learning_rate: float = 1e-4,
        weight_decay: float = 1e-4,
        halving_steps: int = 100_000,
        same_start: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            image_size: Height and width of the images. Set by the data module.
            discriminator_width: Channels of each discriminator's first layer.
            discriminator_depth: Number of downsampling layers in each discriminator.
            discriminator_scales: Number of resolutions at which an image is scored, each half the previous one.
            reconstruction_weight: Weight of the L1 loss of an image that is encoded and decoded in its own domain.
            cycle_weight: Weight of the L1 cycle-consistency loss.
            learning_rate: Adam's learning rate, for the autoencoders and the discriminators.
            weight_decay: Adam's weight decay, which is added to the gradients.
            halving_steps: The interval, in steps, at which the learning rate is multiplied by 0.5.
            same_start: Initialize both autoencoders with the same weights, so that their codes agree. The reference
                implementation does not.
        """
        check_minimum("model", 1, discriminator_width=discriminator_width, discriminator_depth=discriminator_depth)
        check_minimum("model", 1, discriminator_scales=discriminator_scales, halving_steps=halving_steps)
        check_downsampling_count(image_size, max(CONTENT_DEPTH + 2, discriminator_depth + discriminator_scales - 1))
        super().__init__(**kwargs)
        self.same_start = same_start
        self.discriminator_sizes = (discriminator_width, discriminator_depth, discriminator_scales)
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.decay_interval = halving_steps
        self.weights = {"reconstruction": reconstruction_weight, "cycle": cycle_weight}

    def register_autoencoders(self, autoencoder_a: nn.Module, autoencoder_b: nn.Module) -> None:
        """Set the two autoencoders as the generator, and build a discriminator for each domain."""
        if self.same_start:
            autoencoder_b.load_state_dict(autoencoder_a.state_dict())
        discriminators = {domain: MultiScaleDiscriminator(*self.discriminator_sizes) for domain in DOMAINS}
        self.hold(nn.ModuleDict({"a": autoencoder_a, "b": autoencoder_b}), nn.ModuleDict(discriminators))

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            parameters, self.learning_rate, (0.5, 0.999), weight_decay=self.weight_decay, fused=True
        )

    def get_learning_rate_factor(self, step: int) -> float:
        return 0.5 ** (step // self.decay_interval)

    def get_autoencoders(self) -> tuple[Any, Any]:
        """Return the trainable autoencoders of domains A and B."""
        return self.generator["a"], self.generator["b"]

    def get_ema_autoencoders(self, direction: Direction) -> tuple[Any, Any]:
        """Return the EMA autoencoders of the source domain and the target domain of `direction`."""
        autoencoder_a, autoencoder_b = self.averaged_generator.values()
        if direction == "AtoB":
            return autoencoder_a, autoencoder_b
        return autoencoder_b, autoencoder_a


class UNIT(CoupledAutoencoders):
    """Two variational autoencoders. As in the reference implementation, and unlike the paper, they share no weights."""

    def __init__(self, width: int = 64, blocks: int = 4, kl_weight: float = 0.01, **kwargs: Any) -> None:
        """
        Args:
            width: Channels of each encoder's first layer.
            blocks: Number of residual blocks in each encoder, and in each decoder.
            kl_weight: Weight of the KL term: the mean square of the content code, of an image and of its translation.
        """
        check_minimum("model", 1, width=width, blocks=blocks)
        super().__init__(**kwargs)
        self.register_autoencoders(Autoencoder(width, blocks), Autoencoder(width, blocks))
        self.weights |= {"kl": kl_weight}

    def discriminator_losses(self, batch: DomainBatch) -> Losses:
        """Compute the adversarial losses of the real images and of newly sampled translations."""
        vae_a, vae_b = self.get_autoencoders()
        with torch.no_grad():
            _, latent_a = _sample_latent(vae_a, batch.a, batch.seed_a, DISCRIMINATOR_NOISE)
            _, latent_b = _sample_latent(vae_b, batch.b, batch.seed_b, DISCRIMINATOR_NOISE)
            fake_a = vae_a.decode_image(latent_b)
            fake_b = vae_b.decode_image(latent_a)
        return self.compute_discriminator_terms(batch.a, batch.b, fake_a, fake_b)

    def generator_losses(self, batch: DomainBatch) -> Losses:
        """Compute the adversarial, VAE and cycle-consistency losses, each summed over the two directions."""
        vae_a, vae_b = self.get_autoencoders()
        kl_a, latent_a = _sample_latent(vae_a, batch.a, batch.seed_a, GENERATOR_NOISE)
        kl_b, latent_b = _sample_latent(vae_b, batch.b, batch.seed_b, GENERATOR_NOISE)
        latents = torch.cat([latent_a, latent_b])
        reconstruction_a, fake_a = vae_a.decode_image(latents).chunk(2)
        fake_b, reconstruction_b = vae_b.decode_image(latents).chunk(2)
        kl_ab, latent_ab = _sample_latent(vae_b, fake_b, batch.seed_a, CYCLE_NOISE)
        kl_ba, latent_ba = _sample_latent(vae_a, fake_a, batch.seed_b, CYCLE_NOISE)
        return {
            **self.compute_translation_terms(batch, fake_a, fake_b),  # L_GAN
            "reconstruction": l1_loss(reconstruction_a, batch.a) + l1_loss(reconstruction_b, batch.b),  # in L_VAE
            "cycle": (  # in L_CC
                l1_loss(vae_a.decode_image(latent_ab), batch.a) + l1_loss(vae_b.decode_image(latent_ba), batch.b)
            ),
            "kl": kl_a + kl_b + kl_ab + kl_ba,  # in L_VAE and L_CC
        }

    def forward(self, image: Tensor, style: Tensor | None = None, direction: Direction = "AtoB") -> Tensor:
        source, target = self.get_ema_autoencoders(direction)
        return target.decode_image(source.content_encoder(image))


def _sample_latent(vae: Autoencoder, image: Tensor, seeds: Tensor, purpose: int) -> tuple[Tensor, Tensor]:
    """Encode `image`, and return the KL term and a sample from N(content code, 1)."""
    mean = vae.content_encoder(image)
    return mean.square().mean(), (mean + normal_noise(seeds, purpose, mean)).to(mean)
