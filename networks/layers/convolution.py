"""The channels-last convolution layer, and factories for its common configurations."""

from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from networks.layers.nchw_weight_gradient import NchwGradConv2d
from networks.layers.padding import pad_edges
from networks.layers.width_folding import convolve_folded, should_fold_width


class Conv2d(nn.Conv2d):
    """An `nn.Conv2d` that preserves a channels-last layout in every padding mode, and folds the width if faster."""

    padding: tuple[int, int]

    def forward(self, x: Tensor) -> Tensor:
        use_folding = should_fold_width(self, x)
        row_padding, column_padding = self.padding
        if self.padding_mode != "zeros":
            x = pad_edges(x, row_padding, column_padding, self.padding_mode)
            row_padding = 0
            column_padding = 0
        if not use_folding:
            return self.convolve_input(x, self.weight, self.bias, (row_padding, column_padding))
        if column_padding:
            x = F.pad(x, (column_padding, column_padding))
        x = convolve_folded(x, self.weight, partial(self.convolve_input, bias=None, zero_padding=(row_padding, 0)))
        if self.bias is None:
            return x
        return x + self.bias[:, None, None].to(x.dtype)

    def convolve_input(self, x: Tensor, weight: Tensor, bias: Tensor | None, zero_padding: tuple[int, int]) -> Tensor:
        """Run the convolution itself, after any reflection padding and folding. Subclasses override this."""
        return F.conv2d(x, weight, bias, self.stride, zero_padding)


class _ZeroPaddedConv2d(NchwGradConv2d, Conv2d):
    """Combines the CPU optimization of `NchwGradConv2d` with the GPU optimization of `Conv2d`."""


def build_zero_padded_conv(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Conv2d:
    """Build a zero-padded convolution without bias, whose output size is the input size divided by `stride`."""
    padding = (kernel_size - 1) // 2
    return _ZeroPaddedConv2d(in_channels, out_channels, kernel_size, stride, padding=padding, bias=False)


def build_reflection_padded_conv(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, conv_class: type[Conv2d] = Conv2d
) -> Conv2d:
    """Build a reflection-padded convolution with bias, whose output size is the input size divided by `stride`."""
    padding = (kernel_size - 1) // 2
    return conv_class(in_channels, out_channels, kernel_size, stride, padding=padding, padding_mode="reflect")
