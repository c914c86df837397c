"""The options that are stored in a checkpoint and its run directory. Both are untrusted data, and import no class."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from datamodules.utils.options import contains_class_path
from lightning_modules.checkpointing.arguments import filter_plain_arguments, get_data_spec, get_model_spec
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import UsageError
from lightning_modules.evaluation.options import Evaluation
from lightning_modules.experiments.config.sources import ConfigDict, ConfigSources
from lightning_modules.experiments.run_directory import RunDirectory, find_substitute_checkpoint
from lightning_modules.training.gan import GAN

STORED_TRAINER_OPTIONS = (
    "max_steps",
    "max_epochs",
    "max_time",
    "log_every_n_steps",
    "limit_val_batches",
    "precision",
    "deterministic",
    "benchmark",
    "sync_batchnorm",
    "gradient_clip_val",
    "gradient_clip_algorithm",
)
# Some of these say where to write or send, so only a run directory's config.yaml gives them, and only to `fit`.
RUN_DIRECTORY_OPTIONS = {
    "trainer": (*STORED_TRAINER_OPTIONS, "enable_checkpointing", "enable_progress_bar"),
    "checkpoints": ("every_minutes", "keep"),
    "wandb": ("project", "name", "entity", "upload_checkpoints"),
}


def read_training_checkpoint(sources: ConfigSources, verify: bool) -> Checkpoint | None:
    """Read `sources.ckpt_path` for its options, if it is set. For `verify`, see `read_checkpoint`.

    If the file has been deleted since a run branched from it, this returns a substitute.
    """
    path = sources.ckpt_path
    if path is None:
        return None
    if not path.exists() and (substitute := find_substitute_checkpoint(path, _find_requested_directory(sources))):
        return substitute
    return read_checkpoint(path, verify)


def extract_config(checkpoint: Checkpoint, path: Path) -> ConfigDict:
    """Return the config that a checkpoint stores, on one device. `path` is for error messages."""
    model_class, model_arguments = get_model_spec(checkpoint, GAN, path)
    config: ConfigDict = {"model": _build_class_section(model_class, model_arguments)}
    if "data" in checkpoint:
        data_class, data_arguments = get_data_spec(checkpoint, path)
        unlinked = {name: value for name, value in model_arguments.items() if name not in data_class.model_options}
        config["model"] = _build_class_section(model_class, unlinked)
        config["seed_everything"] = int(checkpoint["data"]["seed"])
        config["data"] = _build_class_section(data_class, data_arguments)
    config["evaluation"] = _extract_evaluation_options(checkpoint)
    interval = checkpoint["validation"].get("interval") if "validation" in checkpoint else None
    config["trainer"] = select_plain_options(checkpoint.get("trainer_options"), STORED_TRAINER_OPTIONS)
    config["trainer"] |= {"devices": 1, "val_check_interval": interval and int(interval)}
    return config


def extract_resume_config(checkpoint: Checkpoint, path: Path) -> ConfigDict:
    """Return the config that resumes a checkpoint's run, with the settings in the config.yaml of its run directory.

    Raises:
        UsageError: If the checkpoint has no data module, or an option names a class, which only the user may do.
    """
    if "data" not in checkpoint:
        raise UsageError(f"{path} does not record its training data. Add a --config.")
    config = extract_config(checkpoint, path)
    directory = RunDirectory.from_checkpoint(path)
    saved_config = {}
    if directory:
        with suppress(OSError, yaml.YAMLError, TypeError, ValueError):
            saved_config = dict(yaml.safe_load(directory.config_file.read_text()))
    saved_trainer_options = saved_config.get("trainer", {})
    options = {f"model.{name}": value for name, value in checkpoint["hyper_parameters"].items()}
    options |= {f"data.{name}": value for name, value in checkpoint["datamodule_hyper_parameters"].items()}
    options |= {f"trainer.{name}": value for name, value in saved_trainer_options.items()}
    if class_options := [name for name, value in options.items() if contains_class_path(value)]:
        raise UsageError(
            f"this run's {class_options[0]} names a class, and loading a checkpoint imports none.\n"
            f"If you trust it, add --config {directory.config_file if directory else 'RUN/config.yaml'}."
        )
    for section, names in RUN_DIRECTORY_OPTIONS.items():
        config[section] = select_plain_options(saved_config.get(section), names) | config.get(section, {})
    if saved_trainer_options.get("logger") is False:
        config["trainer"]["logger"] = False
    config["data"]["init_args"] |= select_plain_options(saved_config.get("data", {}).get("init_args"), ("cache_dir",))
    return config


def select_model_arguments(
    sources: ConfigSources, checkpoint: Checkpoint, model_class: type[GAN[Any, Any]]
) -> ConfigDict:
    """Return the model arguments in the config files that a checkpoint cannot supply: paths, and objects."""
    object_names = [name for name, value in checkpoint["hyper_parameters"].items() if contains_class_path(value)]
    names = (*model_class.path_options, *object_names)
    arguments: ConfigDict = {}
    for file in sources.files:
        init_args = (file.contents.get("model") or {}).get("init_args", {})
        arguments |= {name: value for name, value in init_args.items() if name in names}
    return arguments


def select_plain_options(options: Mapping[str, Any] | None, names: tuple[str, ...]) -> ConfigDict:
    """Return those of `options` that are in `names` and do not name a class."""
    return {name: value for name, value in (options or {}).items() if name in names and not contains_class_path(value)}


def _find_requested_directory(sources: ConfigSources) -> str | None:
    """Return `trainer.default_root_dir` from unparsed sources, which cannot be parsed without the checkpoint."""
    values = [file.contents.get("trainer", {}).get("default_root_dir") for file in sources.files]
    values += sources.overrides.get_values("trainer.default_root_dir")
    return next(filter(None, reversed(values)), None)


def _extract_evaluation_options(checkpoint: Checkpoint) -> ConfigDict:
    options = filter_plain_arguments(Evaluation, checkpoint.get("evaluation", {}))
    if "judge_examples" not in options:  # an earlier release, whose judge was trained from scratch and inflated scores
        for name in ("judge", "judge_weights", "judge_size"):
            options.pop(name, None)
    for name in ("judge", "backbone"):
        if ":" in str(options.get(name)):  # timm would load such a name from any repository or directory
            del options[name]
    return options


def _build_class_section(cls: type, init_args: ConfigDict) -> ConfigDict:
    return {"class_path": f"{cls.__module__}.{cls.__name__}", "init_args": init_args}
