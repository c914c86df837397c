"""Writing checkpoints atomically, and reading them without running code."""

import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from datamodules.utils.atomic import open_atomic
from lightning_modules.checkpointing.hub import download_export, is_hub_uri
from lightning_modules.checkpointing.migration import upgrade_checkpoint
from lightning_modules.checkpointing.safetensors_format import CONFIG_FILE, WEIGHTS_FILE, read_safetensors_directory
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError


class CorruptCheckpointError(RunError):
    """A file was truncated or modified after it was written."""


def write_checkpoint(contents: Mapping[str, Any], path: Path, before_rename: Callable[[], None] | None = None) -> None:
    """Write `contents` with `torch.save`, atomically.

    Args:
        contents: A checkpoint, or any other dictionary of tensors and plain data.
        path: The destination.
        before_rename: Called when the temporary file is complete, just before it replaces `path`.

    Raises:
        OSError: If the file cannot be written.
    """
    try:
        with open_atomic(path, before_rename) as stream:
            torch.save(contents, stream)
    except RuntimeError as error:  # torch.save hides a failed write behind its failure to close the archive
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def resolve_checkpoint_path(source: str | Path) -> Path:
    """Return the local path of `source`: with `~` expanded, or for hf://USER/REPO, the directory of its download."""
    return download_export(str(source)) if is_hub_uri(source) else Path(source).expanduser()


def read_checkpoint(source: str | Path, verify: bool = True) -> Checkpoint:
    """Read a checkpoint of any release, and migrate it to the current format.

    Args:
        source: A checkpoint file, a safetensors directory, or the string hf://USER/REPO. Tensors are memory-mapped.
        verify: Check the checksums, which reads the whole file.

    Raises:
        CorruptCheckpointError: If a checkpoint file is corrupt.
        RunError: If `source` is missing, contains objects, or is not a checkpoint that this release can read.
    """
    path = resolve_checkpoint_path(source)
    if (path / CONFIG_FILE).is_file():
        return read_safetensors_directory(path, verify, source if is_hub_uri(source) else path)
    if not path.is_file():
        raise RunError(
            f"The checkpoint {path} is not a file, or a directory with a {CONFIG_FILE}. "
            "A run's latest checkpoint is RUN/checkpoints/last.ckpt."
        )
    if path.name in (CONFIG_FILE, WEIGHTS_FILE):
        raise RunError(f"{path} is only a part of a safetensors export. Give its directory, {path.absolute().parent}.")
    return upgrade_checkpoint(read_tensors(path, verify), path)


def read_tensors(path: Path, verify: bool = True) -> Any:
    """Read any file that `write_checkpoint` wrote, with `weights_only=True`. See `read_checkpoint`."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not check the CRCs
            corrupt_member = archive.testzip() if verify else None
        if corrupt_member:
            raise zipfile.BadZipFile(f"wrong checksum in {corrupt_member}")
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise RunError(f"{path} contains objects other than tensors and plain data, so it was not loaded.") from error
    except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError) as error:
        raise CorruptCheckpointError(f"{path} is corrupt, or is not a checkpoint ({error}).") from error
