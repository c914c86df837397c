"""The base class that saves a model's identity in its checkpoints, and rebuilds the model from them."""

from pathlib import Path
from typing import Any, ClassVar, Self, cast

import torch
from lightning import LightningModule
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from datamodules.base import StreamDataModule
from datamodules.utils.options import Configurable
from lightning_modules.checkpointing.arguments import get_model_spec, resolve_model_arguments
from lightning_modules.checkpointing.classes import get_class_name
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.migration import upgrade_checkpoint
from lightning_modules.checkpointing.provenance import TrainedOn, restore_trained_on
from lightning_modules.checkpointing.schema import FORMAT_VERSION, Checkpoint
from lightning_modules.errors import RunError


class CheckpointedModule(Configurable, LightningModule):
    """A module that can be rebuilt from a checkpoint alone, without importing anything that the file names.

    A subclass has the submodules `generator`, `averaged_generator` (its EMA) and `discriminator`.

    Attributes:
        label_layers: The names of the layers that have weights for each label.
        inference_modules: The names of the submodules that inference needs. A slim checkpoint has only these.
        labels: The names of the attributes, classes or domains.
        trained_on: The images that the weights have trained on.
        preprocessing: How those images were framed, as in a checkpoint. It is empty for an untrained model.
    """

    label_layers: ClassVar[tuple[str, ...]] = ()
    inference_modules: ClassVar[tuple[str, ...]] = ("averaged_generator",)

    def __init__(self) -> None:
        super().__init__()
        self.labels: list[str] = []
        self.trained_on = TrainedOn()
        self.preprocessing: dict[str, Any] = {}

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = None, strict: bool = True, **options: Any
    ) -> Self:
        """Build the model that a checkpoint names, and load its weights.

        This replaces Lightning's method, which imports whatever the file names.

        Args:
            checkpoint_path: A full or slim checkpoint, a safetensors directory, or hf://USER/REPO. The submodules that
                it lacks are left untrained.
            map_location: The device to move the model to. By default, it stays on the CPU.
            strict: As in `load_state_dict`.
            options: Constructor arguments that override the stored ones.

        Returns:
            An instance of `cls` or of the stored class, whichever is the subclass.

        Raises:
            RunError: If the file cannot be read, or its class is unrelated to `cls`.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        stored_class, _ = get_model_spec(checkpoint, CheckpointedModule, checkpoint_path)
        options.pop("weights_only", None)  # always true
        if issubclass(cls, stored_class):
            model_class = cls
        elif issubclass(stored_class, cls):
            model_class = stored_class
        else:
            raise RunError(f"{checkpoint_path} holds a {stored_class.__name__}, which {cls.__name__} cannot load.")
        model = model_class(**resolve_model_arguments(checkpoint, model_class, options, checkpoint_path))
        state = checkpoint["state_dict"]
        if not any(name.startswith("generator.") for name in state):  # a slim or converted checkpoint
            state = model._complete_slim_state(state, checkpoint_path)
        model.load_state_dict(state, strict)
        model.trained_on = restore_trained_on(checkpoint, None)
        model.preprocessing = checkpoint.get("preprocessing", {})
        return model.to(map_location) if isinstance(map_location, str | torch.device) else model

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        entries = describe_model(self)
        entries["trained_on"] = self.trained_on.to_record()
        if self._data:
            entries.update(describe_data(self._data))
            entries["preprocessing"] = self._data.get_preprocessing()
        cast(Checkpoint, checkpoint).update(entries)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.trained_on = restore_trained_on(upgrade_checkpoint(checkpoint), self._data)

    @property
    def _data(self) -> StreamDataModule[Any] | None:
        """The Trainer's data module, if it is a StreamDataModule."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return data if isinstance(data, StreamDataModule) else None

    def _complete_slim_state(self, state: dict[str, Tensor], source: object) -> dict[str, Tensor]:
        """Return `state` with the generator's weights, and this model's own for the missing training submodules."""
        state = add_generator_weights(state)
        initial_state = self.state_dict()
        missing_modules = {name.partition(".")[0] for name in initial_state.keys() - state.keys()}
        missing_modules -= set(self.inference_modules)
        if missing_modules:
            rank_zero_info(f"{source} is slim, so these are untrained: {', '.join(sorted(missing_modules))}.")
        untrained = {name: x for name, x in initial_state.items() if name.partition(".")[0] in missing_modules}
        return untrained | state


def describe_model(model: CheckpointedModule) -> Checkpoint:
    """Return the checkpoint entries from which `model` can be constructed again."""
    return {
        "format_version": FORMAT_VERSION,
        "model": get_class_name(type(model)),
        "module": type(model).__module__,
        "labels": model.labels,
        "hyper_parameters": dict(model.hparams),
        "accepted_options": model.accepted_options,
    }


def describe_data(data: StreamDataModule[Any]) -> Checkpoint:
    """Return the checkpoint entries from which `data` can be constructed again, and its contents recognized."""
    return {
        "data": {
            "name": get_class_name(type(data)),
            "module": type(data).__module__,
            "accepted_options": data.accepted_options,
            "fingerprint": data.fingerprint,
            "seed": data.seed,
        },
        "datamodule_hyper_parameters": dict(data.hparams),
    }


def add_generator_weights(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `state` with the EMA weights as the generator's too, unless it has its own."""
    return {name.removeprefix("averaged_"): tensor for name, tensor in state.items()} | state
