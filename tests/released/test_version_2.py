"""Run directories and checkpoints that dc9f7c2 wrote for each of its models. See write_fixtures.py."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from periodic_weights import write_weights
from PIL import Image
from support import load_checkpoint, read_logged_rows
from write_fixtures import MODELS

from lightning_modules.inference import Translator, compositing

FIXTURES = Path(__file__).with_name("version-2")


def extract_fixture(name, directory):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(directory, filter="data")


@pytest.fixture(scope="session")
def shared_inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version-2")
    extract_fixture("data", directory)
    write_weights(directory / "weights")
    return directory


@pytest.fixture(params=MODELS)
def expected(request, shared_inputs):
    for name in ("data", "weights"):
        Path(name).symlink_to(shared_inputs / name)
    extract_fixture(request.param, ".")
    return json.loads(Path("expected.json").read_text())


def test_fit_resumes_with_the_same_batches_and_losses(expected, cli):
    recorder = "--trainer.callbacks+=batch_digests.RecordBatchDigests"
    cli("fit", "--config=model.yaml", "--trainer.max_steps=4", "--trainer.limit_val_batches=0", recorder)
    assert list(Path("runs").iterdir()) == [Path(expected["directory"])]
    assert json.loads(Path("digests.json").read_text()) == pytest.approx(expected["digests"], rel=1e-4)
    rows = read_logged_rows(expected["directory"])
    assert [row["step"] for row in rows] == ["1", "2", "3", "4"]
    for row, losses in zip(rows[2:], expected["losses"], strict=True):
        assert {name: float(row[name]) for name in losses} == pytest.approx(losses, rel=1e-2, abs=1e-5)


def test_translator_gives_the_same_prediction(expected, monkeypatch):
    # dc9f7c2 restored a two-domain output's detail by the rule that now applies only to faces.
    monkeypatch.setattr(compositing, "_estimate_detail_gain", lambda x, y: 1 - compositing._find_redrawn_regions(y - x))
    for path in (Path(expected["directory"], "checkpoints/last.ckpt"), Path("slim.ckpt")):
        translator = Translator(path, align=False)
        if translator.task.name == "CycleGAN":  # dc9f7c2 predicted without the zoom and squash of training
            assert translator.task.preprocessing.pop("zoom") == 1.125
            assert translator.task.preprocessing.pop("squash")
        output = translator(expected["image"], **expected["request"])
        np.testing.assert_allclose(np.asarray(output, int), np.asarray(Image.open(f"{path.stem}.png")), atol=1)


@pytest.mark.parametrize("expected", ["STGAN"], indirect=True)
def test_fit_keeps_a_best_checkpoint_whose_score_is_not_comparable(expected, cli):
    best = Path(expected["directory"], "checkpoints/best.ckpt")
    before = best.read_bytes()
    cli("fit", "--config=model.yaml", "--trainer.max_steps=3")
    assert best.with_name("best-step-2.ckpt").read_bytes() == before
    assert load_checkpoint(expected["directory"], "best")["global_step"] == 3
