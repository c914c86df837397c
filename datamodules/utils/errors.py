"""Errors that the user can fix, and helpers that format their messages."""

import json
import shlex
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MAX_SUMMARY_LENGTH = 200


class DataError(ValueError):
    """An invalid data set or data option. The message says how to fix it."""


class OptionError(DataError):
    """An option whose value is out of range."""


class UnusableImage(DataError):
    """One sample that cannot be decoded or used. A data set skips a limited number of these."""


class MissingCodecError(UnusableImage):
    """A valid image whose codec is an optional dependency that is not installed.

    A data set never skips such an image, because its samples would then depend on the installed packages.
    """


class PixelFormatError(UnusableImage):
    """A valid image with pages, bands or a value range that 8-bit RGB would lose.

    A data set never skips such an image, because the cause usually applies to all of its images.
    """


class DatasetNotFoundError(DataError):
    """A directory that does not contain the data set. The data module appends download instructions."""


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean X?" for the candidate closest to `name`, or "" if none is close."""
    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = get_close_matches(name.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[matches[0]]}?" if matches else ""


def format_option(name: str, value: str | Sequence[str]) -> str:
    """Return the option `--data.NAME` with a string or a list of strings, quoted for a shell."""
    text = value if isinstance(value, str) else json.dumps(list(value), ensure_ascii=False, separators=(",", ":"))
    return f"--data.{name} {shlex.quote(text)}"


def join_truncated(items: Sequence[str], limit: int, separator: str = ", ") -> str:
    """Join the first `limit` items, followed by an ellipsis if there are more."""
    if len(items) > limit:
        return separator.join([*items[:limit], "…"])
    return separator.join(items)


def summarize_error(error: object) -> str:
    """Return a library's error message, which may be very long, as one line of at most 200 characters."""
    return " ".join(str(error).split())[:MAX_SUMMARY_LENGTH] or type(error).__name__
