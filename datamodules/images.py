"""Decoding image files to 8-bit RGB."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from datamodules.utils.errors import MissingCodecError, UnusableImage
from datamodules.utils.extras import get_install_command

Pixels = NDArray[np.uint8]
File = Path | BinaryIO
Box = tuple[int, int, int, int]  # left, top, right, bottom

# An allowlist, because Pillow passes some other formats to external programs, whatever the file's extension.
IMAGE_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "GIF": (".gif",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG2000": (".jp2",),
    "PPM": (".ppm", ".pgm"),
}
IMAGE_SUFFIXES = tuple(suffix for suffixes in IMAGE_FORMATS.values() for suffix in suffixes)
MAX_MEGAPIXELS = 178  # Pillow's decompression bomb limit
# A 32-bit image does not store its value range. These are the usual maxima, by Pillow mode.
WHITE_LEVELS = {"F": (1, 2**8 - 1, 2**16 - 1), "I": (2**8 - 1, 2**16 - 1, 2**31 - 1)}
OUTPUT_MARKER = "translation-gans"  # starts the comment of the previews and results that the commands write

with suppress(ImportError):  # an optional dependency, because its wheels are under the GPL
    from pillow_heif import register_heif_opener

    register_heif_opener()
Image.init()
# Pillow warns at half of MAX_MEGAPIXELS, which some cameras exceed.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_comment(file: Path) -> str:
    """Return the comment in an image's metadata, or "" if it has none or cannot be read."""
    with suppress(UnusableImage), open_image(file) as image:
        comment = image.info.get("comment") or ""
        return comment if isinstance(comment, str) else comment.decode()
    return ""


@contextmanager
def open_image(file: File) -> Iterator[Image.Image]:
    """Open an image lazily, identifying its format by its content.

    Raises:
        MissingCodecError: If it is a HEIF image and pillow-heif is not installed.
        UnusableImage: For any other error in opening it, or in decoding it inside the block. The message names `file`.
    """
    try:
        if isinstance(file, Path) and file.is_fifo():
            raise OSError("it is a pipe")
        with Image.open(file, formats=[name for name in IMAGE_FORMATS if name in Image.OPEN]) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise UnusableImage(f"{file} has more than {MAX_MEGAPIXELS} megapixels.") from error
    except Image.UnidentifiedImageError as error:
        if "HEIF" not in Image.OPEN and _is_heif(file):
            raise MissingCodecError(
                f"{file} is a HEIF image. To read it, run: {get_install_command('heif')}"
            ) from error
        raise UnusableImage(f"{file} is not a JPEG, PNG or other image that can be read.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UnusableImage(f"{file} cannot be read: {str(error).strip().rstrip('.')}.") from error


def _is_heif(file: File) -> bool:
    """Check the header, because phones also export HEIF with a JPEG extension."""
    with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
        stream.seek(4)
        return stream.read(8).startswith((b"ftyphe", b"ftypmif1", b"ftypmsf1"))


def read_image(file: File, box: Box | None = None) -> Image.Image:
    """Decode an image to 8-bit RGB, as `convert_to_rgb` does.

    Args:
        file: A path or a binary stream.
        box: A region to crop, in the coordinates of the stored pixels. EXIF orientation is then ignored.

    Raises:
        UnusableImage: If the file cannot be decoded.
    """
    with open_image(file) as image:
        image.load()
        return convert_to_rgb(crop_stored_pixels(image, box))


def crop_stored_pixels(image: Image.Image, box: Box | None) -> Image.Image:
    """Crop an image to `box` and drop its metadata, including its EXIF orientation. None keeps `image` unchanged."""
    if box:
        image = _convert_to_8_bit(image).crop(box)
        image.info.clear()
    return image


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert to 8-bit RGB, apply the EXIF orientation, and composite transparent pixels over white.

    Returns:
        A new image, or `image` itself if it needs no conversion.

    Raises:
        UnusableImage: If it has more than 8 bits per channel and its value range cannot be inferred.
    """
    image = _convert_to_8_bit(image)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        background = copy_rgb_profile(Image.new("RGBA", image.size, "white"), image)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def get_rgb_profile(image: Image.Image) -> bytes | None:
    """Return the ICC profile if it is for RGB. A grayscale or CMYK profile does not describe the converted pixels."""
    profile = image.info.get("icc_profile") or b""
    return profile if profile[16:20] == b"RGB " else None


def copy_rgb_profile(image: Image.Image, original: Image.Image) -> Image.Image:
    """Copy the RGB ICC profile of `original`, if it has one, into `image`, and return `image`."""
    if profile := get_rgb_profile(original):
        image.info["icc_profile"] = profile
    return image


def get_tiff_bit_depth(image: Image.Image) -> int:
    """Return the bits per channel that a TIFF image states, or 0 for another format."""
    return int(np.max(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, 0)))


def get_white_levels(image: Image.Image) -> tuple[int, ...]:
    """Return the values that may mean white in an image of more than 8 bits per channel, in ascending order."""
    return WHITE_LEVELS.get(image.mode, (2 ** (get_tiff_bit_depth(image) or 16) - 1,))


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Rescale a high-bit-depth image. Pillow's own conversion would clip its values at 255."""
    has_wide_mode = image.mode[0] in "IF"
    if not has_wide_mode and get_tiff_bit_depth(image) <= 8:
        return image
    values = np.asarray(image)
    if not has_wide_mode:  # Pillow has already reduced a 16-bit color TIFF to its high bytes
        if infer_white_level(values, (255,)) is None:
            raise UnusableImage(
                "cannot infer the value range of a 16-bit image that uses under 1/16 of it. "
                "Save it with 8 bits per channel."
            )
        return image

    white_level = infer_white_level(values, get_white_levels(image))
    if white_level is None:
        raise UnusableImage(
            f"cannot infer the value range of a mode {image.mode} image (min={values.min():g}, max={values.max():g}). "
            "Save it with 8 bits per channel."
        )
    levels = (values * 255).round() if white_level == 1 else values // ((white_level + 1) // 256)
    scaled = Image.fromarray(levels.astype(np.uint8))
    scaled.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return scaled


def infer_white_level(values: np.ndarray, candidates: tuple[int, ...]) -> int | None:
    """Return the first candidate that bounds `values` without making the image nearly black, or None."""
    minimum = values.min()
    maximum = values.max()
    for level in candidates:
        if minimum >= 0 and (level / 16 < maximum <= level or maximum == 0):
            return level
    return None
