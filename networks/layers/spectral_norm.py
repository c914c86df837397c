"""Spectral normalization."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm


class SpectralConv2d(nn.Module):
    """A zero-padded convolution whose weight is divided by its largest singular value."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int, bias: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=(kernel_size - 1) // 2, bias=bias)
        spectral_norm(self.conv)

    def forward(self, x: Tensor) -> Tensor:
        # Reading the weight runs the power iteration, which updates a running estimate and so needs fp32.
        with torch.autocast(x.device.type, enabled=False):
            weight = self.conv.weight
        return F.conv2d(x, weight, self.conv.bias, self.conv.stride, self.conv.padding)
