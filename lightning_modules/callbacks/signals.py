"""Stopping at the end of a step, on a signal or when stdout or stderr closes."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from datamodules.utils.processes import STOP_SIGNALS
from lightning_modules.training.distributed.launchers import watch_parent_process
from lightning_modules.training.distributed.step_sync import StartupInterruptedError, StepSync
from lightning_modules.training.gan import as_gan

SIGPIPE = 13  # for the exit code only: a handler for it would fire for any socket, such as W&B's


class StopOnSignal(Callback):
    """Stops all ranks at the same step after a stop signal or a closed pipe on any. A second Ctrl-C does not wait.

    Attributes:
        received_signal: The number of the signal that this rank received, if any.
        data_error: The loader's error for an upcoming step, which also stops the run.
    """

    def __init__(self) -> None:
        self.received_signal: int | None = None
        self.data_error: str | None = None
        self._step_sync: StepSync | None = None
        self._original_handlers: dict[signal.Signals, Any] = {}

    @property
    def exit_code(self) -> int:
        """The exit code of a stopped run, as a shell reports it. It is SIGTERM's if only another rank got a signal."""
        return 128 + (self.received_signal or signal.SIGTERM)

    @contextmanager
    def guard_output_streams(self) -> Iterator[None]:
        """Make a write to a closed stdout or stderr stop the run like a signal, instead of raising in mid-step."""

        def stop_run() -> None:
            self._request_stop(self.received_signal or SIGPIPE)

        stdout = cast(TextIO, _GuardedStream(sys.stdout, stop_run))
        stderr = cast(TextIO, _GuardedStream(sys.stderr, stop_run))
        with redirect_stdout(stdout), redirect_stderr(stderr):
            yield

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Lightning's handlers call collectives in mid-step, and turn a SIGTERM during startup into exit code 0.
        # Until training starts there is nothing to save, so a signal keeps its default action.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        self._original_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        environment = getattr(trainer.strategy, "cluster_environment", None)
        if trainer.local_rank > 0 and isinstance(environment, LightningEnvironment):
            # Lightning's rank 0 watches the ranks it started. These watch rank 0, whose death NCCL would not notice.
            watch_parent_process(os.getppid(), lambda: os._exit(1))

    def teardown(self, *_: Any, **__: Any) -> None:
        for number, handler in self._original_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    on_exception = teardown

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step_sync = as_gan(pl_module).step_sync
        self._step_sync = step_sync
        if self.received_signal:
            self._request_stop(self.received_signal)

        def handle_signal(number: int, _frame: object) -> None:
            self._request_stop(number)
            if number == signal.SIGINT:
                signal.signal(number, signal.default_int_handler)
            if step_sync.is_interruptible:
                step_sync.is_interruptible = False
                if trainer.strategy.launcher:  # the ranks that this one started are compiling too
                    trainer.strategy.launcher.kill(signal.SIGTERM)
                raise StartupInterruptedError

        register_stop_handler(handle_signal)
        # Lightning's check for its own handler's flag would make the host wait for the GPU at every step.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if error := getattr(trainer.train_dataloader, "error", None):
            self.data_error = str(error)
            as_gan(pl_module).step_sync.requested.add("stop")

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if as_gan(pl_module).interrupted:
            trainer.should_stop = True
            trainer.fit_loop.min_epochs = None
            trainer.fit_loop.epoch_loop.min_steps = None

    def _request_stop(self, signal_number: int) -> None:
        self.received_signal = signal_number
        if self._step_sync:
            self._step_sync.requested.add("stop")


class _GuardedStream:
    """A standard stream that redirects itself to the null device, and calls `on_closed`, once a write fails."""

    def __init__(self, stream: TextIO, on_closed: Callable[[], None]) -> None:
        self._stream = stream
        self._on_closed = on_closed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._handle_write_errors():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._handle_write_errors():
            self._stream.flush()

    @contextmanager
    def _handle_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError:  # EPIPE from a pipe, EIO from a terminal that has hung up
            null_descriptor = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_descriptor, self._stream.fileno())
            os.close(null_descriptor)
            self._on_closed()


def register_stop_handler(handler: Callable[[int, object], None]) -> None:
    """Install `handler` for each of STOP_SIGNALS, except for a SIGHUP that nohup ignores."""
    for number in STOP_SIGNALS:
        is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, handler)
