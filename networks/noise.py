"""Counter-based noise: a pure function of a seed, generated on the device that uses it.

The values are the same on every device and in every execution mode, so a traced loss function may call these.
"""

import math

import torch
from torch import Tensor

UINT32_MASK = 2**32 - 1


def normal_noise(seeds: Tensor, purpose: int, like: Tensor) -> Tensor:
    """Generate standard normal noise.

    Args:
        seeds: One 32-bit seed for each sample, (batch,), int64.
        purpose: A stream index. Different values give independent noise from the same seeds.
        like: A tensor of shape (batch, channels, …), which gives the shape.

    Returns:
        Noise with the shape of `like`, channels-last, in fp32 or, if `like` is, in fp64.
    """
    bits = _generate_bits(seeds, purpose, like[0].numel())
    angle_bits = _hash_uint32(bits)
    dtype = torch.promote_types(like.dtype, torch.float32)
    radius_sample = _to_unit_interval(bits, dtype)
    angle_sample = _to_unit_interval(angle_bits, dtype)
    noise = (-2 * radius_sample.log()).sqrt() * (2 * math.pi * angle_sample).cos()  # the Box–Muller transform
    return noise.view(like.movedim(1, -1).shape).movedim(-1, 1)


def generate_uniform_noise(seeds: Tensor, purpose: int, count: int) -> Tensor:
    """Generate fp32 noise of shape (batch, count), uniform in (0, 1). See `normal_noise` for the other arguments."""
    return _to_unit_interval(_generate_bits(seeds, purpose, count), torch.float32)


def _generate_bits(seeds: Tensor, purpose: int, count: int) -> Tensor:
    """Return (batch, count) pseudorandom 32-bit integers."""
    keys = _hash_uint32((_hash_uint32(seeds) + purpose) & UINT32_MASK)[:, None]
    counters = torch.arange(count, device=seeds.device)
    return _hash_uint32((_hash_uint32(counters ^ keys) + keys) & UINT32_MASK)


def _to_unit_interval(bits: Tensor, dtype: torch.dtype) -> Tensor:
    """Map 32-bit integers to floats in (0, 1) that are never exactly 0, 1/2 or 1."""
    return ((bits >> 9).to(dtype) + 0.5) / 2**23


def _hash_uint32(x: Tensor) -> Tensor:
    """Apply a 32-bit hash from Wellons's hash prospector, whose products fit in int64."""
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & UINT32_MASK
    x = ((x ^ (x >> 15)) * 0x735A2D97) & UINT32_MASK
    return x ^ (x >> 15)
