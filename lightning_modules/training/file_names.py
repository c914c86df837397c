"""Choosing output paths that overwrite no file."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from lightning_modules.errors import RunError


def require_unused_path(name: str) -> Path:
    """Return `name` as a path with `~` expanded, or raise RunError if it exists."""
    path = Path(name).expanduser()
    if path.exists():
        raise RunError(f"{path} already exists. Choose another name, or delete it first.")
    return path


def find_unused_name(stem: Path, suffixes: Sequence[str]) -> Path:
    """Return the first of `stem`, `stem`-2, `stem`-3 and so on that does not exist with any of the `suffixes`."""
    candidates = (stem if number == 1 else stem.with_name(f"{stem.name}-{number}") for number in count(1))
    return next(path for path in candidates if not any(path.with_suffix(suffix).exists() for suffix in suffixes))
