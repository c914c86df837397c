"""The record of the images that a model has trained on, identified by content."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from datamodules.base import StreamDataModule
from datamodules.utils.checksums import Checksums
from datamodules.utils.errors import DataError
from lightning_modules.checkpointing.arguments import get_data_spec
from lightning_modules.checkpointing.schema import Checkpoint, TrainedOnRecord


@dataclass
class TrainedOn:
    """The images that a model's weights have trained on.

    Attributes:
        checksums: The file and pixel checksums of those images.
        complete: False if the weights were initialized from a checkpoint without such a record.
    """

    checksums: Checksums = field(default_factory=lambda: np.empty(0, np.int64))
    complete: bool = True

    def with_data(self, data: StreamDataModule[Any]) -> Self:
        """Return a copy that also includes the training split of `data`."""
        return type(self)(np.union1d(self.checksums, data.get_training_checksums()), self.complete)

    def to_record(self) -> TrainedOnRecord:
        """Return the value of a checkpoint's "trained_on" key."""
        return {"checksums": torch.from_numpy(self.checksums), "complete": self.complete}


def restore_trained_on(checkpoint: Checkpoint, data: StreamDataModule[Any] | None) -> TrainedOn:
    """Return the images that a checkpoint's model has trained on.

    Format version 1 has no record. It is reconstructed if the original data set is unchanged, either at the paths of
    `data` or at the stored paths. Otherwise the result is empty and incomplete.
    """
    if record := checkpoint.get("trained_on"):
        return TrainedOn(record["checksums"].cpu().numpy().copy(), record["complete"])
    if "data" in checkpoint and isinstance(data, StreamDataModule):
        data_class, arguments = get_data_spec(checkpoint, "The checkpoint")
        current_paths = {name: data.hparams[name] for name in data_class.path_options if name in data.hparams}
        for paths in (current_paths, {"cache_dir": current_paths.get("cache_dir")}):
            with suppress(DataError):
                original_data = data_class(**arguments | paths)
                if original_data.matches_fingerprint(checkpoint["data"]["fingerprint"]):
                    original_data.setup("prepare")
                    return TrainedOn().with_data(original_data)
    return TrainedOn(complete=False)
