"""The verdict of a makeup report."""

import re

import pytest

from lightning_modules.evaluation.reporting.report import Report, Score
from lightning_modules.evaluation.reporting.summary import format_common_summary
from lightning_modules.tasks.makeup.summary import format_makeup_summary

# The value and the floor of each score
GOOD_SCORES = {
    "lips": (5, 25),
    "shadow": (8, 20),
    "skin": (3, 12),
    "seams": (2, 0),
    "realism": (0.7, 0.7),
    "structure": (0.9, 1),
    "background": (1.3, 0),
    "overall": (0.65, 0),
}


def format_summary(**overrides):
    report = Report("Model", "test", 0, None, grid=None)
    report.scores = {name: Score(value, "", 8, floor) for name, (value, floor) in (GOOD_SCORES | overrides).items()}
    return " ".join(format_makeup_summary(report) + format_common_summary(report))


def test_summary_of_a_good_model_has_a_verdict_and_only_the_gains_as_figures():
    summary = format_summary()
    assert summary.startswith("The model transfers makeup well.")
    assert re.findall(r"\d[\d.]*%?", summary) == ["80%", "60%", "75%"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"overall": (0.0, 0)}, "does not transfer"),
        ({"overall": (0.3, 0)}, "only in part"),
        ({"seams": (9, 0)}, "only in part.*visible patches"),
        ({"teeth": (17, 0)}, "tints the teeth"),
        ({"lips": (30, 25)}, " 0% on the lips"),
        ({"background": (42, 0)}, "background by 42.0"),
        ({"structure": (0.4, 1)}, "correlation 0.40"),
        ({"realism": (0.3, 0.7)}, "less realistic"),
    ],
)
def test_summary_names_each_fault(overrides, expected):
    assert re.search(expected, format_summary(**overrides))
