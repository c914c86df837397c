"""The interface that the two-domain task requires of a model."""

from collections.abc import Sequence
from typing import Literal, Protocol, get_args

from torch import Tensor

from lightning_modules.evaluation.model import TranslationModel

Direction = Literal["AtoB", "BtoA"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)  # indexed by the source domain: 0 for A, and 1 for B


class TwoDomainModel(TranslationModel, Protocol):
    """A translator between domains A and B, whose names are its `labels`.

    Attributes:
        directions: The directions that it has a generator for.
        style_size: The length of a style code, or 0 if an image has only one translation.
    """

    directions: Sequence[Direction]
    style_size: int

    def forward(self, image: Tensor, style: Tensor | None = None, direction: Direction = "AtoB") -> Tensor:
        """Translate (batch, 3, H, W) images, with (batch, style_size) style codes if the model has styles."""

    def encode_style(self, image: Tensor, direction: Direction, /) -> Tensor:
        """Return the (batch, style_size) styles of images from the target domain of `direction`."""

    def sample_style(self, seeds: Tensor, /) -> Tensor | None:
        """Return a random (batch, style_size) style for each of the (batch,) `seeds`, or None without styles."""
