"""The result of an evaluation."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from lightning_modules.training.image_grid import ImageGrid

DIRECTION_ARROWS = {True: "↑", False: "↓"}  # by `higher_is_better`
UNDEFINED_CELL = "–"


@dataclass
class Score:
    """One metric's value with its baselines. NaN means undefined.

    Attributes:
        value: The model's score.
        meaning: A description. A final ↑ or ↓ is removed from it, and sets `higher_is_better`.
        samples: The number of samples behind `value`.
        floor: The score of copying the input.
        second_floor: The score of the report's `second_floor` baseline.
        ceiling: The score of real images.
        backbone: The name of the network that the metric uses, if any.
        headline: Whether tables show it by default. The others appear only in report.json and the chart.
        higher_is_better: The direction of improvement, as in torchmetrics; None if it is unspecified.
        margin: Half the width of the 95% confidence interval of `value`, from the sampling of the cases.
    """

    value: float
    meaning: str
    samples: int
    floor: float = math.nan
    second_floor: float = math.nan
    ceiling: float = math.nan
    backbone: str | None = None
    headline: bool = True
    higher_is_better: bool | None = None
    margin: float = math.nan

    def __post_init__(self) -> None:
        self.meaning, higher_is_better = parse_meaning(self.meaning)
        if self.higher_is_better is None:
            self.higher_is_better = higher_is_better

    def format_margin(self) -> str:
        """Return "± margin", to as many decimals as the value, or "" if there is none."""
        return "" if math.isnan(self.margin) else f"± {format_value(self.margin, self.value)}"


class Example(NamedTuple):
    """A case with its output. Runs that are evaluated with the same options have the same cases."""

    name: str
    request: str
    images: Tensor  # (2 or 3, 3, H, W): the input, a reference if the task has any, and the output


class TaskSetting(NamedTuple):
    """A parameter of a task's protocol. `compare` separates reports that differ in one."""

    title: str  # in the HTML report
    value: int | float | str


@dataclass
class Chart:
    """Scores as a function of an integer parameter of the task. Each score's floor is drawn as a dashed line."""

    title: str
    x_label: str
    y_label: str
    y_limits: tuple[float, float]
    curves: dict[str, dict[int, float]] = field(default_factory=dict)  # by the score's name, then by x


@dataclass
class Report:
    """The scores of one model on one split, with all that is needed to present them.

    Attributes:
        model: The model's name.
        split: "val" or "test".
        seed: `evaluation.seed`.
        second_floor: The name of the task's second baseline, if it has one.
        grid: Sample translations.
        examples: The cases for `compare --figure`.
        summary: The opening sentences.
        scores: By name, with the task's main scores first.
        by_label: A table with one row per attribute, class, region or direction. The first column names the row.
        chart: The task's chart, if it has one.
        classifiers: Each evaluation classifier's network and held-out accuracy, by what it classifies.
        missing: For each unavailable score or network, the reason and the remedy.
        warnings: Problems with the model, or with the validity of the scores.
        task_settings: By their top-level keys in report.json.
        facts: Metadata of the checkpoint and the data, by their top-level keys in report.json.
    """

    model: str
    split: str
    seed: int
    second_floor: str | None
    grid: ImageGrid
    examples: list[Example] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    scores: dict[str, Score] = field(default_factory=dict)
    by_label: list[dict[str, str | float]] = field(default_factory=list)
    chart: Chart | None = None
    classifiers: dict[str, dict[str, Any]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    task_settings: dict[str, TaskSetting] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.model} on the {'validation' if self.split == 'val' else self.split} split"

    @property
    def column_titles(self) -> dict[str, str]:
        return get_column_titles(self.second_floor)

    @property
    def headline_scores(self) -> dict[str, Score]:
        return {name: score for name, score in self.scores.items() if score.headline}

    def drop_undefined_scores(self, reason: str) -> None:
        """Remove each score whose value is NaN, and list it under `missing` with `reason`."""
        undefined_names = [name for name, score in self.scores.items() if math.isnan(score.value)]
        for name in undefined_names:
            del self.scores[name]
            self.missing[name] = reason

    def mark_fallback_scores(self, backbone: str) -> None:
        """Append a fallback network's name to the names of its scores, to distinguish them from the requested ones."""
        new_names = {
            name: f"{name}_{backbone}" if score.backbone == backbone else name for name, score in self.scores.items()
        }
        self.scores = {new_names[name]: score for name, score in self.scores.items()}
        if self.chart:
            self.chart.curves = {new_names[name]: curve for name, curve in self.chart.curves.items()}


def parse_meaning(meaning: str) -> tuple[str, bool | None]:
    """Split a description into its text and `higher_is_better`, which is None unless it ends in ↑ or ↓."""
    for higher_is_better, arrow in DIRECTION_ARROWS.items():
        if meaning.endswith(arrow):
            return meaning.removesuffix(arrow).rstrip(), higher_is_better
    return meaning, None


def append_arrow(text: str, higher_is_better: bool | None, separator: str = " ") -> str:
    """Return `text` followed by ↑ or ↓, or unchanged if `higher_is_better` is None."""
    return text if higher_is_better is None else f"{text}{separator}{DIRECTION_ARROWS[higher_is_better]}"


def get_column_titles(second_floor: str | None) -> dict[str, str]:
    """Return the title of each role in tables. `second_floor` is the name of that baseline, or None to omit it."""
    titles = {"value": "Model", "floor": "Copying the input"}
    if second_floor:
        titles["second_floor"] = second_floor.capitalize()
    return titles | {"ceiling": "Real images"}


def format_value(value: object, magnitude: float | None = None) -> str:
    """Format a table cell. A float gets three decimals, or two if `magnitude` (by default its own) is 10 or more."""
    if not isinstance(value, float):
        return UNDEFINED_CELL if value is None else str(value)
    if math.isnan(value):
        return UNDEFINED_CELL
    return f"{value:.3f}" if abs(magnitude or value) < 10 else f"{value:.2f}"
