"""EfficientNet-B0's frozen ImageNet features, which the variants use to discriminate and to match images."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from networks.layers.precision import to_full_precision
from networks.pretrained.loading import ImageNetInput, freeze_as_buffers, load_pretrained

EFFICIENTNET = "efficientnet_b0.ra_in1k"
FEATURE_CHANNELS = (24, 40, 112, 1280)  # at strides 4, 8, 16 and 32
STAGE_BOUNDARIES = (0, 2, 3, 5, 7)  # indices in timm's `blocks`


class FrozenFeatures(nn.Module):
    """EfficientNet-B0's feature maps. Those of the first three levels have about unit variance in each channel.

    The weights are NaN until `load_weights` or a checkpoint sets them, so that random ones cannot be used by mistake.

    Args:
        level_count: Number of feature maps to compute, from 1 to 4.
        persistent: Whether the weights are in the state_dict. They must be if inference needs them.
    """

    def __init__(self, level_count: int, persistent: bool) -> None:
        super().__init__()
        import timm  # slow to import

        self.level_count = level_count
        self.levels = list(range(level_count))
        self.channels = list(FEATURE_CHANNELS[:level_count])
        with torch.random.fork_rng(devices=[]):
            self.stages = _build_stages(timm.create_model(EFFICIENTNET).eval(), level_count)
        for weight in self.parameters():
            nn.init.constant_(weight, math.nan)
        freeze_as_buffers(self, persistent)
        self._has_weights = False

    def load_weights(self, file: str | None) -> None:
        """Load the ImageNet weights from `file`, or from the Hugging Face hub if it is None. Later calls do nothing.

        Raises:
            WeightsError: If the weights are unavailable or corrupt.
        """
        if self._has_weights:
            return
        pretrained_stages = _build_stages(load_pretrained(EFFICIENTNET, file), self.level_count)
        for name, weight in pretrained_stages.named_parameters():
            self.stages.get_buffer(name).copy_(weight.detach())
        self._has_weights = True

    def forward(self, image: Tensor) -> list[Tensor]:
        """Map (batch, 3, H, W) images in [−1, 1] to one (batch, FEATURE_CHANNELS[level], h, w) map for each level."""
        feature_maps = []
        x = image
        for stage in self.stages:
            x, standardized = stage(x)
            feature_maps.append(standardized)
        return feature_maps


def compute_embedding(last_feature_map: Tensor) -> Tensor:
    """Pool EfficientNet's last feature map to an L2-normalized semantic embedding, (batch, channels)."""
    return F.normalize(to_full_precision(last_feature_map).mean((2, 3)))


class _Stage(nn.Module):
    """Returns its layers' output, and a standardized copy.

    The statistics need no data. The output is a sum of BatchNorm outputs, `output_norms`, one for each residual block,
    so its mean and variance follow from their biases and weights.
    """

    def __init__(self, layers: list[nn.Module], output_norms: list[nn.BatchNorm2d]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        mean = sum((norm.bias for norm in output_norms), torch.zeros(1))
        base_variance = torch.tensor([1e-3 if output_norms else 1.0])
        variance = sum((norm.weight.square() for norm in output_norms), base_variance)
        self.mean = nn.Parameter(mean[:, None, None])
        self.gain = nn.Parameter(variance.rsqrt()[:, None, None])

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.layers(x)
        return x, (x - self.mean.to(x.dtype)) * self.gain.to(x.dtype)


class _StridedDepthwiseConv2d(nn.Conv2d):
    """Runs in fp32 on a CPU if it needs a gradient, because its backward pass there is forty times slower in bf16."""

    def __init__(self, conv: Any) -> None:
        conv_args = (conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding)
        super().__init__(*conv_args, groups=conv.groups, device="meta")
        self.weight = conv.weight
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.requires_grad):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(to_full_precision(x)).to(x.dtype)


@torch.no_grad()
def _build_stages(model: Any, level_count: int) -> nn.ModuleList:
    """Split timm's `model`, which is modified in place, into its first `level_count` stages."""
    output_norms = [[block.bn3 for block in model.blocks[end - 1]] for end in STAGE_BOUNDARIES[1:-1]]
    output_norms.append([])  # the last level is not standardized
    _fuse_batch_norms(model)
    for first_block, *_ in model.blocks:
        if first_block.conv_dw.stride != (1, 1):
            first_block.conv_dw = _StridedDepthwiseConv2d(first_block.conv_dw)
    layers = [list(model.blocks[start:end]) for start, end in pairwise(STAGE_BOUNDARIES)]
    layers[0] = [ImageNetInput(), model.conv_stem, model.bn1, *layers[0]]
    layers[-1] += [model.conv_head, model.bn2]
    return nn.ModuleList(map(_Stage, layers[:level_count], output_norms))


def _fuse_batch_norms(model: nn.Module) -> None:
    """Fuse each frozen BatchNorm into the convolution before it, and keep only its activation."""
    for parent in list(model.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                assert norm.running_mean is not None
                assert norm.running_var is not None
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                )
                setattr(parent, name, nn.SiLU() if isinstance(norm.act, nn.SiLU) else nn.Identity())
