import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from lightning_modules.inference.acceleration import convolution, winograd
from lightning_modules.inference.acceleration.convolution import FastConvolutionMode


@pytest.mark.parametrize("function", [F.conv2d, F.conv_transpose2d])
@given(
    size=st.tuples(st.integers(1, 3), st.integers(7, 30), st.integers(7, 30)),
    kernel=st.sampled_from([(2, 1), (3, 1), (3, 2), (4, 2), (6, 2), (7, 1)]),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    out_channels=st.sampled_from([3, 6]),
    tiles_per_chunk=st.sampled_from([1, 9, 256]),
)
def test_fast_convolution_mode_matches_float64(function, size, kernel, padding, out_channels, tiles_per_chunk):
    generator = torch.Generator().manual_seed(0)
    kernel_size, stride = kernel
    channels = (out_channels, 5) if function is F.conv2d else (5, out_channels)
    shapes = [(size[0], 5, *size[1:]), (*channels, kernel_size, kernel_size), (out_channels,)]
    tensors = [torch.randn(shape, generator=generator) for shape in shapes]
    expected = function(*(tensor.double() for tensor in tensors), stride, padding)
    with pytest.MonkeyPatch.context() as patch, FastConvolutionMode():
        patch.setattr(convolution, "MIN_CHANNELS", 1)
        patch.setattr(convolution, "MIN_TILE_COUNT", 0)
        patch.setattr(winograd, "TILES_PER_CHUNK", tiles_per_chunk)
        actual = function(*tensors, stride=stride, padding=padding)
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=2e-4)


def test_fast_convolution_mode_needs_a_quarter_of_the_multiplications():
    x = torch.randn(1, 64, 32, 32)
    layer = torch.nn.Conv2d(64, 64, 3, padding=1).requires_grad_(False)
    with FlopCounterMode(display=False) as direct:
        expected = layer(x)
    with FlopCounterMode(display=False) as fast, FastConvolutionMode():
        actual = layer(x)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)
    assert fast.get_total_flops() * 4 == direct.get_total_flops()


def test_fast_convolution_mode_keeps_each_layers_own_kernel():
    x = torch.randn(1, 64, 32, 32)
    layers = torch.nn.Sequential(*(torch.nn.Conv2d(64, 64, 3, padding=1) for _ in range(2))).requires_grad_(False)
    with FastConvolutionMode():
        actual = layers(layers(x))
    torch.testing.assert_close(actual, layers(layers(x)), rtol=0, atol=1e-4)


@pytest.mark.parametrize("options", [{"dilation": 2}, {"groups": 2}, {"padding": "same"}, {"stride": (1, 2)}])
def test_fast_convolution_mode_leaves_other_convolutions_unchanged(options):
    x = torch.randn(1, 128, 32, 32)
    layer = torch.nn.Conv2d(128, 128, 3, **options).requires_grad_(False)
    with FastConvolutionMode():
        actual = layer(x)
    assert torch.equal(actual, layer(x))
