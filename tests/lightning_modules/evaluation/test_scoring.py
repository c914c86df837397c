"""The `test` and `validate` commands, and validation during `fit`, from end to end."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from support import BASELINES, assert_same_run, load_checkpoint, run_cli

from lightning_modules.callbacks import validation
from lightning_modules.evaluation.metrics import distribution
from lightning_modules.evaluation.metrics.backbones import TimmFeatures
from lightning_modules.evaluation.reporting import plots
from lightning_modules.loggers.metrics_csv import read_rows

LAST_CHECKPOINT = "--ckpt_path=run/checkpoints/last.ckpt"
NO_FID = "--evaluation.backbone=null"
EXPECTED_SCORE_NAMES = {
    "stgan": {
        "seen",
        "distance",
        "psnr",
        "ssim",
        "accuracy",
        "damage",
        "fid_test_resnet_weights",
        "kid_test_resnet_weights",
    },
    "funit": {"top1", "likeness", "top5", "top1_all", "top1_k20", "inception_score", "mfid_test_resnet_weights"},
    "beautygan": {"lips", "shadow", "skin", "seams", "fid_test_resnet_weights"},
}


@pytest.fixture
def offline_options():
    """Options for local classifier and backbone weights, and for a VGG16 file that does not exist."""
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
    return [
        "--evaluation.judge=test_resnet",
        "--evaluation.judge_weights=weights.pth",
        "--evaluation.judge_size=32",
        "--evaluation.backbone=test_resnet",
        "--evaluation.backbone_weights=weights.pth",
        "--evaluation.vgg_weights=absent.pth",
        "--evaluation.samples=20",
    ]


def read_report(directory, stem="report"):
    return json.loads(Path(directory, f"{stem}.json").read_text())


def run_cli_with_small_fid_minimum(*arguments):
    distribution.MIN_FID_SAMPLES = 2
    return run_cli(*arguments)


def test_scores_do_not_depend_on_batch_size_or_ranks(name, trained, cli, jobs, offline_options, monkeypatch):
    arguments = ["test", f"--ckpt_path={trained(name)}/checkpoints/last.ckpt", *offline_options]
    assert "at least 50 outputs" in cli(*arguments, "--output=no-fid")
    assert not any("fid" in score_name for score_name in read_report("no-fid")["scores"])
    monkeypatch.setattr(distribution, "MIN_FID_SAMPLES", 2)
    assert "Copying" in cli(*arguments, "--output=one-rank")
    options = ["--output=two-ranks", "--evaluation.batch_size=3", "--trainer.accelerator=cpu", "--trainer.devices=2"]
    jobs.run([*arguments, *options], ranks=2, function=run_cli_with_small_fid_minimum)
    expected_scores = read_report("one-rank")["scores"]
    actual_scores = read_report("two-ranks")["scores"]
    assert EXPECTED_SCORE_NAMES[name] | {"realism", "structure", "background"} <= expected_scores.keys()
    for score_name, score in expected_scores.items():
        for role in ("value", "floor", "second_floor", "ceiling"):
            expected = pytest.approx(score[role], 1e-3, 1e-5) if score[role] else score[role]  # None and 0 are exact
            assert actual_scores[score_name][role] == expected, score_name


def test_scoring_reuses_the_cached_features_of_real_images(trained, cli, offline_options, monkeypatch):
    arguments = ["test", f"--ckpt_path={trained('stgan')}/checkpoints/last.ckpt", *offline_options]
    arguments += [NO_FID, "--evaluation.samples=2"]
    cli(*arguments, "--output=first")
    encoded_images = []
    original_forward = TimmFeatures.forward

    def record_images(self, images):
        encoded_images.extend(images)
        return original_forward(self, images)

    monkeypatch.setattr(TimmFeatures, "forward", record_images)
    cli(*arguments, "--output=second")
    assert len(encoded_images) <= 2 * (7 + 1)  # the edits and the reconstructions
    assert read_report("first") == read_report("second")


def test_scoring_lists_missing_weights_and_computes_the_other_scores(trained, cli):
    shutil.copytree(trained("funit"), "run")
    absent_weights = [f"--evaluation.{option}_weights=absent.pth" for option in ("backbone", "vgg", "judge")]
    networks = ["--evaluation.backbone=inception", "--evaluation.judge=resnet18.a1_in1k"]
    printed = cli("validate", "--ckpt_path=run/checkpoints/best.ckpt", *absent_weights, *networks)
    report = read_report("run", "validation")
    assert report["missing"].keys() == {"FID", "DIPD", "The pretrained judge"}
    assert "--evaluation.backbone_weights" in printed
    assert report["scores"]["top1_small"]["backbone"] == "small"
    assert "top1_small" in report["by_shots"]
    assert not {"top1", "overall", "mfid", "dipd", "realism"} & report["scores"].keys()


def test_scoring_omits_uninformative_scores_for_one_target_class(command, cli, synthetic_root):
    for index in range(7):
        shutil.copytree(synthetic_root / f"animal_faces/species_0{index}", f"data/{index}")
    cli(*command("funit", "run", 1, "--data.root=data"))
    assert "two or more target classes" in cli("test", LAST_CHECKPOINT, NO_FID)
    report = read_report("run")
    assert {"top1", "top5", "probability", "inception_score"} <= report["missing"].keys() - report["scores"].keys()
    assert {"top1_all", "top5_all", "overall"} <= report["scores"].keys()


def test_scoring_reports_blank_makeup_masks(trained, cli, synthetic_root):
    for file in Path(shutil.copytree(synthetic_root / "mt", "data")).glob("segs/*/*"):
        Image.new("L", (64, 64)).save(file)
    options = [f"--ckpt_path={trained('beautygan')}/checkpoints/last.ckpt", "--data.root=data", "--data.mask_scheme=mt"]
    assert "masks are blank" in cli("test", *options, NO_FID, "--output=run")
    assert read_report("run")["scores"].keys() == {"background", "structure"}


def test_scoring_takes_the_model_from_the_checkpoint_and_not_from_a_config(command, cli):
    cli(*command("stgan", "run", 2, "--model.unit=res", NO_FID))
    cli("test", LAST_CHECKPOINT, "--output=without-config")
    cli("test", LAST_CHECKPOINT, *command("stgan", None, 2, NO_FID)[1:], "--output=with-config")
    assert read_report("with-config")["scores"] == read_report("without-config")["scores"]
    assert "model.unit is res" in cli("test", LAST_CHECKPOINT, "--model.unit=stu", code=2)


def test_scoring_rejects_other_attributes_than_the_models(trained, cli):
    printed = cli("test", f"--ckpt_path={trained('stgan')}/checkpoints/last.ckpt", "--data.attributes=[Bangs]", code=1)
    assert "data.attributes is [Bangs]" in printed
    assert "--data.attributes [Black_Hair," in printed


@pytest.mark.parametrize("label", ["<b>=1+1", "=1+1<b>"])
def test_report_escapes_class_names_and_is_self_contained(label, command, cli, synthetic_root):
    for index, directory in enumerate(["train/a", "train/b", f"test/{label}", "test/c"]):
        shutil.copytree(synthetic_root / f"animal_faces/species_0{index}", Path("data", directory))
    cli(*command("funit", "run", 1, "--data.root=data"))
    cli("test", LAST_CHECKPOINT, NO_FID)
    page = Path("run/report.html").read_text()
    assert "<b>" not in page
    assert label.replace("<b>", "&lt;b&gt;") in page
    # Base64 can contain any letters, so remove the embedded images and search all the rest.
    markup, image_count = re.subn(r'src="data:image/png;base64,[A-Za-z0-9+/=]+"', "", page)
    assert image_count == page.count("<img") == 4  # the chart, and the grid's three columns
    assert markup.rstrip().endswith("</html>")
    assert not re.findall(r"http|src=|href=|url\(|@import", markup)
    first_class = next(csv.DictReader(Path("run/report.csv").read_text().splitlines()))["class"]
    assert first_class == (f"'{label}" if label.startswith("=") else label)


def test_validation_selects_the_best_checkpoint_and_does_not_affect_training(name, command, cli, monkeypatch):
    monkeypatch.setattr(validation, "plot_curves", plots.plot_curves)
    cli(*command(name, "validated", 4, "--trainer.val_check_interval=2"))
    cli(*command(name, "validated", 6, "--trainer.val_check_interval=2"))
    cli(*command(name, "unvalidated", 6, "--trainer.limit_val_batches=0"))
    assert_same_run("validated", "unvalidated")
    overall = {int(row["step"]): float(row["val/overall"]) for row in read_rows(Path("validated/metrics.csv"))}
    assert list(overall) == [2, 4, 6]
    assert load_checkpoint("validated", "best")["global_step"] == max(overall, key=lambda step: (overall[step], step))
    assert Path("validated/curves.png").stat().st_size > 10_000


def test_validation_warns_of_a_model_that_copies_its_input(command, cli):
    assert "only copies the input" in cli(*command("stgan", "run", 1, "--model.learning_rate=0"))


@pytest.mark.parametrize("baseline", BASELINES)
def test_baseline_works_with_test_compare_and_predict(baseline, trained, cli, synthetic_root):
    main_model = "funit" if "fewshot" in baseline else "stgan"
    for name in (main_model, baseline):
        cli("test", f"--ckpt_path={trained(name)}/checkpoints/last.ckpt", NO_FID, f"--output={name}")
    rows = [line.strip("| ").split(" | ") for line in cli("compare", main_model, baseline).splitlines()]
    assert [row[0] for row in rows[2:5]] == [main_model, baseline, "Copying the input"]
    first_score = next(iter(read_report(baseline)["scores"].values()))
    assert float(rows[3][4]) == pytest.approx(first_score["value"], abs=0.01)

    input_directory = synthetic_root / "animal_faces/species_00"
    request = f"--reference={input_directory}" if main_model == "funit" else "--add=Bangs"
    checkpoint = trained(baseline) / "checkpoints/last.ckpt"
    cli("predict", f"--ckpt_path={checkpoint}", f"--input={input_directory}", "--output=out", request)
    assert len(list(Path("out").iterdir())) == 4
