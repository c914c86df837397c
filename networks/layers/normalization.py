"""Instance normalization that preserves the channels-last layout."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.layers.precision import to_full_precision


def instance_norm(x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Normalize each channel of each sample to mean 0 and variance 1, then scale and shift it.

    `F.instance_norm` copies to NCHW and back. Each device avoids those copies in its own way.

    Args:
        x: Feature maps, (batch, channels, H, W).
        scale: (channels,), or (batch, channels) for adaptive instance normalization (AdaIN).
        shift: Of the same shape as `scale`. Give both or neither.
        eps: Added to the variance.

    Returns:
        A tensor with the shape and dtype of `x`. Without `scale`, a GPU's backward pass reads it, so no in-place
        operation may follow.
    """
    if scale is not None and shift is not None and scale.ndim == 2:
        return torch.addcmul(shift[..., None, None], instance_norm(x, eps=eps), scale[..., None, None]).to(x.dtype)
    if x.is_cuda:  # elementwise operations and reductions, which the compiler fuses
        normalized, _ = _Standardize.apply(to_full_precision(x), eps)
        if scale is not None and shift is not None:
            normalized = torch.addcmul(shift[:, None, None], normalized, scale[:, None, None])
        return normalized.to(x.dtype)
    if torch.compiler.is_exporting():  # supports a dynamic batch size
        return F.group_norm(x, x.shape[1], scale, shift, eps)
    # On a CPU, group norm with one channel per group is not vectorized, and takes up to twenty times as long.
    samples = [torch.batch_norm(sample, scale, shift, None, None, True, 0.0, eps, False) for sample in x.split(1)]
    return samples[0] if len(x) == 1 else torch.cat(samples)


class _Standardize(torch.autograd.Function):
    """Returns the standardized input and its inverse standard deviation.

    The backward pass reduces over each feature map once, where autograd's would three times. It supports double
    backward.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        variance, mean = torch.var_mean(x, dim=(2, 3), correction=0, keepdim=True)
        inverse_std = torch.rsqrt(variance + eps)
        normalized = (x - mean) * inverse_std
        ctx.save_for_backward(normalized, inverse_std)
        return normalized, inverse_std

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor, grad_inverse_std: Tensor) -> tuple[Tensor, None]:
        normalized, inverse_std = ctx.saved_tensors
        product = normalized * grad_output
        grad_mean = grad_output.mean((2, 3), keepdim=True)
        projection = product.mean((2, 3), keepdim=True)
        projection = projection + grad_inverse_std * inverse_std / normalized[0, 0].numel()
        # With the operands in this order, the result has the memory layout of `normalized`.
        return (-projection * normalized - grad_mean + grad_output) * inverse_std, None


def freeze_bias[Conv: nn.Conv2d | nn.ConvTranspose2d](conv: Conv) -> Conv:
    """Freeze the bias of a convolution that precedes an instance norm, and return the convolution.

    The norm subtracts the bias again, so its gradient is zero and need not be computed.
    """
    if conv.bias is not None:
        conv.bias.requires_grad_(False)
    return conv


class InstanceNorm(nn.InstanceNorm2d):
    """An `nn.InstanceNorm2d` without running statistics that preserves a channels-last layout on a GPU."""

    def forward(self, x: Tensor) -> Tensor:
        return instance_norm(x, self.weight, self.bias, self.eps)
