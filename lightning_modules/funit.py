"""FUNIT: few-shot translation to unseen classes (Liu et al., ICCV 2019)."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from datamodules.batches import EpisodeBatch
from datamodules.utils.validation import check_minimum
from lightning_modules.errors import check_downsampling_count
from lightning_modules.few_shot_translator import FewShotTranslator
from lightning_modules.training.adversarial.adversary import Discriminate
from lightning_modules.training.gan import AdversarialDefaults, Losses
from networks.funit import Discriminator, Generator


class FUNIT(FewShotTranslator[Generator]):
    """Translates an animal to the class of a few reference images, and preserves its pose."""

    label_layers: ClassVar[tuple[str, ...]] = ("to_classes", "from_condition")

    def __init__(
        self,
        classes: list[str],
        image_size: int = 128,
        width: int = 64,
        depth: int = 3,
        blocks: int = 2,
        code_size: int = 64,
        mlp_width: int = 256,
        discriminator_width: int = 64,
        discriminator_stages: int = 5,
        r1_weight: float = 10 / 8**2,
        reconstruction_weight: float = 0.1,
        feature_weight: float = 1.0,
        learning_rate: float = 1e-4,
        weight_decay: float = 1e-4 / 8,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            classes: The names of the training classes. Set by the data module.
            image_size: Height and width of the images. Set by the data module.
            width: Channels of the generator's first layers.
            depth: Number of downsampling layers in the content encoder; the class encoder has one more.
            blocks: Number of residual blocks in the content encoder, and in the decoder.
            code_size: Length of the class code.
            mlp_width: Hidden units of the MLP that maps the class code to the AdaIN parameters.
            discriminator_width: Channels of the discriminator's first layer.
            discriminator_stages: Number of pairs of residual blocks in the discriminator.
            r1_weight: Weight of the R1 penalty. The default is equivalent to the reference implementation's 10 at
                8 images per GPU. penalty_weight overrides it.
            reconstruction_weight: Weight of the L1 loss of an image that is its own reference.
            feature_weight: Weight of the feature matching loss on the discriminator's features.
            learning_rate: RMSprop's learning rate, for the generator and the discriminator.
            weight_decay: The optimizer's weight decay. The default is equivalent to the reference implementation's
                1e-4 on 8 GPUs.
        """
        check_minimum("model", 1, width=width, depth=depth, blocks=blocks, code_size=code_size, mlp_width=mlp_width)
        check_minimum("model", 1, discriminator_width=discriminator_width, discriminator_stages=discriminator_stages)
        check_downsampling_count(image_size, max(depth + 1, discriminator_stages))
        super().__init__(classes, **kwargs)
        self.r1_weight = r1_weight
        self.hold(
            self.make_generator(width, depth, blocks, code_size, mlp_width),
            self.make_discriminator(len(self.labels), discriminator_width, discriminator_stages),
        )
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.weights |= {"reconstruction": reconstruction_weight, "features": feature_weight}

    def get_adversarial_defaults(self) -> AdversarialDefaults:
        return AdversarialDefaults("hinge", "r1", len(self.labels), self.r1_weight)

    def make_generator(self, *sizes: int) -> Generator:
        """Build the generator from the arguments of `networks.funit.Generator`."""
        return Generator(*sizes)

    def make_discriminator(self, *sizes: int) -> nn.Module:
        """Build the discriminator from the arguments of `networks.funit.Discriminator`."""
        return Discriminator(*sizes)

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(parameters, self.learning_rate, alpha=0.99, weight_decay=self.weight_decay)

    def discriminator_losses(self, batch: EpisodeBatch) -> Losses:
        """Compute the adversarial losses for the reference class, and the gradient penalty."""
        with torch.no_grad():
            (translated,) = self.generator(batch.content, batch.references)
        real = batch.references[:, 0]
        label = batch.reference_class
        result = self.adversary.compute_discriminator_losses(self._bind_label(label), real, translated, batch.mix)
        one_hot = self.encode_one_hot(label, real.dtype)
        return {
            **result.to_terms(),  # L_GAN
            **self.auxiliary_losses(result.real_output, label, real=True),
            **self.adversary.compute_feature_discriminator_losses(real, translated, one_hot),
        }

    def generator_losses(self, batch: EpisodeBatch) -> Losses:
        """Compute the adversarial, reconstruction and feature matching losses."""
        translated, reconstruction = self.generator(batch.content, batch.references, batch.content[:, None])
        adversarial, features = self.adversary.compute_generator_loss(
            self._bind_label(torch.cat([batch.reference_class, batch.content_class])),
            real=torch.cat([batch.references[:, 0], batch.content]),
            fake=torch.cat([translated, reconstruction]),
        )
        translated_features, reconstruction_features = features.chunk(2)
        with torch.no_grad():
            content_features = self._extract_features(batch.content, batch.content_class)
            shot_features = [self._extract_features(shot, batch.reference_class) for shot in batch.references.unbind(1)]
            class_features = torch.stack(shot_features).mean(0)
        one_hot = self.encode_one_hot(batch.reference_class, batch.content.dtype)
        return {
            "adversarial": adversarial,  # L_GAN
            "reconstruction": l1_loss(reconstruction, batch.content),  # L_R
            "features": (  # L_F
                l1_loss(translated_features, class_features) + l1_loss(reconstruction_features, content_features)
            ),
            **self.auxiliary_losses(translated_features, batch.reference_class, real=False),
            **self.adversary.compute_feature_generator_losses(translated, one_hot),
            **self.compute_fake_losses(batch, batch.content, translated),
        }

    def auxiliary_losses(self, features: Tensor, label: Tensor, real: bool) -> Losses:
        """Compute a subclass's additional terms on the discriminator's features. FUNIT has none.

        Args:
            features: The discriminator's mean features, (batch, channels).
            label: The reference class indices, (batch,).
            real: True for real images in the discriminator's losses, and False for translations in the generator's.
        """
        return {}

    def class_code(self, references: Tensor) -> Tensor:
        return self.averaged_generator.encode_class(references)

    def translate(self, content: Tensor, code: Tensor) -> Tensor:
        return self.averaged_generator.decode_image(self.averaged_generator.content_encoder(content), code)

    def _bind_label(self, label: Tensor) -> Discriminate:
        """Return the discriminator for the (batch,) class indices, which repeat if it gets several batches."""
        return lambda images: self.discriminator(images, label.repeat(len(images) // len(label)))

    def _extract_features(self, images: Tensor, label: Tensor) -> Tensor:
        """Return the targets of feature matching, (batch, channels), with the augmentation that the fakes get."""
        _, features = self.discriminator(self.adversary.augment_images(images), label)
        return features
