"""The cache directory: each entry is built once across jobs, and evicted only after it has been idle."""

import os
import shutil
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from datamodules.utils.locks import acquire_lock

MIN_FREE_BYTES = 2**30  # checkpoints may share the disk, so the cache never fills it
IDLE_SECONDS = 3600  # a reader marks its entry as used far more often than this
MAX_IDLE_ENTRIES = 4
CORRUPT_ENTRY_ERRORS = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile)


def read_or_build_entry[T](path: Path, read: Callable[[], T], build: Callable[[], None]) -> T:
    """Read a cache entry, building it first if one of its files is missing or corrupt.

    Args:
        path: The entry's main file. A lock next to it ensures that concurrent jobs build the entry only once.
        read: Loads the entry, or raises one of CORRUPT_ENTRY_ERRORS.
        build: Writes the entry.

    Returns:
        The result of `read`.

    Raises:
        LockError: If the entry must be built and its directory is not writable.
    """
    mark_used(path)
    with suppress(*CORRUPT_ENTRY_ERRORS):
        return read()
    with acquire_lock(path.with_suffix(".lock")):
        with suppress(*CORRUPT_ENTRY_ERRORS):  # the previous lock holder may have built it
            return read()
        build()
        return read()


def mark_used(path: Path) -> None:
    """Update an entry's modification time, which protects it from eviction for IDLE_SECONDS."""
    with suppress(OSError):  # for example in another user's read-only cache
        os.utime(path)


def evict_cache_entries(path: Path, required_bytes: float) -> None:
    """Delete idle entries, least recently used first, before a new entry is built.

    At most MAX_IDLE_ENTRIES idle entries remain, and fewer if the new entry would not fit.

    Args:
        path: The new entry's main file. Only entries with the same directory and suffix are evicted.
        required_bytes: The new entry's estimated size.

    Raises:
        OSError: If the new entry still does not fit.
    """

    def is_disk_full() -> bool:
        return required_bytes + MIN_FREE_BYTES > shutil.disk_usage(path.parent).free

    idle_cutoff = time.time() - IDLE_SECONDS
    idle_entries = _list_idle_entries(path.parent, path.suffix, idle_cutoff)
    while idle_entries and (len(idle_entries) > MAX_IDLE_ENTRIES or is_disk_full()):
        entry = idle_entries.pop(0)
        for entry_file in entry.parent.glob(f"{entry.stem}.*"):
            with suppress(OSError):
                entry_file.unlink()
    for temporary_file in path.parent.glob(".*.partial"):  # from a build that was killed
        with suppress(OSError):
            if temporary_file.stat().st_mtime < idle_cutoff:
                temporary_file.unlink()
    if is_disk_full():
        raise OSError(f"not enough disk space for {required_bytes / 1e6:,.0f} MB")


def _list_idle_entries(directory: Path, suffix: str, idle_cutoff: float) -> list[Path]:
    """Return the entries last used before the timestamp `idle_cutoff`, oldest first."""
    last_used = {}
    for entry in directory.rglob(f"*{suffix}"):
        with suppress(FileNotFoundError):  # another job deleted it
            last_used[entry] = entry.stat().st_mtime
    return [entry for entry in sorted(last_used, key=last_used.__getitem__) if last_used[entry] < idle_cutoff]
