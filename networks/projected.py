"""A discriminator on frozen features (after Sauer et al., "Projected GANs Converge Faster", NeurIPS 2021)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from networks.augmentation import augment_images
from networks.layers.precision import to_full_precision
from networks.layers.spectral_norm import SpectralConv2d
from networks.pretrained.efficientnet import EFFICIENTNET, FrozenFeatures
from networks.pretrained.feature_maps import TimmFeatureMaps

LOGIT_GAIN = 4  # spectral norm keeps the hidden activations small, so a classifier without a gain would learn slowly


class DiscriminatorOutput(NamedTuple):
    """The outputs of all heads. There is one head for each level of the backbone."""

    patch_scores: list[Tensor]  # (batch, patches) for each level
    image_scores: Tensor  # (levels, batch)
    logits: Tensor  # (levels, batch, label_count)
    feature_maps: list[Tensor]  # the frozen backbone's (batch, channels, h, w) for each level


class _DiscriminatorHead(nn.Module):
    """Maps one level's feature map to patch scores, an image score and classification logits."""

    def __init__(self, in_channels: int, width: int, level: int, condition_size: int, label_count: int) -> None:
        super().__init__()
        # Every head ends at a stride of at least 16. The last level has so many channels that it gets a 1×1 kernel.
        first = SpectralConv2d(in_channels, width, 3 if level < 3 else 1, stride=2 if level < 2 else 1)
        second = SpectralConv2d(width, width, 3, stride=2 if level < 1 else 1)
        self.layers = nn.Sequential(first, nn.LeakyReLU(0.2), second, nn.LeakyReLU(0.2))
        # The weights of the two linear scores: half for the patches, and half for the whole image.
        self.direction = nn.Parameter(torch.randn(2 * width) / width**0.5)
        self.from_condition = nn.Linear(condition_size, 2 * width, bias=False) if condition_size else None
        self.to_labels = nn.Linear(2 * width, label_count) if label_count else None

    def forward(self, feature_map: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        hidden = to_full_precision(self.layers(feature_map)).flatten(2)
        score_weights = self.direction.expand(len(hidden), -1)
        if self.from_condition is not None:  # Miyato and Koyama's projection discriminator
            score_weights = score_weights + self.from_condition(condition)
        patch_weights, image_weights = score_weights.chunk(2, 1)
        mean_pooled = hidden.mean(2)
        max_pooled = hidden.amax(2)  # a small feature, such as a mustache, barely changes the mean
        if self.to_labels is None:
            logits = mean_pooled[:, :0]
        else:
            logits = self.to_labels(LOGIT_GAIN * torch.cat([mean_pooled, max_pooled], 1))
        patch_scores = (hidden * patch_weights[..., None]).sum(1)
        image_scores = ((mean_pooled + max_pooled) * image_weights).sum(1)
        return patch_scores, image_scores, to_full_precision(logits)


class ProjectedDiscriminator(nn.Module):
    """Small heads on a frozen backbone's feature maps of an augmented image. Only the heads are trained and saved.

    Args:
        width: Hidden channels of each head.
        input_size: Height and width to which an image is resized for the backbone.
        condition_size: Length of the vector that the scores are conditioned on, or 0 for none.
        label_count: Number of classification logits, or 0 for none.
        level_count: Number of the backbone's feature maps that get a head.
        backbone_name: A timm model.
    """

    def __init__(
        self,
        width: int,
        input_size: int,
        condition_size: int = 0,
        label_count: int = 0,
        level_count: int = 3,
        backbone_name: str = EFFICIENTNET,
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.features: FrozenFeatures | TimmFeatureMaps
        if backbone_name == EFFICIENTNET:  # its own class is faster, because it fuses the BatchNorm layers
            self.features = FrozenFeatures(level_count, persistent=False)
        else:
            self.features = TimmFeatureMaps(backbone_name, input_size, level_count)
        self.heads = nn.ModuleList(
            _DiscriminatorHead(channels, width, level, condition_size, label_count)
            for channels, level in zip(self.features.channels, self.features.levels, strict=True)
        )

    def forward(
        self, image: Tensor, seeds: Tensor, purpose: int, condition: Tensor | None = None
    ) -> DiscriminatorOutput:
        """Augment and score a batch of images.

        Args:
            image: (batch, 3, H, W).
            seeds: One 32-bit seed for each image's augmentation, (batch,).
            purpose: A stream index. Different values give independent augmentations from the same seeds.
            condition: (batch, condition_size).
        """
        feature_maps = self.features(augment_images(image, seeds, purpose, self.input_size))
        head_outputs = [head(x, condition) for head, x in zip(self.heads, feature_maps, strict=True)]
        patch_scores, image_scores, logits = zip(*head_outputs, strict=True)
        return DiscriminatorOutput(list(patch_scores), torch.stack(image_scores), torch.stack(logits), feature_maps)
