"""Normalization layers whose statistics describe a whole image, although they see only one tile of it at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from itertools import cycle

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.funit import AdaptiveResidual
from networks.layers.precision import to_full_precision
from networks.unit import LayerNormUpsampler

EPSILON = 1e-5  # of the layers that have no attribute for it
Moments = tuple[Tensor, Tensor]  # the mean and the variance of each channel, each (channels,)


class SharedStatistics:
    """The moments of every normalization layer's input, in the order of the calls in one forward pass."""

    def __init__(self) -> None:
        self._recorded: list[Moments] = []
        self._replayed: Iterator[Moments] | None = None
        self._patch_weights: Tensor | None = None

    @contextmanager
    def record_moments(self, patch_weights: Tensor) -> Iterator[None]:
        """Pool the moments over the batch of the block's forward pass. Later passes reuse them, until cleared.

        Args:
            patch_weights: The fraction of the image that each sample of the batch represents, (batch,).
        """
        self._recorded = []
        self._patch_weights = patch_weights
        try:
            yield
        finally:
            self._patch_weights = None
        self._replayed = cycle(self._recorded)

    def clear_moments(self) -> None:
        """Normalize each sample by its own moments again."""
        self._replayed = None

    @property
    def is_active(self) -> bool:
        """Whether moments are being recorded or reused."""
        return self._patch_weights is not None or self._replayed is not None

    def get_moments(self, x: Tensor, group_count: int) -> Moments:
        """Return the shared moments for `x`, (batch, channels, H, W). They are equal within a group of channels."""
        if self._patch_weights is None:
            assert self._replayed
            return next(self._replayed)
        x = to_full_precision(x)
        weights = self._patch_weights.to(x)[:, None, None]
        means = x.mean((2, 3), keepdim=True)
        variances = torch.stack([(sample - mean).square_().mean((1, 2)) for sample, mean in zip(x, means, strict=True)])
        means = means.view(len(x), group_count, -1)
        mean = (weights * means).sum(0).mean(1, keepdim=True)
        variance = (weights * (variances.view_as(means) + (means - mean).square())).sum(0).mean(1, keepdim=True)
        self._recorded.append((mean.expand_as(means[0]).flatten(), variance.expand_as(means[0]).flatten()))
        return self._recorded[-1]


class _SharedNorm(nn.Module):
    def __init__(self, layer: nn.InstanceNorm2d | nn.GroupNorm, statistics: SharedStatistics) -> None:
        super().__init__()
        self.layer = layer
        self.statistics = statistics

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        if not self.statistics.is_active:
            return layer(x)
        mean, variance = self.statistics.get_moments(x, getattr(layer, "num_groups", x.shape[1]))
        return _normalize(x, mean, (variance + layer.eps).sqrt(), layer.weight, layer.bias)


class _SharedAdaptiveResidual(nn.Module):
    def __init__(self, block: AdaptiveResidual, statistics: SharedStatistics) -> None:
        super().__init__()
        self.block = block
        self.statistics = statistics

    def forward(self, x: Tensor, modulation: Tensor) -> Tensor:
        if not self.statistics.is_active:
            return self.block(x, modulation)
        first_shift, first_scale, second_shift, second_scale = modulation.chunk(4, 1)
        hidden = F.relu(self._normalize_features(self.block.first(x), first_scale, first_shift))
        return x + self._normalize_features(self.block.second(hidden), second_scale, second_shift)

    def _normalize_features(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        mean, variance = self.statistics.get_moments(x, x.shape[1])
        return _normalize(x, mean, (variance + EPSILON).sqrt(), scale, shift)


def share_statistics[Module: nn.Module](module: Module, statistics: SharedStatistics) -> Module:
    """Return a copy of `module`, with the same parameters, whose per-sample normalization layers use `statistics`."""
    result = copy(module)
    result._modules = {
        name: None if child is None else _convert_layer(child, statistics) for name, child in module._modules.items()
    }
    return result


def _convert_layer(layer: nn.Module, statistics: SharedStatistics) -> nn.Module:
    if isinstance(layer, nn.GroupNorm) or (isinstance(layer, nn.InstanceNorm2d) and not layer.track_running_stats):
        return _SharedNorm(layer, statistics)
    if isinstance(layer, AdaptiveResidual):
        return _SharedAdaptiveResidual(layer, statistics)
    result = share_statistics(layer, statistics)
    if isinstance(layer, LayerNormUpsampler):

        def normalize_features(x: Tensor, class_code: Tensor | None) -> Tensor:
            if not statistics.is_active:
                return layer.normalize_features(x, class_code)
            mean, variance = statistics.get_moments(x, 1)
            return _normalize(x, mean, variance.sqrt() + EPSILON, layer.scale, layer.shift)

        result.normalize_features = normalize_features  # type: ignore[assignment]
    return result


def _normalize(x: Tensor, mean: Tensor, std: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    """Return (x − mean) / std × scale + shift in one pass. `scale` and `shift` are (channels,) or (batch, channels)."""
    factor = 1 / std if scale is None else scale / std
    offset = -mean * factor if shift is None else shift - mean * factor
    return torch.addcmul(offset[..., None, None], x, factor[..., None, None]).to(x.dtype)
