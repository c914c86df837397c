"""Writing a GIF one frame at a time. Pillow's `save` holds all frames in memory."""

from collections.abc import Iterable
from typing import Any, BinaryIO

from PIL import GifImagePlugin, Image

TRANSPARENT_INDEX = 255
ALPHA_THRESHOLD = 128
DISPOSAL_NONE = 1
DISPOSAL_CLEAR = 2
TRAILER = b";"


def write_gif(stream: BinaryIO, frames: Iterable[tuple[Image.Image, float]], loop: int | None, comment: str) -> None:
    """Write frames of one size and mode, each with its own palette.

    Args:
        stream: The open file.
        frames: Images in mode RGB, RGBA, L or LA, each with its duration in milliseconds.
        loop: The number of repetitions: 0 for endless, and None to play once.
        comment: Stored in the header.
    """
    for index, (frame, duration) in enumerate(frames):
        options: dict[str, Any] = {"duration": duration, "disposal": DISPOSAL_NONE, "include_color_table": True}
        has_alpha = frame.has_transparency_data
        indexed = frame.convert("RGB").quantize(TRANSPARENT_INDEX if has_alpha else 256)
        if has_alpha:
            palette = indexed.getpalette() or []
            indexed.putpalette(palette + [0] * (3 * 256 - len(palette)))
            indexed.paste(TRANSPARENT_INDEX, mask=frame.getchannel("A").point(lambda x: 255 * (x < ALPHA_THRESHOLD)))
            options |= {"transparency": TRANSPARENT_INDEX, "disposal": DISPOSAL_CLEAR}
        if index == 0:
            header, _ = GifImagePlugin.getheader(indexed.copy(), info={"loop": loop, "comment": comment})
            stream.writelines(header)
        chunks = GifImagePlugin.getdata(indexed, **options)
        stream.writelines(chunks)
        chunks.clear()  # a class that only the garbage collector frees refers to this list
    stream.write(TRAILER)
