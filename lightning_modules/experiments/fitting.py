"""Starting or resuming a run in its run directory."""

import logging
import os
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import yaml
from lightning import Trainer

from datamodules.utils.atomic import write_text_atomic
from lightning_modules.callbacks.signals import StopOnSignal
from lightning_modules.errors import RunError
from lightning_modules.experiments.config.run_config import RunConfig
from lightning_modules.experiments.config.stored import read_training_checkpoint
from lightning_modules.experiments.experiment import Experiment, build_experiment
from lightning_modules.experiments.loggers import RunLoggers
from lightning_modules.experiments.resuming import StartingPoint, prepare_starting_point
from lightning_modules.experiments.run_directory import RunDirectory
from lightning_modules.experiments.run_selection import apply_stored_settings, resolve_origin, select_run_directory
from lightning_modules.experiments.trainer import build_trainer
from lightning_modules.training.distributed import collectives
from lightning_modules.training.distributed.step_sync import StartupInterruptedError

log = logging.getLogger(__name__)


class FitResult(NamedTuple):
    """How a call of `fit` ended.

    Attributes:
        directory: The run directory.
        step: The step that the run has reached.
        interrupted: Whether a signal or a closed pipe stopped it.
        exit_code: The exit code of the `fit` command: on rank 0 of an interrupted run, 128 + the signal; otherwise 0.
    """

    directory: RunDirectory
    step: int
    interrupted: bool = False
    exit_code: int = 0


def fit(config: RunConfig) -> FitResult:
    """Start the run that `config` describes, or resume it if its run directory exists.

    Training ends at `trainer.max_steps` or `trainer.max_time`, or after the current step on a stop signal such as
    Ctrl-C. Call this from the main thread, which alone can handle signals.

    Args:
        config: The result of `load_config`.

    Raises:
        RunError: If the directory holds another run or is locked, or training fails.
        UsageError: If an option is invalid.
        DataError: If the data set cannot be used.
    """
    with ExitStack() as stack:
        if config.trainer["fast_dev_run"]:  # it must not become the start of the real run
            config = config.with_trainer_options(default_root_dir=stack.enter_context(tempfile.TemporaryDirectory()))
        experiment, directory = _prepare_experiment(config)
        loggers = RunLoggers(experiment, directory)
        stop_on_signal = StopOnSignal()
        stack.enter_context(stop_on_signal.guard_output_streams())
        config_text = experiment.config.to_yaml()
        serialized_config = yaml.safe_load(config_text)
        trainer = build_trainer(experiment, directory, serialized_config["trainer"], loggers.loggers, stop_on_signal)
        if trainer.is_global_zero:
            stack.enter_context(directory.acquire_lock())
        start = prepare_starting_point(experiment, directory, holds_lock=trainer.is_global_zero)
        if 0 <= trainer.max_steps <= start.step:
            log.info(f"The run is already at step {start.step:,}. To train further, raise --trainer.max_steps.")
            return FitResult(directory, start.step)
        experiment.model.load_frozen_networks()  # before other ranks start, so that missing weights are reported once

        if trainer.is_global_zero:
            start.record.wandb_id = os.environ.get("WANDB_RUN_ID", start.record.wandb_id)
            directory.write_record(start.record)
            write_text_atomic(directory.config_file, config_text)
            loggers.start_logging(start, serialized_config)
        exit_code = 1
        try:
            exit_code = _train_model(trainer, experiment, start, stop_on_signal)
        finally:
            loggers.finish_logging(exit_code)
        result = FitResult(directory, trainer.global_step, experiment.model.interrupted, exit_code)
        _log_result(result)
        return result


def _prepare_experiment(config: RunConfig) -> tuple[Experiment, RunDirectory]:
    """Instantiate `config`, select its run directory, and apply the settings of the run that it resumes."""
    experiment = build_experiment(config)
    # Checkpoints are memory-mapped, so none may outlive this function. Parsing the config verified this one.
    checkpoint = read_training_checkpoint(config.sources, verify=False)
    directory = select_run_directory(experiment, checkpoint)
    experiment = apply_stored_settings(experiment, directory.checkpoints.read_metadata() or checkpoint)
    return replace(experiment, config=_resolve_paths(experiment)), directory


def _resolve_paths(experiment: Experiment) -> RunConfig:
    """Return the config with absolute paths, so that config.yaml means the same in any working directory."""
    config = experiment.config
    paths = {name: config.data.init_args.get(name) for name in experiment.data.path_options}
    absolute_paths = {name: str(Path(path).expanduser().resolve()) for name, path in paths.items() if path}
    config = config.with_data_options(**absolute_paths)
    return replace(config, init_from=resolve_origin(config)) if config.init_from else config


def _train_model(trainer: Trainer, experiment: Experiment, start: StartingPoint, stop_on_signal: StopOnSignal) -> int:
    """Run the training loop, and return this rank's exit code."""
    with suppress(StartupInterruptedError):
        trainer.fit(experiment.model, experiment.data, ckpt_path=start.checkpoint_path, weights_only=True)
    if not experiment.model.interrupted:
        return 0
    data_error = next(filter(None, collectives.all_gather_object(stop_on_signal.data_error)), None)
    if data_error:
        raise RunError(
            f"{data_error}\nStopped at step {trainer.global_step:,}. Restore the file, and repeat the command."
        )
    # The other ranks exit with 0: if one failed, its launcher would kill rank 0, which still has to close W&B.
    return stop_on_signal.exit_code if trainer.is_global_zero else 0


def _log_result(result: FitResult) -> None:
    if result.interrupted:
        log.info(f"Stopped at step {result.step:,}. Repeat the command to resume the run in {result.directory.path}.")
        return
    log.info(f"Finished at step {result.step:,}. The run is in {result.directory.path}.")
    checkpoints = result.directory.checkpoints
    path = checkpoints.best if checkpoints.best.exists() else checkpoints.last
    if path.exists():
        log.info(f"To score it: python -m lightning_modules test --ckpt_path {path}")
