import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from papers import build_two_domain_command
from PIL import Image

from lightning_modules.checkpointing.loading import load_model
from lightning_modules.inference import Translator


def test_onnx_export_has_dynamic_axes_and_labels_but_no_local_paths(name, paper, cli):
    cli(*paper(name, "run", 1))
    checkpoint = Path("run/checkpoints/last.ckpt")
    cli("export", f"--ckpt_path={checkpoint}", "--output=model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    model = load_model(checkpoint)
    inputs = {
        argument.name: torch.rand([size if isinstance(size, int) else 1 for size in argument.shape])
        for argument in session.get_inputs()
    }
    (output,) = session.run(None, {input_name: tensor.numpy() for input_name, tensor in inputs.items()})
    np.testing.assert_allclose(output, model(*inputs.values()).detach(), atol=2e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == model.labels
    assert os.fsencode(Path(torch.__file__).parent) not in Path("model.onnx").read_bytes()


def test_slim_export_predicts_like_its_source_and_can_be_scored(name, trained, cli, data_root):
    checkpoint = trained(name) / "checkpoints/last.ckpt"
    cli("export", f"--ckpt_path={checkpoint}", "--output=slim.ckpt")
    assert "already exists" in cli("export", f"--ckpt_path={checkpoint}", "--output=slim.ckpt", code=1)
    assert Path("slim.ckpt").stat().st_size < checkpoint.stat().st_size / 2
    assert os.fsencode(data_root) not in Path("slim.ckpt").read_bytes()
    image = Image.effect_noise((32, 32), 40)
    request = {"add": "Bangs"} if name == "stgan" else {"reference": image.rotate(90)}
    expected = Translator(checkpoint, align=False)(image, **request)
    assert Translator("slim.ckpt", align=False)(image, **request) == expected
    cli("test", "--ckpt_path=slim.ckpt", f"--data.root={data_root}", "--evaluation.backbone=null")
    assert Path("slim-scores/report.json").exists()


def test_onnx_export_records_the_direction_and_the_scale(synthetic_root, cli):
    cli(*build_two_domain_command(synthetic_root, "cyclegan", "run", 1, "--data.zoom=1.5", "--data.squash=true"))
    cli("export", "--ckpt_path=run/checkpoints/last.ckpt", "--output=model.onnx", "--direction=BtoA")
    stored = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    metadata = {key: json.loads(value) for key, value in stored.items()}
    assert metadata["direction"] == "BtoA"
    assert [metadata["target_domain"], metadata["source_domain"]] == metadata["labels"]
    assert metadata["scale"] == {"width": 48, "height": 48, "squash": True, "multiple": 4}
