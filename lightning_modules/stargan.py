"""StarGAN (Choi et al., CVPR 2018): a baseline for STGAN on attributes, and for FUNIT on classes."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules.batches import AttributeBatch, EpisodeBatch, Tensors, to_model_range
from datamodules.utils.validation import check_minimum
from lightning_modules.attribute_editor import AttributeEditor, Conditioning
from lightning_modules.errors import check_downsampling_count
from lightning_modules.few_shot_translator import FewShotTranslator
from lightning_modules.training.gan import GAN, AdversarialDefaults, Losses
from networks.pretrained.vgg import CONV5_3, VGG16, VGGFeatures
from networks.stargan import Discriminator, Generator

IMAGES_PER_PROTOTYPE = 32


class StarGANObjective[Batch: Tensors](GAN[Batch, Generator]):
    """StarGAN's networks and losses. A subclass defines the labels: binary attributes, or classes."""

    label_layers: ClassVar[tuple[str, ...]] = ("from_attributes", "to_attributes", "from_condition")

    def __init__(
        self,
        image_size: int = 128,
        width: int = 64,
        blocks: int = 6,
        discriminator_width: int = 64,
        discriminator_depth: int = 6,
        discriminator_updates: int = 5,
        penalty_weight: float = 10.0,
        label_weight: float = 1.0,
        cycle_weight: float = 10.0,
        learning_rate: float = 1e-4,
        decay_step: int = 20_000,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            image_size: Height and width of the images. Set by the data module.
            width: Channels of the generator's first layer.
            blocks: Number of residual blocks in the generator.
            discriminator_width: Channels of the discriminator's first layer.
            discriminator_depth: Number of downsampling layers in the discriminator.
            discriminator_updates: Discriminator updates per step. The generator update reuses the last one's batch.
            penalty_weight: Weight of the gradient penalty.
            label_weight: Weight of the classification loss of the translated image.
            cycle_weight: Weight of the L1 cycle-consistency loss.
            learning_rate: Adam's learning rate, for the generator and the discriminator.
            decay_step: The step from which the learning rate decays linearly, to 0 at twice this step.
        """
        check_minimum("model", 1, width=width, discriminator_width=discriminator_width, decay_step=decay_step)
        check_minimum("model", 1, discriminator_depth=discriminator_depth, discriminator_updates=discriminator_updates)
        check_downsampling_count(image_size, max(2, discriminator_depth))
        super().__init__(penalty_weight=penalty_weight, **kwargs)
        self.hold(
            Generator(len(self.labels), width, blocks),
            Discriminator(len(self.labels), image_size, discriminator_width, discriminator_depth),
        )
        self.discriminator_updates = discriminator_updates
        self.batches_per_step = discriminator_updates
        self.learning_rate = learning_rate
        self.decay_step = decay_step
        self.weights |= {"label": label_weight, "cycle": cycle_weight}

    def get_adversarial_defaults(self) -> AdversarialDefaults:
        return AdversarialDefaults("wasserstein", "wgan_gp", len(self.labels))

    def to_attribute_batch(self, batch: Batch) -> AttributeBatch:
        """Convert the subclass's batch to images with source and target label vectors, each (batch, labels)."""
        raise NotImplementedError

    def classification_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Compute the mean classification loss. `logits` and `labels` are (batch, labels)."""
        raise NotImplementedError

    def encode_translation(self, source: Tensor, target: Tensor) -> Tensor:
        """Return the generator's condition for translating from `source` to `target`. All are (batch, labels)."""
        return target

    def get_learning_rate_factor(self, step: int) -> float:
        return min(1.0, max(0.0, 2 - step / self.decay_step))

    def discriminator_losses(self, batch: Batch) -> Losses:
        """Compute the adversarial loss, the gradient penalty, and the classification loss of the real images."""
        image, source, target, mix = self.to_attribute_batch(batch)
        with torch.no_grad():
            (translated,) = self.generator(image, self.encode_translation(source, target))
        critic = self.adversary.compute_discriminator_losses(self.discriminator, image, translated, mix)
        return {
            "adversarial": critic.real + critic.fake,  # L_adv
            **critic.penalties,
            "classification": self.classification_loss(critic.real_output, source),  # L_cls, real
            **self.adversary.compute_feature_discriminator_losses(image, translated, source, target),
        }

    def generator_losses(self, batch: Batch) -> Losses:
        """Compute the adversarial and classification losses of the translation, and the cycle-consistency loss."""
        image, source, target, _ = self.to_attribute_batch(batch)
        (translated,) = self.generator(image, self.encode_translation(source, target))
        (reconstruction,) = self.generator(translated, self.encode_translation(target, source))
        adversarial, logits = self.adversary.compute_generator_loss(self.discriminator, image, translated)
        return {
            "adversarial": adversarial,  # L_adv
            "label": self.classification_loss(logits, target),  # L_cls, fake
            "cycle": F.l1_loss(reconstruction, image),  # L_rec
            **self.adversary.compute_feature_generator_losses(translated, target),
            **self.compute_fake_losses(batch, image, translated),
        }


class StarGAN(StarGANObjective[AttributeBatch], AttributeEditor[Generator]):
    """Edits attributes with one generator, constrained by cycle consistency."""

    label_offset = 0.0

    def __init__(self, attributes: list[str], conditioning: Conditioning = "target", **kwargs: Any) -> None:
        """
        Args:
            attributes: The attribute names. Set by the data module.
            conditioning: Whether the generator receives the target attributes, or their difference from the source's.
        """
        super().__init__(attributes=attributes, conditioning=conditioning, **kwargs)

    def to_attribute_batch(self, batch: AttributeBatch) -> AttributeBatch:
        return batch

    def classification_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, labels, reduction="none").sum(1).mean()

    def encode_translation(self, source: Tensor, target: Tensor) -> Tensor:
        return self.build_condition(source, target - source)


class FewShotStarGAN(StarGANObjective[EpisodeBatch], FewShotTranslator[Generator]):
    """The FUNIT paper's StarGAN-Fair-K baseline; with data.leaked_shots, its StarGAN-Unfair-K."""

    inference_modules = ("averaged_generator", "prototypes")
    path_options = (*GAN.path_options, "vgg_weights")
    training_backbones = (VGG16,)
    prototypes: Tensor  # each training class's mean VGG16 feature vector, (classes, 512)

    def __init__(self, classes: list[str], vgg_weights: str | None = None, **kwargs: Any) -> None:
        """
        Args:
            classes: The names of the training classes. Set by the data module.
            vgg_weights: A local file of torchvision's VGG16 weights, to use instead of the download.
        """
        super().__init__(classes=classes, **kwargs)
        self.vgg: nn.Module | None = None
        self.vgg_weights = vgg_weights
        self.register_buffer("prototypes", torch.zeros(len(self.labels), 512))

    def load_frozen_networks(self) -> None:
        super().load_frozen_networks()
        self._load_vgg()

    @torch.no_grad()
    def on_fit_start(self) -> None:
        """Compute each training class's prototype from its first IMAGES_PER_PROTOTYPE images."""
        super().on_fit_start()
        splits = self.trainer.datamodule.splits  # type: ignore[attr-defined]
        for label, indices in splits["train"].by_class.items():
            pixels = splits["val"].load_crops(indices[:IMAGES_PER_PROTOTYPE]).to(self.device)
            images = to_model_range(pixels, self.prototypes.dtype)
            self.prototypes[label] = self._compute_mean_features(images[None])[0]

    def to_attribute_batch(self, batch: EpisodeBatch) -> AttributeBatch:
        source = self.encode_one_hot(batch.content_class, self.prototypes.dtype)
        target = self.encode_one_hot(batch.reference_class, self.prototypes.dtype)
        return AttributeBatch(batch.content, source, target, batch.mix)

    def classification_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)

    def class_code(self, references: Tensor) -> Tensor:
        """Encode an unseen class as a softmax over its similarity to the training classes, (batch, classes)."""
        features = self._compute_mean_features(references)
        return F.cosine_similarity(features[:, None], self.prototypes, dim=2).softmax(1)

    def translate(self, content: Tensor, code: Tensor) -> Tensor:
        return self.averaged_generator(content, code)[0]

    def forward(self, content: Tensor, references: Tensor, label: Tensor | None = None) -> Tensor:
        """Translate to `label` if every label is a training class, and otherwise to the class of `references`."""
        if label is not None and label.max() < len(self.labels):
            return self.translate(content, self.encode_one_hot(label, self.prototypes.dtype))
        return super().forward(content, references)

    def _load_vgg(self) -> nn.Module:
        if self.vgg is None:
            self.vgg = VGGFeatures(CONV5_3, self.vgg_weights).to(self.prototypes)
        return self.vgg

    def _compute_mean_features(self, images: Tensor) -> Tensor:
        """Map (batch, K, 3, H, W) images to their mean VGG16 feature vector, (batch, 512)."""
        return self._load_vgg()(images.flatten(0, 1)).relu().mean((2, 3)).unflatten(0, images.shape[:2]).mean(1)
