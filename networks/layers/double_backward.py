"""A convolution with a fast double backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from networks.layers.convolution import Conv2d


class DoubleBackwardConv2d(Conv2d):
    """A convolution for discriminators that train with a gradient penalty.

    PyTorch differentiates a convolution's input gradient with slow kernels. This layer computes that gradient as a
    transposed convolution, whose own backward pass is an ordinary one. The values are the same.
    """

    def convolve_input(self, x: Tensor, weight: Tensor, bias: Tensor | None, zero_padding: tuple[int, int]) -> Tensor:
        output = super().convolve_input(x.detach(), weight, bias, zero_padding)
        return _AttachInputGradient.apply(output, x, weight, self.stride, zero_padding)


class _AttachInputGradient(torch.autograd.Function):
    """Connects the output of a convolution over a detached input to that input, in the autograd graph."""

    @staticmethod
    def forward(
        ctx: Any, output: Tensor, x: Tensor, weight: Tensor, stride: tuple[int, int], padding: tuple[int, int]
    ) -> Tensor:
        ctx.save_for_backward(weight)
        output_padding = [
            (x.shape[2 + axis] + 2 * padding[axis] - weight.shape[2 + axis]) % stride[axis] for axis in range(2)
        ]
        ctx.conv_args = (stride, padding, output_padding)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        grad_input = None
        if ctx.needs_input_grad[1]:
            grad_input = F.conv_transpose2d(grad_output, weight.to(grad_output.dtype), None, *ctx.conv_args)
        return grad_output, grad_input, None, None, None
