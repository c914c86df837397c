"""Averaging each step's loss terms into rows for the loggers, and totals for the progress bar."""

import time
from collections import Counter
from typing import Protocol

from lightning import Trainer

from lightning_modules.training.adversarial.adversary import REAL_SIGN
from lightning_modules.training.optimizers import LearningRateSchedule

STATISTIC_NAMES = ("gradient_norm", REAL_SIGN)  # logged with a network's terms, but not part of its loss


class LoggedModel(Protocol):
    """What LossLogger needs of a GAN."""

    images_per_step: int
    schedules: list[LearningRateSchedule]  # the discriminator's and the generator's

    @property
    def trainer(self) -> Trainer: ...

    def record_metrics(self, metrics: dict[str, float], step: int) -> None: ...


class LossLogger:
    """Logs a row every `log_every_n_steps`, with each loss term's mean since the previous row.

    Attributes:
        unlogged_sums: Each term's sum since the previous row, and their count under "steps". Checkpoints store it.
    """

    def __init__(self, model: LoggedModel) -> None:
        self.model = model
        self.unlogged_sums: Counter[str] = Counter()
        self._previous_step = 0
        self._previous_time = 0.0

    def start_interval(self, step: int) -> None:
        """Start measuring the next row's throughput at `step`."""
        self._previous_step = step
        self._previous_time = time.monotonic()

    def record_step(self, step: int, terms: dict[str, float]) -> None:
        """Record the terms of the one-based `step`, which are named like "generator/adversarial"."""
        trainer = self.model.trainer
        losses = {name: value for name, value in terms.items() if not name.endswith(STATISTIC_NAMES)}
        for network, label in (("discriminator", "D loss"), ("generator", "G loss")):
            trainer.progress_bar_metrics[label] = sum(x for name, x in losses.items() if name.startswith(network))
        self.unlogged_sums.update(terms | {"steps": 1})
        interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if (interval and step % interval == 0) or step == trainer.max_steps:
            self._log_row(step)

    def _log_row(self, step: int) -> None:
        step_count = self.unlogged_sums.pop("steps")
        row = {name: total / step_count for name, total in self.unlogged_sums.items()}
        self.unlogged_sums.clear()
        row["learning_rate"] = self.model.schedules[1].recent_rates[step - 1]
        image_count = (step - self._previous_step) * self.model.images_per_step
        row["images_per_second"] = image_count / max(time.monotonic() - self._previous_time, 1e-6)
        self.start_interval(step)
        self.model.record_metrics(row, step)
