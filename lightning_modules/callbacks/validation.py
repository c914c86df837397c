"""The outputs of validation during `fit`: sample grids, curves and best.ckpt."""

import logging
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

from datamodules.utils.atomic import open_atomic
from lightning_modules.callbacks.checkpoints import CheckpointCallback, save_checkpoint
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError
from lightning_modules.evaluation.options import Evaluation
from lightning_modules.evaluation.reporting.plots import plot_curves
from lightning_modules.evaluation.reporting.report import Report
from lightning_modules.loggers.metrics_csv import sample_rows
from lightning_modules.training.gan import as_gan
from lightning_modules.training.samples import build_sample_grid

log = logging.getLogger(__name__)

PLOT_INTERVAL_SECONDS = 120
MAX_PLOTTED_ROWS = 5000


class ValidationCallback(Callback):
    """Saves the results of each validation, and adds one at the last step.

    If validation is off, it only saves a sample grid at the last step.
    """

    def __init__(
        self,
        evaluation: Evaluation,
        checkpoint_callback: CheckpointCallback | None,
        *,
        best_checkpoint_file: Path,
        samples_directory: Path,
        metrics_file: Path,
        curves_file: Path,
    ) -> None:
        """Configure the outputs.

        Args:
            evaluation: The run's scoring options, which each checkpoint stores.
            checkpoint_callback: None if checkpointing is off.
            best_checkpoint_file: Receives the checkpoint with the highest `val/overall`.
            samples_directory: Receives a sample grid for each validation.
            metrics_file: The metrics.csv to plot.
            curves_file: Receives that plot.
        """
        self.evaluation = evaluation
        self.checkpoint_callback = checkpoint_callback
        self.best_checkpoint_file = best_checkpoint_file
        self.samples_directory = samples_directory
        self.metrics_file = metrics_file
        self.curves_file = curves_file
        self._best_score = 0.0
        self._latest_score = 0.0
        self._last_validated_step = -1
        self._last_plot_time = time.monotonic()
        self._best_backup_file: Path | None = None  # for a best.ckpt whose score is not comparable with new ones

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_validation_enabled = trainer.limit_val_batches != 0
        self._interval = int(trainer.val_check_interval or 1)
        if trainer.is_global_zero:
            with suppress(RunError):  # any score replaces a missing or corrupt best.ckpt
                best = read_checkpoint(self.best_checkpoint_file)
                self._best_score = best["validation"]["score"] or 0.0
                if best["validation"]["score"] is None:  # the next validation replaces it, though it may be better
                    self._best_backup_file = self.best_checkpoint_file.with_stem(f"best-step-{best['global_step']}")
        self._best_score = trainer.strategy.broadcast(self._best_score)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if as_gan(pl_module).interrupted and trainer.global_step % self._interval:
            trainer.limit_val_batches = 0  # Lightning validates at any stop, but a scheduler's SIGKILL may follow soon

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.checkpoint_callback:
            self.checkpoint_callback.save_before_validation(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_results(trainer, as_gan(pl_module).report)
        if time.monotonic() - self._last_plot_time > PLOT_INTERVAL_SECONDS:
            self._save_curves(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = as_gan(pl_module)
        model.step_sync.flush_steps()
        if self._last_validated_step != trainer.global_step:
            self.on_validation_start(trainer, model)
            model.report = None
            if self._is_validation_enabled and not model.interrupted:
                model.run_validation()
            self._save_results(trainer, model.report)
        if not model.interrupted:
            self._save_curves(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        entries = cast(Checkpoint, checkpoint)
        entries["evaluation"] = asdict(self.evaluation)
        entries["validation"] = {"interval": self._interval, "score": self._latest_score}

    def _save_results(self, trainer: Trainer, report: Report | None) -> None:
        step = trainer.global_step
        self._last_validated_step = step
        if trainer.is_global_zero:
            self._save_sample_grid(trainer, report)
        if report is None:
            return
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger) and report.by_label:
                columns = list(report.by_label[0])
                rows = [list(row.values()) for row in report.by_label]
                logger.log_table(f"val/by_{columns[0]}", columns, rows, step=step)
        for warning in report.warnings:
            log.info(f"Step {step:,}: {warning}")
        if "overall" not in report.scores:
            log.info(f"Step {step:,}: no best.ckpt can be chosen. {report.missing['overall']}")
            return
        self._latest_score = report.scores["overall"].value
        if self.checkpoint_callback and self._latest_score >= self._best_score:
            save_checkpoint(trainer, self.best_checkpoint_file, self._move_best_to_backup)
        self._best_score = max(self._best_score, self._latest_score)
        trainer.progress_bar_metrics["best"] = self._best_score

    def _save_sample_grid(self, trainer: Trainer, report: Report | None) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        grid = report.grid if report else build_sample_grid(as_gan(trainer.lightning_module), data, "val")
        image = grid.render_image()
        step = trainer.global_step
        path = self.samples_directory / f"step-{step:08d}.png"
        with open_atomic(path) as stream:
            image.save(stream, "png", compress_level=1)
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.log_image("samples", [str(path)], step, caption=[f"Step {step}: {', '.join(grid.captions)}"])
            elif isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image("samples", np.asarray(image), step, dataformats="HWC")

    def _move_best_to_backup(self) -> None:
        if self._best_backup_file:
            self.best_checkpoint_file.replace(self._best_backup_file)
            self._best_backup_file = None

    def _save_curves(self, trainer: Trainer) -> None:
        self._last_plot_time = time.monotonic()
        rows = sample_rows(self.metrics_file, MAX_PLOTTED_ROWS) if trainer.is_global_zero else []
        if rows:
            with open_atomic(self.curves_file) as stream:
                stream.write(plot_curves(rows))
