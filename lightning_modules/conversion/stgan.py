"""Converting an experiment saved by csmliu/STGAN: a directory with setting.txt and TensorFlow's checkpoints/."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.celeba import get_aligned_framing
from datamodules.utils.errors import summarize_error
from datamodules.utils.extras import get_install_command
from lightning_modules.attgan import AttGAN
from lightning_modules.conversion.state_dicts import StateDict
from lightning_modules.errors import RunError
from lightning_modules.stgan import STGAN
from networks.stgan import Generator

VariableReader = Callable[[str], Tensor]  # takes a variable's name in the TensorFlow graph
NORM_VARIABLE_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}
# The discriminator's linear layers, in the order in which the reference implementation builds them
HEAD_LAYER_NAMES = ("critic.0", "critic.2", "classifier.0", "to_attributes")


def convert_stgan(directory: Path) -> tuple[STGAN, dict[str, Any]]:
    """Build an STGAN or AttGAN from the latest checkpoint in an experiment's `directory`.

    Returns:
        The model, including the discriminator that predicts an image's attributes, and the preprocessing of its
        training images.

    Raises:
        RunError: If the settings are malformed or unsupported, the checkpoint is missing, corrupt or does not match
            them, or TensorFlow is not installed.
    """
    settings_path = directory / "setting.txt"
    try:
        settings = json.loads(settings_path.read_bytes())
        model = _build_model(settings)
        # The reference implementation's condition is ours times 2 × thres_int. The factor moves into the weights.
        condition_scale = 2 * float(settings["thres_int"])
        # With use_cropped_img or at 64 px, it crops faces in another way, which setting.txt does not record.
        crop = not settings["use_cropped_img"] and settings["img_size"] != 64
    except (KeyError, TypeError, ValueError) as error:
        raise RunError(f"{settings_path} is not in the format that STGAN's train.py writes: {error!r}") from error
    read_variable = _open_latest_checkpoint(directory / "checkpoints")
    try:
        model.averaged_generator.load_state_dict(_convert_generator(model.generator, read_variable, condition_scale))
        model.discriminator.load_state_dict(_convert_discriminator(model.discriminator, read_variable))
    except RunError:
        raise
    except RuntimeError as error:
        raise RunError(
            f"The checkpoint in {directory} does not match its setting.txt. "
            f"Conversion failed at: {summarize_error(error)}"
        ) from error
    return model, {"crop": crop, "framing": get_aligned_framing(crop) if crop else None}


def _check_settings(settings: dict[str, Any]) -> None:
    """Raise RunError if `settings` describe an architecture that `networks.stgan` does not implement."""
    depth = settings["enc_layers"]
    supported_values = {
        "dec_dim": [settings["enc_dim"]],
        "dec_layers": [depth],
        "dis_layers": [depth],
        "multi_inputs": [0, 1],
        "one_more_conv": [0],
        "label": ["diff", "target"],
    }
    if settings["use_stu"]:
        supported_values |= {
            "stu_layers": [depth - 1],
            "stu_kernel_size": [3],
            "stu_norm": ["none"],
            "stu_state": ["stu", "gru"],
            "stu_inject_layers": [max(settings["stu_inject_layers"], depth - 2)],  # at least depth − 2
        }
    for name, values in supported_values.items():
        if settings[name] not in values:
            raise RunError(
                f"This STGAN was trained with --{name} {settings[name]}, which the converter does not support. "
                f"The value must be {' or '.join(map(str, values))}."
            )


def _build_model(settings: dict[str, Any]) -> STGAN:
    _check_settings(settings)
    has_units = settings["use_stu"]
    model_class = STGAN if has_units else AttGAN
    return model_class(
        settings["atts"],
        image_size=settings["img_size"],
        width=settings["enc_dim"],
        depth=settings["enc_layers"],
        unit=settings["stu_state"] if has_units else "raw",
        unit_width=settings["stu_dim"] if has_units else None,
        skips=settings["shortcut_layers"],
        injections=settings["inject_layers"],
        conditioning="difference" if settings["label"] == "diff" else "target",
        discriminator_width=settings["dis_dim"],
        head_width=settings["dis_fc_dim"],
    )


def _open_latest_checkpoint(directory: Path) -> VariableReader:
    """Return a reader for the variables. The graph, in the .meta file, can contain code and is never opened."""
    index_files = sorted(
        directory.glob("*.index"), key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)]
    )
    if not index_files:
        raise RunError(
            f"{directory} contains no TensorFlow checkpoint (*.index and *.data-*). Unzip the whole download."
        )
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")  # silences the messages about CPU kernels
    try:
        import tensorflow as tf
    except ImportError as error:
        raise RunError(f"STGAN's checkpoints need TensorFlow. Run: {get_install_command('tensorflow')}") from error
    prefix = str(index_files[-1].with_suffix(""))

    def read_variable(name: str) -> Tensor:
        try:
            return torch.from_numpy(tf.train.load_variable(prefix, name))
        except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
            raise RunError(
                f"{prefix} is corrupt, or is not an STGAN checkpoint: the variable {name} cannot be read ({error})."
            ) from error

    return read_variable


def _convert_generator(generator: Generator, read_variable: VariableReader, condition_scale: float) -> StateDict:
    state_dict: StateDict = {}

    def add_upsample(layer_name: str, scope: str) -> None:
        """Split the reference implementation's single transposed convolution over [features, attributes]."""
        weight = _read_kernel(read_variable, scope)
        layer_state = generator.get_submodule(layer_name).state_dict()
        feature_channels = len(layer_state["from_features.weight"])
        state_dict[f"{layer_name}.from_features.weight"] = weight[:feature_channels]
        if len(weight) > feature_channels:
            state_dict[f"{layer_name}.from_attributes.weight"] = condition_scale * weight[feature_channels:]
        if "from_features.bias" in layer_state:
            state_dict[f"{layer_name}.from_features.bias"] = read_variable(f"{scope}/biases")

    def add_fused_conv(layer_name: str, *scopes: str) -> None:
        state_dict[f"{layer_name}.weight"] = torch.cat([_read_kernel(read_variable, scope) for scope in scopes])
        state_dict[f"{layer_name}.bias"] = torch.cat([read_variable(f"{scope}/biases") for scope in scopes])

    for level in range(len(generator.encoder)):
        scope = _format_scope("Genc/Conv", level)
        state_dict[f"encoder.{level}.0.weight"] = _read_kernel(read_variable, scope)
        state_dict |= _read_norm(read_variable, f"{scope}/BatchNorm", generator, f"encoder.{level}.1")
    for level, unit in enumerate(generator.units):
        if unit.state_dict():  # an identity skip connection has no weights
            add_upsample(f"units.{level}.upsample", _format_scope("Gstu/Conv2d_transpose", level))
            reset_scope = _format_scope("Gstu/Conv", 3 * level)
            update_scope = _format_scope("Gstu/Conv", 3 * level + 1)
            add_fused_conv(f"units.{level}.gates", reset_scope, update_scope)
            add_fused_conv(f"units.{level}.candidate", _format_scope("Gstu/Conv", 3 * level + 2))
    for level in range(len(generator.decoder)):
        scope = _format_scope("Gdec/Conv2d_transpose", level)
        add_upsample(f"decoder.{level}", scope)
        state_dict |= _read_norm(read_variable, f"{scope}/BatchNorm", generator, f"decoder_norms.{level}")
    add_upsample("to_image", _format_scope("Gdec/Conv2d_transpose", len(generator.decoder)))
    return state_dict


def _convert_discriminator(discriminator: nn.Module, read_variable: VariableReader) -> StateDict:
    state_dict: StateDict = {}
    layer_count = len(list(discriminator.get_submodule("features").children()))
    for level, conv_index in enumerate(range(0, layer_count, 3)):  # a convolution, a norm and an activation
        scope = _format_scope("D/Conv", level)
        state_dict[f"features.{conv_index}.weight"] = _read_kernel(read_variable, scope)
        state_dict |= _read_norm(read_variable, f"{scope}/InstanceNorm", discriminator, f"features.{conv_index + 1}")
    # Both implementations flatten the feature map in channels-last order, so the input features need no permutation.
    for index, layer_name in enumerate(HEAD_LAYER_NAMES):
        scope = f"{_format_scope('D/flatten_fully_connected', index)}/fully_connected"
        state_dict[f"{layer_name}.weight"] = read_variable(f"{scope}/weights").T
        state_dict[f"{layer_name}.bias"] = read_variable(f"{scope}/biases")
    return state_dict


def _format_scope(name: str, index: int) -> str:
    """Return TensorFlow's scope for the layer at `index` among those of one name. The first has no suffix."""
    return f"{name}_{index}" if index else name


def _read_kernel(read_variable: VariableReader, scope: str) -> Tensor:
    """Read (H, W, in, out) as (out, in, H, W). Both libraries swap in and out for a transposed convolution."""
    return read_variable(f"{scope}/weights").permute(3, 2, 0, 1)


def _read_norm(read_variable: VariableReader, scope: str, network: nn.Module, layer_name: str) -> StateDict:
    """Return the entries of one normalization layer of `network`. Those that TensorFlow lacks keep their values."""
    state_dict = {}
    for name, tensor in network.get_submodule(layer_name).state_dict().items():
        if name in NORM_VARIABLE_NAMES:
            tensor = read_variable(f"{scope}/{NORM_VARIABLE_NAMES[name]}")
        state_dict[f"{layer_name}.{name}"] = tensor
    return state_dict
