"""Showing training progress: a bar in a terminal, and a periodic line in a log file."""

import time
from collections import deque
from datetime import timedelta
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from lightning_modules.training.gan import as_gan
from lightning_modules.training.progress import training_bar_visible

FIRST_LINE_DELAY_SECONDS = 5
LOG_INTERVAL_SECONDS = 60
THROUGHPUT_WINDOW_STEPS = 200


class StepProgressBar(ProgressBar):
    """Shows the step, throughput, remaining time, losses and best score.

    Lightning's bars count epochs, which an endless stream does not have.
    """

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: Progress | None = None

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._step_end_times: deque[float] = deque(maxlen=THROUGHPUT_WINDOW_STEPS)
        self._next_line_time = time.monotonic() + FIRST_LINE_DELAY_SECONDS
        self._max_steps = trainer.max_steps if trainer.max_steps >= 0 else None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        now = time.monotonic()
        self._step_end_times.append(now)
        if not self._enabled or len(self._step_end_times) < 2:
            return
        if self._console.is_terminal:
            if self._bar is None:
                self._bar = Progress(BarColumn(), TextColumn("{task.description}"), console=self._console)
                self._task_id = self._bar.add_task("", total=self._max_steps)
                self._bar.start()
                training_bar_visible.set()
            self._bar.update(self._task_id, completed=trainer.global_step, description=self._format_status(trainer))
        elif now >= self._next_line_time or trainer.global_step == self._max_steps:
            self._console.print(self._format_status(trainer))
            self._next_line_time = now + LOG_INTERVAL_SECONDS

    def on_train_end(self, *_: Any) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
            training_bar_visible.clear()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _format_status(self, trainer: Trainer) -> str:
        window_seconds = max(self._step_end_times[-1] - self._step_end_times[0], 1e-6)
        step_seconds = window_seconds / (len(self._step_end_times) - 1)
        throughput = f"{as_gan(trainer.lightning_module).images_per_step / step_seconds:,.1f} images/s"
        if self._max_steps is None:
            status = f"Step {trainer.global_step:,}, {throughput}"
        else:
            remaining = timedelta(seconds=round((self._max_steps - trainer.global_step) * step_seconds))
            status = f"Step {trainer.global_step:,} of {self._max_steps:,}, {throughput}, {remaining} left"
        metrics = ", ".join(f"{name} {value:.3g}" for name, value in trainer.progress_bar_metrics.items())
        return f"{status}; {metrics}" if metrics else status
