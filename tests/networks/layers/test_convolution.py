"""Each optimized convolution, against the values and derivatives of PyTorch's."""

import pytest
import torch
from torch import nn

from networks.layers import convolution, nchw_weight_gradient
from networks.layers.convolution import Conv2d
from networks.layers.double_backward import DoubleBackwardConv2d
from networks.layers.nchw_weight_gradient import NchwGradConv2d, NchwGradConvTranspose2d


def compute_derivatives(layer, x):
    """Return the output, the input gradient, and the gradients of a gradient penalty."""
    output = layer(x)
    (input_gradient,) = torch.autograd.grad(output.tanh().sum(), x, create_graph=True)
    penalty_gradients = torch.autograd.grad(input_gradient.square().sum(), [x, *layer.parameters()])
    return output, input_gradient, penalty_gradients


def assert_matches_pytorch(conv_class, x, *args, **kwargs):
    layer = conv_class(*args, **kwargs).double()
    reference = nn.Conv2d(*args, **kwargs).double()
    reference.load_state_dict(layer.state_dict())
    torch.testing.assert_close(compute_derivatives(layer, x), compute_derivatives(reference, x))


@pytest.mark.parametrize(
    ("kernel_size", "stride", "mode", "input_size"), [(4, 2, "zeros", 8), (4, 2, "zeros", 9), (3, 1, "reflect", 8)]
)
def test_double_backward_conv_matches_pytorch(kernel_size, stride, mode, input_size):
    x = torch.randn(2, 2, input_size, input_size, dtype=torch.float64, requires_grad=True)
    assert_matches_pytorch(DoubleBackwardConv2d, x, 2, 3, kernel_size, stride, padding=1, padding_mode=mode)


@pytest.mark.parametrize("conv_class", [Conv2d, DoubleBackwardConv2d])
@pytest.mark.parametrize(("in_channels", "out_channels", "mode"), [(3, 5, "reflect"), (5, 3, "zeros")])
def test_width_folding_matches_pytorch(conv_class, in_channels, out_channels, mode, monkeypatch):
    monkeypatch.setattr(convolution, "should_fold_width", lambda *_: True)
    x = torch.randn(2, in_channels, 5, 16, dtype=torch.float64, requires_grad=True)
    assert_matches_pytorch(conv_class, x, in_channels, out_channels, 7, padding=3, padding_mode=mode)


@pytest.mark.parametrize("conv_class", [NchwGradConv2d, NchwGradConvTranspose2d])
@pytest.mark.parametrize("bias", [False, True])
def test_nchw_weight_gradient_matches_pytorch(conv_class, bias, monkeypatch):
    layer = conv_class(2, 3, 4, 2, 1, bias=bias).to(memory_format=torch.channels_last)
    x = torch.randn(2, 2, 6, 8).to(memory_format=torch.channels_last).requires_grad_()
    expected = layer(x)  # below the size threshold, so PyTorch's own convolution
    monkeypatch.setattr(nchw_weight_gradient, "MIN_ELEMENTS_FOR_NCHW", 0)
    actual = layer(x)
    assert type(actual.grad_fn) is not type(expected.grad_fn)
    torch.testing.assert_close(actual, expected)
    inputs = [x, *layer.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(actual.sin().sum(), inputs), torch.autograd.grad(expected.sin().sum(), inputs)
    )
