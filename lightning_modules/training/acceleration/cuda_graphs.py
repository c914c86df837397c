"""Capturing each network's gradient computation as a CUDA graph."""

from collections.abc import Callable, Sequence

import torch

from datamodules.batches import Tensors, replace_tensors
from lightning_modules.training.objective import LossOutput
from lightning_modules.training.updater import NetworkUpdater


def has_cuda_graphs(device: torch.device) -> bool:
    """Return whether `device` supports CUDA graphs."""
    return device.type == "cuda"


def capture_graphs[Batch: Tensors](updaters: Sequence[NetworkUpdater[Batch]], batch: Batch) -> None:
    """Set each updater's `replay_graph`, for batches of the shapes of `batch`.

    The graphs share one memory pool, because each graph's outputs are copied out right after its replay. The allocator
    reuses a block only on the stream that freed it, so they share a stream too.
    """
    stream = torch.cuda.Stream()
    pool = torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # this also restores the current stream, which a failed capture does not
        for updater in updaters:  # cuBLAS allocates a workspace for each stream, which it must not do in a capture
            with updater.preserve_buffers():
                updater.accumulate_gradients(batch)
        for updater in updaters:
            updater.replay_graph = GraphedFunction(updater.accumulate_gradients, batch, pool, stream)
    torch.cuda.synchronize()


class GraphedFunction[Batch: Tensors]:
    """Captures a function's kernels once, and replays them without Python at each call.

    Optimizer steps and collectives stay outside the graph, so it does not depend on learning rates or process groups.
    """

    def __init__(
        self,
        function: Callable[[Batch], LossOutput],
        batch: Batch,
        pool: "torch.cuda._POOL_HANDLE",
        stream: torch.cuda.Stream,
    ) -> None:
        # Zeros, so that a replay that ignored its inputs would fail the gradient check.
        self._static_inputs: Batch = replace_tensors(batch, [torch.zeros_like(tensor) for tensor in batch])
        self._graph = torch.cuda.CUDAGraph()
        # The loader's pinning thread and NCCL's watchdog make CUDA calls meanwhile; the default mode forbids that.
        with torch.cuda.graph(self._graph, pool, stream, capture_error_mode="thread_local"):
            terms, self._static_auxiliary = function(self._static_inputs)
            self._static_terms = torch.stack(list(terms.values()))
        self._term_names = list(terms)

    def __call__(self, batch: Batch) -> LossOutput:
        for static_input, tensor in zip(self._static_inputs, batch, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        auxiliary = {name: tensor.clone() for name, tensor in self._static_auxiliary.items()}
        terms = dict(zip(self._term_names, self._static_terms.clone(), strict=True))
        return LossOutput(terms, auxiliary)
