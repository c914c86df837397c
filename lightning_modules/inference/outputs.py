"""Naming and writing `predict`'s output files, without overwriting any unrelated file."""

import hashlib
import os
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from datamodules.images import OUTPUT_MARKER, get_rgb_profile, read_comment
from datamodules.utils.atomic import open_atomic
from datamodules.utils.errors import UnusableImage
from lightning_modules.inference.clips.video import get_video_suffix, read_video_comment
from lightning_modules.inference.formats.gif import write_gif

SWEEP_MAX_SIZE = 1024  # of a frame's longer side
GIF_FRAME_MILLISECONDS = 120


def get_output_paths(
    inputs: list[Path], input_directory: Path, output_directory: Path, suffixes: list[str]
) -> list[Path]:
    """Return a distinct output path for each input, also on a case-insensitive file system.

    Args:
        inputs: Files below `input_directory`.
        input_directory: The root whose subdirectories are mirrored.
        output_directory: The root of the output paths.
        suffixes: Each replaces its input's extension. Inputs that share a stem keep their extension before it.
    """
    relative_paths = [path.relative_to(input_directory) for path in inputs]
    stem_counts = Counter(str(path.with_suffix("")).lower() for path in relative_paths)
    output_paths = []
    used_names = set()
    for path, suffix in zip(relative_paths, suffixes, strict=True):
        stem = str(path.with_suffix(""))
        name = str(path) if stem_counts[stem.lower()] > 1 else stem
        while name.lower() in used_names:
            name += "_"
        used_names.add(name.lower())
        output_paths.append(output_directory / f"{name}{suffix}")
    return output_paths


def compute_source_hashes(source: Path) -> list[str]:
    """Return hashes of an input's path and, unless it is a directory, of its content. Either one identifies it."""
    hashes = [hashlib.sha256(bytes(source.resolve()))]
    if not source.is_dir():
        with source.open("rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256"))
    return [digest.hexdigest()[:16] for digest in hashes]


def format_comment(source_hashes: list[str]) -> str:
    """Return the comment that marks a file as the output for the input with `source_hashes`."""
    return " ".join([OUTPUT_MARKER, *source_hashes])


def read_source_hashes(path: Path) -> list[str] | None:
    """Return the source hashes in the comment of `path`, or None if it is not an output file."""
    comment = read_video_comment(path) if get_video_suffix(path) else read_comment(path)
    marker, *hashes = comment.split(" ")
    return hashes if marker == OUTPUT_MARKER else None


def check_replaceable(path: Path, source_hashes: list[str], input_paths: set[str]) -> None:
    """Check that `path` either does not exist or is an earlier output for the same input.

    Args:
        path: The output path.
        source_hashes: The input's hashes, from `compute_source_hashes`.
        input_paths: The real paths of all inputs and references of this command, which are never replaced.

    Raises:
        UnusableImage: If `path` must not be replaced.
    """
    if not path.exists():
        return
    stored_hashes = None if os.path.realpath(path) in input_paths else read_source_hashes(path)
    if stored_hashes is None:
        description = "an input, or a file that `predict` did not write"
    elif not stored_hashes:
        description = "the output for an unknown image"
    elif set(stored_hashes).isdisjoint(source_hashes):
        description = "the output for another image"
    else:
        return
    raise UnusableImage(f"{path} is {description}, so it is not replaced. Choose another --output.")


def write_frames(frames: list[Image.Image], path: Path, source_hashes: list[str]) -> None:
    """Write frames of one size and mode, marked as an output file.

    Args:
        frames: One image, or the frames of a sweep.
        path: A .gif plays the frames forward and then backward. Any other file is a PNG of them side by side.
        source_hashes: Stored in the file's comment, for `check_replaceable`.
    """
    first_frame = frames[0]
    comment = format_comment(source_hashes)
    with open_atomic(path, durable=False) as stream:
        if path.suffix == ".gif":
            write_gif(stream, [(frame, GIF_FRAME_MILLISECONDS) for frame in frames + frames[-2:0:-1]], 0, comment)
        else:
            image = Image.fromarray(np.hstack(list(map(np.asarray, frames)))) if len(frames) > 1 else first_frame
            metadata = PngInfo()
            metadata.add_text("comment", comment)
            is_grayscale = first_frame.mode in ("L", "LA")
            profile = first_frame.info.get("icc_profile") if is_grayscale else get_rgb_profile(first_frame)
            image.save(stream, "png", compress_level=1, pnginfo=metadata, icc_profile=profile)
