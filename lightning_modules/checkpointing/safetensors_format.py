"""A slim checkpoint as a directory with model.safetensors and config.json.

config.json has the checkpoint's keys, except `state_dict`. A tuple is stored as {"$tuple": items}, and a tensor as
{"$tensor": its name in model.safetensors}. All other tensors in that file are the `state_dict`.
"""

import hashlib
import json
import math
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from torch import Tensor

from datamodules.utils.atomic import open_atomic, write_text_atomic
from datamodules.utils.errors import summarize_error
from lightning_modules.checkpointing.migration import upgrade_checkpoint
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
CHECKSUM_KEY = "weights_sha256"  # the safetensors format has no checksum of its own
TENSOR_TAG = "$tensor"
TUPLE_TAG = "$tuple"
REQUIRED_KEYS = ("module", "accepted_options", "global_step", "trained_on")  # besides those of every format version
GIT_LFS_POINTER_PREFIX = b"version https://git-lfs"


def write_safetensors_directory(checkpoint: Checkpoint, directory: Path) -> None:
    """Write a slim checkpoint to `directory`. config.json is written last, so it marks a complete export.

    Raises:
        RunError: If an option or a preprocessing setting has no JSON representation.
    """
    tensors = dict(checkpoint["state_dict"])
    config = {key: _encode_value(value, key, tensors) for key, value in checkpoint.items() if key != "state_dict"}
    # safetensors rejects channels-last tensors, and tensors that share memory.
    copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    weights = safetensors.torch.save(copies, metadata={"format": "pt"})
    config[CHECKSUM_KEY] = hashlib.sha256(weights).hexdigest()
    with open_atomic(directory / WEIGHTS_FILE) as stream:
        stream.write(weights)
    write_text_atomic(directory / CONFIG_FILE, json.dumps(config, indent=2) + "\n")


def read_safetensors_directory(directory: Path, verify: bool, source: object) -> Checkpoint:
    """Return the slim checkpoint in `directory`. No file other than config.json and model.safetensors is opened.

    Args:
        directory: The output of `write_safetensors_directory`.
        verify: Compare the weights with the SHA-256 in config.json, if it has one.
        source: The directory's path or Hub URI, for error messages.

    Raises:
        RunError: If a file is missing or corrupt, or was not exported by this project.
    """
    config = read_config(directory, source)
    expected_checksum = config.pop(CHECKSUM_KEY, None)
    tensors = _read_weights(directory / WEIGHTS_FILE, expected_checksum if verify else None, source)
    try:
        checkpoint = {key: _decode_value(value, tensors) for key, value in config.items()}
    except KeyError as error:
        raise RunError(f"{source}/{WEIGHTS_FILE} lacks the tensor {error}, which {CONFIG_FILE} names.") from error
    return cast(Checkpoint, checkpoint | {"state_dict": tensors})


def read_config(directory: Path, source: object) -> dict[str, Any]:
    """Return the contents of config.json, or raise RunError if they are not a checkpoint that this release reads."""
    name = f"{source}/{CONFIG_FILE}"
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
    except (ValueError, RecursionError) as error:
        raise RunError(f"{name} is not valid JSON: {summarize_error(error)}") from error
    checkpoint = upgrade_checkpoint(config | {"state_dict": {}} if isinstance(config, dict) else config, name)
    if missing_keys := [key for key in REQUIRED_KEYS if key not in checkpoint]:
        raise RunError(f"{name} lacks the key {missing_keys[0]}. Export the model again.")
    return dict(checkpoint)


def _read_weights(path: Path, expected_checksum: str | None, source: object) -> dict[str, Tensor]:
    name = f"{source}/{WEIGHTS_FILE}"
    if not path.is_file():
        raise RunError(f"{name} is missing. Copy the whole directory that `export` wrote.")
    with path.open("rb") as stream:
        if stream.read(len(GIT_LFS_POINTER_PREFIX)) == GIT_LFS_POINTER_PREFIX:
            raise RunError(f"{name} is a Git LFS pointer. Run `git lfs pull` there, or use hf://USER/REPO.")
        stream.seek(0)
        if expected_checksum and hashlib.file_digest(stream, "sha256").hexdigest() != expected_checksum:
            raise RunError(
                f"{name} is corrupt, or is from another export: its SHA-256 differs from the one in {CONFIG_FILE}.\n"
                f"If you modified the weights on purpose, delete the key {CHECKSUM_KEY} there."
            )
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise RunError(f"{name} is corrupt ({summarize_error(error)}).") from error


def _encode_value(value: object, name: str, tensors: dict[str, Tensor]) -> Any:
    """Return the JSON form of `value`, whose key path is `name`, and add its tensors to `tensors`."""
    match value:
        case Tensor():
            tensors[name] = value
            return {TENSOR_TAG: name}
        case tuple():
            return {TUPLE_TAG: _encode_value(list(value), name, tensors)}
        case list():
            return [_encode_value(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
        case dict() if all(isinstance(key, str) for key in value):
            return {key: _encode_value(item, f"{name}/{key}", tensors) for key, item in value.items()}
        case None | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
    raise RunError(f"JSON cannot represent {name} = {summarize_error(repr(value))}. Export to NAME.ckpt instead.")


def _decode_value(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Invert `_encode_value`, and remove the tensors that `value` names from `tensors`."""
    if isinstance(value, list):
        return [_decode_value(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get(TENSOR_TAG), str):
        return tensors.pop(value[TENSOR_TAG])
    if isinstance(value.get(TUPLE_TAG), list):
        return tuple(_decode_value(value[TUPLE_TAG], tensors))
    return {key: _decode_value(item, tensors) for key, item in value.items()}
