"""Coordination of the ranks and DataLoader workers that share a data module."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lightning import Trainer

from datamodules.utils.errors import DataError

STOP_SIGNALS = [member for member in signal.Signals if member.name in ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1")]
# Python's default is a fork server, which a scheduler's signal kills, and whose workers each import PyTorch again.
WORKER_START_METHOD = "fork" if sys.platform == "linux" else None
POLL_INTERVAL_SECONDS = 0.5


def check_batch_divides(batch_size: int, world_size: int) -> None:
    """Raise DataError, naming the nearest valid sizes, unless `batch_size` is a multiple of `world_size`."""
    if batch_size % world_size:
        rounded_down = batch_size // world_size * world_size
        valid_sizes = " or ".join(str(size) for size in (rounded_down, rounded_down + world_size) if size)
        raise DataError(
            f"data.batch_size is the total over all devices, and {batch_size} is not divisible by {world_size}.\n"
            f"Use --data.batch_size {valid_sizes}."
        )


def ignore_stop_signals(_worker_id: int) -> None:
    """Make a DataLoader worker ignore STOP_SIGNALS.

    Schedulers signal every process of a job, but the workers must keep running until the trainer has saved a
    checkpoint and shut them down.
    """
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)


@contextmanager
def wait_for_all_ranks(trainer: Trainer | None) -> Iterator[None]:
    """Wait at the end of the block until every rank has finished it.

    A background thread polls with short collectives, because one long barrier would time out.
    """
    if trainer is None or trainer.world_size == 1:
        yield
        return
    finished = threading.Event()

    def poll_ranks() -> None:
        while not trainer.strategy.reduce_boolean_decision(finished.wait(POLL_INTERVAL_SECONDS)):
            pass

    polling_thread = threading.Thread(target=poll_ranks, daemon=True)
    polling_thread.start()
    yield
    finished.set()
    polling_thread.join()
