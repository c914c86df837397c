"""Learning-rate schedules and gradient clipping, which Lightning leaves to a module under manual optimization."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from lightning import Trainer
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lightning_modules.errors import RunError

OptimizerCallable = Callable[[Iterable[Any]], Optimizer]
SchedulerCallable = Callable[[Optimizer], LRScheduler]

RATE_HISTORY_LENGTH = 4  # steps


@contextmanager
def convert_option_errors(option_suffix: str) -> Iterator[None]:
    """Turn a ValueError into a RunError. PyTorch checks an optimizer's or scheduler's options only as it builds one.

    Args:
        option_suffix: "optimizer" or "schedule".
    """
    try:
        yield
    except ValueError as error:
        raise RunError(f"The generator's or the discriminator's {option_suffix} cannot be built: {error}") from error


class LearningRateSchedule:
    """Sets an optimizer's learning rate from the step alone. So it has no state to save, and a branch may change it.

    Attributes:
        recent_rates: The rates of the last few steps, for logging, which lags behind a GPU.
    """

    def __init__(
        self, optimizer: Optimizer, create_scheduler: SchedulerCallable | None, get_factor: Callable[[int], float]
    ) -> None:
        """Reset the optimizer's hyperparameters to this run's, which override those loaded from a checkpoint.

        Args:
            optimizer: An optimizer with one parameter group.
            create_scheduler: The configured scheduler, if any. It replaces `get_factor`.
            get_factor: The model's own schedule: maps a step to a multiple of the base rate.

        Raises:
            RunError: If the loaded state is another optimizer class's, or the scheduler is invalid.
        """
        self.optimizer = optimizer
        self.get_factor = get_factor
        self.recent_rates: dict[int, float] = {}
        (self.param_group,) = optimizer.param_groups
        if optimizer.defaults.keys() - self.param_group.keys():
            raise RunError(
                f"The checkpoint holds the state of an optimizer other than {type(optimizer).__name__}. "
                "Use --init_from instead."
            )
        for name in ("initial_lr", "max_lr", "min_lr"):  # left by an earlier job's scheduler
            self.param_group.pop(name, None)
        self.param_group.update(optimizer.defaults)
        with convert_option_errors("schedule"):
            self.scheduler = create_scheduler(optimizer) if create_scheduler else None
        if isinstance(self.scheduler, ReduceLROnPlateau):
            raise RunError("ReduceLROnPlateau is not supported: a schedule must be a function of the step alone.")

    def set_step(self, step: int) -> None:
        """Set the learning rate of the zero-based `step`, which must not decrease between calls."""
        if self.scheduler is None:
            self.param_group["lr"] = self.optimizer.defaults["lr"] * self.get_factor(step)
        else:
            with warnings.catch_warnings(action="ignore"):  # about stepping the scheduler before the optimizer
                while self.scheduler.last_epoch < step:
                    self.scheduler.step()
        self.recent_rates[step] = self.param_group["lr"]
        self.recent_rates.pop(step - RATE_HISTORY_LENGTH, None)


def create_schedules(
    trainer: Trainer, scheduler_factories: Sequence[SchedulerCallable | None], get_factor: Callable[[int], float]
) -> list[LearningRateSchedule]:
    """Return a schedule for each of the trainer's optimizers. For the arguments, see `LearningRateSchedule`.

    Raises:
        RunError: If every learning rate has decayed to 0 by `trainer.max_steps`.
    """
    pairs = list(zip(trainer.optimizers, scheduler_factories, strict=True))
    last_step = max(trainer.max_steps - 1, trainer.global_step)
    final_steps = [last_step, last_step + 1]  # two, because a cyclic schedule may touch 0 at one
    has_base_rate = any(optimizer.defaults["lr"] for optimizer in trainer.optimizers)  # a base rate of 0 is deliberate
    if has_base_rate and all(_is_rate_zero_at(final_steps, *pair, get_factor) for pair in pairs):
        raise RunError(
            f"The learning rate is 0 at step {last_step + 1:,} (trainer.max_steps={trainer.max_steps}), so "
            "training that far would change nothing.\nLower --trainer.max_steps, or lengthen the schedule "
            "(--model.decay_step or --model.*_schedule). For an existing run that is a branch: add --ckpt_path."
        )
    return [LearningRateSchedule(optimizer, create_scheduler, get_factor) for optimizer, create_scheduler in pairs]


def _is_rate_zero_at(
    steps: Iterable[int],
    optimizer: Optimizer,
    create_scheduler: SchedulerCallable | None,
    get_factor: Callable[[int], float],
) -> bool:
    """Return whether the learning rate is 0 at each of the ascending `steps`. `optimizer` is not modified."""
    optimizer_copy = copy.copy(optimizer)
    optimizer_copy.param_groups = [dict(group) for group in optimizer.param_groups]
    schedule = LearningRateSchedule(optimizer_copy, create_scheduler, get_factor)
    with convert_option_errors("schedule"):
        for step in steps:
            schedule.set_step(step)
            if schedule.param_group["lr"]:
                return False
    return True


class GradientClipping(NamedTuple):
    """The Trainer's options of the same names."""

    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str | None = None

    def clip_gradients(self, gradients: Tensor, norm: Tensor) -> None:
        """Clip one network's flat `gradients` in place, given their L2 `norm`."""
        limit = self.gradient_clip_val
        if not limit:
            return
        if self.gradient_clip_algorithm == "value":
            gradients.clamp_(-limit, limit)
        else:
            gradients.mul_(torch.clamp(limit / (norm + 1e-6), max=1))  # as clip_grad_norm_ does
