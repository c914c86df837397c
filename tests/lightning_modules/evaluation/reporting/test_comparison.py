"""The `compare` table: which reports share a table or a row, and its formats."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lightning_modules.evaluation.reporting.comparison import Comparison, ScoredRun, is_comparable
from lightning_modules.evaluation.reporting.table_formats import format_markdown

QUICK_OPTIONS = ["--evaluation.backbone=null", "--evaluation.samples=10"]
SCORE = {"value": 0.5, "samples": 4, "floor": 0.1, "second_floor": None, "ceiling": None, "backbone": None}
RELEASE_1_REPORT = {  # it has no digest of its cases, no recipe and no examples
    "model": "FUNIT",
    "split": "test",
    "seed": 0,
    "second_floor": None,
    "scores": {
        "top1": SCORE | {"meaning": "Accuracy ↑", "headline": True},
        "dipd": SCORE | {"meaning": "Distance ↓", "headline": True},
    },
    "checkpoint": "run/checkpoints/last.ckpt",
    "step": 2,
    "data": "animals",
    "image_size": 32,
    "image_format": "jpg",
}


def create_run(**overrides):
    return ScoredRun("run", Path("report.json"), RELEASE_1_REPORT | overrides)


def parse_csv(text):
    return list(csv.DictReader(text.splitlines()))


def test_comparison_reads_directions_from_an_old_report():
    header, run_rows, baseline_rows = Comparison([create_run()], None, group_by_name=False).as_text()
    assert header == ["Run", "Model", "Seeds", "Step", "top1 ↑", "dipd ↓"]
    assert run_rows == [["run", "FUNIT", "", "2", "0.500", "0.500"]]
    assert baseline_rows == [["Copying the input", "", "", "", "0.100", "0.100"]]


def test_is_comparable_requires_equal_task_settings_and_ignores_run_metadata():
    run = create_run(cases="digest", shots=5)
    metadata = {"model": "Other", "step": 9, "run_seed": 1, "recipe": "a", "outputs": "b", "by_shots": {"top1": {}}}
    assert is_comparable(run, create_run(cases="digest", shots=5, **metadata))
    assert not is_comparable(run, create_run(cases="digest", shots=1))
    assert not is_comparable(run, create_run(cases="other digest", shots=5))


@settings(max_examples=300)
@given(st.text("ab1é _*`~$&#;<>[]()!|\\/", min_size=1, max_size=10).filter(lambda name: name == name.strip()))
@example("__init__")
@example("~~old~~")
@example("&amp;")
@example("![a](b)")
def test_format_markdown_renders_any_name_literally(name):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(format_markdown(None, ["Run", "Model"], [[name, "FUNIT"]]))
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    assert cells == [[("text", text)] for text in ("Run", "Model", name, "FUNIT")]


def test_compare_merges_the_seeds_of_a_recipe_in_every_format(command, cli):
    runs = {"seed-0": "--seed_everything=0", "seed-1": "--seed_everything=1", "a_b&c": "--model.learning_rate=0.01"}
    for directory, option in runs.items():
        cli(*command("beautygan", directory, 1, option, "--trainer.limit_val_batches=0"))
        cli("test", f"--ckpt_path={directory}/checkpoints/last.ckpt", *QUICK_OPTIONS)
    assert "<dt>Training seed</dt><dd>1</dd>" in Path("seed-1/report.html").read_text()
    reports = [json.loads(Path(directory, "report.json").read_text()) for directory in ("seed-0", "seed-1")]
    lips_scores = [report["scores"]["lips"]["value"] for report in reports]
    mean = np.mean(lips_scores)
    std = np.std(lips_scores, ddof=1)

    merged_row, single_row, floor_row, *_ = parse_csv(cli("compare", *runs, "--format=csv"))
    assert [(row["run"], row["seeds"]) for row in (merged_row, single_row)] == [("seed-*", "0, 1"), ("a_b&c", "0")]
    assert float(merged_row["lips"]) == pytest.approx(mean)
    assert float(merged_row["lips_std"]) == pytest.approx(std)
    assert single_row["lips_std"] == ""
    assert floor_row["run"] == "Copying the input"
    markdown = cli("compare", *runs)
    assert f"| {mean:.2f} ± {std:.2f} |" in markdown
    assert "| seed-* | PaletteGAN | 2 (seeds 0, 1) |" in markdown
    assert "| a_b&c | PaletteGAN | 1 (seed 0) |" in markdown
    latex = cli("compare", *runs, "--format=latex", "--scores=[lips]")
    assert r"a\_b\&c & PaletteGAN & 1 (seed 0) & 1 & " in latex
    assert r"$\pm$" in latex
    assert latex.isascii()
    named_rows = parse_csv(cli("compare", *runs, "--format=csv", "--names", "[=one,two,two]"))
    assert [(row["run"], row["seeds"]) for row in named_rows[:2]] == [("'=one", "0"), ("two", "1, 0")]


def test_compare_separates_a_fine_tuned_run_from_a_fresh_one(command, trained, cli):
    init_option = f"--init_from={trained('beautygan')}/checkpoints/last.ckpt"
    for seed, options in enumerate([[], [init_option], [init_option]]):
        cli(*command("beautygan", f"run-{seed}", 1, f"--seed_everything={seed}", *options))
        cli("test", f"--ckpt_path=run-{seed}/checkpoints/last.ckpt", "--evaluation.backbone=null")
    rows = [line.split(" | ") for line in cli("compare", "run-0", "run-1", "run-2").splitlines() if "run-" in line]
    assert [row[2] for row in rows] == ["1 (seed 0)", "2 (seeds 1, 2)"]
