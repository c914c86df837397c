"""Reading constructor arguments from an untrusted checkpoint. Only plain data passes, so nothing is imported."""

import inspect
import re
import types
import typing
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from datamodules.base import StreamDataModule
from datamodules.utils.options import contains_class_path, get_option_defaults, get_option_parameters, to_serializable
from lightning_modules.checkpointing.classes import find_class
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError

PLAIN_TYPES = (bool, int, float, str, Path, list, tuple, dict, None, types.NoneType, ..., Any, inspect.Parameter.empty)
# Arguments that may be objects, but do not affect the networks
TRAINING_ONLY_ARGUMENTS = {
    "discriminator_optimizer",
    "discriminator_schedule",
    "generator_optimizer",
    "generator_schedule",
}


def get_model_spec[T](checkpoint: Checkpoint, base: type[T], source: object) -> tuple[type[T], dict[str, Any]]:
    """Return the model's class, and those of its constructor arguments that are plain data.

    Args:
        checkpoint: A checkpoint in the current format.
        base: The base class of the model.
        source: The checkpoint's path, for error messages.
    """
    model_class = find_class(checkpoint["model"], checkpoint["module"], base, source)
    stored = _select_keys(checkpoint["hyper_parameters"], checkpoint["accepted_options"])
    return model_class, filter_plain_arguments(model_class, stored)


def get_data_spec(checkpoint: Checkpoint, source: object) -> tuple[type[StreamDataModule[Any]], dict[str, Any]]:
    """Return the data module's class and its plain-data arguments.

    `cache_dir` is dropped, so an untrusted checkpoint cannot set a write path.
    """
    record = checkpoint["data"]
    data_class = find_class(record["name"], record["module"], StreamDataModule, source)
    names = {*record["accepted_options"], "split_version"} - {"cache_dir"}
    stored = _select_keys(checkpoint["datamodule_hyper_parameters"], names)
    return data_class, filter_plain_arguments(data_class, stored)


def resolve_model_arguments(
    checkpoint: Checkpoint, model_class: type, overrides: Mapping[str, Any], source: object
) -> dict[str, Any]:
    """Return the constructor arguments that rebuild the checkpoint's model, with `overrides` applied.

    Raises:
        RunError: If an argument that may affect the networks was an object, and is not in `overrides`.
    """
    stored = _select_keys(checkpoint["hyper_parameters"], checkpoint["accepted_options"])
    arguments = filter_plain_arguments(model_class, stored) | dict(overrides)
    defaults = get_option_defaults(model_class)
    dropped_names = (stored.keys() & defaults.keys()) - arguments.keys() - TRAINING_ONLY_ARGUMENTS
    for name in dropped_names:
        if stored[name] != to_serializable(defaults[name]):
            raise RunError(
                f"The model in {source} was given an object as its {name} argument, and a checkpoint stores only "
                "data.\nPass it to load_from_checkpoint, or in a --config to `test`; or make it the constructor's "
                "default."
            )
    return arguments


def filter_plain_arguments(cls: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `stored` arguments that `cls` accepts as plain data. A parser would import what the others name."""
    parameters = get_option_parameters(cls)
    return {
        name: value
        for name, value in stored.items()
        if name in parameters
        and not contains_class_path(value)
        and (value is None or _is_plain_type(parameters[name].annotation))
    }


def _is_plain_type(annotation: object) -> bool:
    if isinstance(annotation, str):  # a postponed annotation
        return not re.sub(r"Literal\[.*?]|\b(bool|int|float|str|Path|list|tuple|dict|None)\b|\W", "", annotation)
    origin = typing.get_origin(annotation)
    if origin in (list, tuple, dict, typing.Union, types.UnionType):
        return all(map(_is_plain_type, typing.get_args(annotation)))
    return origin is typing.Literal or annotation in PLAIN_TYPES


def _select_keys(mapping: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name in names}
