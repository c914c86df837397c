"""Translating every frame of a GIF, or of an animated PNG, WebP or AVIF file."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from PIL import Image, ImageSequence
from PIL.PngImagePlugin import PngInfo

from datamodules.images import open_image
from datamodules.utils.errors import UnusableImage
from lightning_modules.inference.formats.channels import has_only_gray_pixels
from lightning_modules.inference.formats.gif import write_gif
from lightning_modules.inference.formats.reading import read_bit_depth, warn_about_bit_depth

OUTPUT_SUFFIX_BY_FORMAT = {"GIF": ".gif", "PNG": ".png", "WEBP": ".png", "AVIF": ".png"}
MAX_PNG_MEGAPIXELS = 250  # over all frames, which Pillow's encoder holds in memory twice

# (input frames, their number if it is known) → output frames
FrameTranslator = Callable[[Iterator[Image.Image], int | None], Iterator[Image.Image]]


def get_animation_suffix(path: Path) -> str | None:
    """Return the extension of the output for the animation at `path`, or None if it is not a readable animation."""
    with suppress(UnusableImage), open_image(path) as image:
        if getattr(image, "is_animated", False):
            return OUTPUT_SUFFIX_BY_FORMAT.get(image.format or "")
    return None


def translate_animation(path: Path, stream: BinaryIO, suffix: str, translate: FrameTranslator, comment: str) -> None:
    """Write the translated frames, with their durations and the loop count.

    Args:
        path: The animation to read.
        stream: The open output file.
        suffix: ".gif", or ".png" for an animated PNG.
        translate: Maps the input frames to the output frames.
        comment: Stored in the file's metadata.

    Raises:
        UnusableImage: If a frame cannot be decoded, or an animated PNG would exceed MAX_PNG_MEGAPIXELS.
    """
    with open_image(path) as image:
        warn_about_bit_depth(path, read_bit_depth(image, path))
        frame_count = getattr(image, "n_frames", 1)
        if suffix == ".png" and frame_count * image.width * image.height > MAX_PNG_MEGAPIXELS * 1e6:
            raise UnusableImage(
                f"{path} has more than {MAX_PNG_MEGAPIXELS} megapixels over its {frame_count:,} frames, "
                "which is the limit for an animated PNG output. Convert it to a video."
            )
        play_count = _get_play_count(image)
    mode = _choose_mode(path)
    durations: deque[float] = deque()

    def read_frames() -> Iterator[Image.Image]:
        for frame in _iter_frames(path):
            durations.append(frame.info.get("duration", 0))
            yield frame.convert("RGBA").convert(mode)

    frames = ((frame, durations.popleft()) for frame in translate(read_frames(), frame_count))
    if suffix == ".gif":
        write_gif(stream, frames, None if play_count == 1 else max(0, play_count - 1), comment)
        return
    (first_frame, *other_frames), frame_durations = zip(*frames, strict=True)
    metadata = PngInfo()
    metadata.add_text("comment", comment)
    options = {"duration": list(frame_durations), "loop": play_count, "compress_level": 1, "pnginfo": metadata}
    first_frame.save(stream, "png", save_all=True, append_images=other_frames, **options)


def _iter_frames(path: Path) -> Iterator[Image.Image]:
    """Yield each decoded frame. It is valid only until the next one."""
    with open_image(path) as image:
        for index, frame in enumerate(ImageSequence.Iterator(image)):
            frame.load()
            if index or not image.info.get("default_image"):  # a PNG's fallback image is not part of the animation
                yield frame


def _choose_mode(path: Path) -> str:
    """Return the one mode that holds all frames. A GIF's frames each have their own."""
    is_grayscale = True
    has_alpha = False
    for frame in _iter_frames(path):
        is_grayscale = is_grayscale and has_only_gray_pixels(frame)
        has_alpha = has_alpha or frame.convert("RGBA").getchannel("A").getextrema() != (255, 255)
    color_mode = "L" if is_grayscale else "RGB"
    return f"{color_mode}A" if has_alpha else color_mode


def _get_play_count(image: Image.Image) -> int:
    """Return how often an animation plays, or 0 for endlessly. A GIF stores the repetitions after the first time."""
    loop = image.info.get("loop")
    if image.format != "GIF":
        return loop or 0
    if loop is None:
        return 1
    return loop + 1 if loop else 0
