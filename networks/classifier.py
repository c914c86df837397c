"""A small CNN classifier that trains from scratch in seconds."""

import math
from itertools import pairwise

from torch import nn

CHANNELS = (3, 16, 32, 64, 128)
# The head gets a 2×2 map instead of a global mean, because position matters: bangs are hair on the forehead.
POOLED_SIZE = 2


def build_cnn_classifier(output_count: int, image_size: int) -> nn.Sequential:
    """Build a network that maps (batch, 3, image_size, image_size) images to (batch, output_count) logits."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(CHANNELS):
        layers += [nn.Conv2d(in_channels, out_channels, 3, 2, 1, bias=False), nn.BatchNorm2d(out_channels), nn.ReLU()]
    feature_size = math.ceil(image_size / 2 ** (len(CHANNELS) - 1))
    pool_window = math.ceil(feature_size / POOLED_SIZE)
    pooled_size = math.ceil(feature_size / pool_window)
    pool = nn.AvgPool2d(pool_window, ceil_mode=True)  # adaptive pooling has no deterministic backward pass on a GPU
    return nn.Sequential(*layers, pool, nn.Flatten(), nn.Linear(CHANNELS[-1] * pooled_size**2, output_count))
