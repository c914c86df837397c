"""The model that a Translator owns: loaded from a checkpoint, or copied from a model in memory."""

from copy import copy, deepcopy
from pathlib import Path
from typing import Any

from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.loading import restore_model
from lightning_modules.errors import RunError
from lightning_modules.training.gan import GAN

TRAINING_MODULES = ("generator", "discriminator")


def load_inference_model(source: str | Path | GAN[Any, Any], averaged: bool) -> tuple[Any, dict[str, Any]]:
    """Return a model in eval mode that shares no weights with `source`, and the preprocessing of its training data.

    Args:
        source: Whatever `read_checkpoint` accepts, or a model.
        averaged: Use the EMA weights, instead of those of the last step.
    """
    if isinstance(source, GAN):
        return _copy_model(source, averaged), dict(source.preprocessing)
    if not isinstance(source, str | Path):
        raise RunError(f"Translator takes a checkpoint or a subclass of GAN, not a {type(source).__name__}.")
    checkpoint = read_checkpoint(source)
    return restore_model(checkpoint, source, averaged), checkpoint.get("preprocessing", {})


def _copy_model(model: GAN[Any, Any], averaged: bool) -> GAN[Any, Any]:
    """Copy the networks that inference may need. A deep copy of the whole model would include its training state."""
    excluded_names = set(TRAINING_MODULES) - set(model.inference_modules)
    modules = {name: module for name, module in model._modules.items() if name not in excluded_names}
    result = copy(model)
    result._modules, result._parameters, result._buffers = deepcopy((modules, model._parameters, model._buffers))
    if not averaged:
        result.averaged_generator.load_state_dict(model.generator.state_dict())
    return result.float().eval()
