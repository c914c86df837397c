"""Choosing the largest micro-batch size that fits in GPU memory."""

import gc
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import nn

from datamodules.batches import Tensors
from lightning_modules.errors import RunError
from lightning_modules.training.acceleration.gradient_check import probe_gradients
from lightning_modules.training.distributed import collectives
from lightning_modules.training.updater import NetworkUpdater, list_micro_batch_sizes

log = logging.getLogger(__name__)

HEADROOM_FRACTION = 0.1  # of GPU memory: for the optimizers' temporaries, NCCL's buffers and fragmentation
OPTIMIZER_STATE_COPIES = 2  # Adam's two moments, which a new run has yet to allocate
# cuDNN and cuBLAS allocate memory themselves, and fail with their own messages.
OUT_OF_MEMORY_MESSAGES = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED", "unable to find an engine")


class MicroBatchLimit(NamedTuple):
    """A run's limit on the micro-batch size.

    Attributes:
        size: The most samples in one pass; None for the whole per-rank batch.
        has_trained: Whether the run has already trained with this limit.
    """

    size: int | None
    has_trained: bool = False


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation in PyTorch, cuDNN or cuBLAS."""
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in OUT_OF_MEMORY_MESSAGES)


def get_gpu_memory_bytes(device: torch.device) -> int:
    """Return a CUDA device's total memory, or 0 for a device on which running out raises no recoverable error."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0


def release_cached_memory() -> None:
    """Return the CUDA allocator's unused blocks to the driver."""
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def reserve_memory[Batch: Tensors](updaters: Sequence[NetworkUpdater[Batch]], min_headroom: int = 0) -> Iterator[None]:
    """Occupy the GPU memory that the run needs later, so that a probe fails now if the run would fail then.

    Args:
        updaters: Room is reserved for the state of those optimizers that have none yet.
        min_headroom: The fewest bytes to reserve beyond that.
    """
    device = updaters[0].gradient_buffer.device
    byte_count = 0
    if total_bytes := get_gpu_memory_bytes(device):
        gradient_bytes = sum(updater.gradient_buffer.nbytes for updater in updaters if not updater.optimizer.state)
        byte_count = max(min_headroom, int(HEADROOM_FRACTION * total_bytes)) + OPTIMIZER_STATE_COPIES * gradient_bytes
    reserved = torch.empty(byte_count, dtype=torch.uint8, device=device)
    yield
    del reserved


def choose_micro_batch_size[Batch: Tensors](
    model: nn.Module,
    updaters: Sequence[NetworkUpdater[Batch]],
    batch: Batch,
    requested_size: int | None,
    previous_limit: MicroBatchLimit,
) -> MicroBatchLimit:
    """Set each updater's `micro_batch_size`. Every rank must call this.

    Args:
        model: The model, which is searched for BatchNorm layers.
        updaters: The discriminator's and the generator's.
        batch: A real batch of this rank.
        requested_size: `model.micro_batch_size`. None selects the largest size that fits on every rank.
        previous_limit: The run's limit so far. With BatchNorm the size affects the result, so a resumed run keeps it.

    Returns:
        The limit to store in checkpoints.

    Raises:
        RunError: If no size fits, or the size that a run must keep does not.
    """
    batch_size = len(batch[0])
    device = batch[0].device
    layer_types = {type(layer) for layer in model.modules()}
    has_batch_norm = bool(layer_types & {nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm})
    must_keep_size = requested_size is None and has_batch_norm and previous_limit.has_trained
    limit = previous_limit.size if must_keep_size else requested_size
    candidates = list_micro_batch_sizes(batch_size, limit)
    size = candidates[0]
    # With SyncBatchNorm, a rank that ran out of memory would leave the others waiting in a collective.
    if requested_size is None and get_gpu_memory_bytes(device) and nn.SyncBatchNorm not in layer_types:
        trained_size = candidates[0] if must_keep_size else None
        size = min(collectives.all_gather_object(_find_largest_size(updaters, batch, candidates, trained_size)))
    if not size:
        raise RunError(
            "Out of GPU memory at micro_batch_size=1.\nFree GPU memory, or reduce --data.image_size or --model.width."
        )
    if size < candidates[0]:
        if must_keep_size:
            raise RunError(
                f"This run's BatchNorm statistics come from micro-batches of {candidates[0]}, but only {size} samples "
                f"fit in free GPU memory.\nFree GPU memory, or accept the change with --model.micro_batch_size {size}."
            )
        limit = size
    for updater in updaters:
        updater.micro_batch_size = size
    if size < batch_size:
        if requested_size:
            reason = "as set by model.micro_batch_size"
        elif must_keep_size:
            reason = "as earlier in this run"
        else:
            reason = "to fit GPU memory"
        if has_batch_norm:
            effect = f"BatchNorm statistics come from {size} samples, not {batch_size}"
        else:
            effect = "The update is the same"
        log.info(f"Splitting each device's batch of {batch_size} into micro-batches of {size}, {reason}. {effect}.")
    return MicroBatchLimit(limit, has_trained=True)


def _find_largest_size[Batch: Tensors](
    updaters: Sequence[NetworkUpdater[Batch]], batch: Batch, candidates: list[int], trained_size: int | None
) -> int:
    """Return the first of the descending `candidates` that fits on this rank, or 0."""
    for size in candidates:
        # The size that the run has trained at needs no headroom, or a few bytes less would reject it on the same GPU.
        if _can_fit_in_memory(updaters, batch, size, with_headroom=size != trained_size):
            return size
    return 0


def _can_fit_in_memory[Batch: Tensors](
    updaters: Sequence[NetworkUpdater[Batch]], batch: Batch, size: int, with_headroom: bool
) -> bool:
    release_cached_memory()
    try:
        with reserve_memory(updaters) if with_headroom else nullcontext():
            for updater in updaters:
                updater.micro_batch_size = size
                probe_gradients(updater, batch)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True
