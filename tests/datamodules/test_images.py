"""Decoding images of each format, mode and bit depth."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from datamodules.files import images_below
from datamodules.images import read_image
from datamodules.utils.errors import UnusableImage

GRADIENT = np.add.outer(np.arange(24), np.arange(40)).astype(np.uint8) * 4


def assert_reads_as_gradient(name, tolerance=0):
    assert images_below(Path()) == [name]
    pixels = np.asarray(read_image(Path(name))).astype(int)
    np.testing.assert_allclose(pixels, np.dstack([GRADIENT] * 3), atol=tolerance)


def save_with_exif_rotation(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, "png", exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        save_with_exif_rotation,
        *(lambda image, path, mode=mode: image.convert(mode).save(path, "png") for mode in ("L", "P", "LA", "RGBA")),
        lambda image, path: image.convert("CMYK").save(path, "jpeg", quality=100),
        lambda image, path: Image.fromarray(GRADIENT.astype(np.uint16) * 257).save(path, "png"),
        lambda image, path: image.save(path, "webp", lossless=True),
    ],
    ids=["rotated", "L", "P", "LA", "RGBA", "CMYK", "16-bit", "WebP"],
)
def test_read_image_converts_any_mode_to_upright_rgb(save):
    save(Image.fromarray(GRADIENT), "image.JPG")
    assert_reads_as_gradient("image.JPG", tolerance=1)


@pytest.mark.parametrize(
    ("name", "image_format"),
    [("a.HEIC", "heif"), ("a.avif", "avif"), ("a.jfif", "jpeg"), ("a.gif", "gif"), ("a.jpg", "gif"), ("a.jpg", "heif")],
)
def test_read_image_detects_format_by_content(name, image_format):
    Image.fromarray(GRADIENT).convert("RGB").save(name, image_format, quality=100)
    assert_reads_as_gradient(name, tolerance=2)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float32, 1 / 255), (np.float32, 1), (np.int32, 1), (np.int32, 257), (np.int32, 2**23), (np.uint16, 257)],
)
def test_read_image_rescales_high_bit_depth_tiff(dtype, scale):
    Image.fromarray(GRADIENT.astype(dtype) * dtype(scale)).save("a.tif")
    assert_reads_as_gradient("a.tif")


def test_read_image_rescales_12_bit_tiff():
    bits = np.unpackbits(GRADIENT[..., None], axis=2)
    content = np.packbits(np.dstack([bits, bits[..., :4]])).tobytes()
    tags = {256: 40, 257: 24, 258: 12, 259: 1, 262: 1, 273: 8, 278: 24, 279: len(content)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = struct.pack("<2sHI", b"II", 42, 8 + len(content))
    Path("a.tif").write_bytes(header + content + struct.pack("<H", len(tags)) + entries + bytes(4))
    assert_reads_as_gradient("a.tif")


@pytest.mark.parametrize(
    "values",
    [
        GRADIENT.astype(np.uint16) * 16,
        np.dstack([GRADIENT.astype(np.uint16) * 16] * 3),
        GRADIENT.astype(np.float32) / 128 - 1,
        np.where(GRADIENT > 9, GRADIENT, np.nan).astype(np.float32),
    ],
    ids=["12 bits in 16", "12 bits in 16, RGB", "negative", "NaN"],
)
def test_read_image_rejects_unknown_value_range(values):
    cv2.imwrite("a.tif", values)
    with pytest.raises(UnusableImage, match=r"a\.tif .*value range"):
        read_image(Path("a.tif"))


def test_read_image_rejects_oversized_image_from_its_header():
    path = Path("huge.png")
    Image.new("L", (1, 1)).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UnusableImage, match=r"huge\.png .*178 megapixels"):
        read_image(path)
