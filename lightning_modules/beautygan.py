"""BeautyGAN: makeup transfer (Li et al., ACM MM 2018)."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

from datamodules.batches import MakeupBatch
from datamodules.utils.validation import check_minimum
from lightning_modules.errors import check_downsampling_count
from lightning_modules.makeup_translator import MakeupTranslator
from lightning_modules.training.adversarial.adversary import encode_domains, sum_losses
from lightning_modules.training.gan import AdversarialDefaults, Losses
from losses.histogram import histogram_loss
from networks.beautygan import DomainDiscriminators, Generator
from networks.pretrained.vgg import VGG16, VGGFeatures


class BeautyGAN(MakeupTranslator[Any]):
    """Applies a reference's makeup to a source face, and removes it from the reference."""

    discriminator: DomainDiscriminators
    path_options = (*MakeupTranslator.path_options, "vgg_weights")

    def __init__(
        self,
        image_size: int = 256,
        width: int = 64,
        blocks: int = 6,
        discriminator_width: int = 64,
        discriminator_depth: int = 3,
        objective: Literal["release", "paper"] = "release",
        cycle_weight: float = 5.0,
        identity_weight: float = 2.5,
        perceptual_weight: float = 0.025,
        lips_weight: float = 1.0,
        shadow_weight: float = 1.0,
        skin_weight: float = 0.1,
        learning_rate: float = 2e-4,
        vgg_weights: str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            image_size: Height and width of the images. Set by the data module.
            width: Channels of the generator's first layers.
            blocks: Number of residual blocks in the generator.
            discriminator_width: Channels of each discriminator's first layer.
            discriminator_depth: Number of downsampling layers in each discriminator.
            objective: release follows the reference implementation. paper has a log adversarial loss, and a squared
                histogram loss on the output with makeup only.
            cycle_weight: Weight of each input's L1 cycle-consistency loss.
            identity_weight: Weight of the L1 identity loss of a face that is its own reference, for each of 4 outputs.
            perceptual_weight: Weight of each output's VGG16 feature distance from its input; 0 needs no download.
            lips_weight: Weight of the lips' histogram loss.
            shadow_weight: Weight of each eye shadow's histogram loss.
            skin_weight: Weight of the skin's histogram loss.
            learning_rate: Adam's learning rate, for the generator and the discriminators.
            vgg_weights: A local file of torchvision's VGG16 weights, to use instead of the download.
        """
        check_minimum("model", 1, width=width, discriminator_width=discriminator_width)
        check_downsampling_count(image_size, max(2, discriminator_depth + 2))
        super().__init__(**kwargs)
        self.objective = objective
        self.hold(self.make_generator(width, blocks), DomainDiscriminators(discriminator_width, discriminator_depth))
        self.vgg: nn.Module | None = None
        self.vgg_weights = vgg_weights
        self.learning_rate = learning_rate
        self.weights |= {"lips": lips_weight, "shadow": shadow_weight, "skin": skin_weight}
        # Each of these terms costs a forward pass, so it is skipped if its weight is 0.
        optional_weights = {"cycle": cycle_weight, "identity": identity_weight, "perceptual": perceptual_weight}
        self.weights |= {name: weight for name, weight in optional_weights.items() if weight}
        self.training_backbones += (VGG16,) if perceptual_weight else ()

    def get_adversarial_defaults(self) -> AdversarialDefaults:
        return AdversarialDefaults("logistic" if self.objective == "paper" else "least_squares", label_count=2)

    def make_generator(self, width: int, block_count: int) -> nn.Module:
        """Build a generator with the interface of `networks.beautygan.Generator`."""
        return Generator(width, block_count)

    def load_frozen_networks(self) -> None:
        super().load_frozen_networks()
        if "perceptual" in self.weights and self.vgg is None:
            self.vgg = VGGFeatures(file=self.vgg_weights)

    def discriminator_losses(self, batch: MakeupBatch) -> Losses:
        """Compute each domain's adversarial loss, as the mean of its real and fake terms."""
        with torch.no_grad():
            applied, removed = self.generator(batch.source, batch.reference)
        with_makeup = self.adversary.compute_discriminator_losses(self.discriminator.made_up, batch.reference, applied)
        without_makeup = self.adversary.compute_discriminator_losses(self.discriminator.bare, batch.source, removed)
        real = torch.cat([batch.reference, batch.source])
        fake = torch.cat([applied, removed])
        return {
            "made_up": (with_makeup.real + with_makeup.fake) / 2,  # L_adv
            "bare": (without_makeup.real + without_makeup.fake) / 2,
            **sum_losses(with_makeup.penalties, without_makeup.penalties),
            **self.adversary.compute_feature_discriminator_losses(real, fake, encode_domains(real)),
        }

    def generator_losses(self, batch: MakeupBatch) -> Losses:
        """Compute the adversarial and makeup losses, and the optional terms whose weight is not 0."""
        applied, removed = self.generator(batch.source, batch.reference)  # I_src^B, I_ref^A
        applied_loss, _ = self.adversary.compute_generator_loss(self.discriminator.made_up, batch.reference, applied)
        removed_loss, _ = self.adversary.compute_generator_loss(self.discriminator.bare, batch.source, removed)
        inputs = torch.cat([batch.source, batch.reference])  # twice the mean over both is the sum of the two means
        losses = {"adversarial": applied_loss + removed_loss} | self.makeup_losses(applied, removed, batch)  # L_adv
        if "cycle" in self.weights:  # L_cyc
            cycled_reference, cycled_source = self.generator(removed, applied)
            losses["cycle"] = l1_loss(cycled_source, batch.source) + l1_loss(cycled_reference, batch.reference)
        if "identity" in self.weights:
            identity_applied, identity_removed = self.generator(inputs, inputs)
            losses["identity"] = 2 * (l1_loss(identity_applied, inputs) + l1_loss(identity_removed, inputs))
        fake = torch.cat([applied, removed])
        if "perceptual" in self.weights:  # L_per
            assert self.vgg is not None, "Call load_frozen_networks first, as a Trainer does."
            losses["perceptual"] = 2 * mse_loss(self.vgg(fake), self.vgg(inputs))
        losses |= self.adversary.compute_feature_generator_losses(fake, encode_domains(fake))
        return losses | self.compute_fake_losses(batch, inputs, fake)

    def makeup_losses(self, applied: Tensor, removed: Tensor, batch: MakeupBatch) -> Losses:
        """Compute L_makeup's terms: L_lips, L_shadow and L_face.

        Args:
            applied: The source faces with the makeup applied, (batch, 3, H, W).
            removed: The reference faces with the makeup removed, (batch, 3, H, W).
            batch: The generator's inputs and their region masks.
        """
        source, source_regions, reference, reference_regions = batch
        if self.objective == "paper":
            source_regions = _merge_eye_shadows(source_regions)
            reference_regions = _merge_eye_shadows(reference_regions)
            terms = histogram_loss(applied, source_regions, reference, reference_regions, squared=True)
        else:
            terms = histogram_loss(applied, source_regions, reference, reference_regions)
            terms = terms + histogram_loss(removed, reference_regions, source, source_regions)
        return {"lips": terms[0], "shadow": terms[1:-1].sum(), "skin": terms[-1]}

    def forward(self, source: Tensor, reference: Tensor) -> Tensor:
        return self.averaged_generator.apply_makeup(source, reference)

    def remove_makeup(self, face: Tensor, bare: Tensor) -> Tensor:
        return self.averaged_generator(bare.expand_as(face), face)[1]


def _merge_eye_shadows(regions: Tensor) -> Tensor:
    lips, left_shadow, right_shadow, skin = regions.unbind(1)
    return torch.stack([lips, left_shadow | right_shadow, skin], 1)
