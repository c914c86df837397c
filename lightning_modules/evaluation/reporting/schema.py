"""The layout of report.json. All its keys are stored: `compare` also reads the reports of earlier releases."""

import math
from dataclasses import asdict
from typing import Any

from lightning_modules.evaluation.reporting.report import Report, Score, append_arrow

StoredReport = dict[str, Any]  # the content of a report.json

CURVES_KEY = "by_shots"  # stored: the curves of any task's chart
CLASSIFIERS_KEY = "judges"  # stored
RESULT_KEYS = (
    "model",
    "split",
    "seed",
    "second_floor",
    "examples",
    "summary",
    "scores",
    "by_label",
    CURVES_KEY,
    CLASSIFIERS_KEY,
    "missing",
    "warnings",
)
# The keys of `Report.facts`. A new one must be listed here, or it is read back as a task setting.
FACT_KEYS = ("cases", "checkpoint", "outputs", "step", "run_seed", "recipe", "data", "image_size", "image_format")


def serialize_report(report: Report) -> StoredReport:
    """Return the content of report.json, with None for NaN. The images are not included."""
    results = vars(report) | {
        "examples": [{"name": example.name, "request": example.request} for example in report.examples],
        "scores": {name: _serialize_score(score) for name, score in report.scores.items()},
        CURVES_KEY: report.chart.curves if report.chart else {},
        CLASSIFIERS_KEY: report.classifiers,
    }
    task_settings = {key: setting.value for key, setting in report.task_settings.items()}
    return _replace_nan({key: results[key] for key in RESULT_KEYS} | task_settings | report.facts)


def get_task_settings(report: StoredReport) -> dict[str, Any]:
    """Return the values of a stored report's `task_settings`, which are the keys that not every task has."""
    return {key: value for key, value in report.items() if key not in (*RESULT_KEYS, *FACT_KEYS)}


def _serialize_score(score: Score) -> dict[str, Any]:
    """Return the score's fields. The direction is stored as the arrow at the end of `meaning`."""
    fields = asdict(score)
    fields["meaning"] = append_arrow(score.meaning, fields.pop("higher_is_better"))
    return fields


def _replace_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
