"""A data set's images share one value range, and lose no page or band."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from datamodules import TwoDomains
from datamodules.utils.errors import DataError, PixelFormatError
from datamodules.utils.pixel_formats import DatasetImageReader


def write_domains(suffix, create_values):
    for index in range(8):
        path = Path(f"data/train{'AB'[index % 2]}/{index}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), create_values(index))


def load_pixels(**options):
    data = TwoDomains("data", image_size=8, cache_dir="cache", **options)
    data.setup("fit")
    return np.stack([data.images[index] for index in range(8)])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_12_bit_color_needs_a_value_range_and_keeps_its_low_bits(suffix):
    write_domains(suffix, lambda index: np.full((8, 8, 3), (16 * index, 1365, 4095), np.uint16))  # blue, green, red
    with pytest.raises(DataError, match=r"values from \d+ to 4095.*--data\.value_range"):
        load_pixels()
    assert load_pixels(value_range=[0, 4095])[:, 0, 0].tolist() == [[255, 85, index] for index in range(8)]
    assert load_pixels(value_range=[0, 1365])[0, 0, 0].tolist() == [255, 255, 0]


def test_float_images_share_one_value_range():
    def create_values(index):
        values = np.full((8, 8), 200, np.float32)
        values[7, index] = (240, 5000)[index // 4]
        return values

    write_domains("tif", create_values)
    with pytest.raises(DataError, match=r"range 0 to 65535, and .* indicates 0 to 255.*--data\.value_range"):
        load_pixels()
    assert np.unique(load_pixels(value_range=[-100, 800])[:, 0]).tolist() == [85]


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
def test_16_bit_images_are_scaled_by_their_stated_depth(shape):
    write_domains("png", lambda index: np.full(shape, 8192 * index, np.uint16))
    assert load_pixels()[:, 0, 0, 0].tolist() == [32 * index for index in range(8)]


@pytest.mark.parametrize("value_range", [[1], [5, 5], [0, float("inf")]])
def test_invalid_value_range_is_rejected(value_range):
    with pytest.raises(DataError, match=r"data\.value_range must be"):
        TwoDomains(".", value_range=value_range)


def test_reader_rejects_tiff_pages_but_accepts_a_thumbnail():
    page = Image.new("L", (8, 8), 7)
    page.save("stack.tif", save_all=True, append_images=[page, page])
    with pytest.raises(PixelFormatError, match=r"stack\.tif has 3 pages"):
        DatasetImageReader().read_image(Path("stack.tif"))
    thumbnail = page.resize((2, 2))
    thumbnail.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 1}}
    page.save("pyramid.tif", save_all=True, append_images=[thumbnail])
    assert DatasetImageReader().read_image(Path("pyramid.tif")).size == (8, 8)


def test_reader_rejects_a_fourth_band_unless_it_is_alpha():
    Image.new("RGBX", (8, 8), (1, 2, 3, 4)).save("infrared.tif")
    with pytest.raises(PixelFormatError, match=r"infrared\.tif has 4 bands"):
        DatasetImageReader().read_image(Path("infrared.tif"))
    Image.new("RGBA", (8, 8), (1, 2, 3, 0)).save("transparent.tif")
    assert DatasetImageReader().read_image(Path("transparent.tif")).getpixel((0, 0)) == (255, 255, 255)
