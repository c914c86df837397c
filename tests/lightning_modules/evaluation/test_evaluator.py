"""The base Evaluator's precision, and its handling of undefined scores."""

import math

import pytest
import torch

from datamodules import MakeupTransfer
from lightning_modules import BeautyGAN
from lightning_modules.errors import RunError
from lightning_modules.evaluation.cases import CaseWriter
from lightning_modules.evaluation.evaluator import Evaluator, tallied
from lightning_modules.evaluation.options import Evaluation

OPTIONS = Evaluation(samples=4, judge="small", backbone=None)


class UndefinedScoreEvaluator(Evaluator):
    def measure(self, draw, tally):
        tally.add("value", {"error": torch.full((draw.size,), math.nan)})

    def summarise(self, tally, report):
        report.scores["error"] = tallied(tally, "error", "Error ↓")

    def progress(self, report):
        return 0.0


@pytest.fixture
def data(synthetic_root):
    datamodule = MakeupTransfer(synthetic_root / "mt", image_size=32)
    datamodule.setup("test")
    return datamodule


@pytest.fixture
def model():
    return BeautyGAN(32, width=2, discriminator_width=2)


def test_run_disables_tf32_and_restores_it(model, data, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    observed_flags = set()
    model.register_forward_pre_hook(lambda *_: observed_flags.add(torch.backends.cudnn.allow_tf32))
    model.task.evaluator(model, data, "test", OPTIONS).run()
    assert observed_flags == {False}
    assert torch.backends.cudnn.allow_tf32


def test_run_lists_an_undefined_score_as_missing_without_another_tasks_reason(model, data):
    report = UndefinedScoreEvaluator(model, data, "test", OPTIONS).run()
    assert list(report.scores) == ["overall"]
    assert list(report.missing) == ["error"]
    assert "mask" not in report.missing["error"]


def test_run_rejects_a_writer_without_names_cases(model, data, tmp_path):
    with pytest.raises(RunError, match=r"--save_images.*UndefinedScoreEvaluator\.names_cases"):
        UndefinedScoreEvaluator(model, data, "test", OPTIONS).run(CaseWriter(tmp_path / "cases"))
