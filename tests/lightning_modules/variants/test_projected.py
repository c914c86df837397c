"""The models with a projected discriminator, through the commands."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from papers import PROJECTED, build_projected_command
from PIL import Image
from support import assert_same_run, load_checkpoint

from lightning_modules.checkpointing.loading import load_model

CHECKPOINT = "run/checkpoints/last.ckpt"
ONNX_TOLERANCE = 4e-3
# BrushGAN's ONNX graph has one torch.cond for each attribute, and each is slow to export.
FIT_OPTIONS = {"stgan": ["--data.attributes=[Bangs,Eyeglasses]"]}


def assert_onnx_matches_model(onnx_path, model):
    session = onnxruntime.InferenceSession(onnx_path)
    generator = torch.Generator().manual_seed(0)
    inputs = {}
    for graph_input in session.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in graph_input.shape]
        inputs[graph_input.name] = torch.rand(shape, generator=generator)
    image = next(iter(inputs.values()))
    image -= 0.5  # darker than a reference, so that a color transfer changes it
    (actual,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    expected = model(*inputs.values()).detach()
    assert (expected - image).abs().max() > 10 * ONNX_TOLERANCE  # otherwise an identity graph would pass
    np.testing.assert_allclose(actual, expected, atol=ONNX_TOLERANCE)


@pytest.mark.parametrize("paper_name", PROJECTED)
def test_projected_model_resumes_exactly_and_predicts_without_the_weights_file(
    paper_name, synthetic_root, random_efficientnet, cli
):
    def run_fit(run_directory, steps):
        options = FIT_OPTIONS.get(paper_name, [])
        cli(*build_projected_command(synthetic_root, random_efficientnet, paper_name, run_directory, steps, *options))

    run_fit("uninterrupted", 2)
    run_fit("run", 1)
    run_fit("run", 2)
    assert_same_run("uninterrupted", "run")
    assert not [key for key in load_checkpoint("run")["state_dict"] if key.startswith("discriminator.features")]

    cli("export", f"--ckpt_path={CHECKPOINT}", "--output=slim.ckpt")
    assert str(random_efficientnet).encode() not in Path("slim.ckpt").read_bytes()

    input_path, reference_path = sorted((synthetic_root / "celeba").rglob("*.jpg"))[:2]
    request = {"stgan": ["--add=Bangs"], "cyclegan": []}.get(paper_name, [f"--reference={reference_path}"])

    def predict_pixels(checkpoint, output_directory, *options):
        paths = [f"--ckpt_path={checkpoint}", f"--input={input_path}", f"--output={output_directory}"]
        cli("predict", *paths, "--align=false", *request, *options)
        (output_path,) = Path(output_directory).glob("*.png")
        return np.asarray(Image.open(output_path), int)

    prediction = predict_pixels("slim.ckpt", "slim")
    preprocessed_input = predict_pixels("slim.ckpt", "unchanged", "--strength=0")
    assert prediction.std() > 0
    assert np.abs(prediction - preprocessed_input).max() > 4  # in 8-bit levels; a copy of the input gives 0
    np.testing.assert_array_equal(prediction, predict_pixels(CHECKPOINT, "full"))

    if paper_name != "cyclegan":  # ProjectedCycleGAN's generators are CycleGAN's
        cli("export", f"--ckpt_path={CHECKPOINT}", "--output=model.onnx")
        assert_onnx_matches_model("model.onnx", load_model(Path("slim.ckpt")))


def test_augmentation_is_invariant_to_the_world_size(synthetic_root, random_efficientnet, jobs):
    for run_directory, world_size in (("one_rank", 1), ("two_ranks", 2)):
        command = build_projected_command(
            synthetic_root, random_efficientnet, "stgan", run_directory, 2, "--trainer.precision=64-true"
        )
        jobs.run(command, world_size)
    assert_same_run("one_rank", "two_ranks", tolerance=1e-7)
