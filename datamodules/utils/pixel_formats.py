"""Reading a data set's images with one value range, and refusing pages and bands that 8-bit RGB would lose."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageSequence

from datamodules.images import (
    Box,
    File,
    convert_to_rgb,
    crop_stored_pixels,
    get_tiff_bit_depth,
    get_white_levels,
    infer_white_level,
    open_image,
)
from datamodules.utils.errors import PixelFormatError

ALPHA_SAMPLES = ((1,), (2,))  # the values of TIFF's ExtraSamples that declare one alpha band
REDUCED_RESOLUTION_FLAG = 1  # in TIFF's NewSubfileType: the page is a thumbnail or a pyramid level
COLOR_BAND_COUNTS = {"RGB": 3, "RGBA": 3, "RGBX": 3, "YCbCr": 3, "LAB": 3, "CMYK": 4}  # other modes have one


@dataclass
class DatasetImageReader:
    """Decodes the images of one data set to 8-bit RGB.

    Attributes:
        value_range: The values that become 0 and 255 in an image of more than 8 bits per channel. If it is None,
            every such image must indicate the same range.
    """

    value_range: tuple[float, float] | None = None
    _first_white_levels: dict[str, tuple[int, str]] = field(default_factory=dict)  # with its file, by Pillow mode

    def read_image(self, file: File, box: Box | None = None) -> Image.Image:
        """Decode an image as `datamodules.images.read_image` does, but with the data set's value range.

        Raises:
            PixelFormatError: If a page or a band would be lost, or the value range is unknown.
            UnusableImage: If the file cannot be decoded.
        """
        with open_image(file) as image:
            problem = _find_lost_data(image)
            values = None if problem else _read_deep_values(image, file)
            image.load()
            if values is not None and not (problem := self._check_range(image, values, file)):
                # Without a range, `convert_to_rgb` applies the one that `_check_range` has verified.
                image = _scale_values(image, values, self.value_range) if self.value_range else image
            if not problem:
                return convert_to_rgb(crop_stored_pixels(image, box))
        raise PixelFormatError(f"{file} {problem}")

    def _check_range(self, image: Image.Image, values: NDArray[Any], file: File) -> str | None:
        """Return why the image's range is unknown or differs from that of an earlier image, or None."""
        if not np.isfinite(values).all():
            return "has NaN or infinite values. Replace them."
        if self.value_range or not values.any():
            return None
        level = infer_white_level(values, get_white_levels(image))
        hint = "Give the values for black and white, as in --data.value_range '[0,4095]' for 12 bits."
        if level is None:
            return f"has values from {values.min():g} to {values.max():g}, which fit no usual value range. {hint}"
        # Only 32-bit images have several candidates. The others state their bit depth.
        first_level, first_file = self._first_white_levels.setdefault(image.mode, (level, str(file)))
        if image.mode in ("F", "I") and level != first_level:
            return f"indicates the value range 0 to {level}, and {first_file} indicates 0 to {first_level}. {hint}"
        return None


def apply_value_range(image: Image.Image, file: File | None, value_range: Sequence[float]) -> Image.Image:
    """Map `value_range` to 0–255 in an image of more than 8 bits per channel, and return any other image as it is.

    Args:
        image: An opened image.
        file: Its file, if it has one. Pillow alone cannot read all 16 bits of a color.
        value_range: The values for black and for white.
    """
    values = _read_deep_values(image, file)
    return image if values is None else _scale_values(image, values, value_range)


def _scale_values(image: Image.Image, values: NDArray[Any], value_range: Sequence[float]) -> Image.Image:
    low, high = value_range
    levels = ((values.astype(np.float64) - low) * (255 / (high - low))).round().clip(0, 255)
    scaled = Image.fromarray(levels.astype(np.uint8))
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    scaled.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return scaled


def _find_lost_data(image: Image.Image) -> str | None:
    """Describe the pages or bands of a TIFF image that conversion to RGB would drop or blend, or return None."""
    if image.format != "TIFF":
        return None
    subfile_types = [page.getexif().get(ExifTags.Base.NewSubfileType, 0) for page in ImageSequence.Iterator(image)]
    image.seek(0)
    if page_count := sum(not flags & REDUCED_RESOLUTION_FLAG for flags in subfile_types[1:]):
        return f"has {page_count + 1} pages, and only the first would be used. Save each page as its own file."
    tags = getattr(image, "tag_v2", {})
    band_count = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    has_alpha = tags.get(ExifTags.Base.ExtraSamples) in ALPHA_SAMPLES
    if band_count > COLOR_BAND_COUNTS.get(image.mode, 1) + has_alpha:
        return f"has {band_count} bands, and the last is not declared as alpha. Save the three to use as RGB."
    return None


def _read_deep_values(image: Image.Image, file: File | None) -> NDArray[Any] | None:
    """Return the (H, W) or (H, W, 3) values of an image with over 8 bits per channel, or None for another image."""
    if image.mode[0] in "IF":
        return np.asarray(image)
    is_deep_png = image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    if file is None or (not is_deep_png and get_tiff_bit_depth(image) <= 8):
        return None
    # Pillow keeps only the high byte of a 16-bit color.
    if isinstance(file, Path):
        content = file.read_bytes()
    else:
        file.seek(0)
        content = file.read()
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise OSError("its 16-bit values cannot be decoded")
    return values[..., 2::-1] if values.ndim == 3 else values
