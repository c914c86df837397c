"""Detecting which reference implementation saved some weights, and reading them without running code from the file."""

import re
from pathlib import Path
from typing import Any

from datamodules.faces.landmarks import MT_FRAMING
from datamodules.utils.errors import summarize_error
from lightning_modules.conversion.beautygan import convert_beautygan
from lightning_modules.conversion.cyclegan import convert_cyclegan, is_cyclegan_generator
from lightning_modules.conversion.funit import convert_funit
from lightning_modules.conversion.state_dicts import StateDict, UnsupportedArchitectureError
from lightning_modules.conversion.stgan import convert_stgan
from lightning_modules.conversion.unit import convert_unit
from lightning_modules.errors import RunError
from lightning_modules.training.gan import GAN
from networks.pretrained.weight_files import read_weights

SUPPORTED_INPUTS_HINT = (
    "Set --input to the gen_*.pt of FUNIT, UNIT or MUNIT, BeautyGAN's *_G.pth, a CycleGAN generator's .pth, "
    "or the unzipped STGAN directory that contains setting.txt."
)


def read_reference_weights(path: Path) -> tuple[GAN[Any, Any], dict[str, Any]]:
    """Build a model from the weights that a paper's reference implementation saved.

    Args:
        path: A PyTorch weights file, or STGAN's experiment directory.

    Returns:
        The model, and the preprocessing of its training images, as a checkpoint stores it.

    Raises:
        RunError: If `path` is not in a supported format.
        WeightsError: If the file is corrupt, or refers to more than tensors and containers.
    """
    if (path / "setting.txt").is_file():
        return convert_stgan(path)
    if not path.is_file():
        raise RunError(f"{path} is neither a file nor a directory with a setting.txt.\n{SUPPORTED_INPUTS_HINT}")
    checkpoints = [read_weights(file) for file in _list_generator_files(path)]
    try:
        state_dicts = [_extract_state_dict(checkpoint) for checkpoint in checkpoints]
        state_dict: dict[str, Any] = state_dicts[0]
        if state_dict.keys() == {"a", "b"}:
            return convert_unit(state_dict["a"], state_dict["b"]), {"framing": None}
        if is_cyclegan_generator(state_dict):
            return convert_cyclegan(*state_dicts), {"framing": None}
        if "Branch_0.0.weight" in state_dict:
            return convert_beautygan(state_dict), {"framing": MT_FRAMING}
        return convert_funit(state_dict), {"framing": None}
    except UnsupportedArchitectureError as error:
        raise RunError(f"The generator in {path} {error}") from error
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise RunError(
            f"{path} is not a generator of a supported reference implementation. "
            f"Conversion failed at: {summarize_error(error)}\n{SUPPORTED_INPUTS_HINT}"
        ) from error


def _list_generator_files(path: Path) -> list[Path]:
    """Return CycleGAN's *_G_A.pth and *_G_B.pth if `path` is one of them and both exist, and otherwise `path` alone."""
    path_a = path.with_name(re.sub(r"G_[AB]\.pth$", "G_A.pth", path.name))
    path_b = path.with_name(re.sub(r"G_[AB]\.pth$", "G_B.pth", path.name))
    if path_a != path_b and path_a.is_file() and path_b.is_file():
        return [path_a, path_b]
    return [path]


def _extract_state_dict(checkpoint: Any) -> StateDict:
    """Select FUNIT's EMA generator, "gen_test", if there is one, and remove DataParallel's key prefix."""
    state_dict = checkpoint.get("gen_test", checkpoint)
    return {key.removeprefix("module."): value for key, value in state_dict.items()}
