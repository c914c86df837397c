"""Content hashes, which identify files independently of their names and locations."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from datamodules.utils.atomic import open_atomic
from datamodules.utils.cache_directory import evict_cache_entries, read_or_build_entry
from datamodules.utils.errors import UnusableImage
from datamodules.utils.locks import LockError
from datamodules.utils.parallel import map_in_threads

Checksums = NDArray[np.int64]
CHECKSUM_BYTES = 8
UNKNOWN_CHECKSUM = 0  # of a file that cannot be read, or an image that has not been decoded


class FileSource(Protocol):
    """A directory or an archive whose files can be opened by name."""

    path: Path

    def open_file(self, name: str) -> io.RawIOBase | io.BytesIO: ...


def compute_digest(*values: object) -> str:
    """Return a 16-digit hexadecimal hash of `values`. Values other than bytes are hashed by their `ascii` repr."""
    hasher = hashlib.sha256()
    for value in values:
        content = value if isinstance(value, bytes) else ascii(value).encode()
        hasher.update(hashlib.sha256(content).digest())
    return hasher.hexdigest()[:16]


def compute_checksum(content: bytes) -> int:
    """Return the first 64 bits of the SHA-1 of `content`, as a signed integer."""
    return _truncate_digest(hashlib.sha1(content).digest())


def load_file_checksums(source: FileSource, names: Sequence[str], signatures: bytes, cache_dir: Path) -> Checksums:
    """Return each file's checksum, from the cache unless a file has changed.

    Args:
        source: The directory or archive that contains the files.
        names: The files' paths relative to `source`.
        signatures: The files' sizes and modification markers. The files are read only if these are new.
        cache_dir: The cache directory. If it is not writable, the checksums are computed and not stored.

    Returns:
        The checksums, shape (len(names),). An unreadable file gets UNKNOWN_CHECKSUM.
    """
    entry_path = cache_dir / "checksums" / f"{compute_digest(source.path.resolve(), names, signatures)}.npy"

    def hash_file(index: int) -> int:
        # An unreadable file is reported when it is decoded.
        with suppress(OSError, UnusableImage), source.open_file(names[index]) as stream:
            return _truncate_digest(hashlib.file_digest(stream, "sha1").digest())
        return UNKNOWN_CHECKSUM

    def hash_all_files() -> Checksums:
        return np.fromiter(map_in_threads(hash_file, len(names), "Reading"), np.int64)

    def build_entry() -> None:
        evict_cache_entries(entry_path, CHECKSUM_BYTES * len(names))
        with open_atomic(entry_path) as stream:
            np.save(stream, hash_all_files())

    try:
        return read_or_build_entry(entry_path, lambda: np.load(entry_path), build_entry)
    except (OSError, LockError):  # the image cache logs the warning
        return hash_all_files()


def _truncate_digest(digest: bytes) -> int:
    return int.from_bytes(digest[:CHECKSUM_BYTES], signed=True)
