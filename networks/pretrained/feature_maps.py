"""The frozen feature maps of any timm model, for a discriminator's heads."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.pretrained.loading import ImageNetInput, freeze_as_buffers, load_pretrained
from networks.pretrained.weight_files import WeightsError, summarize_error

FIRST_STRIDE = 4  # of level 0. Each level doubles it.
LAST_LEVEL = 3


class TimmFeatureMaps(nn.Module):
    """A timm model's deepest feature maps, each normalized over its channels. The weights are not in the state_dict.

    The constructor only infers shapes, so a model that does not train never allocates or downloads the weights.

    Args:
        name: The timm model's name.
        input_size: Height and width of the images.
        level_count: The most feature maps to return.

    Attributes:
        channels: The channels of each feature map.
        levels: The nearest level of each feature map's stride, from 0 (stride 4) to LAST_LEVEL (stride 32).

    Raises:
        WeightsError: If timm has no such pretrained model, or it gives no feature maps at `input_size`.
    """

    def __init__(self, name: str, input_size: int, level_count: int) -> None:
        super().__init__()
        import timm  # slow to import

        # The name may come from a checkpoint. A registered one has no prefix that selects a repository or a directory.
        if name not in timm.list_pretrained() + timm.list_models(pretrained=True, include_tags=False):
            raise WeightsError(f"{name} is not a pretrained timm model. timm.list_pretrained() returns their names.")
        config = timm.get_pretrained_cfg(name)
        self.name = name
        self.level_count = level_count
        self.normalize = ImageNetInput(config.mean, config.std)
        self.network: nn.Module | None = None
        self._model_options = {"img_size": input_size} if config.fixed_input_size else {}
        try:
            with torch.random.fork_rng(devices=[]), torch.device("meta"):
                network = timm.create_model(name, features_only=True, **self._model_options).eval()
                feature_maps = self._extract_feature_maps(network, torch.empty(1, 3, input_size, input_size))
        except Exception as error:  # timm raises RuntimeError, AssertionError and others
            raise WeightsError(
                f"{name} gives no feature maps for {input_size}×{input_size} images: {summarize_error(error)}\n"
                f"It was trained at model.feature_discriminator_size={config.input_size[-1]}."
            ) from error
        self.channels = [feature_map.shape[1] for feature_map in feature_maps]
        strides = [input_size / feature_map.shape[2] for feature_map in feature_maps]
        self.levels = [min(max(round(math.log2(stride / FIRST_STRIDE)), 0), LAST_LEVEL) for stride in strides]

    def load_weights(self, file: str | None) -> None:
        """Load the pretrained weights from `file`, or from the Hugging Face hub if it is None.

        Raises:
            WeightsError: If the weights are unavailable, corrupt or for another model.
        """
        from timm.layers import freeze_batch_norm_2d

        if file:  # timm loads some feature extractors with strict=False, which would accept any file
            load_pretrained(self.name, file, **self._model_options)
        # Frozen BatchNorm has its own class, so that a Trainer's sync_batchnorm does not convert it.
        network = freeze_batch_norm_2d(load_pretrained(self.name, file, features_only=True, **self._model_options))
        freeze_as_buffers(network, persistent=False)
        self.network = network.eval().to(self.normalize.mean)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Map (batch, 3, H, W) images in [−1, 1] to one (batch, channels, h, w) map for each of `levels`."""
        assert self.network is not None, "Call load_frozen_networks first, as a Trainer does."
        return self._extract_feature_maps(self.network, self.normalize(image))

    def _extract_feature_maps(self, network: Any, image: Tensor) -> list[Tensor]:
        channel_axis = -1 if getattr(network, "output_fmt", None) == "NHWC" else 1
        channels_last = [x.movedim(channel_axis, -1) for x in network(image)[-self.level_count :]]
        return [F.layer_norm(x, x.shape[-1:]).movedim(-1, 1) for x in channels_last]
