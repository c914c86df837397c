"""BrushGAN: our attribute editor on frozen features."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate, l1_loss, relu

from datamodules.batches import to_model_range
from datamodules.utils.validation import check_minimum
from lightning_modules.attribute_editor import AttributeEditor
from lightning_modules.errors import RunError, check_downsampling_count
from lightning_modules.tasks.attributes import EDIT_INTENSITY
from lightning_modules.training.adversarial.projected_losses import compute_hinge_losses, compute_negative_score
from lightning_modules.training.gan import Losses
from lightning_modules.variants.projected_gan import ProjectedGAN
from networks.pretrained.efficientnet import compute_embedding
from networks.variants.brush import BrushDiscriminator, BrushGenerator

MAGNITUDE_OFFSET = 0.02  # 2.5 8-bit levels. It is added to each magnitude, which bounds the locality loss's weights.


class BrushBatch(NamedTuple):
    """An `AttributeBatch`'s images and attributes, with the fields that `ProjectedGAN` needs."""

    image: Tensor
    source: Tensor
    target: Tensor
    seed: Tensor
    fake: Tensor


class BrushGAN(ProjectedGAN[BrushBatch, BrushGenerator], AttributeEditor[BrushGenerator]):
    """Adds or removes an attribute with a local edit of the input. It trains best with `data.balanced`."""

    label_layers = ("from_attributes", "stencils", "from_condition", "to_labels", "means", "log_magnitudes")
    inference_modules = ("averaged_generator",)
    discriminator: BrushDiscriminator
    conflict_matrix: Tensor  # (attributes, attributes): 1 where two attributes are mutually exclusive

    def __init__(
        self,
        attributes: list[str],
        image_size: int = 128,
        width: int = 32,
        depth: int = 5,
        attribute_weight: float = 1.4,
        mean_weight: float = 40.0,
        edit_weight: float = 4.0,
        locality_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            attributes: The attribute names. Set by the data module.
            image_size: Height and width of the images. Set by the data module.
            width: Channels of the generator's first layer.
            depth: Number of downsampling layers in the generator.
            attribute_weight: Weight of the classification loss on the attributes that an edit should change.
            mean_weight: Weight of matching the mean embedding of real faces, which prevents exaggerated edits.
            edit_weight: Weight of the L1 distance from the input, which limits an edit to what must change.
            locality_weight: Weight of an L1 distance that is higher where an edit changes little on average. It
                suppresses changes that only correlate with the attribute, and assumes aligned images.
        """
        check_minimum("model", 1, width=width, depth=depth)
        check_minimum("model", 0, locality_weight=locality_weight)
        check_downsampling_count(image_size, depth)
        super().__init__(attributes=attributes, **kwargs)
        if self.conditioning != "difference":
            raise RunError(
                f"BrushGAN does not support model.conditioning={self.conditioning}, because its generator receives "
                "only the attributes to change. Set it to difference."
            )
        attribute_count = len(self.labels)
        self.hold(
            BrushGenerator(attribute_count, width, depth),
            BrushDiscriminator(*self.discriminator_sizes, attribute_count, has_magnitudes=locality_weight > 0),
        )
        conflict_masks = [self.get_conflict_mask(index) for index in range(attribute_count)]
        self.register_buffer("conflict_matrix", torch.tensor(conflict_masks).float(), persistent=False)
        self.weights = {"attribute": attribute_weight, "mean": mean_weight, "edit": edit_weight}
        if locality_weight > 0:
            self.weights["locality"] = locality_weight

    def training_batch(self, batch: Any) -> BrushBatch:
        """Extend an `AttributeBatch` with augmentation seeds and a placeholder for the fakes."""
        placeholder = to_model_range(batch.image, self.conflict_matrix.dtype)
        return BrushBatch(batch.image, batch.source, batch.target, self.sample_seeds(placeholder), placeholder)

    def generator_losses(self, batch: BrushBatch) -> Losses:
        """Compute the adversarial, attribute, mean-embedding and edit-size losses, and return the fakes with them."""
        change = batch.target - batch.source
        edit_vector = _build_edit_vector(change)
        edited = self.generator(batch.image, edit_vector)
        fake = edited.clamp(-1, 1)
        adversarial, output = compute_negative_score(self.discriminator, fake, batch.seed, edit_vector)
        real_mean, fake_mean = self.discriminator.get_mean_embeddings(edit_vector)
        losses = {
            "adversarial": adversarial,
            "attribute": (_attribute_losses(output.logits, batch.target) * change.abs()).sum(2).mean(),
            # Its expectation is the squared distance between the two means, which one batch is too small to estimate.
            "mean": ((compute_embedding(output.feature_maps[-1]) - real_mean) * (fake_mean - real_mean)).sum(1).mean(),
            "edit": l1_loss(edited, batch.image),
        }
        if "locality" in self.weights:
            magnitudes = self.discriminator.get_magnitude_maps(edit_vector)
            losses["locality"] = _compute_locality_loss(edited - batch.image, magnitudes)
        return losses | self.compute_fake_losses(batch, batch.image, fake) | {"fake": fake}

    def discriminator_losses(self, batch: BrushBatch) -> Losses:
        """Compute the hinge and classification losses, and regress the mean embeddings and the magnitude maps."""
        change = batch.target - batch.source
        # An input is a real example for the opposite edit: a face that is to gain an attribute lacks it.
        real_condition = _build_edit_vector(-change)
        fake_condition = _build_edit_vector(change)
        result = compute_hinge_losses(
            self.discriminator, batch.image, batch.fake, batch.seed, torch.cat([real_condition, fake_condition])
        )
        attribute_losses = _attribute_losses(result.real_logits, batch.source)
        real_mean = self.discriminator.get_mean_embeddings(real_condition)[0]
        fake_mean = self.discriminator.get_mean_embeddings(fake_condition)[1]
        means = torch.cat([real_mean, fake_mean])
        losses = result.losses | {
            "classification": attribute_losses.mean() + (attribute_losses * change.abs()).sum(2).mean(),
            "means": (means - compute_embedding(result.feature_maps[-1])).square().sum(1).mean(),
        }
        if "locality" in self.weights:
            magnitudes = self.discriminator.get_magnitude_maps(fake_condition)
            losses["magnitudes"] = _compute_magnitude_loss(batch.fake - batch.image, magnitudes)
        return losses

    def predict_attributes(self, image: Tensor) -> Tensor:
        """Return zeros. The source attributes are not needed, because adding one removes the conflicting ones."""
        return image.new_zeros(len(image), len(self.labels))

    def forward(self, image: Tensor, change: Tensor, source: Tensor | None = None) -> Tensor:
        """Apply the attribute changes sequentially, because the generator trains on one at a time.

        The arguments are those of `AttributeEditor.forward`. `source` is ignored.
        """
        is_implied_removal = (change < 0) & (relu(change) @ self.conflict_matrix > 0)
        change = change * ~is_implied_removal / EDIT_INTENSITY
        for attribute_mask in torch.eye(len(self.labels), dtype=change.dtype, device=change.device):
            single_change = change * attribute_mask
            if torch.compiler.is_exporting():
                image = torch.cond(
                    single_change.any(), self._apply_change, lambda x, _: x.clone(), (image, single_change)
                )
            elif single_change.any():
                image = self._apply_change(image, single_change)
        return image

    def _apply_change(self, image: Tensor, change: Tensor) -> Tensor:
        """Edit one attribute, and scale the difference from `image` by the magnitude of `change`."""
        strength = change.abs().amax(1)[:, None, None, None]
        edited = self.averaged_generator(image, _build_edit_vector(change.sign())).clamp(-1, 1)
        return (image + strength * (edited - image)).clamp(-1, 1)


def _attribute_losses(logits: Tensor, attributes: Tensor) -> Tensor:
    """Return the unreduced binary cross-entropy, (levels, batch, attributes)."""
    return binary_cross_entropy_with_logits(logits, attributes.expand_as(logits), reduction="none")


def _compute_locality_loss(residual: Tensor, magnitudes: Tensor) -> Tensor:
    """Return a reweighted L1 norm of `residual`, which makes each edit sparse over positions.

    The weights are the gradient of log ‖m‖½, for the edit's magnitude map m. So they are highest where the edit changes
    least, and higher for a small edit, such as a mustache, than for a large one, such as a hair color.

    Args:
        residual: The edited images minus the inputs, (batch, 3, H, W).
        magnitudes: Each sample's magnitude map, (batch, 1, h, w).
    """
    roots = (magnitudes + MAGNITUDE_OFFSET).sqrt()
    scales = roots * roots.mean((2, 3), keepdim=True)
    return (residual.abs() / interpolate(scales, residual.shape[2:], mode="bilinear")).mean()


def _compute_magnitude_loss(residual: Tensor, magnitudes: Tensor) -> Tensor:
    """Return a Laplace negative log-likelihood, which is minimal where `magnitudes` is the mean absolute `residual`.

    The arguments are those of `_compute_locality_loss`.
    """
    observed = interpolate(residual.abs().mean(1, keepdim=True), magnitudes.shape[2:], mode="area")
    scales = magnitudes + MAGNITUDE_OFFSET
    return ((observed + MAGNITUDE_OFFSET) / scales + scales.log()).mean()


def _build_edit_vector(change: Tensor) -> Tensor:
    """Split a (batch, attributes) change into its additions and its removals, (batch, 2 × attributes)."""
    return relu(torch.cat([change, -change], 1))
