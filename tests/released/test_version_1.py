"""Run directories and checkpoints that release 0.1 (052f5ff) wrote, at step 2, with its predictions and next losses."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from bitmaps import write_data
from PIL import Image
from support import load_checkpoint, read_logged_rows

import lightning_modules
from datamodules.makeup import blur_face
from lightning_modules.inference import Translator

NAMES = {
    "small-stgan": "RetouchGAN",
    "small-attgan": "RetouchGAN",
    "stgan-res": "STGAN",
    "small-funit": "ClassGuidedGAN",
    "funit": "FUNIT",
    "small-beautygan": "PaletteGAN",
    "beautygan": "BeautyGAN",
    "small-stargan": "StarGAN",
}
NO_DOWNLOADS = "--evaluation={judge: small, backbone: null}"


@pytest.fixture(scope="session")
def bitmaps(tmp_path_factory):
    write_data(root := tmp_path_factory.mktemp("bitmaps"))
    return root


@pytest.fixture
def runs(bitmaps):
    Path("data").symlink_to(bitmaps)
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz")) as archive:
        archive.extractall(filter="data")
    stored = json.loads(Path("runs.json").read_text())
    return {name: run | {"directory": run["folder"]} for name, run in stored.items()}


def assert_resumed(run):
    assert len(list(Path("runs").iterdir())) == len(NAMES)
    assert [row["step"] for row in read_logged_rows(run["directory"])] == ["1", "2", "3", "4"]
    losses = {name: float(read_logged_rows(run["directory"])[-1][name]) for name in run["losses_at_step_4"]}
    assert losses == pytest.approx(run["losses_at_step_4"], rel=2e-2, abs=2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_fit_resumes_with_the_same_losses(name, runs, cli):
    run = runs[name]
    last = Path(run["directory"], "checkpoints/last.ckpt")
    result = Translator(last, align=False)(run["photo"], **run["request"])
    np.testing.assert_allclose(np.asarray(result, int), np.asarray(Image.open(f"{name}.png")), atol=1)
    for steps in (3, 4):  # from version 1, and then from what that saved
        assert f"from step {steps - 1}" in cli(*run["command"], f"--trainer.max_steps={steps}")
    assert_resumed(run)
    saved = load_checkpoint(run["directory"])
    assert (saved["format_version"], saved["model"], saved["trained_on"]["complete"]) == (3, NAMES[name], True)


@pytest.mark.parametrize("name", ["small-stgan", "funit"])
@pytest.mark.parametrize("given", ["--config={}/config.yaml", "--ckpt_path={}/checkpoints/last.ckpt"])
def test_fit_resumes_from_the_stored_config_or_checkpoint(name, given, runs, cli):
    run = runs[name]
    root = next(option for option in run["command"] if option.startswith("--data.root"))
    cli("fit", given.format(run["directory"]), root, "--trainer.max_steps=4")
    assert_resumed(run)
    assert "keep: 5" in Path(run["directory"], "config.yaml").read_text()


def test_load_from_checkpoint_gives_the_variant(runs):
    path = Path(runs["small-stgan"]["directory"], "checkpoints/last.ckpt")
    model = lightning_modules.STGAN.load_from_checkpoint(path)
    assert type(model) is lightning_modules.RetouchGAN
    torch.testing.assert_close(dict(model.state_dict()), dict(torch.load(path)["state_dict"]))


@pytest.mark.parametrize("path", ["small-stgan.ckpt", "{directory}/checkpoints/last.ckpt"])
def test_scoring_excludes_training_images(path, runs, cli, bitmaps):
    test = ["test", f"--ckpt_path={path.format(**runs['small-stgan'])}", NO_DOWNLOADS]
    assert "1 images are excluded" in cli(*test, "--data.root=data/celeba")  # a copy of a training face
    (Path(shutil.copytree(bitmaps / "celeba", "changed")) / "img_align_celeba/000003.bmp").unlink()
    Path("data").unlink()
    assert "has changed or moved" in cli(*test, "--data.root=changed", code=1)


def test_compare_reads_the_stored_report_and_scoring_keeps_it(runs, cli):
    directory = Path(runs["small-stgan"]["directory"])
    before = (directory / "report.html").read_text()
    assert "STGAN" in cli("compare", directory)
    cli("test", f"--ckpt_path={directory}/checkpoints/last.ckpt", "--data.root=data/celeba", NO_DOWNLOADS)
    assert (directory / "report-step-2.html").read_text() == before


def test_export_blurs_the_stored_bare_face(runs, cli):
    source = Path(runs["small-beautygan"]["directory"], "checkpoints/last.ckpt")
    cli("export", f"--ckpt_path={source}", "--output=slim.ckpt")
    before, after = (torch.load(path)["preprocessing"]["bare_face"] for path in (source, "slim.ckpt"))
    assert (torch.equal(after, blur_face(before)), torch.equal(after, before)) == (True, False)
