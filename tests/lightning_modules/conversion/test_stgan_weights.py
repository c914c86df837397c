"""The expected values were computed by csmliu/STGAN's own TensorFlow graph, from the variables that are mocked here."""

import json
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from datamodules.batches import to_model_range
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.loading import load_model
from lightning_modules.inference import Translator

SETTINGS = {
    "atts": ["Young", "Bangs"], "img_size": 16, "use_cropped_img": False, "label": "diff", "thres_int": 0.75,
    "enc_dim": 2, "dec_dim": 2, "dis_dim": 2, "dis_fc_dim": 4, "enc_layers": 3, "dec_layers": 3, "dis_layers": 3,
    "shortcut_layers": 4, "inject_layers": 4, "multi_inputs": 1, "one_more_conv": 0, "use_stu": True, "stu_dim": 3,
    "stu_layers": 2, "stu_inject_layers": 4, "stu_kernel_size": 3, "stu_norm": "none", "stu_state": "stu",
}  # fmt: skip
ATTGAN_SETTINGS = {"use_stu": False, "shortcut_layers": 1, "inject_layers": 1, "label": "target"}
PIXELS = (np.arange(768) * 37 % 251).reshape(16, 16, 3).astype(np.uint8)


def get_weight_shapes(has_units):
    """Return the shape of the weights in each TensorFlow scope."""
    encoder_shapes = [(4, 4, 3, 2), (4, 4, 2, 4), (4, 4, 4, 8)]
    shapes_by_template = {
        "Genc/Conv{}": encoder_shapes,
        "Gstu/Conv2d_transpose{}": [(4, 4, 6, 10), (4, 4, 3, 8)],
        "Gstu/Conv{}": [(3, 3, 10, 6)] * 3 + [(3, 3, 5, 3)] * 3,
        "Gdec/Conv2d_transpose{}": [
            (4, 4, 8, 10),
            (4, 4, 4, 16 if has_units else 14),
            (4, 4, 3, 9 if has_units else 4),
        ],
        "D/Conv{}": encoder_shapes,
        "D/flatten_fully_connected{}/fully_connected": [(32, 4), (4, 1), (32, 4), (4, 2)],
    }
    return {
        template.format(f"_{index}" if index else ""): shape
        for template, shapes in shapes_by_template.items()
        for index, shape in enumerate(shapes)
    }


@pytest.fixture
def write_experiment(monkeypatch):
    """write_experiment(**settings): create the experiment directory 128, and mock TensorFlow to read it."""

    def write_files(**settings):
        Path("128/checkpoints").mkdir(parents=True)
        Path("128/setting.txt").write_text(json.dumps(SETTINGS | settings))
        for epoch in (99, 199):
            Path(f"128/checkpoints/Epoch_({epoch})_(947of947).ckpt.index").touch()
        shapes = get_weight_shapes(settings.get("use_stu", True))

        def load_variable(prefix, name):
            assert Path(prefix) == Path("128/checkpoints/Epoch_(199)_(947of947).ckpt")
            (shape,) = (shape for scope, shape in shapes.items() if name.startswith(f"{scope}/"))
            if not name.endswith("/weights"):
                shape = shape[-2 if "transpose" in name else -1]  # one value for each output channel
            values = np.sin(np.arange(np.prod(shape)) ** 2 + zlib.crc32(name.encode())).reshape(shape)
            mean = 1 if name.endswith(("variance", "gamma")) else 0
            return (0.4 * values + mean).astype(np.float32)

        tensorflow = SimpleNamespace(
            train=SimpleNamespace(load_variable=load_variable), errors=SimpleNamespace(OpError=OSError)
        )
        monkeypatch.setitem(sys.modules, "tensorflow", tensorflow)

    return write_files


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[0.23627, -0.53665, -0.17629], [-0.99863, -0.86051, 0.99997], [0.99987, 0.99877, -0.10614]]),
        (ATTGAN_SETTINGS, [[0.34771, 0.28489, -0.33439], [0.54673, 0.99504, -0.51094], [0.44361, 0.65373, -0.14299]]),
    ],
    ids=["STGAN", "AttGAN"],
)
def test_convert_reproduces_the_outputs_of_the_tensorflow_graph(settings, expected, write_experiment, cli):
    write_experiment(**settings)
    cli("convert", "--input=128", "--output=model.ckpt")
    model = load_model(Path("model.ckpt"))
    image = to_model_range(torch.from_numpy(PIXELS)[None])
    assert model.labels == ["Young", "Bangs"]
    edited = model(image, torch.tensor([[-1.0, 1.0]]), torch.tensor([[1.0, 0.0]]))
    np.testing.assert_allclose(edited[0, :, [0, 7, 15], [0, 9, 4]].T, expected, atol=1e-4)
    score, logits = model.discriminator(image)
    np.testing.assert_allclose(torch.cat([score, logits[0]]).detach(), [0.93124, -0.19888, -0.58038], atol=1e-4)
    assert Translator("model.ckpt", align=False)(Image.fromarray(PIXELS), add="Bangs").size == (16, 16)


@pytest.mark.parametrize(
    ("use_cropped_img", "framing"), [(False, [[0.394, 0.506], [0.618, 0.506], [0.506, 0.753]]), (True, None)]
)
def test_convert_stores_the_framing_only_if_the_crop_is_known(use_cropped_img, framing, write_experiment, cli):
    write_experiment(use_cropped_img=use_cropped_img)
    cli("convert", "--input=128", "--output=model.ckpt")
    assert read_checkpoint(Path("model.ckpt"))["preprocessing"] == {"crop": not use_cropped_img, "framing": framing}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"stu_state": "direct"}, "--stu_state direct"),  # its weights have the same shapes
        ({"dec_dim": 4}, "--dec_dim 4"),
        ({"atts": ["Young"]}, "does not match its setting.txt"),
        ({"thres_int": None}, "setting.txt is not in the format"),
    ],
)
def test_convert_rejects_unsupported_settings(settings, expected, write_experiment, cli):
    write_experiment(**settings)
    assert expected in cli("convert", "--input=128", "--output=model.ckpt", code=1)
    assert not Path("model.ckpt").exists()


def test_convert_rejects_a_directory_without_settings(write_experiment, cli):
    write_experiment()
    printed = cli("convert", "--input=128/checkpoints", "--output=model.ckpt", code=1)
    assert "128/checkpoints" in printed
    assert "contains setting.txt" in printed


def test_convert_prints_the_install_command_if_tensorflow_is_missing(write_experiment, cli, monkeypatch):
    write_experiment()
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert "pip install 'tensorflow" in cli("convert", "--input=128", "--output=model.ckpt", code=1)
