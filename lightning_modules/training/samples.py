"""The grid of fixed samples that the run directory and the loggers get."""

from typing import Any, Protocol

import torch

from datamodules.base import StreamDataModule
from lightning_modules.training.image_grid import ImageGrid

GRID_ROW_COUNT = 6


class PreviewModel(Protocol):
    """What a sample grid needs of a model."""

    def prepare_batch(self, batch: Any) -> Any: ...

    def preview(self, batch: Any) -> ImageGrid: ...


@torch.no_grad()
def build_sample_grid(model: PreviewModel, data: StreamDataModule[Any], split: str) -> ImageGrid:
    """Return the model's preview of the first samples of `split`, which are the same in every run on `data`."""
    batch = data.get_fixed_batch(split, min(GRID_ROW_COUNT, len(data.splits[split])))
    return model.preview(model.prepare_batch(batch)).drop_repeated_rows()
