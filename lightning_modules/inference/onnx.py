"""Export to ONNX, verified against PyTorch."""

import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.utils.atomic import open_atomic
from datamodules.utils.extras import get_install_command
from lightning_modules.errors import RunError
from lightning_modules.inference.task import Task

TOLERANCE = 1 / 255  # half of an 8-bit level, for images in [−1, 1]


class _ExportWrapper(nn.Module):
    """Hides a LightningModule from the exporter, which reads every property, though some raise outside a Trainer."""

    def __init__(self, model: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.parts = nn.ModuleDict(dict(model.named_children()))  # stored: it prefixes the ONNX initializers' names
        self.function = function

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.function(*inputs)


@torch.no_grad()
def write_onnx(task: Task[Any], path: Path, direction: str | None = None) -> float:
    """Export the task's model, check it in onnxruntime on other input shapes than were traced, and write it.

    Args:
        task: The task of the model to export.
        path: The file to write.
        direction: The direction of a two-domain model; None for the default.

    Returns:
        The maximum absolute difference from PyTorch, in 8-bit levels.

    Raises:
        RunError: If the `onnx` extra is missing, or if the difference exceeds TOLERANCE. No file is written then.
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 (torch.onnx.export needs it)
    except ImportError as error:
        raise RunError(f"ONNX export requires {error.name}. Run: {get_install_command('onnx')}") from error

    task.model.to(memory_format=torch.contiguous_format)
    example_inputs = task.create_example_inputs()
    check_inputs = {name: _vary_dynamic_axes(task, name, tensor) for name, tensor in example_inputs.items()}
    function = task.get_forward_function(direction)
    expected = function(*check_inputs.values()).numpy()
    content = _export_model(task, function, example_inputs, task.get_export_metadata(direction))

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (actual,) = session.run(None, {name: tensor.contiguous().numpy() for name, tensor in check_inputs.items()})
    difference = float(np.abs(actual - expected).max())
    if not difference <= TOLERANCE:  # also true for NaN
        raise RunError(
            f"The ONNX model differs from PyTorch by {difference * 127.5:.1f} 8-bit levels "
            f"(tolerance: {TOLERANCE * 127.5:.1f}), so {path} was not written."
        )
    with open_atomic(path) as stream:
        stream.write(content)
    return difference * 127.5


def _export_model(
    task: Task[Any], function: Callable[..., Tensor], inputs: dict[str, Tensor], metadata: dict[str, Any]
) -> bytes:
    """Trace `function` on `inputs`, and return the serialized ONNX model with its metadata."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _ExportWrapper(task.model, function).eval(),
            (list(inputs.values()),),
            input_names=list(inputs),
            output_names=["output"],
            dynamic_shapes=(_build_dynamic_shapes(task, inputs),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    program.model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    return program.model_proto.SerializeToString()


def _build_dynamic_shapes(task: Task[Any], inputs: dict[str, Tensor]) -> list[dict[int, Any]]:
    """Return each input's dynamic axes, as `torch.export` takes them."""
    batch_dim = torch.export.Dim("batch")
    shapes = []
    for name, tensor in inputs.items():
        axes: dict[int, Any] = {0: batch_dim}
        if axis := task.dynamic_axes.get(name):
            axes[axis] = torch.export.Dim(f"{name}_length")
        if task.side_multiple and tensor.ndim == 4:
            axes |= {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
        shapes.append(axes)
    return shapes


def _vary_dynamic_axes(task: Task[Any], name: str, example: Tensor) -> Tensor:
    """Return an input that differs from `example` in its values, and in the length of every dynamic axis."""
    varied = torch.cat([example, example[:1]]).flip(-1)
    if axis := task.dynamic_axes.get(name):
        varied = varied.narrow(axis, 0, example.shape[axis] - 1)
    if task.side_multiple and example.ndim == 4:
        varied = varied[..., task.side_multiple :, :].repeat(1, 1, 1, 2)
    return varied
