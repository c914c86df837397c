"""The interface that the makeup task requires of a model."""

from typing import Protocol

from torch import Tensor

from lightning_modules.evaluation.model import TranslationModel


class MakeupModel(TranslationModel, Protocol):
    """A makeup transfer model, called as `model(source, reference)`.

    Both are (batch, 3, H, W), and a `reference` with a batch size of 1 applies to every source.
    """

    def remove_makeup(self, face: Tensor, bare_reference: Tensor, /) -> Tensor:
        """Remove the makeup of (batch, 3, H, W) faces, toward the colors of a reference without makeup."""
