"""CollageGAN: our few-shot translator on frozen features."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, cosine_similarity, cross_entropy, mse_loss

from datamodules.batches import to_model_range
from datamodules.utils.validation import check_minimum
from lightning_modules.errors import check_downsampling_count
from lightning_modules.few_shot_translator import FewShotTranslator
from lightning_modules.tasks.few_shot import CrossFadingTask
from lightning_modules.training.adversarial.projected_losses import compute_hinge_losses, compute_negative_score
from lightning_modules.training.gan import Losses
from lightning_modules.variants.projected_gan import ProjectedGAN
from networks.pretrained.efficientnet import FrozenFeatures, compute_embedding
from networks.projected import ProjectedDiscriminator
from networks.variants.collage import GRID_SIZE, CollageGenerator, ImageFeatures, WarpGenerator, extract_features


class CollageBatch(NamedTuple):
    """An `EpisodeBatch`'s images and reference class, with the fields that `ProjectedGAN` needs."""

    content: Tensor
    references: Tensor
    reference_class: Tensor
    seed: Tensor
    fake: Tensor


class CollageGAN(ProjectedGAN[CollageBatch, CollageGenerator], FewShotTranslator[CollageGenerator]):
    """Covers an animal with patches of the references or one warped reference, and refines that collage."""

    task = CrossFadingTask
    label_layers = ("from_condition", "to_labels")
    inference_modules = ("averaged_generator", "features")

    def __init__(
        self,
        classes: list[str],
        image_size: int = 128,
        width: int = 32,
        depth: int = 4,
        class_weight: float = 0.4,
        likeness_weight: float = 10.0,
        collage_weight: float = 5.0,
        warp: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            classes: The names of the training classes. Set by the data module.
            image_size: Height and width of the images. Set by the data module.
            width: Channels of the generator's first layer.
            depth: Number of downsampling layers in the generator.
            class_weight: Weight of the classification loss of the translations.
            likeness_weight: Weight of the cosine distance between a translation's embedding and its references'.
            collage_weight: Weight of the L1 distance from the collage at 16×16 pixels, which preserves pose and color.
            warp: Build the collage from one smoothly warped reference instead of patches, so that no part repeats.
        """
        check_minimum("model", 1, width=width, depth=depth)
        check_downsampling_count(image_size, max(depth, GRID_SIZE.bit_length() - 1))  # also a multiple of GRID_SIZE
        super().__init__(classes=classes, **kwargs)
        class_count = len(self.labels)
        self.features = FrozenFeatures(level_count=4, persistent=True)
        generator_class = WarpGenerator if warp else CollageGenerator
        self.hold(
            generator_class(width, depth),
            ProjectedDiscriminator(
                *self.discriminator_sizes, condition_size=class_count, label_count=class_count, level_count=4
            ),
        )
        self.weights = {"class": class_weight, "likeness": likeness_weight, "collage": collage_weight}

    def training_batch(self, batch: Any) -> CollageBatch:
        """Extend an `EpisodeBatch` with augmentation seeds and a placeholder for the fakes."""
        placeholder = to_model_range(batch.content, next(self.parameters()).dtype)
        seeds = self.sample_seeds(placeholder)
        return CollageBatch(batch.content, batch.references, batch.reference_class, seeds, placeholder)

    def generator_losses(self, batch: CollageBatch) -> Losses:
        """Compute the adversarial, class, embedding and collage losses, and return the fakes with them."""
        features = extract_features(self.features, torch.cat([batch.content[:, None], batch.references], 1))
        content = ImageFeatures(*(field[:, :1] for field in features))
        references = ImageFeatures(*(field[:, 1:] for field in features))
        translated, composite = self.generator(content, references)
        fake = translated.clamp(-1, 1)
        condition = self.encode_one_hot(batch.reference_class, batch.fake.dtype)
        adversarial, output = compute_negative_score(self.discriminator, fake, batch.seed, condition)
        class_loss = _classification_loss(output.logits, batch.reference_class)
        similarity = cosine_similarity(compute_embedding(output.feature_maps[-1]), references.embedding.mean(1))
        losses = {
            "adversarial": adversarial,
            "class": class_loss,
            "likeness": 1 - similarity.mean(),
            "collage": avg_pool2d(translated - composite, fake.shape[-1] // GRID_SIZE).abs().mean(),
        }
        if isinstance(self.generator, WarpGenerator):
            losses["foreground"] = mse_loss(self.generator.predict_foreground(content), content.foreground_mask[:, 0])
        return {**losses, **self.compute_fake_losses(batch, batch.content, fake), "fake": fake}

    def discriminator_losses(self, batch: CollageBatch) -> Losses:
        """Compute the hinge losses and the classification loss. The real image is each sample's first reference."""
        conditions = self.encode_one_hot(batch.reference_class, batch.fake.dtype).repeat(2, 1)
        result = compute_hinge_losses(self.discriminator, batch.references[:, 0], batch.fake, batch.seed, conditions)
        return result.losses | {"classification": _classification_loss(result.real_logits, batch.reference_class)}

    def class_code(self, references: Tensor) -> Tensor:
        """Pack the references and their features into one (batch, K, length) tensor, which cannot be averaged."""
        return extract_features(self.features, references).to_class_code()

    def translate(self, content: Tensor, code: Tensor) -> Tensor:
        references = ImageFeatures.from_class_code(code, content.shape[-1])
        translated, _ = self.averaged_generator(extract_features(self.features, content[:, None]), references)
        return translated.clamp(-1, 1)


def _classification_loss(logits: Tensor, label: Tensor) -> Tensor:
    """Return the mean cross-entropy of (levels, batch, classes) logits for (batch,) class indices."""
    return cross_entropy(logits.flatten(0, 1), label.repeat(len(logits)))
