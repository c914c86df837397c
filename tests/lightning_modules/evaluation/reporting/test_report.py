"""A report's scores, its files, and its page."""

import json
import math
import os
import shutil
from pathlib import Path

import pytest
import torch
from playwright.sync_api import sync_playwright
from support import load_checkpoint

from lightning_modules.evaluation.evaluator import tallied
from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator
from lightning_modules.evaluation.reporting.report import Chart, Report, Score, TaskSetting
from lightning_modules.evaluation.reporting.schema import get_task_settings, serialize_report
from lightning_modules.evaluation.reporting.summary import format_common_summary
from lightning_modules.training.image_grid import build_reference_grid

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
LAST_CHECKPOINT = "--ckpt_path=run/checkpoints/last.ckpt"
NO_FID = "--evaluation.backbone=null"


def create_score(meaning, **fields):
    tally = MetricAccumulator()
    tally.add("value", {"error": torch.tensor([1.0, 2.0, math.nan])})
    return tallied(tally, "error", meaning, **fields)


@pytest.mark.parametrize(("meaning", "expected"), [("Error ↑", True), ("Error ↓", False), ("Error", None)])
def test_tallied_parses_the_direction_from_the_arrow(meaning, expected):
    score = create_score(meaning)
    assert score.meaning == "Error"
    assert score.higher_is_better is expected


@pytest.mark.parametrize(
    ("ceiling", "expected"), [(0.43, "as real images"), (0.6, "less realistic"), (math.nan, "less realistic")]
)
def test_format_common_summary_compares_realism_with_both_baselines(ceiling, expected):
    report = Report("Model", "test", 0, None, grid=None, scores={"realism": Score(0.45, "", 8, 0.5, ceiling=ceiling)})
    assert expected in format_common_summary(report)[0]


def test_serialize_report_keeps_the_stored_keys():
    report = Report("Model", "test", 0, None, grid=None)
    report.scores["error"] = create_score("Error", higher_is_better=False)
    report.chart = Chart("Title", "x", "y", (0, 1), {"error": {1: 1.5}})
    report.task_settings["shots"] = TaskSetting("K", 5)
    report.facts["step"] = 3
    stored = json.loads(json.dumps(serialize_report(report), allow_nan=False))
    undefined_roles = dict.fromkeys(["floor", "second_floor", "ceiling"])
    assert stored == {
        "model": "Model",
        "split": "test",
        "seed": 0,
        "second_floor": None,
        "examples": [],
        "summary": [],
        "scores": {
            "error": {"value": 1.5, "meaning": "Error ↓", "samples": 2, "backbone": None, "headline": True}
            | {"margin": pytest.approx(1.96 * 0.5)}  # the standard error of the values 1 and 2 is 0.5
            | undefined_roles
        },
        "by_label": [],
        "by_shots": {"error": {"1": 1.5}},
        "judges": {},
        "missing": {},
        "warnings": [],
        "shots": 5,
        "step": 3,
    }
    assert get_task_settings(stored) == {"shots": 5}


def test_write_report_keeps_other_files_and_earlier_reports(trained, cli):
    shutil.copytree(trained("stgan"), "run")
    Path("run/report.html").write_text("unrelated")
    printed = cli("test", LAST_CHECKPOINT, NO_FID, code=1)
    assert "report.html" in printed
    assert "not replaced" in printed
    Path("run/report.html").rename("unrelated.html")
    for _ in range(2):
        cli("test", LAST_CHECKPOINT, NO_FID)
    first_page = Path("run/report.html").read_text()
    first_json = Path("run/report.json").read_text()
    assert str(Path.cwd()) not in first_page + first_json
    assert get_task_settings(json.loads(first_json)) == {}, "a new key of Report.facts belongs in FACT_KEYS"
    assert [path.name for path in Path("run").glob("*.html")] == ["report.html"]

    torch.save(load_checkpoint("run") | {"global_step": 5}, "run/checkpoints/other.ckpt")
    cli("test", "--ckpt_path=run/checkpoints/other.ckpt", NO_FID)
    assert Path("run/report-step-4.html").read_text() == first_page
    cli("test", LAST_CHECKPOINT, NO_FID, "--evaluation.samples=3", "--output=few")
    tables = cli("compare", "run", "few", "run/report-step-4.json").split("The test split of celeba")[1:]
    assert [("| run |" in table, "| few |" in table, "step-4" in table) for table in tables] == [
        (True, False, True),
        (False, True, False),
    ]


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
def test_report_page_starts_with_a_summary_and_is_legible_on_a_phone(name, trained, cli):
    options = [NO_FID, "--evaluation.shots=[1,2]", "--output=."]
    printed = cli("test", f"--ckpt_path={trained(name)}/checkpoints/last.ckpt", *options)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 340, "height": 700})
        page.goto(Path("report.html").resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 340
        assert ("reference's makeup" if name == "beautygan" else "Copying the input") in page.inner_text("h1 + p")
        assert page.inner_text("h1 + p") in printed
        headers = set(page.locator("th").all_inner_texts())
        assert not {"floor", "second_floor", "ceiling"} & headers
        assert {"structure\N{NO-BREAK SPACE}↑", "background\N{NO-BREAK SPACE}↓"} <= headers
        assert ("Class images (K)" in page.inner_text("body")) == (name == "funit")
        assert page.locator(".chart").count() == (name == "funit")
        assert "left column has the inputs" in page.inner_text("figcaption")
        headings = page.locator(".grid span")
        assert headings.count() == page.locator(".grid img").count() > 1
        assert min(headings.evaluate_all("all => all.map(span => parseFloat(getComputedStyle(span).fontSize))")) >= 12
        terms = set(page.locator("h2:text('Legend') + dl dt").all_inner_texts())
        task_terms = {"stgan": {"PSNR", "SSIM"}, "funit": {"K"}, "beautygan": {"ΔE", "shadow", "seams"}}
        assert terms & set().union(*task_terms.values()) == task_terms[name]
        assert {"structure", "8-bit levels", "overall", "Samples"} <= terms


def test_sample_grid_drops_repeated_inputs_and_references():
    # The last image is white, like the grid's blank corner, and must not count as a repeat of it.
    images = torch.tensor([0, 0.1, 0.2, 0.3, 1]).view(5, 1, 1, 1).expand(5, 3, 2, 2)
    references = images[[2, 3, 2, 4]]
    grid = build_reference_grid(torch.add, images[[0, 1, 0]], [references], references, ["input", *"abcd"])
    grid = grid.drop_repeated_rows()
    assert grid.captions == ["input", "a", "b", "d"]
    expected = torch.tensor([[10.0, 2, 3, 10], [0, 2, 3, 10], [1, 3, 4, 11]]) / 10
    torch.testing.assert_close(grid.images[..., 0, 0, 0], expected)
