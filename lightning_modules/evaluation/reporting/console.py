"""A report as a table in the terminal."""

from rich.console import Console
from rich.table import Table

from lightning_modules.evaluation.reporting.report import Report, append_arrow, format_value


def print_report(report: Report) -> None:
    """Print the headline scores, the summary, the classifiers' accuracies, the warnings and what is missing."""
    table = Table("Score", *report.column_titles.values(), "Samples", title=report.title, box=None)
    for name, score in report.headline_scores.items():
        value, *others = (format_value(getattr(score, field)) for field in (*report.column_titles, "samples"))
        table.add_row(append_arrow(name, score.higher_is_better), f"{value} {score.format_margin()}", *others)
    Console(markup=False, highlight=False, width=130).print(table)
    print(" ".join(report.summary))
    for name, classifier in report.classifiers.items():
        print(
            f"The classifier of {name} ({classifier['backbone']}) has {classifier['accuracy']:.1%} accuracy "
            f"on {classifier['samples']:,} held-out images."
        )
    for warning in report.warnings:
        print(warning)
    for name, reason in report.missing.items():
        print(f"{name} is missing. {reason}")
