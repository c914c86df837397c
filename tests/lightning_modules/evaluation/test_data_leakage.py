"""Evaluation excludes what the model trained on, and warns where it cannot."""

import json
import shutil
from pathlib import Path

import pytest
from papers import build_projected_command
from support import load_checkpoint

LAST_CHECKPOINT = "--ckpt_path=run/checkpoints/last.ckpt"
NO_FID = "--evaluation.backbone=null"


def read_report():
    return json.loads(Path("run/report.json").read_text())


@pytest.fixture
def unsplit_data_options(synthetic_root):
    """Options for a data set with one directory per attribute, and no predefined split."""
    for index, file in enumerate(sorted((synthetic_root / "celeba/img_align_celeba").iterdir())):
        directory = Path("data", "ab"[index % 2])
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, directory)
    return ["--data.root=data", "--evaluation.samples=99", NO_FID]


def test_evaluator_excludes_training_images_after_the_split_changes(unsplit_data_options, command, cli):
    cli(*command("stgan", "run", 1, *unsplit_data_options, "--data.split_seed=3"))
    config_options = ["--config=configs/small/stgan.yaml", "--data.image_size=32", "--evaluation.judge_steps=2"]
    cli("test", LAST_CHECKPOINT, *config_options, *unsplit_data_options)
    assert read_report()["scores"]["psnr"]["samples"] == 6  # the run's own test split
    cli(*command("stgan", "tuned", 1, *unsplit_data_options, "--init_from=run/checkpoints/last.ckpt"))
    checksums = load_checkpoint("run")["trained_on"]["checksums"]
    assert len(load_checkpoint("tuned")["trained_on"]["checksums"]) > len(checksums)
    assert len(checksums) == 2 * 51

    for index, file in enumerate(sorted(Path("data").glob("*/*"))):
        file.rename(file.with_stem(f"photo {index}"))
    printed = cli("test", LAST_CHECKPOINT)
    sample_count = read_report()["scores"]["psnr"]["samples"]
    assert sample_count < 6
    assert f"{6 - sample_count} images are excluded" in printed


def test_evaluator_excludes_a_training_class_that_was_renamed(command, cli, synthetic_root):
    for index, directory in enumerate(["train/Ant", "train/Bee", "train/Cat", "test/Dog", "test/Eel"]):
        shutil.copytree(synthetic_root / f"animal_faces/species_0{index}", Path("data", directory))
    cli(*command("funit", "run", 1, "--data.root=data"))
    Path("data/train/Ant").rename("data/test/ant")
    cli("test", LAST_CHECKPOINT, NO_FID)
    assert [row["class"] for row in read_report()["by_label"]] == ["Dog", "Eel"]
    assert "only 2 classes" in read_report()["missing"]["top5"]
    for unseen_class in ("Dog", "Eel"):
        shutil.rmtree(f"data/test/{unseen_class}")
    assert "trained on all the images of target classes" in cli("test", LAST_CHECKPOINT, NO_FID, code=1)


def test_report_warns_of_target_classes_with_leaked_shots(command, cli):
    cli(*command("fewshot_stargan", "run", 1, "--data.leaked_shots=1"))
    assert len(load_checkpoint("run")["labels"]) == 50
    assert "trained on 10 of these" in cli("test", LAST_CHECKPOINT, NO_FID)


def test_report_warns_of_classifying_with_the_training_backbone(synthetic_root, random_efficientnet, cli):
    cli(*build_projected_command(synthetic_root, random_efficientnet, "beautygan", "run", 1))
    options = [
        "--evaluation={backbone: null, samples: 2, judge_size: 32, judge_examples: 2, judge: efficientnet_b0}",
        f"--evaluation.judge_weights={shutil.copy(random_efficientnet, 'classifier.pth')}",
    ]
    assert "The model uses efficientnet_b0," in cli("test", LAST_CHECKPOINT, *options)
