"""Initializing a new run from another checkpoint's weights (`--init_from`)."""

from pathlib import Path
from typing import Any

from datamodules.base import StreamDataModule
from lightning_modules.checkpointing.arguments import get_model_spec
from lightning_modules.checkpointing.classes import get_class_name
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.module import CheckpointedModule, add_generator_weights
from lightning_modules.checkpointing.provenance import restore_trained_on
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError

FEATURE_HEADS_PREFIX = "adversary.feature_discriminator."


def load_matching_weights(model: CheckpointedModule, path: str | Path, data: StreamDataModule[Any]) -> str:
    """Load the tensors of the checkpoint at `path` that match `model`, and leave the others as initialized.

    Args:
        model: The new run's model.
        path: A full or slim checkpoint, a safetensors directory, or hf://USER/REPO.
        data: The new run's data, which may locate the training images of a format version 1 checkpoint.

    Returns:
        A line for the log that names the reinitialized layers.

    Raises:
        RunError: If the checkpoint has an unrelated class or swapped domains, or under half of its generator matches.
    """
    checkpoint = read_checkpoint(path)
    _check_compatibility(model, checkpoint, path)
    model.trained_on = restore_trained_on(checkpoint, data)
    stored_state = add_generator_weights(checkpoint["state_dict"])
    initial_state = model.state_dict()
    has_other_labels = checkpoint["labels"] != model.labels
    # Equal shapes are not enough for these layers: their rows would stand for the wrong labels.
    excluded_layers = set(model.label_layers) if has_other_labels else set()
    matching_state = {
        name: stored_state[name]
        for name, tensor in initial_state.items()
        if name in stored_state
        and stored_state[name].shape == tensor.shape
        and excluded_layers.isdisjoint(name.split("."))
    }

    generator_names = {name for name in initial_state if name.startswith("generator.")}
    if len(generator_names & matching_state.keys()) < len(generator_names) / 2:
        size_options = [
            f"--model.{name} {value}"
            for name, value in checkpoint["hyper_parameters"].items()
            if isinstance(value, int) and value != model.hparams.get(name)
        ]
        raise RunError(f"The generator in {path} does not match this one. It was built with {' '.join(size_options)}.")
    model.load_state_dict(matching_state, strict=False)

    unmatched_names = initial_state.keys() - matching_state.keys()
    reinitialized = sorted({_get_layer_name(name) for name in unmatched_names if not name.startswith("averaged_")})
    if any(name.startswith(FEATURE_HEADS_PREFIX) for name in initial_state.keys() - stored_state.keys()):
        reinitialized = [name for name in reinitialized if not name.startswith(FEATURE_HEADS_PREFIX)]
        reinitialized.append("the feature discriminator")
    if not any(name.startswith("discriminator.") for name in stored_state):
        reinitialized = [name for name in reinitialized if name.startswith("generator.")] + ["the discriminator"]
    message = f"Starting from the weights of {path}"
    if has_other_labels and not model.label_layers:
        message += f", trained on {', '.join(checkpoint['labels'])}"
    if reinitialized:
        return f"{message}. Reinitialized: {', '.join(reinitialized)}."
    return f"{message}. All weights were loaded."


def _get_layer_name(tensor_name: str) -> str:
    """Return the name of the module that owns a tensor, or the tensor's own name if that module is a whole network."""
    module_name = tensor_name.rpartition(".")[0]
    return module_name if "." in module_name else tensor_name


def _check_compatibility(model: CheckpointedModule, checkpoint: Checkpoint, path: str | Path) -> None:
    stored_class, _ = get_model_spec(checkpoint, CheckpointedModule, path)
    if not isinstance(model, stored_class) and not issubclass(stored_class, type(model)):
        raise RunError(
            f"--init_from {path} holds {checkpoint['model']}, and this run trains {get_class_name(type(model))}."
        )
    labels = checkpoint["labels"]
    if not model.label_layers and labels != model.labels and sorted(labels) == sorted(model.labels):
        raise RunError(
            f"--init_from {path} has the labels {labels}, and this run has {model.labels}, so each network would start "
            f"from the other domain's weights.\nUse --data.domains [{','.join(labels)}], or swap the two roots."
        )
