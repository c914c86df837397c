"""Collective operations. Each also works without a process group, as if there were one rank."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor, nn

from lightning_modules.errors import RunError


def is_distributed() -> bool:
    """Return whether a process group is initialized."""
    return dist.is_available() and dist.is_initialized()


def is_rank_zero() -> bool:
    """Return whether this is global rank 0. The environment says so, even before the process group is initialized."""
    return getattr(rank_zero_only, "rank", 0) == 0


def get_rank_and_world_size() -> tuple[int, int]:
    """Return this process's global rank, and the number of ranks."""
    return (dist.get_rank(), dist.get_world_size()) if is_distributed() else (0, 1)


def drop_ddp_wrapper(trainer: Trainer) -> None:
    """Unwrap the model once DDP has synchronized the replicas. The step all-reduces each network's gradients itself.

    DDP's buckets would hold a second copy of all gradients, and its hooks would disturb a CUDA graph's capture.
    """
    if isinstance(trainer.strategy.model, nn.parallel.DistributedDataParallel):
        trainer.strategy.model = trainer.lightning_module


def all_reduce_mean(tensor: Tensor) -> None:
    """Replace `tensor` with its mean over all ranks, in place."""
    if is_distributed():
        dist.all_reduce(tensor)
        tensor.div_(dist.get_world_size())


def average_batch_norm_statistics(network: nn.Module) -> None:
    """Average BatchNorm2d's running statistics over all ranks. Each rank computes them from its part of the batch."""
    if not is_distributed():
        return
    layers = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    buffers = [buffer for layer in layers for buffer in layer.buffers() if buffer.is_floating_point()]
    if buffers:
        flat_buffers = torch.cat(buffers)
        all_reduce_mean(flat_buffers)
        torch._foreach_copy_(buffers, flat_buffers.split([len(buffer) for buffer in buffers]))


def all_gather_tensor(tensor: Tensor) -> Tensor:
    """Concatenate every rank's `tensor` in rank order. Unlike `all_gather_object`, this does not wait for the device.

    Args:
        tensor: (N, ...), with the same shape on every rank.

    Returns:
        (world_size * N, ...).
    """
    if not is_distributed():
        return tensor
    gathered = list(tensor.new_empty(dist.get_world_size(), *tensor.shape))
    dist.all_gather(gathered, tensor.contiguous())
    return torch.cat(gathered)


def all_gather_object[T](value: T) -> list[T]:
    """Return every rank's picklable `value`, in rank order."""
    if not is_distributed():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def check_replicas(parameters: Iterable[tuple[str, Tensor]], step: int) -> None:
    """Raise RunError unless all ranks are at the same `step`, with bitwise equal named `parameters`."""
    if not is_distributed():
        return
    checksums = {name: int(tensor.detach().flatten().view(torch.int32).sum()) for name, tensor in parameters}
    expected, *other_ranks = all_gather_object({"global_step": step} | checksums)
    for rank, actual in enumerate(other_ranks, 1):
        if mismatches := [name for name in expected if actual[name] != expected[name]]:
            raise RunError(
                f"Rank {rank} differs from rank 0 in {mismatches[0]} at step {step}, so nothing was saved.\n"
                "Check that all nodes see the same run directory and have no hardware fault, and repeat the command."
            )
