"""Convolutions that compute their weight gradient in NCHW layout when the input exceeds the CPU's caches.

For such inputs, oneDNN's AVX2 kernel for a channels-last weight gradient takes up to twice as long as copying to NCHW
first.
"""

from typing import Any

import torch
from torch import Tensor, nn

MIN_ELEMENTS_FOR_NCHW = 2**21  # in one sample's input


class NchwGradConv2d(nn.Conv2d):
    """A zero-padded `nn.Conv2d` with a faster backward pass for large inputs on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if _should_use_nchw(x):
            return _NchwGradConvolution.apply(x, self.weight, self.bias, self)
        return super().forward(x)


class NchwGradConvTranspose2d(nn.ConvTranspose2d):
    """An `nn.ConvTranspose2d` with a faster backward pass for large inputs on a CPU."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if _should_use_nchw(x):
            return _NchwGradConvolution.apply(x, self.weight, self.bias, self)
        return super().forward(x)


def _should_use_nchw(x: Tensor) -> bool:
    is_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return x.is_cpu and x.requires_grad and is_fp32 and x[0].numel() >= MIN_ELEMENTS_FOR_NCHW


class _NchwGradConvolution(torch.autograd.Function):
    """A zero-padded convolution that converts to NCHW for the weight gradient only."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, conv: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.conv_args = (conv.stride, conv.padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups)
        return torch.convolution(x, weight, bias, *ctx.conv_args)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        convolution_backward = torch.ops.aten.convolution_backward
        tensors = (grad_output, *ctx.saved_tensors)
        grad_input, _, _ = convolution_backward(*tensors, None, *ctx.conv_args, [True, False, False])
        nchw_tensors = [tensor.contiguous() for tensor in tensors]
        _, grad_weight, _ = convolution_backward(*nchw_tensors, None, *ctx.conv_args, [False, True, False])
        grad_bias = grad_output.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        return grad_input, grad_weight, grad_bias, None
