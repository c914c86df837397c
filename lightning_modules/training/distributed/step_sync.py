"""The all-reduce that ends each step. It carries the loss terms, and any rank's request to save or stop."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from lightning_modules.errors import RunError
from lightning_modules.training.distributed.collectives import all_reduce_mean

Request = Literal["save", "stop", "time_limit"]
REQUESTS: tuple[Request, ...] = get_args(Request)
LAG_STEPS_BY_DEVICE_TYPE = {"cuda": 1}  # reading the latest step would make the host wait for the GPU


class StartupInterruptedError(BaseException):
    """A stop signal came before the first step, so there is nothing to save. `except Exception` does not catch it."""


class _PendingStep(NamedTuple):
    step: int
    term_names: list[str]
    values: Tensor  # on the CPU: the terms, then a flag for each of REQUESTS
    copy_event: torch.cuda.Event | None  # completes when `values` is valid


class StepSync:
    """Averages each step's loss terms over all ranks, checks that they are finite, and passes them to `listener`.

    Attributes:
        requested: This rank's requests.
        agreed: The requests of any rank. They travel with the terms, so they appear on all ranks at the same step.
        is_interruptible: Whether the main thread is inside `allow_interrupt`.
    """

    def __init__(self, listener: Callable[[int, dict[str, float]], None]) -> None:
        self.listener = listener
        self.requested: set[Request] = set()
        self.agreed: set[Request] = set()
        self.is_interruptible = False
        self._pending_steps: deque[_PendingStep] = deque()

    def push_step(self, step: int, terms: dict[str, Tensor]) -> None:
        """Start the all-reduce of the one-based `step`'s scalar `terms`. On a GPU, its result is read a step later."""
        values = torch.stack(list(terms.values()))
        flags = [values.new_full((1,), request in self.requested) for request in REQUESTS]
        values = torch.cat([values, *flags])
        all_reduce_mean(values)
        cpu_values = values.to("cpu", non_blocking=values.is_cuda)
        copy_event = None
        if values.is_cuda:
            copy_event = torch.cuda.Event()
            copy_event.record()
        self._pending_steps.append(_PendingStep(step, list(terms), cpu_values, copy_event))
        self.flush_steps(keep_count=LAG_STEPS_BY_DEVICE_TYPE.get(values.device.type, 0))

    def flush_steps(self, keep_count: int = 0) -> None:
        """Read the results of all pending steps but the latest `keep_count`.

        Raises:
            RunError: If a term is not finite.
        """
        while len(self._pending_steps) > keep_count:
            step, term_names, cpu_values, copy_event = self._pending_steps.popleft()
            if copy_event:
                copy_event.synchronize()
            values = cpu_values.tolist()
            terms = dict(zip(term_names, values, strict=False))
            for name, value in terms.items():
                if not math.isfinite(value):
                    raise RunError(
                        f"{name} is {value} at step {step}. Training stopped, and no checkpoint holds that step.\n"
                        "Branch from the last checkpoint with --ckpt_path, and a lower --model.learning_rate or "
                        "--trainer.precision 32-true."
                    )
            flags = values[len(term_names) :]
            self.agreed |= {request for request, flag in zip(REQUESTS, flags, strict=True) if flag}
            self.listener(step, terms)

    def clear_request(self, request: Request) -> None:
        """Clear a request that has been handled."""
        self.flush_steps()
        self.requested.discard(request)
        self.agreed.discard(request)

    @contextmanager
    def allow_interrupt(self) -> Iterator[None]:
        """Let a stop signal abort the long-running block: its handler raises StartupInterruptedError there."""
        self.is_interruptible = True
        try:
            if "stop" in self.requested:
                raise StartupInterruptedError
            yield
        finally:
            self.is_interruptible = False
