"""The sentences at the start of a report."""

import math
from itertools import takewhile

from lightning_modules.evaluation.options import CNN_CLASSIFIER
from lightning_modules.evaluation.reporting.report import Report, Score

MIN_REALISM_RATIO = 0.97  # of the inputs' realism; from here on, the outputs count as equally realistic
MIN_PRESERVED_STRUCTURE = 0.8
MAX_PRESERVED_BACKGROUND = 3  # in 8-bit levels


def format_baselines(report: Report, score: Score, format_spec: str) -> str:
    """Return a sentence that lists the baselines of `score`: "Copying the input scores 7%, real images 97%"."""
    clauses = [f"{report.column_titles['floor']} scores {score.floor:{format_spec}}"]
    for role, title in report.column_titles.items():
        value = getattr(score, role)
        if role not in ("value", "floor") and not math.isnan(value):
            clauses.append(f"{title.lower()} {value:{format_spec}}")
    return ", ".join(clauses) + "."


def format_common_summary(report: Report) -> list[str]:
    """Return the sentences that apply to any task: which scores show no gain, and how much the edits degrade.

    A figure is quoted only where it shows a fault. The table has all of them.
    """
    scores = report.headline_scores
    sentences = []
    main_names = takewhile(lambda name: name not in ("realism", "structure"), scores)  # a task lists these first
    if no_gain_names := [name for name in main_names if _has_no_gain(scores[name])]:
        sentences.append(f"By {' and '.join(no_gain_names)}, it does no better than copying the input.")
    if realism := scores.get("realism"):
        sentences.append(_describe_realism(realism))
    structure = scores.get("structure")
    background = scores.get("background")
    if structure and background:
        sentences.append(_describe_preservation(structure, background))
    if any(classifier["backbone"] == CNN_CLASSIFIER for classifier in report.classifiers.values()):
        sentences.append("The classifier is a small CNN, which a tint or an artifact can fool, so inspect the images.")
    return sentences


def _describe_realism(realism: Score) -> str:
    if realism.value >= MIN_REALISM_RATIO * realism.floor:
        return "Its outputs are about as realistic as the inputs."
    if realism.value >= MIN_REALISM_RATIO * realism.ceiling:  # the target domain may score lower than the inputs
        return "Its outputs are about as realistic as real images."
    return f"Its outputs are less realistic than the inputs (realism {realism.value:.2f}, against {realism.floor:.2f})."


def _describe_preservation(structure: Score, background: Score) -> str:
    edges = "preserves the input's edges"
    if structure.value < MIN_PRESERVED_STRUCTURE:
        edges = f"changes the input's edges (correlation {structure.value:.2f})"
    if background.value <= MAX_PRESERVED_BACKGROUND:
        return f"It {edges}, and barely changes the background."
    return f"It {edges}, and changes the background by {background.value:.1f} of 255 levels."


def _has_no_gain(score: Score) -> bool:
    """Return whether real images score better than a copy of the input, and the model does not."""
    sign = 1 if score.higher_is_better else -1
    return sign * score.ceiling > sign * score.floor >= sign * score.value
