"""One network's gradient buffer, and accumulating a batch's gradients into it."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor

from datamodules.batches import Tensors, replace_tensors
from lightning_modules.training.objective import LossOutput, Objective, ObjectiveOutput, merge_loss_outputs
from lightning_modules.training.seeding import seed_default_generators

ALIGNMENT = 64  # elements; fused optimizers are fastest on aligned tensors


class NetworkUpdater[Batch: Tensors]:
    """Computes the losses and gradients of one network (generator or discriminator), in its execution mode.

    Attributes:
        gradient_buffer: All gradients in one flat tensor, so that ranks average them with one all-reduce.
        gradients: Each trainable parameter's `grad`, as a view of `gradient_buffer`.
        updates_per_step: The mean number of calls of `backward` in a step.
        random_seed: Seeds PyTorch's generators at each `backward`, for losses that draw from them.
        micro_batch_size: The most samples in one pass; None for the whole batch.
        compiled_objective: If set, it replaces `objective`.
        replay_graph: If set, it replaces `accumulate_gradients`.
    """

    def __init__(
        self, name: str, objective: Objective[Batch], optimizer: torch.optim.Optimizer, updates_per_step: float = 1
    ) -> None:
        self.name = name
        self.objective = objective
        self.optimizer = optimizer
        self.updates_per_step = updates_per_step
        self.random_seed = 0
        self.micro_batch_size: int | None = None
        self.compiled_objective: Callable[[Batch], ObjectiveOutput] | None = None
        self.replay_graph: Callable[[Batch], LossOutput] | None = None
        parameters = objective.get_trainable_parameters()
        padded_sizes = [math.ceil(parameter.numel() / ALIGNMENT) * ALIGNMENT for parameter in parameters]
        self.gradient_buffer = parameters[0].new_zeros(sum(padded_sizes))
        self.gradients: list[Tensor] = []
        for parameter, chunk in zip(parameters, self.gradient_buffer.split(padded_sizes), strict=True):
            parameter.grad = chunk.as_strided(parameter.shape, parameter.stride())
            self.gradients.append(parameter.grad)

    def copy_with_objective(self, name: str, objective: Objective[Batch], updates_per_step: float) -> Self:
        """Return an updater for another objective of the same network, which shares this one's gradient buffer."""
        updater = copy.copy(self)
        updater.name = name
        updater.objective = objective
        updater.updates_per_step = updates_per_step
        return updater

    def backward(self, batch: Batch) -> LossOutput:
        """Overwrite `gradients` with those of `batch`, and return its weighted losses."""
        seed_default_generators(self.random_seed, self.gradient_buffer.device)
        return (self.replay_graph or self.accumulate_gradients)(batch)

    def accumulate_gradients(self, batch: Batch) -> LossOutput:
        """Like `backward`, but never from a CUDA graph. It averages over the micro-batches."""
        objective = self.compiled_objective or self.objective
        batch_size = len(batch[0])
        size = list_micro_batch_sizes(batch_size, self.micro_batch_size)[0]
        if size == batch_size:
            terms, auxiliary, gradients = objective(batch)
            torch._foreach_copy_(self.gradients, gradients)
            return LossOutput(terms, auxiliary)
        self.gradient_buffer.zero_()
        outputs = []
        for start in range(0, batch_size, size):
            micro_batch = replace_tensors(batch, [tensor[start : start + size] for tensor in batch])
            terms, auxiliary, gradients = objective(micro_batch)
            torch._foreach_add_(self.gradients, gradients, alpha=size / batch_size)
            outputs.append(LossOutput(terms, auxiliary))
            del gradients  # before the next micro-batch needs the memory
        return merge_loss_outputs(outputs)

    @contextmanager
    def preserve_buffers(self) -> Iterator[None]:
        """Restore the model's buffers, such as BatchNorm's statistics and spectral norm's vectors, on exit."""
        saved_buffers = [(buffer, buffer.clone()) for buffer in self.objective.buffers()]
        try:
            yield
        finally:
            for buffer, saved_value in saved_buffers:
                buffer.detach().copy_(saved_value)


def list_micro_batch_sizes(batch_size: int, limit: int | None) -> list[int]:
    """Return the divisors of `batch_size` up to `limit`, largest first.

    Micro-batches are of equal size, so that one compiled graph serves all, and the mean of their means is the mean.
    """
    largest = min(batch_size, limit or batch_size)
    return [size for size in range(largest, 0, -1) if batch_size % size == 0]
