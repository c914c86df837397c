"""Loading a checkpoint's model for inference."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_modules.checkpointing.arguments import get_model_spec, resolve_model_arguments
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.module import CheckpointedModule
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError


def load_model(source: str | Path) -> Any:
    """Return the model of a checkpoint, for inference. See `read_checkpoint` and `restore_model`."""
    return restore_model(read_checkpoint(source), source)


def restore_model(checkpoint: Checkpoint, path: str | Path, averaged: bool = True, **options: Any) -> Any:
    """Build a checkpoint's model, and load the weights of its `inference_modules`.

    Args:
        checkpoint: The result of `read_checkpoint`.
        path: Its path or Hub URI, for error messages.
        averaged: Use the EMA weights. If false, `averaged_generator` gets the last step's weights instead.
        options: Constructor arguments that override the stored ones.

    Returns:
        The model in eval mode, on the CPU. Its class is the one that the checkpoint names, so it has no static type.

    Raises:
        RunError: If the weights do not match the class's networks, or the requested ones are missing.
    """
    model_class, _ = get_model_spec(checkpoint, CheckpointedModule, path)
    with torch.random.fork_rng(devices=[]):
        model = model_class(**resolve_model_arguments(checkpoint, model_class, options, path))
    stored_state = checkpoint["state_dict"]
    inference_state = get_inference_state(model, stored_state)
    if get_shapes(inference_state) != get_shapes(get_inference_state(model, model.state_dict())):
        raise RunError(
            f"The weights in {path} do not match the networks that {model_class.__module__}.{model_class.__name__} "
            "now builds."
        )
    model.load_state_dict(inference_state, strict=False)
    if not averaged:
        prefix = "generator."
        generator_state = {name.removeprefix(prefix): x for name, x in stored_state.items() if name.startswith(prefix)}
        if not generator_state:
            raise RunError(f"{path} holds only the averaged generator (EMA), so averaged=false cannot be used with it.")
        model.get_submodule("averaged_generator").load_state_dict(generator_state)
    model.preprocessing = checkpoint.get("preprocessing", {})
    return model.eval()


def get_inference_state(model: CheckpointedModule, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the entries of a state dict that belong to the model's `inference_modules`."""
    return {name: tensor for name, tensor in state.items() if name.partition(".")[0] in model.inference_modules}


def get_shapes(state: dict[str, Tensor]) -> dict[str, torch.Size]:
    """Return the shape of each tensor in a state dict."""
    return {name: tensor.shape for name, tensor in state.items()}
