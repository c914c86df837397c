"""Atomic file writes: a killed process or a full disk leaves the previous file intact."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic(
    path: Path, before_replace: Callable[[], None] | None = None, durable: bool = True
) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block exits without an exception.

    Args:
        path: The target file. Missing parent directories are created.
        before_replace: Called after the last write, immediately before the rename.
        durable: Whether to fsync the file before the rename.

    Yields:
        The temporary file, open for binary writing.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # In the target's directory, because a rename is atomic only within one file system
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        if before_replace:
            before_replace()
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text_atomic(path: Path, text: str) -> None:
    """Replace `path` atomically with `text`, encoded as UTF-8."""
    with open_atomic(path) as stream:
        stream.write(text.encode())
