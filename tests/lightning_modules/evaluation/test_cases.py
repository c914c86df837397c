"""Saving cases with `--save_images`, and scoring another method's outputs with `--outputs`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from lightning_modules.evaluation.reporting.files import read_examples

QUICK_OPTIONS = ["--evaluation.backbone=null", "--evaluation.shots=[1,2]", "--evaluation.samples=10"]


def read_report(directory):
    return json.loads(Path(directory, "report.json").read_text())


def build_test_command(run_directory):
    return ["test", f"--ckpt_path={run_directory}/checkpoints/last.ckpt", *QUICK_OPTIONS]


def test_saved_outputs_score_like_the_model_and_saved_inputs_like_a_copy(name, trained, cli):
    arguments = build_test_command(trained(name))
    cli(*arguments, "--save_images=saved", "--output=model")
    assert "generated externally" in cli(*arguments, "--outputs=saved/outputs")
    assert read_report("saved/outputs-scores")["scores"] == read_report("model")["scores"]

    cases = list(csv.DictReader(Path("saved/cases.csv").read_text().splitlines()))
    listed_files = {file for case in cases for file in (case["output"], case["input"], *case["references"].split(";"))}
    assert all(Path("saved", file).is_file() for file in listed_files - {""})
    assert len(cases) == len(list(Path("saved/outputs").iterdir()))
    Path("copy/outputs").mkdir(parents=True)
    for case in cases:
        shutil.copy(Path("saved", case["input"]), Path("copy", case["output"]))
    cli(*arguments, "--outputs=copy/outputs", "--output=copied")
    scores = [score for score in read_report("copied")["scores"].values() if score["floor"] is not None]
    assert [score["value"] for score in scores] == pytest.approx([score["floor"] for score in scores], abs=1e-6)

    examples = read_examples(Path("copied/report.json"), read_report("copied"))
    assert all(example.images[0].equal(example.images[-1]) for example in examples)
    assert len({example.images[0].numpy().tobytes() for example in examples}) == len(examples)
    assert "| copied | copy/outputs |" in cli("compare", "model", "copied", "--figure=figure.png")
    assert Image.open("figure.png").width > 3 * 256


def test_output_reader_names_a_missing_or_invalid_file(trained, cli, jobs):
    arguments = build_test_command(trained("stgan"))
    cli(*arguments, "--save_images=saved", "--output=model")
    assert "--save_images saved is not an empty directory" in cli(*arguments, "--save_images=saved", code=1)
    arguments += ["--outputs=saved/outputs"]
    assert "is missing" in cli(*arguments, "--evaluation.seed=1", code=1)
    last_output = max(Path("saved/outputs").iterdir())
    Image.new("RGB", (32, 31)).save(last_output)
    assert f"{last_output} is 32×31" in cli(*arguments, code=1)
    last_output.write_text("text")
    assert str(last_output) in cli(*arguments, code=1)
    last_output.unlink()  # only rank 1 reads it
    assert f"{last_output} is missing" in jobs.run([*arguments, "--trainer.accelerator=cpu"], ranks=2, code=1)
    assert not Path("saved/outputs-scores").exists()
