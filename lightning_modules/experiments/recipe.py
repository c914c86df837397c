"""A run's recipe: the options that determine its result, as opposed to where and how fast it runs."""

import json
from collections.abc import Mapping
from typing import Any

from datamodules.base import StreamDataModule
from datamodules.utils.options import get_option_defaults
from lightning_modules.checkpointing.module import describe_data, describe_model
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.training.gan import GAN

Recipe = dict[str, Any]  # values by option name, such as "model.width"

# Both are stored in run.json, and hashed into the default run directory's name.
SEED_KEY = "seed_everything"
FINGERPRINT_KEY = "the data's images and labels"

# The Trainer options that are part of a recipe
TRAINER_DEFAULTS = {"gradient_clip_val": None, "gradient_clip_algorithm": None}


def build_recipe(model: GAN[Any, Any], data: StreamDataModule[Any], trainer_options: Mapping[str, Any]) -> Recipe:
    """Return the recipe of a run of `model` on `data`."""
    entries = describe_model(model) | describe_data(data)
    entries["trainer_options"] = dict(trainer_options)
    return extract_recipe(entries, model, data)


def extract_recipe(checkpoint: Checkpoint, model: GAN[Any, Any], data: StreamDataModule[Any]) -> Recipe:
    """Return the recipe of a checkpoint's run.

    It has only the options that differ from their defaults, so that an option which a later release adds leaves the
    recipes of existing runs unchanged.

    Args:
        checkpoint: A checkpoint that records its data.
        model: Its class defines the defaults, and which options do not affect the result.
        data: Likewise.
    """
    stored_trainer_options = checkpoint.get("trainer_options", {})
    trainer_options = {name: value for name, value in stored_trainer_options.items() if name in TRAINER_DEFAULTS}
    options = _flatten_sections(
        checkpoint["hyper_parameters"], checkpoint["datamodule_hyper_parameters"], trainer_options
    )
    defaults = _get_defaults(model, data)
    names = sorted(options.keys() - _list_ignored_options(model, data))
    recipe = {name: options[name] for name in names if options[name] != defaults.get(name)}
    data_record = checkpoint["data"]
    return recipe | {
        "model": checkpoint["model"],
        SEED_KEY: data_record["seed"],
        FINGERPRINT_KEY: data_record["fingerprint"],
    }


def compare_recipe(
    previous: Recipe, model: GAN[Any, Any], data: StreamDataModule[Any], trainer_options: Mapping[str, Any]
) -> dict[str, str]:
    """Return a description of each difference between a run of `model` on `data` and `previous`, by recipe key."""
    current = build_recipe(model, data, trainer_options)
    if previous["model"] != current["model"]:
        return {"model": f"the model is {current['model']} and was {previous['model']}"}
    defaults = _get_defaults(model, data)
    previous = defaults | previous
    current = defaults | current
    differences = {
        name: f"{name} is {current.get(name)} and was {previous.get(name)}"
        for name in current | previous
        if name != FINGERPRINT_KEY and current.get(name) != previous.get(name)
    }
    if not data.matches_fingerprint(previous[FINGERPRINT_KEY]):
        differences[FINGERPRINT_KEY] = "the data's images and labels differ"
    return differences


def _get_defaults(model: GAN[Any, Any], data: StreamDataModule[Any]) -> Recipe:
    return _flatten_sections(get_option_defaults(type(model)), get_option_defaults(type(data)), TRAINER_DEFAULTS)


def _list_ignored_options(model: GAN[Any, Any], data: StreamDataModule[Any]) -> set[str]:
    """Return the options that no recipe has. Paths are among them, because the fingerprint identifies the data."""
    model_names = (*model.runtime_options, *model.path_options, *data.model_options)
    data_names = (*data.runtime_options, *data.path_options)
    return {f"model.{name}" for name in model_names} | {f"data.{name}" for name in data_names}


def _flatten_sections(model: Mapping[str, Any], data: Mapping[str, Any], trainer: Mapping[str, Any]) -> Recipe:
    sections = {"model": model, "data": data, "trainer": trainer}
    flat = {f"{section}.{name}": value for section, options in sections.items() for name, value in options.items()}
    return json.loads(json.dumps(flat, default=str))  # as run.json has them, with lists for tuples
