"""Connecting a model to its data in Python: its options from a data module, and batches from any DataLoader."""

from typing import Any, Self

import torch
from lightning import LightningModule

from datamodules.base import StreamDataModule
from datamodules.batches import replace_tensors
from datamodules.utils.options import get_option_parameters, to_serializable
from lightning_modules.errors import RunError


def get_data_options(model_class: type, data: StreamDataModule[Any]) -> dict[str, Any]:
    """Return the arguments of `model_class` that follow from `data`, such as its image size and labels."""
    parameters = get_option_parameters(model_class)
    return {name: getattr(data, name) for name in data.model_options if name in parameters}


class DataBoundModule(LightningModule):
    """A module whose image size and labels must be those of its training data."""

    _loader_batch_size: int | None = None

    @classmethod
    def from_data(cls, data: StreamDataModule[Any], **options: Any) -> Self:
        """Return a new model with the image size and labels of `data`, and the other constructor `options`."""
        return cls(**get_data_options(cls, data), **options)

    def setup(self, stage: str) -> None:
        self._loader_batch_size = None
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage == "fit" and isinstance(data, StreamDataModule):
            self._check_data_options(data)

    def _to_step_batches(self, batch: Any) -> list[Any]:
        """Wrap a plain DataLoader's training batch in the list of a step's batches, which a data module yields.

        A compiled step has fixed shapes, so an epoch's last batch is filled up by repeating its samples.
        """
        if isinstance(batch, list) and hasattr(batch[0], "_fields"):
            return batch
        if not hasattr(batch, "_fields"):
            raise RunError(
                f"{type(self).__name__} got a batch of type {type(batch).__name__}. Each sample of the Dataset must be "
                "the model's named tuple of tensors, such as datamodules.batches.AttributeBatch."
            )
        sample_count = len(batch[0])
        self._loader_batch_size = self._loader_batch_size or sample_count
        if sample_count != self._loader_batch_size:
            indices = torch.arange(max(sample_count, self._loader_batch_size), device=self.device) % sample_count
            batch = replace_tensors(batch, [tensor[indices] for tensor in batch])
        return [batch]

    def _check_data_options(self, data: StreamDataModule[Any]) -> None:
        model_name = type(self).__name__
        for name, expected in get_data_options(type(self), data).items():
            actual = self.hparams.get(name)
            actual = list(actual) if isinstance(actual, tuple) else actual
            if actual is not None and actual != to_serializable(expected):
                raise RunError(
                    f"{model_name} has {name}={actual}, but {type(data).__name__} has {name}={expected}. "
                    f"Create the model with {model_name}.from_data(data)."
                )
