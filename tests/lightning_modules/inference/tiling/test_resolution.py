"""The three values of `resolution`, for models that accept any image size."""

import numpy as np
import pytest
import torch
from papers import build_two_domain_command
from PIL import Image
from real_faces import load_astronaut

from datamodules.batches import to_model_range, to_pixels
from lightning_modules import MUNIT, UNIT, CycleGAN
from lightning_modules.errors import RunError
from lightning_modules.inference import Translator
from lightning_modules.inference.tiling import patches, tiles


def create_model(model_class=CycleGAN):
    torch.manual_seed(0)
    return model_class(image_size=64, width=4, blocks=1, discriminator_width=2)


def create_translator(generator):
    model = create_model()
    model.averaged_generator["AtoB"] = generator
    return Translator(model, device="cpu")


class FunctionGenerator(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@torch.no_grad()
def run_whole_pass(model, image):
    style = model.sample_style(torch.tensor([0]))
    return to_pixels(model(to_model_range(torch.tensor(np.asarray(image)))[None], style))[0].numpy().astype(int)


def add_grain(image):
    noise = np.random.default_rng(0).normal(0, 8, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) * 0.6 + 50 + noise).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("model_class", [CycleGAN, UNIT, MUNIT])
def test_native_tiles_match_a_whole_pass_without_a_seam(model_class):
    model = create_model(model_class)
    image = load_astronaut().resize((1024, 1024))
    translator = Translator(model, resolution="native", device="cpu")
    difference = np.abs(np.asarray(translator(image)) - run_whole_pass(model, image))
    assert difference.mean() < 2
    for axis in (0, 1):
        assert difference.mean((axis, 2)).max() < 3


def test_native_memory_does_not_depend_on_the_image_size(monkeypatch):
    monkeypatch.setattr(tiles, "MAX_TILE_SIZE", 256)
    monkeypatch.setattr(patches, "PATCH_COUNT", 4)
    pixel_counts = []
    translator = create_translator(FunctionGenerator(lambda x: pixel_counts.append(x[:, 0].numel()) or -x))
    image = add_grain(load_astronaut().resize((1001, 703)))
    assert np.array_equal(translator(image, resolution="native"), 255 - np.asarray(image))
    assert max(pixel_counts) <= 256**2


@pytest.mark.parametrize("layer", [torch.nn.InstanceNorm2d(3, affine=True), torch.nn.GroupNorm(1, 3)])
def test_native_tiles_share_the_statistics_of_stock_layers(layer):
    torch.nn.init.constant_(layer.weight, 0.4)
    translator = create_translator(layer)
    image = Image.linear_gradient("L").resize((640, 1280)).convert("RGB")
    difference = np.asarray(translator(image, resolution="native")) - run_whole_pass(translator.model, image)
    assert np.abs(difference).max() <= 1


@pytest.mark.parametrize("size", [(1, 1), (3, 70), (5, 130_000)])
def test_native_keeps_any_image_size(size):
    image = Image.effect_noise(size, 40).convert("RGB")
    output = create_translator(torch.nn.Identity())(image, resolution="native")
    assert output.tobytes() == image.tobytes()


def test_model_resolution_returns_the_generators_own_output():
    model = create_model()
    image = load_astronaut().crop((0, 0, 512, 256))
    expected = run_whole_pass(model, image.resize((128, 64), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(Translator(model, device="cpu")(image, resolution="model"), expected, atol=1)


@pytest.mark.parametrize("gain", [0, 0.5, 1])
def test_detail_is_scaled_as_the_generator_scales_it(gain):
    image = add_grain(load_astronaut())
    output = create_translator(FunctionGenerator(lambda x: gain * x + 0.1))(image)
    expected = (gain * (np.asarray(image) - 127.5) + 1.1 * 127.5).clip(0, 255)
    assert np.abs(output - expected).max() <= 1.5


def test_detail_is_removed_only_where_the_generator_erased_it():
    image = add_grain(load_astronaut())
    output = np.asarray(create_translator(FunctionGenerator(lambda x: x * (torch.arange(64) < 32)))(image), float)
    assert np.abs(output - image)[:, :128].max() <= 8
    assert output[:, 384:].std() < 0.2 * np.diff(np.asarray(image, float), axis=0)[:, 384:].std()


def test_predict_squashes_an_image_as_in_training(synthetic_root, cli):
    cli(*build_two_domain_command(synthetic_root, "cyclegan", "run", 1, "--data.zoom=1.5", "--data.squash=true"))
    checkpoint = "run/checkpoints/last.ckpt"
    image = load_astronaut().crop((0, 0, 400, 200))
    image.save("wide.png")
    cli("predict", f"--ckpt_path={checkpoint}", "--input=wide.png", "--output=out", "--resolution=model")
    squashed = run_whole_pass(Translator(checkpoint).model, image.resize((48, 48), Image.Resampling.BICUBIC))
    expected = Image.fromarray(squashed.astype(np.uint8)).resize((96, 48), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(np.asarray(Image.open("out/wide.png"), int), expected, atol=1)


def test_resolution_is_rejected_if_invalid_or_inapplicable(trained):
    with pytest.raises(RunError, match="one of detail, model, native, not full"):
        Translator(create_model(), resolution="full")
    with pytest.raises(RunError, match="--resolution native does not apply"):
        Translator(trained("stgan") / "checkpoints/last.ckpt", resolution="native")
