"""A convolution's backward pass at batch size 1, in a form that compiles correctly.

Inductor gives a view of one image a batch stride of 0. cuDNN's wrapper then takes a channels-last feature map for NCHW,
and may return the weight's gradient in another layout than the compiled code expects.
"""

from typing import Any

import torch
from torch import Tensor

CONVOLUTION_BACKWARD = torch.ops.aten.convolution_backward.default


def decompose_convolution_backward(
    grad_output: Tensor, x: Tensor, weight: Tensor, _bias_sizes: object, *options: Any
) -> Any:
    """Replace CONVOLUTION_BACKWARD in a trace, if `x` has the shape (1, C, H, W).

    Returns:
        The gradients of `x`, `weight` and the bias, each None unless the last of `options` (ATen's `output_mask`)
        requests it. NotImplemented for other shapes, which keeps the original operator.
    """
    if x.ndim != 4 or len(x) != 1:
        return NotImplemented
    *geometry, output_mask = options
    grad_output_nhwc = grad_output.contiguous(memory_format=torch.channels_last)
    x_nhwc = x.contiguous(memory_format=torch.channels_last)
    gradients = iter(_compute_gradients(grad_output_nhwc, x_nhwc, weight, *geometry, output_mask[:2]))
    grad_input = next(gradients) if output_mask[0] else None
    grad_weight = next(gradients) if output_mask[1] else None
    grad_bias = grad_output.sum((0, 2, 3)) if output_mask[2] else None
    return grad_input, grad_weight, grad_bias


@torch.library.custom_op("translation_gans::convolution_backward", mutates_args=())
def _compute_gradients(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    output_mask: list[bool],
) -> list[Tensor]:
    """Return the requested ones of the gradients of `x` and `weight`, in channels-last layout."""
    geometry = (stride, padding, dilation, transposed, output_padding, groups)
    gradients = CONVOLUTION_BACKWARD(
        _restore_batch_stride(grad_output), _restore_batch_stride(x), weight, None, *geometry, [*output_mask, False]
    )
    return [
        gradient.contiguous(memory_format=torch.channels_last)
        for gradient, is_requested in zip(gradients, output_mask, strict=False)
        if is_requested
    ]


@_compute_gradients.register_fake
def _create_fake_gradients(grad_output: Tensor, x: Tensor, weight: Tensor, *options: Any) -> list[Tensor]:
    output_mask = options[-1]
    return [
        torch.empty_like(tensor, memory_format=torch.channels_last)
        for tensor, is_requested in zip((x, weight), output_mask, strict=True)
        if is_requested
    ]


def _restore_batch_stride(tensor: Tensor) -> Tensor:
    return tensor.as_strided(tensor.shape, (tensor.numel(), *tensor.stride()[1:]))
