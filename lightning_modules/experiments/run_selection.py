"""Selecting an experiment's run directory, by comparing it with existing runs."""

import os
import re
from dataclasses import replace
from pathlib import Path

from datamodules.utils.checksums import compute_digest
from lightning_modules.checkpointing.hub import is_hub_uri
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError
from lightning_modules.experiments.config.run_config import RunConfig
from lightning_modules.experiments.experiment import Experiment
from lightning_modules.experiments.recipe import (
    FINGERPRINT_KEY,
    SEED_KEY,
    Recipe,
    build_recipe,
    compare_recipe,
    extract_recipe,
)
from lightning_modules.experiments.run_directory import DEFAULT_RUNS_DIRECTORY, RunDirectory, list_default_runs

MAX_NAME_LENGTH = 100
DIGEST_LENGTH = 8
DEFAULT_SPLIT_VERSION = 2  # of a run that stores none


def select_run_directory(experiment: Experiment, checkpoint: Checkpoint | None) -> RunDirectory:
    """Return the requested directory; else one that holds this run, even if its data has changed; else a new one.

    Args:
        experiment: The run to start or resume.
        checkpoint: The contents of its `ckpt_path`, if it has one.
    """
    config = experiment.config
    if directory := _find_directory_of_config_file(experiment):
        return directory
    if config.trainer["default_root_dir"]:
        return RunDirectory(Path(config.trainer["default_root_dir"]).expanduser())
    ckpt_path = config.sources.ckpt_path
    if ckpt_path and checkpoint and "data" in checkpoint:
        directory = RunDirectory.from_checkpoint(ckpt_path.resolve())
        is_latest = directory and ckpt_path.name == directory.checkpoints.last.name
        if directory and is_latest and not compare_with_checkpoint(experiment, checkpoint):
            return directory
    # A name ends in a digest of how its run started, so only a run that started like this one can match.
    candidates = [
        directory
        for directory, record in list_default_runs()
        if directory.path.name.endswith(_compute_name_digest(config, record.recipe))
    ]
    for candidate in sorted(candidates, key=lambda directory: len(compare_with_record(experiment, directory))):
        if _is_same_run(experiment, candidate):
            return candidate
    recipe = build_recipe(experiment.model, experiment.data, config.trainer)
    name = f"{_format_name_prefix(experiment, recipe)}-{_compute_name_digest(config, recipe)}"
    return RunDirectory(DEFAULT_RUNS_DIRECTORY / name)


def apply_stored_settings(experiment: Experiment, checkpoint: Checkpoint | None) -> Experiment:
    """Return `experiment` with the split version and, on any hardware, the precision of a checkpoint's run.

    An explicit `data.split_version` or `trainer.precision` is kept.
    """
    if not checkpoint or "data" not in checkpoint:
        return experiment
    experiment = experiment.with_split_version(_get_split_version(checkpoint))
    precision = experiment.config.trainer["precision"] or _get_precision(checkpoint)
    return replace(experiment, trainer_options=experiment.trainer_options | {"precision": precision})


def compare_with_checkpoint(experiment: Experiment, checkpoint: Checkpoint) -> list[str]:
    """Return a description of each difference from the checkpoint's run that would change the result."""
    model = experiment.model
    data = experiment.with_split_version(_get_split_version(checkpoint)).data
    trainer_options = experiment.config.trainer
    differences = list(compare_recipe(extract_recipe(checkpoint, model, data), model, data, trainer_options).values())
    precision = trainer_options["precision"]
    stored_precision = _get_precision(checkpoint)
    if precision and stored_precision and precision != stored_precision:
        differences.append(f"trainer.precision is {precision} and was {stored_precision}")
    return differences


def compare_with_record(experiment: Experiment, directory: RunDirectory) -> dict[str, str]:
    """Return a description of each difference from the directory's run.json, which must exist, by recipe key."""
    record = directory.read_record()
    assert record
    recipe = record.current_recipe
    data = experiment.with_split_version(recipe.get("data.split_version", DEFAULT_SPLIT_VERSION)).data
    return compare_recipe(recipe, experiment.model, data, experiment.config.trainer)


def resolve_origin(config: RunConfig) -> str | None:
    """Return the absolute path or URI of `ckpt_path` or `init_from`, or None. Raise RunError if both are set."""
    if config.sources.ckpt_path and config.init_from:
        raise RunError("Give --ckpt_path to resume from a checkpoint, or --init_from to load its weights, not both.")
    if is_hub_uri(config.init_from):
        return config.init_from
    path = config.sources.ckpt_path or config.init_from
    return str(Path(path).resolve()) if path else None


def _find_directory_of_config_file(experiment: Experiment) -> RunDirectory | None:
    """Return the run directory whose config.yaml is among the config files, if the experiment resumes that run."""
    sources = experiment.config.sources
    requested = experiment.config.trainer["default_root_dir"]
    if sources.overrides.has_option("trainer.default_root_dir"):
        return None
    for file in sources.files:
        directory = RunDirectory(file.path.parent)
        if file.path != directory.config_file or not directory.record_file.exists():
            continue
        if requested:
            # The file's own value may be relative to another working directory, or the directory may have moved.
            if requested == file.contents.get("trainer", {}).get("default_root_dir"):
                return directory
        elif _is_same_run(experiment, directory) and not sources.ckpt_path:
            return directory
    return None


def _is_same_run(experiment: Experiment, directory: RunDirectory) -> bool:
    """Return whether the directory's run has these options, and this data or an earlier state of it."""
    differences = compare_with_record(experiment, directory)
    if differences.keys() != {FINGERPRINT_KEY}:
        return not differences
    checkpoint = directory.checkpoints.read_metadata()
    if checkpoint is None:
        return False
    data = experiment.data
    if checkpoint["trained_on"] is None:
        return checkpoint["datamodule_hyper_parameters"]["root"] == data.hparams["root"]
    checksums = checkpoint["trained_on"]["checksums"].numpy()
    previous_count = len(checksums) / 2  # each image has a file checksum and a pixel checksum
    current_count = int((data.split_names == "train").sum())
    shared_count = len(set(data.images.file_checksums[data.images.match_checksums(checksums)].tolist()))
    return shared_count > max(previous_count, current_count) / 2


def _compute_name_digest(config: RunConfig, recipe: Recipe) -> str:
    # A sweep may try the same values twice, and each trial must still have its own directory.
    sweep_trial_id = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")
    return compute_digest(recipe, config.trainer["precision"], resolve_origin(config), sweep_trial_id)[:DIGEST_LENGTH]


def _format_name_prefix(experiment: Experiment, recipe: Recipe) -> str:
    """Return the config files' names and the overrides that change the result, such as small-funit-batch_size=8."""
    sources = experiment.config.sources
    parts = [
        f"{path.parent.name}-{path.stem}" if path.parent.name in ("small", "fast") else path.stem
        for path, _ in sources.files
    ]
    if not parts:
        parts = [type(experiment.model).__name__.lower()]
    else:
        for option, value in (recipe | {"trainer.precision": experiment.config.trainer["precision"]}).items():
            if ("." in option or option == SEED_KEY) and sources.overrides.has_option(option):
                parts.append(_format_override(option, value))
    return re.sub(r"[^\w.=-]+", "_", "-".join(parts))[:MAX_NAME_LENGTH]


def _format_override(option: str, value: object) -> str:
    name = "seed" if option == SEED_KEY else option.rpartition(".")[2]
    if isinstance(value, dict) and "class_path" in value:
        value = value["class_path"].rpartition(".")[2]
    return f"{name}={value}"


def _get_split_version(checkpoint: Checkpoint) -> int:
    return checkpoint["datamodule_hyper_parameters"].get("split_version", DEFAULT_SPLIT_VERSION)


def _get_precision(checkpoint: Checkpoint) -> str | None:
    return checkpoint.get("trainer_options", {}).get("precision")
