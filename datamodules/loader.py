"""The DataLoaders: an infinite, fault-tolerant one for training, and a single pass for evaluation."""

import itertools
import logging
import math
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Trainer
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from datamodules.batches import Tensors
from datamodules.stream import Draw, Split
from datamodules.utils.errors import DataError, summarize_error
from datamodules.utils.processes import WORKER_START_METHOD, ignore_stop_signals

log = logging.getLogger(__name__)

# Lightning prefetches one step, and on a GPU the ranks agree on a stop one step after it is requested.
LOOKAHEAD_STEPS = 2


@dataclass
class StepDataset[Batch: Tensors](Dataset[list[Batch]]):
    """Maps a training step to one rank's slice of each of that step's batches.

    Attributes:
        split: The split to sample from.
        seed: The stream's seed.
        batch_size: The total over all ranks.
        batches_per_step: The number of batches that the model consumes in one step.
        rank: This process's global rank.
        world_size: The number of ranks.
    """

    split: Split[Batch]
    seed: int
    batch_size: int
    batches_per_step: int = 1
    rank: int = 0
    world_size: int = 1

    def __getitem__(self, step: int) -> list[Batch]:
        per_rank_batch_size = self.batch_size // self.world_size
        rank_offset = self.rank * per_rank_batch_size
        batch_indices = range(step * self.batches_per_step, (step + 1) * self.batches_per_step)
        return [
            self.split.batch(Draw(self.seed, batch_index * self.batch_size + rank_offset, per_rank_batch_size))
            for batch_index in batch_indices
        ]


class StepSampler(DistributedSampler[int]):
    """Counts steps upward from `first_step`. It subclasses DistributedSampler so that Lightning does not wrap it."""

    def __init__(self, trainer: Trainer | None, steps_per_epoch: int) -> None:
        self.trainer = trainer
        self.steps_per_epoch = steps_per_epoch
        self.shuffle = False
        self.first_step = 0

    def __iter__(self) -> Iterator[int]:
        return itertools.count(self.first_step)

    def __len__(self) -> int:
        # The end of an epoch drains the workers' queue, so there are epochs only if max_epochs is set.
        if self.trainer is None or self.trainer.max_epochs in (None, -1):
            raise NotImplementedError("The stream is infinite, so it has no length unless trainer.max_epochs is set.")
        return self.steps_per_epoch

    def get_trainer_step(self) -> int:
        """Return the trainer's global step, or 0 without a trainer."""
        return self.trainer.global_step if self.trainer else 0


class StepLoader[Item](DataLoader[Item]):
    """Yields one item for each step of a `StepSampler`, and restarts its workers if one dies.

    Attributes:
        error: Why an upcoming step cannot be loaded. It is raised when that step is due, so the trainer has
            LOOKAHEAD_STEPS in which to save and stop on all ranks.
    """

    sampler: StepSampler
    error: DataError | None = None

    def __iter__(self) -> Iterator[Item]:  # type: ignore[override]
        self.error = None
        pending: deque[Item] = deque()
        try:
            for item in self._load_steps():
                pending.append(item)
                if len(pending) > LOOKAHEAD_STEPS:
                    yield pending.popleft()
        except DataError as error:
            self.error = error
        yield from pending
        if self.error:
            raise self.error

    def _load_steps(self) -> Iterator[Item]:
        """Yield each step's item. An item is a function of its step, so new workers can resume where others failed."""
        step = self.sampler.get_trainer_step()
        while True:
            self.sampler.first_step = step
            iterator = super().__iter__()
            _disable_worker_exit_handler()
            try:
                for item in iterator:
                    yield item
                    step += 1
            except Exception as error:
                if not self.num_workers:
                    raise
                item = self.dataset[step]  # if the data is the cause, this raises without a worker's traceback
                log.warning(f"Restarting the loader's workers at step {step:,}: {summarize_error(error)}")
            self._kill_workers(iterator)
            yield item
            step += 1

    def _kill_workers(self, iterator: Any) -> None:
        """Kill the workers, because a graceful shutdown could deadlock on a queue lock that a dead worker held."""
        for worker in iterator._workers:
            worker.kill()
        self._iterator = None


def _disable_worker_exit_handler() -> None:
    """Remove PyTorch's SIGCHLD handler, which raises during an update. The next fetch then reports a dead worker."""
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        handler = signal.getsignal(signal.SIGCHLD)
        if getattr(handler, "__module__", "").startswith("torch."):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def create_train_loader[Batch: Tensors](
    split: Split[Batch], seed: int, batch_size: int, num_workers: int, trainer: Trainer | None
) -> StepLoader[list[Batch]]:
    """Create the infinite training loader, which starts at the trainer's global step.

    Args:
        split: The training split.
        seed: The stream's seed.
        batch_size: The total over all ranks.
        num_workers: Worker processes for this rank; 0 loads in the training process.
        trainer: Gives the rank, the device and the model's `batches_per_step`. None means one process on the CPU.

    Returns:
        A loader that yields this rank's list of batches for each step.
    """
    dataset = StepDataset(split, seed, batch_size)
    if trainer:
        dataset.batches_per_step = getattr(trainer.lightning_module, "batches_per_step", 1)
        dataset.rank = trainer.global_rank
        dataset.world_size = trainer.world_size
    steps_per_epoch = math.ceil(len(split) / (batch_size * dataset.batches_per_step))
    return StepLoader(
        dataset,
        batch_size=None,
        sampler=StepSampler(trainer, steps_per_epoch),
        num_workers=num_workers,
        multiprocessing_context=WORKER_START_METHOD if num_workers else None,
        persistent_workers=num_workers > 0,
        worker_init_fn=ignore_stop_signals if trainer else None,
        pin_memory=trainer is not None and trainer.strategy.root_device.type == "cuda",
        generator=torch.Generator(),  # so that iterating does not advance the global random state
    )


def create_single_pass_loader[Batch](split: Split[Batch], seed: int, batch_size: int) -> DataLoader[Batch]:
    """Create a loader that yields one epoch of `split`. The last batch may be smaller than `batch_size`."""
    sample_count = len(split)
    draws = [Draw(seed, start, min(batch_size, sample_count - start)) for start in range(0, sample_count, batch_size)]
    return DataLoader(draws, batch_size=None, collate_fn=split.batch)  # type: ignore[arg-type]


def create_split_name_loader(split_name: str) -> DataLoader[str]:
    """Create a loader whose only item is `split_name`, for a model that evaluates a whole split in one step."""
    return DataLoader([split_name], batch_size=None, generator=torch.Generator())  # type: ignore[arg-type]
