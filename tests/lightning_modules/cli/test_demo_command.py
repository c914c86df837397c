"""The `demo` command."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from support import DATA_DIRECTORIES, MODELS, load_checkpoint

from lightning_modules.demo import ground_truth


def test_demo_trains_three_models_and_writes_a_poster(cli, synthetic_root, monkeypatch):
    monkeypatch.setattr(ground_truth, "SAMPLE_COUNT", 6)
    for name in MODELS:  # the demo keeps existing data, and generating its own would take most of the time
        shutil.copytree(synthetic_root / DATA_DIRECTORIES[name], Path("demo/data", DATA_DIRECTORIES[name]))
    output = cli("demo", "--output=demo", "--steps=1")
    for name in MODELS:
        checkpoint = load_checkpoint(Path("demo", name))
        assert checkpoint["global_step"] == 1
        row = next(line for line in output.splitlines() if checkpoint["model"] in line)
        error, copy_error, ratio = map(float, re.findall(r"\d+\.\d+", row))
        assert ratio == pytest.approx(error / copy_error, abs=0.02)
    with Image.open("demo/demo.png") as poster:
        assert len(poster.getcolors(10**6)) > 100
    assert "serve --ckpt_path demo/stgan/checkpoints/last.ckpt" in output
