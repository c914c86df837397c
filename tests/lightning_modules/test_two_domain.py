"""CycleGAN, UNIT and MUNIT through the commands."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import assert_same_run, load_checkpoint

from datamodules.batches import to_model_range, to_pixels
from datamodules.synthetic.layouts import write_two_domains
from lightning_modules.checkpointing.loading import load_model
from lightning_modules.inference import Translator

CHECKPOINT = "run/checkpoints/last.ckpt"
CHECKPOINT_OPTION = f"--ckpt_path={CHECKPOINT}"


@pytest.fixture(scope="module")
def build_command(tmp_path_factory):
    """build_command(config_name, run_directory, steps, *options): the arguments of a small `fit`."""
    root = tmp_path_factory.mktemp("hair")
    write_two_domains(root, image_count=15)

    def build_arguments(config_name, run_directory, steps, *options):
        return [
            "fit",
            f"--config=configs/small/{config_name}.yaml",
            f"--data.root={root}",
            "--data.image_size=32",
            "--data.batch_size=2",
            "--model.width=4",
            "--trainer.limit_val_batches=0",
            f"--trainer.max_steps={steps}",
            f"--trainer.default_root_dir={run_directory}",
            "--evaluation.judge=small",
            "--evaluation.judge_steps=2",
            "--evaluation.backbone=null",
            *options,
        ]

    return build_arguments


def read_report(directory):
    return json.loads(Path(directory, "report.json").read_text())


def test_cyclegan_image_pool_is_invariant_to_resume_world_size_and_micro_batches(build_command, jobs, cli):
    options = ["--trainer.precision=64-true", "--model.pool_size=3"]
    cli(*build_command("cyclegan", "uninterrupted", 5, *options))
    jobs.run(build_command("cyclegan", "run", 3, *options), ranks=2)
    cli(*build_command("cyclegan", "run", 5, *options, "--model.micro_batch_size=1"))
    assert load_checkpoint("run")["state_dict"]["pool_a.images"].flatten(1).std(1).min() > 0
    assert_same_run("uninterrupted", "run", tolerance=1e-6)


def test_munit_evaluates_predicts_any_image_size_and_exports_a_direction(build_command, cli):
    cli(*build_command("munit", "run", 2))
    cli("test", CHECKPOINT_OPTION)
    report = read_report("run")
    assert [row["direction"] for row in report["by_label"]] == ["A to B", "B to A"]
    assert report["scores"]["accuracy"]["floor"] == pytest.approx(1 - report["scores"]["accuracy"]["ceiling"])

    Path("in").mkdir()
    for name, size in {"wide": (301, 77), "narrow": (1, 900), "exact": (32, 48)}.items():
        Image.effect_noise(size, 40).convert("RGB").save(f"in/{name}.png")
    predict_command = ["predict", CHECKPOINT_OPTION, "--input=in", "--output=out", "--samples=2"]
    cli(*predict_command, "--direction=BtoA")
    assert [Image.open(f"out/{name}-2.png").size for name in ("wide", "narrow")] == [(301, 77), (1, 900)]
    first_sample = np.asarray(Image.open("out/exact-1.png"), float)
    second_sample = np.asarray(Image.open("out/exact-2.png"), float)
    assert np.abs(first_sample - second_sample).max() > 4
    assert "either" in cli(*predict_command, "--reference=in", code=1)
    assert Translator(CHECKPOINT)("in/wide.png", reference="in").size == (301, 77)

    cli("export", CHECKPOINT_OPTION, "--output=b_to_a.onnx", "--direction=BtoA")
    image = to_model_range(torch.tensor(np.asarray(Image.open("in/exact.png"))))[None]
    style = load_model(Path(CHECKPOINT)).sample_style(torch.tensor([1]))
    (output,) = onnxruntime.InferenceSession("b_to_a.onnx").run(None, {"image": image.numpy(), "style": style.numpy()})
    np.testing.assert_allclose(to_pixels(torch.tensor(output[0])), second_sample, atol=1)


def test_unfair_trains_each_class_and_evaluates_it_by_funits_protocol(build_command, cli, synthetic_root):
    options = ["--config=configs/overlays/unfair.yaml", f"--data.root={synthetic_root}/animal_faces", "--data.shots=2"]
    _, *arguments = build_command("unit", "all", 1, *options, "--evaluation.samples=8")
    cli("unfair", *arguments, "--classes", "[species_41,species_44]")
    cli("test", "--ckpt_path=all/species_44/checkpoints/last.ckpt")
    combined_report = read_report("all")
    class_report = read_report("all/species_44")
    assert [row["class"] for row in combined_report["by_label"]] == ["species_41", "species_44"]
    assert [row["class"] for row in class_report["by_label"]] == ["species_44"]
    assert combined_report["shots"] == 2
    assert combined_report["judges"] == class_report["judges"]
    assert "top1_all" in combined_report["scores"]
