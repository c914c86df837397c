"""The base class of models that edit binary attributes."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from datamodules.batches import AttributeBatch
from lightning_modules.tasks.attributes import EDIT_INTENSITY, AttributeTask
from lightning_modules.tasks.attributes.conventions import CONFLICTING_ATTRIBUTES
from lightning_modules.training.gan import GAN
from lightning_modules.training.image_grid import ImageGrid

Conditioning = Literal["difference", "target"]


class AttributeEditor[Generator: nn.Module](GAN[AttributeBatch, Generator]):
    """Edits binary attributes.

    The generator takes an image and any number of conditions, and returns one edited image for each. The discriminator
    returns (scores, attribute logits).
    """

    task = AttributeTask
    label_layers: ClassVar[tuple[str, ...]] = ("from_attributes", "to_attributes", "from_condition")
    # At inference, the discriminator predicts the source attributes of an unlabeled image.
    inference_modules: ClassVar[tuple[str, ...]] = ("averaged_generator", "discriminator")
    label_offset = 0.5  # subtracted from the target attributes when they are the generator's condition

    def __init__(
        self, attributes: list[str], exclusive: bool = False, conditioning: Conditioning = "difference", **kwargs: Any
    ) -> None:
        """
        Args:
            attributes: The attribute names. Set by the data module.
            exclusive: Whether each image has exactly one of the attributes. Set by the data module.
            conditioning: Whether the generator receives the target attributes, or their difference from the source's.
        """
        super().__init__(**kwargs)
        self.labels = list(attributes)
        self.exclusive = exclusive
        self.conditioning = conditioning

    def build_condition(self, source: Tensor, change: Tensor) -> Tensor:
        """Return the generator's condition for adding `change` to `source`. All three are (batch, attributes)."""
        if self.conditioning == "difference":
            return change
        return source + change - self.label_offset

    def predict_attributes(self, image: Tensor) -> Tensor:
        """Classify (batch, 3, H, W) images with the discriminator, and return (batch, attributes) of 0 or 1."""
        logits = self.discriminator(image)[1]
        return (logits > 0).to(image.dtype)

    def forward(self, image: Tensor, change: Tensor, source: Tensor | None = None) -> Tensor:
        """Edit images with the EMA generator.

        Args:
            image: (batch, 3, H, W).
            change: The target minus the source attributes, (batch, attributes).
            source: The source attributes, (batch, attributes). Only target conditioning needs them, and it predicts
                them by default.

        Returns:
            The edited images, (batch, 3, H, W).
        """
        condition = change
        if self.conditioning == "target":
            if source is None:
                source = self.predict_attributes(image)
            condition = self.build_condition(source, change)
        return self.averaged_generator(image, condition)[0]

    def build_flip_change(self, source: Tensor, attribute_index: int) -> Tensor:
        """Build the change that inverts one attribute. Adding it also removes the attributes that conflict with it.

        Args:
            source: The source attributes, (batch, attributes) of 0 or 1.
            attribute_index: The attribute's index in `labels`.

        Returns:
            A `change` for `forward`, (batch, attributes), with ±EDIT_INTENSITY at `attribute_index`.
        """
        conflict_mask = source.new_tensor(self.get_conflict_mask(attribute_index))
        is_absent = 1 - source[:, attribute_index]
        change = -source * conflict_mask * is_absent[:, None]
        change[:, attribute_index] = (2 * is_absent - 1) * EDIT_INTENSITY
        return change

    def get_conflict_mask(self, attribute_index: int) -> list[bool]:
        """Return, for each of `labels`, whether it is mutually exclusive with the attribute at `attribute_index`."""
        pairs = [{self.labels[attribute_index].lower(), other.lower()} for other in self.labels]
        return [
            len(pair) > 1 and (self.exclusive or any(pair <= group for group in CONFLICTING_ATTRIBUTES))
            for pair in pairs
        ]

    def predict_step(self, batch: AttributeBatch) -> Tensor:
        """Edit each image to its target attributes."""
        batch = self.prepare_batch(batch)
        return self(batch.image, batch.target - batch.source, batch.source)

    def preview(self, batch: AttributeBatch) -> ImageGrid:
        """Build a grid with a row for each image: the input, its reconstruction, and each attribute inverted."""
        changes = [torch.zeros_like(batch.source)]
        changes += [self.build_flip_change(batch.source, index) for index in range(len(self.labels))]
        outputs = [self(batch.image, change, batch.source) for change in changes]
        return ImageGrid(["input", "unchanged", *self.labels], torch.stack([batch.image, *outputs], 1))
