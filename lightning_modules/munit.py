"""MUNIT: multimodal unpaired translation (Huang et al., ECCV 2018)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import l1_loss

from datamodules.two_domains import DomainBatch
from datamodules.utils.validation import check_minimum
from lightning_modules.tasks.two_domain import Direction, StyledTask
from lightning_modules.training.gan import Losses
from lightning_modules.unit import DISCRIMINATOR_NOISE, GENERATOR_NOISE, CoupledAutoencoders
from networks.noise import normal_noise
from networks.unit import StyledAutoencoder


class MUNIT(CoupledAutoencoders):
    """Encodes an image as a content code, which the domains share, and a domain-specific style code."""

    task = StyledTask

    def __init__(
        self,
        width: int = 64,
        blocks: int = 4,
        style_size: int = 8,
        mlp_width: int = 256,
        style_weight: float = 1.0,
        content_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            width: Channels of each encoder's first layer.
            blocks: Number of residual blocks in each content encoder, and in each decoder.
            style_size: Length of the style code.
            mlp_width: Hidden units of the MLP that maps the style code to the AdaIN parameters.
            style_weight: Weight of the L1 loss of the style code that is encoded from a translation.
            content_weight: Weight of the L1 loss of the content code that is encoded from a translation.
        """
        check_minimum("model", 1, width=width, blocks=blocks, style_size=style_size, mlp_width=mlp_width)
        super().__init__(**kwargs)
        self.register_autoencoders(
            StyledAutoencoder(width, blocks, style_size, mlp_width),
            StyledAutoencoder(width, blocks, style_size, mlp_width),
        )
        self.style_size = style_size
        self.weights |= {"style": style_weight, "content": content_weight}

    def discriminator_losses(self, batch: DomainBatch) -> Losses:
        """Compute the adversarial losses of the real images and of translations in newly sampled styles."""
        autoencoder_a, autoencoder_b = self.get_autoencoders()
        with torch.no_grad():
            random_style_a = self.sample_style(batch.seed_a, DISCRIMINATOR_NOISE)
            random_style_b = self.sample_style(batch.seed_b, DISCRIMINATOR_NOISE)
            fake_a = autoencoder_a.decode_image(autoencoder_b.content_encoder(batch.b), random_style_a)
            fake_b = autoencoder_b.decode_image(autoencoder_a.content_encoder(batch.a), random_style_b)
        return self.compute_discriminator_terms(batch.a, batch.b, fake_a, fake_b)

    def generator_losses(self, batch: DomainBatch) -> Losses:
        """Compute the adversarial, reconstruction and cycle-consistency losses, each summed over the two directions."""
        autoencoder_a, autoencoder_b = self.get_autoencoders()
        content_a, style_a = autoencoder_a.encode_image(batch.a)
        content_b, style_b = autoencoder_b.encode_image(batch.b)
        random_style_a = self.sample_style(batch.seed_a)
        random_style_b = self.sample_style(batch.seed_b)
        contents = torch.cat([content_a, content_b])
        reconstruction_a, fake_a = autoencoder_a.decode_image(contents, torch.cat([style_a, random_style_a])).chunk(2)
        fake_b, reconstruction_b = autoencoder_b.decode_image(contents, torch.cat([random_style_b, style_b])).chunk(2)
        content_ba, style_ba = autoencoder_a.encode_image(fake_a)
        content_ab, style_ab = autoencoder_b.encode_image(fake_b)
        if self.weights["cycle"]:
            cycled_a = autoencoder_a.decode_image(content_ab, style_a)
            cycled_b = autoencoder_b.decode_image(content_ba, style_b)
        else:
            cycled_a = batch.a
            cycled_b = batch.b
        return {
            **self.compute_translation_terms(batch, fake_a, fake_b),  # L_GAN
            "reconstruction": l1_loss(reconstruction_a, batch.a) + l1_loss(reconstruction_b, batch.b),  # L_recon^x
            "style": l1_loss(style_ba, random_style_a) + l1_loss(style_ab, random_style_b),  # L_recon^s
            "content": l1_loss(content_ab, content_a) + l1_loss(content_ba, content_b),  # L_recon^c
            "cycle": l1_loss(cycled_a, batch.a) + l1_loss(cycled_b, batch.b),
        }

    def sample_style(self, seeds: Tensor, purpose: int = GENERATOR_NOISE) -> Tensor:
        """Return a style code from N(0, I) for each of the (batch,) `seeds`, as (batch, style_size)."""
        template = next(self.parameters()).new_empty(len(seeds), self.style_size)
        return normal_noise(seeds, purpose, template)

    def encode_style(self, image: Tensor, direction: Direction) -> Tensor:
        _, target = self.get_ema_autoencoders(direction)
        return target.class_encoder(image)

    def forward(self, image: Tensor, style: Tensor | None = None, direction: Direction = "AtoB") -> Tensor:
        """Translate images with the EMA generator. `style` defaults to the prior's mean, which is 0."""
        source, target = self.get_ema_autoencoders(direction)
        if style is None:
            style = image.new_zeros(len(image), self.style_size)
        return target.decode_image(source.content_encoder(image), style)
