"""Deciding where training starts in a run directory: at a checkpoint, at step 0, or not at all."""

import logging
from pathlib import Path
from typing import NamedTuple

from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.loading import get_shapes
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.checkpointing.warm_start import load_matching_weights
from lightning_modules.errors import RunError
from lightning_modules.experiments.experiment import Experiment
from lightning_modules.experiments.recipe import build_recipe
from lightning_modules.experiments.run_directory import RunDirectory, RunRecord
from lightning_modules.experiments.run_selection import compare_with_checkpoint, compare_with_record, resolve_origin

log = logging.getLogger(__name__)

NEW_DIRECTORY_ADVICE = "Give this run its own --trainer.default_root_dir."


class StartingPoint(NamedTuple):
    """Where a job starts.

    Attributes:
        record: The run.json to write.
        checkpoint_path: The checkpoint for the Trainer to restore; None at step 0.
        step: That checkpoint's step.
    """

    record: RunRecord
    checkpoint_path: Path | None
    step: int


def prepare_starting_point(experiment: Experiment, directory: RunDirectory, holds_lock: bool) -> StartingPoint:
    """Find the checkpoint to resume or branch from. For a new run with `init_from`, load those weights.

    Args:
        experiment: The run to start or resume.
        directory: Its run directory, which is not modified.
        holds_lock: Whether this rank holds the directory's lock.

    Raises:
        RunError: If the directory holds another run or other files, or the checkpoint does not match the model.
    """
    config = experiment.config
    origin = resolve_origin(config)
    stored_record = directory.read_record()
    new_record = RunRecord(build_recipe(experiment.model, experiment.data, config.trainer), origin)
    if latest := directory.checkpoints.find_latest_valid_checkpoint():
        return _resume_run(experiment, directory, stored_record or new_record, *latest)

    if holds_lock:  # another rank may see the directory halfway through the lock holder's first writes
        _check_existing_files(experiment, directory, stored_record)
        if stored_record and directory.metrics_file.exists():
            new_record.wandb_id = stored_record.wandb_id
            log.info("The previous job ended before its first checkpoint.")
    log.info(f"Starting a run in {directory.path}.")
    if ckpt_path := config.sources.ckpt_path:
        return _start_branch(experiment, new_record, ckpt_path)
    if config.init_from:
        log.info(load_matching_weights(experiment.model, config.init_from, experiment.data))
    return StartingPoint(new_record, None, 0)


def _resume_run(
    experiment: Experiment, directory: RunDirectory, record: RunRecord, path: Path, checkpoint: Checkpoint
) -> StartingPoint:
    config = experiment.config
    _require_training_state(checkpoint, path)
    if differences := compare_with_checkpoint(experiment, checkpoint):
        advice = NEW_DIRECTORY_ADVICE
        if not config.sources.ckpt_path:
            advice += f" To branch from the existing run with the change, add --ckpt_path {path}."
        raise RunError(f"{directory.path} holds another run: {'; '.join(differences)}.\n{advice}")
    origin = resolve_origin(config)
    if origin not in (None, str(directory.checkpoints.last.resolve()), str(path.resolve()), record.started_from):
        raise RunError(f"{directory.path} holds a run that did not start from {origin}.\n{NEW_DIRECTORY_ADVICE}")
    step = checkpoint["global_step"]
    max_steps = config.trainer["max_steps"]
    if step < max_steps or max_steps < 0:
        note = ", because only best.ckpt is left" if path == directory.checkpoints.best else ""
        log.info(f"Resuming the run in {directory.path} from step {step:,}{note}.")
    return StartingPoint(record, path, step)


def _start_branch(experiment: Experiment, record: RunRecord, path: Path) -> StartingPoint:
    checkpoint = read_checkpoint(path, verify=False)  # verified when the config was parsed
    _require_training_state(checkpoint, path)
    differences = "; ".join(compare_with_checkpoint(experiment, checkpoint))
    has_same_shapes = get_shapes(checkpoint["state_dict"]) == get_shapes(experiment.model.state_dict())
    if not has_same_shapes or checkpoint["labels"] != experiment.model.labels:
        raise RunError(
            f"{path} does not match these networks: {differences}.\nUse --init_from to load the weights that match."
        )
    step = checkpoint["global_step"]
    note = f" Changed: {differences}." if differences else ""
    log.info(f"Branching from step {step:,} of {path}.{note}")
    return StartingPoint(record, path, step)


def _check_existing_files(experiment: Experiment, directory: RunDirectory, record: RunRecord | None) -> None:
    """A directory without a checkpoint may hold only the first files of this same run."""
    if record is None:
        if directory.config_file.exists() or directory.metrics_file.exists():
            raise RunError(f"{directory.path} holds files that this run would overwrite.\n{NEW_DIRECTORY_ADVICE}")
        return
    if directory.samples_directory.exists():  # a run saves a checkpoint before its first sample grid
        raise RunError(
            f"The run in {directory.path} has no checkpoint to resume from. Restore one, or move the directory away."
        )
    if directory.metrics_file.exists() and (differences := compare_with_record(experiment, directory)):
        raise RunError(
            f"{directory.path} holds another run: {'; '.join(differences.values())}.\n{NEW_DIRECTORY_ADVICE}"
        )


def _require_training_state(checkpoint: Checkpoint, path: Path) -> None:
    if "optimizer_states" not in checkpoint or "data" not in checkpoint:
        raise RunError(f"{path} holds weights but no training state to resume. Start from them with --init_from.")
