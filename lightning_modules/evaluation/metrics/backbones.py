"""The pretrained networks for FID, KID, DIPD and diversity. All take (batch, 3, H, W) images in [−1, 1]."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torchmetrics.image.fid import NoTrainInceptionV3

from datamodules.batches import to_pixels
from datamodules.utils.errors import summarize_error
from lightning_modules.evaluation.metrics.image import resize_images
from lightning_modules.evaluation.options import STANDARD_INCEPTION, Evaluation
from networks.layers.normalization import instance_norm
from networks.pretrained.loading import ImageNetInput, load_pretrained
from networks.pretrained.vgg import CONV5_3, VGGFeatures
from networks.pretrained.weight_files import PublishedFile, WeightsError, reserialize_weights, verify_sha256

INCEPTION_WEIGHTS = PublishedFile(
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth",
    "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
)
VGG_IMAGE_SIZE = 224
LPIPS_LAYERS = (3, 8, 15, 22, 29)  # the index of the last ReLU at each of VGG16's resolutions


class StandardInception(nn.Module):
    """The Inception network of published FID scores. It returns (batch, 2048) features."""

    def __init__(self, weights_file: str | None) -> None:
        super().__init__()
        try:
            path = Path(weights_file) if weights_file else INCEPTION_WEIGHTS.fetch_verified()
            if path.name == INCEPTION_WEIGHTS.name:  # with this file name, the scores get the standard names
                verify_sha256(path, INCEPTION_WEIGHTS.sha256)
            weights: Any = reserialize_weights(path)
            self.network = NoTrainInceptionV3("inception-v3-compat", ["2048"], weights, antialias=False)
        except (OSError, RuntimeError, TypeError) as error:
            raise WeightsError(
                f"The standard Inception weights could not be loaded: {summarize_error(error)}\n"
                "Run `prepare` on a node with network access, or set --evaluation.backbone_weights to a copy of "
                f"{INCEPTION_WEIGHTS.url}, or choose a timm model with --evaluation.backbone."
            ) from error

    def forward(self, images: Tensor) -> Tensor:
        return self.network(to_pixels(images).movedim(-1, 1))


class TimmFeatures(nn.Module):
    """A timm model without its classifier. It returns the pooled (batch, features) features."""

    def __init__(self, name: str, weights_file: str | None, image_size: int | None) -> None:
        super().__init__()
        self.network = load_pretrained(name, weights_file, num_classes=0)
        config: Any = self.network.pretrained_cfg
        self.normalize = ImageNetInput(config["mean"], config["std"])
        self.image_size: int = image_size or config["input_size"][-1]
        if set_input_size := getattr(self.network, "set_input_size", None):  # resizes a ViT's position embedding
            set_input_size(img_size=(self.image_size, self.image_size))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.normalize(resize_images(images, self.image_size)))


class DipdFeatures(nn.Module):
    """The features of FUNIT's domain-invariant perceptual distance (DIPD): (batch, 512, image_size/16, image_size/16).

    They are VGG16's conv5_3 with instance normalization, which removes the animal's class and keeps its pose.
    """

    def __init__(self, options: Evaluation) -> None:
        super().__init__()
        self.vgg = VGGFeatures(CONV5_3, options.vgg_weights)
        self.image_size = options.backbone_size or VGG_IMAGE_SIZE

    def forward(self, images: Tensor) -> Tensor:
        return instance_norm(self.vgg(resize_images(images, self.image_size)))


class PerceptualDistance(nn.Module):
    """LPIPS on VGG16 with uniform instead of learned channel weights, which the LPIPS paper calls the baseline."""

    def __init__(self, options: Evaluation) -> None:
        super().__init__()
        self.vgg = VGGFeatures(LPIPS_LAYERS[-1], options.vgg_weights)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the (batch,) distances between corresponding images of two batches."""
        features = torch.cat([first, second])
        distances = []
        for index, layer in enumerate(self.vgg.layers, -1):  # the first layer is the input normalization
            features = layer(features)
            if index in LPIPS_LAYERS:
                first_features, second_features = normalize(features).chunk(2)
                distances.append((first_features - second_features).square().sum(1).mean((1, 2)))
        return torch.stack(distances).sum(0)


def load_backbone(options: Evaluation) -> nn.Module | None:
    """Return the feature extractor for FID and KID, or None if `options.backbone` is None."""
    if options.backbone is None:
        return None
    if options.backbone == STANDARD_INCEPTION:
        return StandardInception(options.backbone_weights)
    return TimmFeatures(options.backbone, options.backbone_weights, options.backbone_size)


def load_dipd_features(options: Evaluation) -> nn.Module | None:
    """Return the network for DIPD, or None if `options.backbone` is None."""
    return DipdFeatures(options) if options.backbone else None


def load_perceptual_distance(options: Evaluation) -> nn.Module | None:
    """Return the network for diversity, or None if `options.backbone` is None."""
    return PerceptualDistance(options) if options.backbone else None


def get_backbone_suffix(options: Evaluation) -> str:
    """Return the suffix of the FID and KID score names: empty only where they are comparable with published scores."""
    if options.backbone_weights and Path(options.backbone_weights).name != INCEPTION_WEIGHTS.name:
        return f"_{options.backbone}_{Path(options.backbone_weights).stem}"
    return "" if options.backbone in (None, STANDARD_INCEPTION) else f"_{options.backbone}"
