"""Converting generators saved by junyanz/pytorch-CycleGAN-and-pix2pix."""

import re

import torch

from lightning_modules.conversion.state_dicts import (
    StateDict,
    UnsupportedArchitectureError,
    drop_running_statistics,
    load_in_order,
)
from lightning_modules.cyclegan import CycleGAN

FIRST_CONV_KEY = "model.1.weight"
FIRST_UNET_CONV_KEY = "model.model.0.weight"
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R 601, by which Pillow converts the reference implementation's inputs


def is_cyclegan_generator(state_dict: StateDict) -> bool:
    """Return whether the keys are those of the reference implementation's ResNet or U-Net generator."""
    return FIRST_CONV_KEY in state_dict or FIRST_UNET_CONV_KEY in state_dict


def convert_cyclegan(*state_dicts: StateDict) -> CycleGAN:
    """Build a model of the size of `state_dicts`, and load the weights into its EMA generators.

    Args:
        state_dicts: The generator from A to B, and optionally the one from B to A.

    Raises:
        UnsupportedArchitectureError: If our generator cannot compute the same function.
    """
    for state_dict in state_dicts:
        _check_architecture(state_dict)
    block_count = len({key.split(".")[1] for key in state_dicts[0] if ".conv_block." in key})
    model = CycleGAN(width=len(state_dicts[0][FIRST_CONV_KEY]), blocks=block_count, one_way=len(state_dicts) == 1)
    for generator, state_dict in zip(model.averaged_generator.values(), state_dicts, strict=True):
        load_in_order(generator, _expand_to_rgb(drop_running_statistics(state_dict)).values())
    return model


def _check_architecture(state_dict: StateDict) -> None:
    if FIRST_UNET_CONV_KEY in state_dict:
        raise UnsupportedArchitectureError(
            "is a U-Net (--netG unet_128 or unet_256). Only resnet_6blocks and resnet_9blocks are supported."
        )
    if "model.2.weight" in state_dict:
        # Neither mode is expressible: in train mode, a learned shift precedes each ReLU; in eval mode, nothing is
        # normalized per image.
        raise UnsupportedArchitectureError(
            "uses batch normalization (--norm batch), with a learned scale and shift. Our generator's instance "
            "normalization has neither, so only --norm instance is supported."
        )
    if "model.1.bias" not in state_dict:  # only instance normalization gives the convolutions a bias
        raise UnsupportedArchitectureError("has no normalization (--norm none). Only --norm instance is supported.")
    if any(re.search(r"\.conv_block\.0\.", key) for key in state_dict):  # otherwise, index 0 is a padding layer
        raise UnsupportedArchitectureError("has zero padding in its residual blocks. Only reflection is supported.")
    *_, last_bias = state_dict.values()
    for option, channel_count in {"input_nc": state_dict[FIRST_CONV_KEY].shape[1], "output_nc": len(last_bias)}.items():
        if channel_count not in (1, 3):
            raise UnsupportedArchitectureError(
                f"has --{option} {channel_count}. Only grayscale (1) and RGB (3) images are supported."
            )


def _expand_to_rgb(state_dict: StateDict) -> StateDict:
    """Fold the conversion to grayscale into the first convolution, and repeat a grayscale output in three channels."""
    expanded = dict(state_dict)
    if state_dict[FIRST_CONV_KEY].shape[1] == 1:  # the weights sum to 1, so they also apply to values in [−1, 1]
        expanded[FIRST_CONV_KEY] = state_dict[FIRST_CONV_KEY] * torch.tensor(LUMA_WEIGHTS).view(1, 3, 1, 1)
    for key in list(state_dict)[-2:]:  # the last convolution's weight and bias
        expanded[key] = state_dict[key].expand(3, *state_dict[key].shape[1:])
    return expanded
