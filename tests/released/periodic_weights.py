"""Stand-ins for pretrained weights. Their values are periodic, so a checkpoint that embeds them compresses well."""

import math

import timm
import torch
from safetensors.torch import save_file
from torchvision.models import vgg

PERIOD = 61


def fill_periodically(state):
    """Return `state` with periodic convolution weights of Kaiming scale, zero biases and unit normalization."""
    pattern = torch.tensor([(index**3 * 7 + index * 3) % PERIOD for index in range(PERIOD)]).float()
    pattern = (pattern - PERIOD // 2) / 16
    filled = {}
    for name, tensor in state.items():
        if tensor.ndim > 1:
            scale = 2 ** -math.ceil(math.log2(tensor[0].numel()) / 2)
            filled[name] = scale * pattern[torch.arange(tensor.numel()) % PERIOD].view(tensor.shape)
        else:
            filled[name] = torch.full(tensor.shape, int(name.endswith(("weight", "running_var"))), dtype=tensor.dtype)
    return filled


def write_weights(directory):
    directory.mkdir(exist_ok=True)
    with torch.device("meta"):
        efficientnet = timm.create_model("efficientnet_b0").state_dict()
        vgg16 = vgg.make_layers(vgg.cfgs["D"]).state_dict(prefix="features.")
    save_file(fill_periodically(efficientnet), directory / "efficientnet.safetensors")
    save_file(fill_periodically(vgg16), directory / "vgg16.safetensors")
