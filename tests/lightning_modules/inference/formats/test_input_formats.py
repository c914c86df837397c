"""Inputs other than 8-bit RGB files: arrays, tensors, alpha, grayscale and high bit depths."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from datamodules.utils.errors import UnusableImage
from lightning_modules import CycleGAN
from lightning_modules.inference import Translator

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 40, 56, 4), np.uint8)
RGB = PIXELS[..., :3]


@pytest.fixture(scope="module")
def translator():
    torch.manual_seed(0)
    return Translator(CycleGAN(image_size=32, width=4, blocks=1, discriminator_width=2), device="cpu")


@pytest.fixture
def predict(trained, cli):
    checkpoint = trained("stgan") / "checkpoints/last.ckpt"
    return lambda *options: cli("predict", f"--ckpt_path={checkpoint}", "--output=out", "--add=Bangs", *options)


def convert_to_tensor(pixels):
    return torch.tensor(pixels).movedim(-1, -3)


@pytest.mark.parametrize(
    "convert",
    [np.array, lambda x: x / 255, convert_to_tensor, lambda x: (convert_to_tensor(x) / 255).half().requires_grad_()],
)
def test_translator_returns_arrays_and_tensors_like_its_input(convert, translator):
    expected = np.stack([translator(Image.fromarray(pixels)) for pixels in RGB])
    tolerance = {"rtol": 0, "atol": 1 if convert(RGB).max() > 1 else 1.1 / 255}
    assert type(translator(convert(RGB))) is type(convert(RGB))
    torch.testing.assert_close(translator(convert(RGB)), convert(expected), **tolerance)
    torch.testing.assert_close(translator(convert(RGB[0])), convert(expected[0]), **tolerance)
    torch.testing.assert_close(translator(list(convert(RGB))), list(convert(expected)), **tolerance)
    torch.testing.assert_close(translator.sweep(convert(RGB), [0, 1]), [convert(RGB), convert(expected)], **tolerance)


@pytest.mark.parametrize("shape", [(40, 56), (40, 56, 1), (40, 56, 2), (2, 40, 56, 4), (0, 40, 56, 3)])
def test_translator_keeps_the_shape_of_an_array(shape, translator):
    assert translator(np.zeros(shape, np.uint8)).shape == shape


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (torch.tensor(RGB[0]), r"shape \(40, 56, 3\).*\(C, H, W\)"),
        (np.zeros((3, 40, 56), np.uint8), r"\(H, W, C\)"),
        (RGB[0] / 127.5 - 1, "from -1 to 1"),
        (np.full((8, 8), np.nan), "from nan"),
        (RGB[0].astype(np.int64), "dtype int64"),
    ],
)
def test_translator_rejects_an_array_that_is_not_an_image(array, expected, translator):
    with pytest.raises(UnusableImage, match=expected):
        translator(array)


def test_translator_takes_arrays_as_references(trained):
    translator = Translator(trained("funit") / "checkpoints/last.ckpt")
    first, second, third = map(Image.fromarray, RGB)
    expected = translator.sweep(first, [0.5], reference=[first, second], second_reference=third)
    assert translator.sweep(first, [0.5], reference=convert_to_tensor(RGB[:2]), second_reference=RGB[2]) == expected


@pytest.mark.parametrize("resolution", ["detail", "native"])
def test_translator_keeps_alpha_without_a_white_fringe(resolution, translator):
    unchanged, edited = translator.sweep(PIXELS[0], [0, 1], resolution=resolution)
    assert np.array_equal(unchanged, PIXELS[0])
    assert np.array_equal(edited[..., 3], PIXELS[0, ..., 3])
    assert np.abs(edited.astype(int) - PIXELS[0]).mean() > 5


def test_predict_rotates_and_crops_alpha_with_the_image(predict):
    image = Image.new("RGBA", (64, 96), "red")
    image.paste((0, 0, 0, 0), (0, 0, 64, 48))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the top is displayed on the right
    image.save("rotated.png", exif=exif)
    predict("--input=rotated.png", "--align=false")
    alpha = np.asarray(Image.open("out/rotated.png").getchannel("A"))
    assert alpha.shape == (32, 32)
    assert alpha[:, :14].min() == 255
    assert alpha[:, 18:].max() == 0


def test_predict_keeps_each_inputs_channels(predict):
    Path("in").mkdir()
    expected_modes = {"1": "L", "L": "L", "LA": "LA", "P": "RGB", "RGBA": "RGBA"}
    for mode in expected_modes:
        Image.fromarray(PIXELS[0] if "A" in mode else RGB[0]).convert(mode).save(f"in/{mode}.png")
    for options in ([], ["--sweep=strip"]):
        predict("--input=in", *options)
        assert {mode: Image.open(f"out/{mode}.png").mode for mode in expected_modes} == expected_modes
    predict("--input=in", "--keep_grayscale=false")
    assert [Image.open(f"out/{mode}.png").mode for mode in ("L", "LA")] == ["RGB", "RGBA"]
    predict("--input=in", "--grid=true")
    predict("--input=in", "--sweep=gif")


def test_predict_names_each_input_whose_bit_depth_is_reduced(predict):
    Path("in").mkdir()
    deep_pixels = np.tile(RGB[0], (2, 2, 1)).astype(np.uint16) * 257
    for suffix in ("png", "tif", "ppm", "jp2"):
        assert cv2.imwrite(f"in/deep.{suffix}", deep_pixels)
    Image.fromarray(deep_pixels[..., 0]).save("in/gray.png")
    assert cv2.imwrite("in/deep.avif", deep_pixels >> 6, [cv2.IMWRITE_AVIF_DEPTH, 10])
    for suffix in ("png", "tif", "ppm", "jp2", "avif", "jpg", "heic"):
        Image.fromarray(RGB[0]).save(f"in/plain.{suffix}")
    printed = predict("--input=in")
    for name in ("deep.png", "deep.tif", "deep.ppm", "deep.jp2", "gray.png"):
        assert f"{name} has 16 bits per channel, which are reduced to 8." in printed
    assert "deep.avif has 10 bits" in printed
    assert "plain" not in printed


def test_predict_names_a_tiff_whose_other_pages_are_dropped(predict):
    first_page, *other_pages = map(Image.fromarray, RGB)
    first_page.save("pages.tif", save_all=True, append_images=other_pages)
    assert "pages.tif has several frames or pages, and only the first" in predict("--input=pages.tif")


def test_translator_applies_the_value_range_and_adds_the_color_that_it_trained_with(cli):
    deep_gray = RGB[0, ..., 0].astype(np.uint16) * 8 + 1000
    for domain in ("trainA", "trainB"):
        Path("data", domain).mkdir(parents=True)
    for index in range(12):
        Image.fromarray(np.roll(deep_gray, index)).save(f"data/trainA/{index}.png")
        Image.fromarray(np.roll(RGB[1], index, 0)).save(f"data/trainB/{index}.png")
    options = ["--data.root=data", "--data.image_size=32", "--data.value_range=[1000,3040]", "--trainer.max_steps=1"]
    options += ["--trainer.default_root_dir=run", "--trainer.limit_val_batches=0", "--model.width=4"]
    cli("fit", "--config=configs/small/cyclegan.yaml", *options)
    translator = Translator("run/checkpoints/last.ckpt")
    expected = translator(Image.fromarray(RGB[0, ..., 0]))
    assert expected.mode == "RGB"
    for source in ("data/trainA/0.png", Image.fromarray(deep_gray)):
        np.testing.assert_array_equal(translator(source), expected)
