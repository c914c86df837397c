"""The interface that evaluation requires of every model. Each task extends it."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from lightning_modules.checkpointing.provenance import TrainedOn


class TranslationModel(Protocol):
    """An image translation model.

    Attributes:
        labels: The names of the attributes, classes or domains that it was trained on.
        trained_on: The record of its training images, which evaluation excludes.
        training_backbones: The timm names of the pretrained networks that its losses use.
    """

    labels: list[str]
    trained_on: TrainedOn
    training_backbones: tuple[str, ...]

    @property
    def averaged_generator(self) -> nn.Module:
        """The EMA generator."""

    @property
    def device(self) -> torch.device: ...

    @property
    def hparams(self) -> Mapping[str, Any]: ...

    def __call__(self, *inputs: Any, **options: Any) -> Tensor:
        """Translate a batch with the EMA generator, and return (batch, 3, H, W) images in [−1, 1]."""
