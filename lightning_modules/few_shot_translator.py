"""The base class of models that translate to a class that is given by a few reference images."""

from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batches import EpisodeBatch
from lightning_modules.tasks.few_shot import FewShotTask
from lightning_modules.training.gan import GAN
from lightning_modules.training.image_grid import ImageGrid, build_reference_grid


class FewShotTranslator[Generator: nn.Module](GAN[EpisodeBatch, Generator]):
    """Translates to the class of K reference images. A subclass implements `class_code` and `translate`."""

    task = FewShotTask

    def __init__(self, classes: list[str], **kwargs: Any) -> None:
        """
        Args:
            classes: The names of the training classes. Set by the data module.
        """
        super().__init__(**kwargs)
        self.labels = list(classes)

    def class_code(self, references: Tensor) -> Tensor:
        """Encode each sample's reference images for the EMA generator.

        Args:
            references: K images of one class for each sample, (batch, K, 3, H, W).

        Returns:
            The codes, (batch, …). `FewShotTask` may average and interpolate them.
        """
        raise NotImplementedError

    def translate(self, content: Tensor, code: Tensor) -> Tensor:
        """Translate `content`, (batch, 3, H, W), with the EMA generator and the result of `class_code`."""
        raise NotImplementedError

    def forward(self, content: Tensor, references: Tensor, label: Tensor | None = None) -> Tensor:
        """Translate each content image to the class of its references.

        Args:
            content: (batch, 3, H, W).
            references: (batch, K, 3, H, W).
            label: The references' class indices, (batch,). Only a model that trained on those classes may use them.

        Returns:
            The translations, (batch, 3, H, W).
        """
        return self.translate(content, self.class_code(references))

    def encode_one_hot(self, label: Tensor, dtype: torch.dtype) -> Tensor:
        """Convert (batch,) class indices to (batch, classes) one-hot vectors, traceably."""
        return (label[:, None] == torch.arange(len(self.labels), device=label.device)).to(dtype)

    def predict_step(self, batch: EpisodeBatch) -> Tensor:
        """Translate each content image to the class of its references."""
        batch = self.prepare_batch(batch)
        return self(batch.content, batch.references, batch.reference_class)

    def preview(self, batch: EpisodeBatch) -> ImageGrid:
        """Build a grid with a row for each content image and a column for each set of references."""
        captions = [self.labels[label] for label in batch.reference_class]
        conditions = (batch.references, batch.reference_class)
        return build_reference_grid(self, batch.content, conditions, batch.references[:, 0], ["content", *captions])
