"""Decoding an input for translation, with a warning for whatever its output will lack."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from datamodules.images import convert_to_rgb, open_image
from datamodules.utils.pixel_formats import apply_value_range
from lightning_modules.inference.formats.arrays import Array, convert_from_array
from lightning_modules.inference.formats.channels import SourceChannels

log = logging.getLogger(__name__)

ImageInput = Image.Image | str | Path | Array
HEADER_BYTES = 4096
BIT_DEPTH_BY_MODE = {"I": 32, "F": 32, "I;16": 16, "I;16L": 16, "I;16B": 16}


def read_input(source: ImageInput, value_range: Sequence[float] | None = None) -> tuple[Image.Image, SourceChannels]:
    """Return an image in upright 8-bit RGB, and the channels that this conversion discards.

    Args:
        source: An image, an array or a file.
        value_range: The training data's values for black and white, which apply to over 8 bits per channel.

    Raises:
        UnusableImage: If `source` cannot be decoded.
    """
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        with open_image(path) as image:
            warn_about_bit_depth(path, read_bit_depth(image, path))
            if image.format != "MPO" and getattr(image, "is_animated", False):  # an MPO's other images are previews
                log.warning(f"{path} has several frames or pages, and only the first is used.")
            scaled = apply_value_range(image, path, value_range) if value_range else image
            scaled.load()
            return convert_to_rgb(scaled), SourceChannels.from_image(scaled)
    image = source if isinstance(source, Image.Image) else convert_from_array(source)
    warn_about_bit_depth(f"An image of mode {image.mode}", BIT_DEPTH_BY_MODE.get(image.mode, 8))
    image = apply_value_range(image, None, value_range) if value_range else image
    return convert_to_rgb(image), SourceChannels.from_image(image)


def warn_about_bit_depth(name: object, bit_depth: int) -> None:
    """Log a warning if the input called `name` has more than 8 bits per channel."""
    if bit_depth > 8:
        log.warning(f"{name} has {bit_depth} bits per channel, which are reduced to 8.")


def read_bit_depth(image: Image.Image, path: Path) -> int:
    """Return the bits per channel of the file `path`, opened as `image`. Pillow reduces color images without notice."""
    if image.format == "TIFF":
        return int(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1)))
    with path.open("rb") as stream:
        header = stream.read(HEADER_BYTES)
    if image.format == "PNG":
        return header[24]  # in the IHDR chunk, which is always first
    if image.format == "AVIF" and (match := re.search(rb"av1C..(.)", header, re.DOTALL)):
        flags = match[1][0]
        return 8 + 2 * bool(flags & 0x40) + 2 * bool(flags & 0x20)  # high_bitdepth and twelve_bit
    if image.format == "JPEG2000" and (match := re.search(rb"\xff\x4f\xff\x51.{38}(.)", header, re.DOTALL)):
        return (match[1][0] & 0x7F) + 1  # Ssiz of the first component, in the SIZ segment
    if image.format == "PPM" and (match := re.match(rb"P[2356]\s+\d+\s+\d+\s+(\d+)", re.sub(rb"#.*", b"", header))):
        return int(match[1]).bit_length()  # of the maximum value
    return image.info.get("bit_depth") or BIT_DEPTH_BY_MODE.get(image.mode, 8)  # pillow-heif sets the key
