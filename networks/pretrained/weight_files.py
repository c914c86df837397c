"""Verifying and reading weight files from third parties, without running code from them."""

import hashlib
import io
import pickle
import re
import textwrap
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import safetensors.torch
import torch

ZIP_SIGNATURE = b"PK\x03\x04"
# Every global that a state dict from before PyTorch 1.6 refers to, except the storage types, which torch.load resolves
LEGACY_GLOBALS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch.FloatTensor": torch.FloatTensor,
    "torch.nn.parameter.Parameter": torch.nn.Parameter,
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
}
# For a Hugging Face cache without symbolic links, whose files are not named by their hashes
HUB_SHA256 = {
    "timm/efficientnet_b0.ra_in1k": "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
    "timm/vgg16.tv_in1k": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    "timm/vit_small_patch14_dinov2.lvd142m": "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
}


class WeightsError(RuntimeError):
    """Pretrained weights that are unavailable, corrupt or unsafe to load."""


class PublishedFile(NamedTuple):
    """A weight file at a fixed URL, cached in torch.hub's directory."""

    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def fetch_verified(self) -> Path:
        """Return the path of the verified file, which is downloaded unless it is cached.

        Raises:
            WeightsError: If the download fails, or the file has another SHA-256.
        """
        path = Path(torch.hub.get_dir(), "checkpoints", self.name)
        try:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(self.url, str(path), hash_prefix=self.sha256)
        except (OSError, RuntimeError) as error:
            raise WeightsError(
                f"Cannot download {self.url}: {summarize_error(error)}\n"
                f"On a node without network access, copy it to {path}."
            ) from error
        verify_sha256(path, self.sha256)
        return path


def summarize_error(error: BaseException) -> str:
    """Return a library's error message, shortened to one line."""
    return textwrap.shorten(str(error), 200, placeholder=" …") or type(error).__name__


def verify_sha256(path: Path, expected: str) -> None:
    """Raise WeightsError unless the file's SHA-256 is `expected`."""
    file_stat = path.stat()
    actual = _compute_sha256(path, file_stat.st_size, file_stat.st_ctime_ns)
    if actual != expected:
        raise WeightsError(
            f"{path} is corrupt: its SHA-256 is {actual[:12]}…, expected {expected[:12]}….\n"
            "Delete it, so that it is downloaded again."
        )


def verify_hub_file(repository: str, path: Path) -> None:
    """Raise WeightsError if a file in the Hugging Face cache does not have the expected SHA-256.

    The file normally links to a blob whose name is that hash. Otherwise HUB_SHA256 gives it, if it lists `repository`.
    """
    blob = path.resolve()
    expected = blob.name if re.fullmatch("[0-9a-f]{64}", blob.name) else HUB_SHA256.get(repository)
    if expected:
        verify_sha256(blob, expected)


@cache
def _compute_sha256(path: Path, _size: int, _change_time: int) -> str:
    """Hash a file. The unused parameters are in the cache key, so that a modified file is hashed again."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_weights(path: Path) -> Any:
    """Read a safetensors file, or a file that any PyTorch release saved.

    Returns:
        The stored object, with its tensors on the CPU.

    Raises:
        WeightsError: If the file is corrupt, or refers to more than tensors and containers.
    """
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with path.open("rb") as stream:
            is_zip = stream.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
        if not is_zip:  # weights_only=True refuses the legacy format from PyTorch 2.16 on
            return torch.load(path, "cpu", _RESTRICTED_PICKLE, weights_only=False)
        with zipfile.ZipFile(path) as archive:  # torch.load ignores the CRCs
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"wrong CRC in {member}")
        return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # unpickling a corrupt file can raise any type
        raise WeightsError(f"{path} is corrupt, or holds more than tensors: {summarize_error(error)}") from error


def reserialize_weights(path: Path) -> io.BytesIO:
    """Return the file's tensors in the current format, for a library that calls torch.load itself."""
    stream = io.BytesIO()
    torch.save(read_weights(path), stream)
    stream.seek(0)
    return stream


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only LEGACY_GLOBALS, and of PyTorch's persistent ids only storages."""

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in LEGACY_GLOBALS:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return partial(LEGACY_GLOBALS[f"{module}.{name}"])  # a new object, since a pickle can set its attributes

    def load(self) -> Any:
        load_persistent = self.persistent_load

        def load_storage(identifier: Any) -> Any:
            if isinstance(identifier, tuple) and identifier[0] not in ("storage", b"storage"):
                raise pickle.UnpicklingError("a pickled module is not allowed")
            return load_persistent(identifier)

        self.persistent_load = load_storage  # type: ignore[method-assign]
        return super().load()


_RESTRICTED_PICKLE = SimpleNamespace(
    __name__="restricted_pickle",
    Unpickler=_RestrictedUnpickler,
    load=lambda stream, **options: _RestrictedUnpickler(stream, **options).load(),
)
