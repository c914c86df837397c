"""Routing a model's fp32 convolutions on a CPU to algorithms with less arithmetic.

oneDNN's direct convolutions run near a CPU's peak rate, so a compiler or another runtime gains little over them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lightning_modules.inference.acceleration.winograd import TILE_SIZE, Axis, convolve_winograd, transform_kernel

MIN_CHANNELS = 64  # with fewer, the transforms cost more than they save
MIN_TILE_COUNT = 48  # with fewer, transforming the kernel costs more than it saves
MAX_IMAGE_CHANNELS = 4

Pair = tuple[int, int]
KernelBuilder = Callable[[Tensor, int, bool], Tensor]  # see `_build_kernel`


class FastConvolutionMode(TorchFunctionMode):
    """Computes `conv2d` and `conv_transpose2d` by a faster algorithm where one applies. It supports no autograd.

    An instance keeps the transformed kernels of parameters, so they must not change while it is in use.
    """

    def __init__(self) -> None:
        super().__init__()
        self._kernels: dict[tuple[Tensor, int, bool], Tensor] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        output = None
        if func is F.conv2d:
            output = _try_conv2d(self._get_kernel, *args, **kwargs)
        elif func is F.conv_transpose2d:
            output = _try_conv_transpose2d(self._get_kernel, *args, **kwargs)
        return func(*args, **kwargs) if output is None else output

    def _get_kernel(self, weight: Tensor, step: int, is_transposed: bool) -> Tensor:
        key = (weight, step, is_transposed)
        if key in self._kernels:
            return self._kernels[key]
        kernel = _build_kernel(*key)
        if isinstance(weight, nn.Parameter):  # any other weight is computed again for each call
            self._kernels[key] = kernel
        return kernel


def _try_conv2d(
    get_kernel: KernelBuilder,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    """Return the result of `F.conv2d`, or None if no algorithm here is faster."""
    if not _is_dense(input, padding, dilation, groups):
        return None
    stride = _to_pair(stride)
    padding = _to_pair(padding)
    if len(weight) <= MAX_IMAGE_CHANNELS and stride == (1, 1) and weight.shape[1] >= MIN_CHANNELS:
        return _add_bias(_convolve_by_kernel_rows(input, weight, padding), bias)
    if not _has_winograd_kernel(weight, stride):
        return None
    step = stride[0]
    height, width = ((input.shape[2 + axis] + 2 * padding[axis] - weight.shape[2]) // step + 1 for axis in (0, 1))
    if len(input) * height * width < MIN_TILE_COUNT * TILE_SIZE**2:
        return None
    input_axes = (Axis(input.shape[2], padding[0], step), Axis(input.shape[3], padding[1], step))
    output_axes = (Axis(height, 0, 1), Axis(width, 0, 1))
    return _add_bias(convolve_winograd(input, get_kernel(weight, step, False), input_axes, output_axes), bias)


def _try_conv_transpose2d(
    get_kernel: KernelBuilder,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor | None:
    """Return the result of `F.conv_transpose2d`, or None if no algorithm here is faster."""
    if not (_is_dense(input, padding, dilation, groups) and _has_winograd_kernel(weight, _to_pair(stride))):
        return None
    if any(_to_pair(output_padding)) or input[:, 0].numel() < MIN_TILE_COUNT * TILE_SIZE**2:
        return None
    step, _ = _to_pair(stride)
    padding = _to_pair(padding)
    height, width = ((input.shape[2 + axis] - 1) * step + weight.shape[2] - 2 * padding[axis] for axis in (0, 1))
    top, left = (weight.shape[2] // step - 1 - length // step for length in padding)
    input_axes = (Axis(input.shape[2], top, 1), Axis(input.shape[3], left, 1))
    output_axes = (Axis(height, padding[0] % step, step), Axis(width, padding[1] % step, step))
    return _add_bias(convolve_winograd(input, get_kernel(weight, step, True), input_axes, output_axes), bias)


def _convolve_by_kernel_rows(x: Tensor, weight: Tensor, padding: Pair) -> Tensor:
    """Convolve to a few channels. Each kernel row gets its own output channels, which fills the vector registers."""
    out_channels, _, kernel_height, _ = weight.shape
    row_kernels = weight.movedim(2, 0).flatten(0, 1)[:, :, None]
    row_outputs = F.conv2d(x, row_kernels, padding=padding).split(out_channels, 1)
    height = row_outputs[0].shape[2] - kernel_height + 1
    output = row_outputs[0][:, :, :height].clone()
    for row in range(1, kernel_height):
        output += row_outputs[row][:, :, row : row + height]
    return output


def _is_dense(x: Tensor, padding: Any, dilation: Any, groups: int) -> bool:
    """Return whether this is a batched fp32 convolution with numeric padding, and without dilation or groups."""
    is_fp32_batch = x.ndim == 4 and x.dtype == torch.float32
    return is_fp32_batch and not isinstance(padding, str) and _to_pair(dilation) == (1, 1) and groups == 1


def _has_winograd_kernel(weight: Tensor, stride: Pair) -> bool:
    """Return whether each phase of `weight` is 2×2 or 3×3, with enough channels."""
    step = stride[0]
    is_square = stride[1] == step and weight.shape[2] == weight.shape[3]
    return is_square and weight.shape[2] in (2 * step, 3 * step) and min(weight.shape[:2]) >= MIN_CHANNELS


def _build_kernel(weight: Tensor, step: int, is_transposed: bool) -> Tensor:
    """Return the transformed kernel of an equivalent convolution with stride 1.

    Its channels include the step × step phases of the input, or for a transposed convolution, those of the output.
    """
    phases = weight.unflatten(3, (-1, step)).unflatten(2, (-1, step))
    if is_transposed:
        return transform_kernel(phases.permute(2, 4, 0, 3, 5, 1).flatten(3).flip(0, 1))
    return transform_kernel(phases.permute(2, 4, 3, 5, 1, 0).flatten(2, 4))


def _add_bias(output: Tensor, bias: Tensor | None) -> Tensor:
    output = output.contiguous(memory_format=torch.channels_last)
    return output if bias is None else output.add_(bias[:, None, None])


def _to_pair(value: Any) -> Pair:
    values = (value,) if isinstance(value, int) else tuple(value)
    return values[0], values[-1]
