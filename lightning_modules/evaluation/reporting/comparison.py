"""The reports of several runs as one table. Runs that differ only in the seed share a row."""

import math
import os
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lightning_modules.evaluation.reporting.report import (
    UNDEFINED_CELL,
    append_arrow,
    format_value,
    get_column_titles,
    parse_meaning,
)
from lightning_modules.evaluation.reporting.schema import StoredReport, get_task_settings


class ScoredRun(NamedTuple):
    """A run's display name, and the path and content of its report.json."""

    name: str
    file: Path
    report: StoredReport


class ComparisonRow(NamedTuple):
    """One row of a comparison, which aggregates one or more reports."""

    name: str
    reports: list[StoredReport]
    role: str = "value"  # the field of each score that the row shows

    def list_seeds(self) -> list[str]:
        """Return the training seed of each report that has one. A baseline has none."""
        return [str(report["run_seed"]) for report in self.reports if "run_seed" in report]

    def format_seed_count(self) -> str:
        """Return a cell such as "1 (seed 0)". Under the heading Seeds, a bare 0 would be read as a count."""
        seeds = self.list_seeds()
        if not seeds:
            return ""
        return f"{len(seeds)} ({'seed' if len(seeds) == 1 else 'seeds'} {', '.join(seeds)})"

    def format_metadata(self) -> dict[str, str]:
        """Return the cells before the scores. All are empty for a baseline; external outputs have only a model."""
        reports = self.reports if self.role == "value" else []
        checkpoint_reports = [report for report in reports if "outputs" not in report]
        steps = sorted({report["step"] for report in checkpoint_reports})
        step_range = [steps[0], steps[-1]] if len(steps) > 1 else steps
        return {
            "Model": ", ".join(dict.fromkeys(report["model"] for report in reports)),
            "Seeds": ", ".join(self.list_seeds()),
            "Step": "–".join(f"{step:,}" for step in step_range),
        }

    def compute_mean_and_std(self, score_name: str) -> tuple[float, float]:
        """Return a score's mean and sample standard deviation. Both are NaN unless every report has the score."""
        values = [report["scores"].get(score_name, {}).get(self.role) for report in self.reports]
        if None in values:
            return math.nan, math.nan
        return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else math.nan

    def format_score(self, score_name: str) -> str:
        """Return the score's cell: "mean ± std", or only the value for a single report."""
        mean, std = self.compute_mean_and_std(score_name)
        return format_value(mean) if math.isnan(std) else f"{format_value(mean)} ± {format_value(std, magnitude=mean)}"


class Comparison:
    """A table of runs that are pairwise comparable, followed by their baselines.

    Attributes:
        representative_runs: The first run of each row, under the row's name.
    """

    def __init__(self, runs: Sequence[ScoredRun], score_names: Sequence[str] | None, group_by_name: bool) -> None:
        """Group the runs into rows.

        Args:
            runs: At least one run.
            score_names: The columns; None for the headline scores. A name that no run has is omitted.
            group_by_name: Merge runs of the same name, instead of runs that differ only in the seed.
        """
        self.run_rows: list[ComparisonRow] = []
        self.representative_runs: list[ScoredRun] = []
        for group in group_items(runs, _has_same_name if group_by_name else _is_other_seed_of_same_recipe):
            row_name = _merge_names([run.name for run in group])
            self.run_rows.append(ComparisonRow(row_name, [run.report for run in group]))
            self.representative_runs.append(group[0]._replace(name=row_name))
        self._first_report = runs[0].report

        all_scores = {name: score for run in runs for name, score in run.report["scores"].items()}
        score_names = score_names or [name for name, score in all_scores.items() if score["headline"]]
        self.scores = {name: all_scores[name] for name in score_names if name in all_scores}

        # Comparable runs have the same floors and ceilings, so any run's will do.
        self.baseline_rows: list[ComparisonRow] = []
        for role, title in get_column_titles(self._first_report["second_floor"]).items():
            row = ComparisonRow(title, [{"scores": all_scores}], role)
            if role != "value" and any(row.format_score(name) != UNDEFINED_CELL for name in self.scores):
                self.baseline_rows.append(row)

    def format_caption(self) -> str:
        """Return the split, data, sample count and networks, which distinguish this table from others."""
        report = self._first_report
        sample_count = max(score["samples"] for score in report["scores"].values())
        backbones = sorted({score["backbone"] for score in report["scores"].values() if score["backbone"]})
        return ", ".join([f"The {report['split']} split of {report['data']}", f"{sample_count:,} samples", *backbones])

    def as_text(self) -> tuple[list[str], list[list[str]], list[list[str]]]:
        """Return the formatted cells of the header, of the runs' rows and of the baselines' rows."""

        def format_row(row: ComparisonRow) -> list[str]:
            metadata = row.format_metadata() | {"Seeds": row.format_seed_count()}
            return [row.name, *metadata.values(), *map(row.format_score, self.scores)]

        header = ["Run", *self.run_rows[0].format_metadata()]
        for name, score in self.scores.items():
            _, higher_is_better = parse_meaning(score["meaning"])
            header.append(append_arrow(name, higher_is_better))
        return header, list(map(format_row, self.run_rows)), list(map(format_row, self.baseline_rows))

    def as_records(self) -> list[dict[str, Any]]:
        """Return one record per row, unrounded, with each standard deviation in its own `_std` column."""
        records = []
        for row in self.run_rows + self.baseline_rows:
            record: dict[str, Any] = {"run": row.name}
            record |= {title.lower(): cell for title, cell in row.format_metadata().items()}
            record["step"] = record["step"].replace(",", "")
            for name in self.scores:
                record[name], record[f"{name}_std"] = row.compute_mean_and_std(name)
            records.append(record)
        return records


def group_items[T](items: Iterable[T], is_match: Callable[[T, T], bool]) -> list[list[T]]:
    """Add each item to the first group in which it matches every member, or else to a new group."""
    groups: list[list[T]] = []
    for item in items:
        for group in groups:
            if all(is_match(item, member) for member in group):
                group.append(item)
                break
        else:
            groups.append([item])
    return groups


def is_comparable(first: ScoredRun, second: ScoredRun) -> bool:
    """Return whether two runs were evaluated on the same cases, with the same task settings and networks."""
    shared_names = sorted(first.report["scores"].keys() & second.report["scores"].keys())

    def get_conditions(report: StoredReport) -> list[object]:
        # The earliest reports have no digest of their cases.
        cases = report.get("cases") or [report.get(key) for key in ("data", "seed", "image_size")]
        metrics = [(report["scores"][name]["samples"], report["scores"][name]["backbone"]) for name in shared_names]
        return [report["split"], get_task_settings(report), cases, metrics]

    return get_conditions(first.report) == get_conditions(second.report)


def _has_same_name(first: ScoredRun, second: ScoredRun) -> bool:
    return first.name == second.name


def _is_other_seed_of_same_recipe(first: ScoredRun, second: ScoredRun) -> bool:
    """Also require the same checkpoint name, so that one run's best.ckpt is not averaged with another's last.ckpt."""
    if "recipe" not in first.report or first.report["recipe"] != second.report.get("recipe"):
        return False
    return (
        first.report["run_seed"] != second.report["run_seed"]
        and Path(first.report["checkpoint"]).name == Path(second.report["checkpoint"]).name
    )


def _merge_names(names: list[str]) -> str:
    """Return the names' common prefix and suffix around a wildcard, as in runs/seed-*/report.json."""
    if len(set(names)) == 1:
        return names[0]
    prefix = os.path.commonprefix(names)  # noqa: RUF071 (by character, not by path component)
    suffix = os.path.commonprefix([name[len(prefix) :][::-1] for name in names])[::-1]  # noqa: RUF071
    return f"{prefix}*{suffix}" if prefix or suffix else ", ".join(names)
