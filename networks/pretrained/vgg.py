"""VGG16's frozen ImageNet features."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models import vgg

from networks.layers.precision import to_full_precision
from networks.pretrained.loading import (
    HUB_FILES,
    ImageNetInput,
    freeze_as_buffers,
    read_state_dict,
    wrap_weight_loading,
)
from networks.pretrained.weight_files import verify_hub_file

VGG16 = "vgg16.tv_in1k"
# Layer indices in torchvision's and timm's `features`
RELU4_1 = 18
CONV5_3 = 28


class VGGFeatures(nn.Module):
    """VGG16 up to one layer. The weights are frozen, and excluded from the state_dict.

    Args:
        last_layer: Index of the layer whose output is returned.
        file: A local weights file. By default, the published weights are downloaded and verified.

    Raises:
        WeightsError: If the weights are unavailable, corrupt or for another model.
    """

    def __init__(self, last_layer: int = RELU4_1, file: str | None = None) -> None:
        super().__init__()
        from huggingface_hub import hf_hub_download

        with wrap_weight_loading(VGG16, file):
            # Only the convolutional layers are built: the classifier has nine tenths of the weights.
            with torch.device("meta"):  # skips a random initialization that would be overwritten
                layers = vgg.make_layers(vgg.cfgs["D"])[: last_layer + 1]
            layers.to_empty(device="cpu")
            if file:
                path = Path(file)
            else:
                path = Path(hf_hub_download(f"timm/{VGG16}", HUB_FILES[0]))
                verify_hub_file(f"timm/{VGG16}", path)
            state_dict = read_state_dict(path)
            layers.load_state_dict({name: state_dict[f"features.{name}"] for name in layers.state_dict()})
        self.layers = nn.Sequential(ImageNetInput(), *layers)
        freeze_as_buffers(self, persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        """Map (batch, 3, H, W) images in [−1, 1] to (batch, channels, h, w) features in full precision."""
        return to_full_precision(self.layers(image))
