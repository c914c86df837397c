"""A run's loggers, and the lifecycle of their W&B runs."""

import os
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from lightning_modules.experiments.experiment import Experiment
from lightning_modules.experiments.resuming import StartingPoint
from lightning_modules.experiments.run_directory import RunDirectory
from lightning_modules.experiments.trainer import as_list
from lightning_modules.loggers.metrics_csv import MetricsCsvLogger
from lightning_modules.loggers.wandb import ResilientWandbLogger, WandbLoggerAdapter


class RunLoggers:
    """The metrics.csv logger, and those of `trainer.logger` or by default a ResilientWandbLogger.

    Attributes:
        loggers: All of them, for the Trainer.
    """

    def __init__(self, experiment: Experiment, directory: RunDirectory) -> None:
        configured = experiment.trainer_options["logger"]
        self._directory = directory
        self._csv_logger = MetricsCsvLogger(directory.metrics_file)
        self._wandb_loggers: list[ResilientWandbLogger | WandbLoggerAdapter] = []
        self.loggers: list[Logger] = [self._csv_logger, *as_list(configured)]
        if experiment.config.trainer["fast_dev_run"]:
            return
        if configured in (None, True) and os.environ.get("WANDB_MODE") != "disabled":
            default_logger = ResilientWandbLogger(directory.path, **experiment.config.wandb)
            self.loggers.append(default_logger)
            self._wandb_loggers = [default_logger]
        else:
            self._wandb_loggers = [WandbLoggerAdapter(each) for each in self.loggers if isinstance(each, WandbLogger)]

    def start_logging(self, start: StartingPoint, config: dict[str, Any]) -> None:
        """Truncate metrics.csv to the starting step, and open the W&B runs with `config`. Only rank 0 calls this."""
        is_latest_checkpoint = start.checkpoint_path == self._directory.checkpoints.last
        last_logged_step = self._csv_logger.drop_rows_after(start.step, keep_backup=not is_latest_checkpoint)
        for logger in self._wandb_loggers:
            logger.start_run(start.record.wandb_id, config, last_logged_step)

    def finish_logging(self, exit_code: int) -> None:
        """Finish the W&B runs that were opened, in the state that `exit_code` implies."""
        checkpoints = self._directory.checkpoints
        for logger in self._wandb_loggers:
            logger.finish_run(exit_code, [checkpoints.last, checkpoints.best])
