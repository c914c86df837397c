"""Weight initialization."""

from collections.abc import Callable

from torch import Tensor, nn


def initialize_weights(network: nn.Module, initializer: Callable[[Tensor], Tensor]) -> None:
    """Apply the in-place `initializer` to every convolution's and linear layer's weight, and zero their biases."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            initializer(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def init_dcgan_normal(weight: Tensor) -> Tensor:
    """Fill `weight` in place from DCGAN's normal distribution, with a standard deviation of 0.02."""
    return nn.init.normal_(weight, std=0.02)


def init_near_zero(weight: Tensor) -> Tensor:
    """Fill `weight` in place with small values, so that a layer that predicts a residual starts near 0."""
    return nn.init.normal_(weight, std=0.003)
