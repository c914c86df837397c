"""The interface that the few-shot task requires of a model."""

from typing import Protocol

from torch import Tensor

from lightning_modules.evaluation.model import TranslationModel


class FewShotModel(TranslationModel, Protocol):
    """A few-shot translator, called as `model(content, references, label)`.

    `content` is (batch, 3, H, W), `references` is (batch, K, 3, H, W), and `label` is the (batch,) indices of the
    references' classes in `labels`.
    """

    def class_code(self, references: Tensor, /) -> Tensor:
        """Encode (batch, K, 3, H, W) references as one class code per row."""

    def translate(self, content: Tensor, code: Tensor, /) -> Tensor:
        """Translate (batch, 3, H, W) images into the classes of their codes."""
