"""The interface that the attribute task requires of a model."""

from typing import Protocol

from torch import Tensor

from lightning_modules.evaluation.model import TranslationModel


class AttributeModel(TranslationModel, Protocol):
    """An attribute editor, called as `model(image, change, source)`.

    `source` is the image's attributes and `change` the requested difference from them, both (batch, attributes).
    """

    @property
    def conditioning(self) -> str:
        """What the generator is given: "difference" for `change` alone, or "target" if it also needs `source`."""

    def predict_attributes(self, image: Tensor, /) -> Tensor:
        """Return the predicted (batch, attributes) labels, 0 or 1, of (batch, 3, H, W) images."""

    def build_flip_change(self, source: Tensor, attribute_index: int, /) -> Tensor:
        """Return the `change` that flips one attribute. Adding it also clears those that conflict with it."""

    def get_conflict_mask(self, attribute_index: int, /) -> list[bool]:
        """Return, for each attribute, whether it conflicts with this one."""
