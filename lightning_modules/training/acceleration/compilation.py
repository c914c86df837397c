"""Compiled mode: a network's losses and gradients, compiled as one graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from datamodules.batches import Tensors, replace_tensors
from lightning_modules.training.acceleration.compile_cache import use_compile_cache
from lightning_modules.training.acceleration.single_image import CONVOLUTION_BACKWARD, decompose_convolution_backward
from lightning_modules.training.objective import Objective, ObjectiveOutput


class Compiled[Batch: Tensors]:
    """An Objective that is traced with its backward pass, and compiled, at its first call.

    torch.compile rejects a double backward, which both gradient penalties need. The trace has it as ordinary operators.

    Attributes:
        state: The model's parameters and buffers, by name.
    """

    def __init__(self, objective: Objective[Batch]) -> None:
        self.objective = objective
        self.state: dict[str, Tensor] = dict(objective.named_parameters()) | dict(objective.named_buffers())
        self._term_names: list[str] = []
        self._auxiliary_names: list[str] = []
        self._compiled_graph: Callable[..., Sequence[Tensor]] | None = None

    def __call__(self, batch: Batch) -> ObjectiveOutput:
        if self._compiled_graph is not None:
            return self._run_graph(self._compiled_graph, batch)
        graph, _ = self.trace(batch)
        # `forward`, because the wrapper of a compiled module hides the cause of a failure.
        # Not fullgraph: a trace has no graph breaks, and that would raise for any finalizer that runs meanwhile.
        # fallback_random, so that a loss draws the same random numbers as in eager mode, and passes the gradient check.
        self._compiled_graph = torch.compile(graph.forward, dynamic=False, options={"fallback_random": True})
        device = batch[0].device
        device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        shapes = [tensor.shape for tensor in (*self.state.values(), *batch)]
        with use_compile_cache(device, device_name, graph.code, shapes):
            return self._run_graph(self._compiled_graph, batch)

    def trace(self, batch: Batch) -> tuple[torch.fx.GraphModule, list[str]]:
        """Trace the objective on fake tensors of the shapes of `batch`.

        Returns:
            The graph from (*state, *batch) to (*terms, *auxiliary, *gradients), and the names of the terms and the
            auxiliary outputs.
        """

        def call_objective(*tensors: Tensor) -> list[Tensor]:
            state = dict(zip(self.state, tensors, strict=False))
            inputs = replace_tensors(batch, list(tensors[len(state) :]))
            terms, auxiliary, gradients = torch.func.functional_call(self.objective, state, (inputs,))
            self._term_names = list(terms)
            self._auxiliary_names = list(auxiliary)
            return [*terms.values(), *auxiliary.values(), *gradients]

        decompositions = {CONVOLUTION_BACKWARD: decompose_convolution_backward}
        graph = make_fx(call_objective, decompositions, tracing_mode="fake")(*self.state.values(), *batch)
        return graph, [*self._term_names, *self._auxiliary_names]

    def _run_graph(self, graph: Callable[..., Sequence[Tensor]], batch: Batch) -> ObjectiveOutput:
        # The trace already contains the backward pass and autocast's casts.
        with torch.no_grad(), torch.autocast(batch[0].device.type, enabled=False):
            outputs = iter(graph(*self.state.values(), *batch))
        terms = {name: next(outputs) for name in self._term_names}
        auxiliary = {name: next(outputs) for name in self._auxiliary_names}
        return ObjectiveOutput(terms, auxiliary, gradients=tuple(outputs))
