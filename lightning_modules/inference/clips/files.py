"""Translating an animation or a video from one file to another."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image
from rich.markup import escape

from datamodules.utils.atomic import open_atomic
from lightning_modules.errors import RunError
from lightning_modules.inference.clips.animation import get_animation_suffix, translate_animation
from lightning_modules.inference.clips.video import ENCODING_BY_SUFFIX, get_video_suffix, translate_video
from lightning_modules.inference.outputs import check_replaceable, compute_source_hashes, format_comment
from lightning_modules.inference.translator import ALIGN_HINT, FaceNotFoundError, Translator
from lightning_modules.training.progress import track_progress

ANIMATION_SUFFIXES = (".gif", ".png")


def get_clip_suffix(path: Path) -> str | None:
    """Return the extension of the output for the video or animation at `path`, or None for any other file."""
    return get_video_suffix(path) or get_animation_suffix(path)


def translate_clip(translator: Translator, source: str | Path, output: str | Path, **request: Any) -> None:
    """Translate every frame of a video or an animation, and write the result atomically.

    Args:
        translator: The model.
        source: The file to read.
        output: A video's ends in .mp4, .mov, .mkv or .webm, and an animation's in .gif or .png. If the file exists,
            it must be an earlier output for `source`.
        request: As in a call of `translator`.

    Raises:
        RunError: If `output` has another extension, or `request` is invalid.
        UnusableImage: If `source` cannot be decoded or shows no face where one is required, or `output` is unrelated.
    """
    source_path = Path(source).expanduser()
    output_path = Path(output).expanduser()
    is_video = bool(get_video_suffix(source_path))
    suffix = output_path.suffix.lower()
    valid_suffixes = tuple(ENCODING_BY_SUFFIX) if is_video else ANIMATION_SUFFIXES
    if suffix not in valid_suffixes:
        raise RunError(f"The output for {source} must end in one of {', '.join(valid_suffixes)}, not {output}.")
    source_hashes = compute_source_hashes(source_path)
    check_replaceable(output_path, source_hashes, set())

    def translate_frames(frames: Iterator[Image.Image], frame_count: int | None) -> Iterator[Image.Image]:
        outputs = translator.translate_frames(frames, **request)
        return iter(track_progress(outputs, escape(source_path.name), frame_count))

    translate_file = translate_video if is_video else translate_animation
    try:
        with open_atomic(output_path, durable=False) as stream:
            translate_file(source_path, stream, suffix, translate_frames, format_comment(source_hashes))
    except FaceNotFoundError as error:
        if error.image_name:  # a reference
            raise
        raise FaceNotFoundError(f"No face was found in any frame of {source}. {ALIGN_HINT}", str(source)) from error
