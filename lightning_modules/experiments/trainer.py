"""Building a run's Trainer."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from datamodules.utils.devices import choose_device
from datamodules.utils.processes import check_batch_divides
from lightning_modules.callbacks.checkpoints import AtomicCheckpointIO, CheckpointCallback
from lightning_modules.callbacks.progress import StepProgressBar
from lightning_modules.callbacks.signals import StopOnSignal
from lightning_modules.callbacks.time_limit import TimeLimit
from lightning_modules.callbacks.validation import ValidationCallback
from lightning_modules.errors import UsageError
from lightning_modules.experiments.config.stored import STORED_TRAINER_OPTIONS, select_plain_options
from lightning_modules.experiments.experiment import Experiment
from lightning_modules.experiments.run_directory import RunDirectory
from lightning_modules.training.distributed.launchers import (
    TorchrunWatchdog,
    add_cluster_environment,
    check_process_count,
)
from lightning_modules.training.evaluation_loop import DEFAULT_VALIDATION_INTERVAL
from lightning_modules.training.precision import has_native_bf16


def build_trainer(
    experiment: Experiment,
    directory: RunDirectory,
    serialized_options: Mapping[str, Any],
    loggers: list[Logger],
    stop_on_signal: StopOnSignal,
) -> Trainer:
    """Return a Trainer with the configured options, this project's defaults, and its callbacks.

    Args:
        experiment: The run.
        directory: Its run directory.
        serialized_options: The `trainer` section of its config.yaml, part of which each checkpoint stores.
        loggers: All of its loggers.
        stop_on_signal: The first callback.

    Raises:
        UsageError: If an option is invalid, or the launcher's process count does not match the devices.
        DataError: If the batch size is not a multiple of the number of ranks.
    """
    options = dict(experiment.trainer_options)
    options["callbacks"] = _create_callbacks(experiment, directory, serialized_options, stop_on_signal)
    del options["max_time"]  # a callback
    options["default_root_dir"] = directory.path
    options["logger"] = loggers
    options["val_check_interval"] = options["val_check_interval"] or DEFAULT_VALIDATION_INTERVAL
    options["check_val_every_n_epoch"] = None
    options["num_sanity_val_steps"] = 0
    options["enable_model_summary"] = bool(options["enable_model_summary"])
    device = resolve_device(options["accelerator"])
    if options["precision"] is None:
        options["precision"] = "bf16-mixed" if device and has_native_bf16(device) else "32-true"
    if options["benchmark"] is None:
        options["benchmark"] = not options["deterministic"]
    plugins = as_list(options["plugins"])
    if options["enable_checkpointing"] is not False:
        plugins = [*plugins, AtomicCheckpointIO()]
    options["plugins"] = add_cluster_environment(plugins)
    try:
        trainer = Trainer(**options)
    except (ValueError, TypeError) as error:
        raise UsageError(error) from error
    uses_multiprocessing = "MultiProcessing" in type(trainer.strategy.launcher).__name__
    if not isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy) or uses_multiprocessing:
        raise UsageError(f"trainer.strategy={options['strategy']} is not supported. Use auto or ddp.")
    check_process_count(trainer.strategy, trainer.num_nodes)
    check_batch_divides(experiment.data.batch_size, trainer.num_devices * trainer.num_nodes)
    return trainer


def resolve_device(accelerator: object) -> torch.device | None:
    """Return the device that Lightning will select for `trainer.accelerator`, or None for an unknown accelerator.

    Raises:
        DeviceError: If the device cannot be used.
    """
    if accelerator in ("cpu", "cuda", "mps"):
        return choose_device(str(accelerator))
    return choose_device() if accelerator in ("auto", "gpu") else None


def as_list(option: Any) -> list[Any]:
    """Normalize a Trainer's callbacks, loggers or plugins, which may be one object, a list, a boolean or None."""
    if option is None or isinstance(option, bool):
        return []
    return option if isinstance(option, list) else [option]


def _create_callbacks(
    experiment: Experiment, directory: RunDirectory, serialized_options: Mapping[str, Any], stop_on_signal: StopOnSignal
) -> list[Callback]:
    options = experiment.trainer_options
    callbacks: list[Callback] = [stop_on_signal]
    if options["max_time"] is not None:
        callbacks.append(TimeLimit(options["max_time"]))
    callbacks += [TorchrunWatchdog(), *as_list(options["callbacks"])]
    if options["enable_progress_bar"] is not False and not any(isinstance(each, ProgressBar) for each in callbacks):
        callbacks.append(StepProgressBar())
    checkpoint_callback = None
    if options["enable_checkpointing"] is not False:
        stored_options = select_plain_options(serialized_options, STORED_TRAINER_OPTIONS)
        checkpoint_callback = CheckpointCallback(
            directory.checkpoints, stored_options, directory.read_origin_digest, **experiment.config.checkpoints
        )
    validation_callback = ValidationCallback(
        experiment.evaluation,
        checkpoint_callback,
        best_checkpoint_file=directory.checkpoints.best,
        samples_directory=directory.samples_directory,
        metrics_file=directory.metrics_file,
        curves_file=directory.curves_file,
    )
    return [*callbacks, validation_callback, *as_list(checkpoint_callback)]
