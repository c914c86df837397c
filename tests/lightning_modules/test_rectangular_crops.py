"""Training two-domain models with `data.crop_aspect`."""

import pytest
from papers import build_two_domain_command
from PIL import Image

from datamodules import TwoDomains
from datamodules.utils.errors import DataError
from lightning_modules.inference import Translator


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize(("crop_aspect", "expected"), [(1.8, (32, 56)), (0.5, (64, 32))])
def test_two_domains_crops_rectangles_for_training_only(crop_aspect, expected, squash, synthetic_root):
    options = {"image_size": 32, "squash": squash, "crop_aspect": crop_aspect, "num_workers": 0}
    data = TwoDomains(str(synthetic_root / "celeba"), ["Bangs"], **options)
    data.setup("fit")
    assert data.get_fixed_batch("train", 4).a.shape == (4, *expected, 3)
    assert data.get_fixed_batch("val", 2).b.shape == (2, 32, 32, 3)


@pytest.mark.parametrize("crop_aspect", [0, 5, float("nan")])
def test_two_domains_rejects_a_crop_aspect_out_of_range(crop_aspect, synthetic_root):
    with pytest.raises(DataError, match=r"data\.crop_aspect must be between 0\.25 and 4"):
        TwoDomains(str(synthetic_root / "celeba"), ["Bangs"], crop_aspect=crop_aspect)


@pytest.mark.parametrize("name", ["cyclegan", "munit"])
def test_fit_trains_and_resumes_on_rectangular_crops(name, synthetic_root, cli):
    options = ["--data.crop_aspect=2", "--data.zoom=1", "--trainer.limit_val_batches=1.0", "--evaluation.samples=4"]
    options += ["--evaluation.judge=small", "--evaluation.judge_steps=2", "--evaluation.backbone=null"]
    cli(*build_two_domain_command(synthetic_root, name, "run", 1, *options))
    assert "from step 1" in cli(*build_two_domain_command(synthetic_root, name, "run", 2, *options))
    output = Translator("run/checkpoints/last.ckpt")(Image.new("RGB", (200, 200)), resolution="model")
    assert output.size == (64, 64)
