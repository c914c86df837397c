"""The `compare` command."""

import logging
from pathlib import Path
from typing import Literal

from datamodules.utils.atomic import open_atomic
from lightning_modules.cli.parser import create_parser
from lightning_modules.errors import RunError, UsageError
from lightning_modules.evaluation.reporting.comparison import Comparison, ScoredRun, group_items, is_comparable
from lightning_modules.evaluation.reporting.files import read_examples, read_report
from lightning_modules.evaluation.reporting.plots import plot_examples
from lightning_modules.evaluation.reporting.table_formats import format_csv, format_latex, format_markdown
from lightning_modules.training.file_names import require_unused_path

log = logging.getLogger(__name__)

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def run_command(arguments: list[str]) -> None:
    """Print a table for each group of comparable reports, and write the optional figure."""
    parser = create_parser("compare")
    parser.add_argument("runs", nargs="+", help="Run directories that `test` has scored, or report files.")
    parser.add_argument("--scores", type=list[str] | None, help="The columns. By default, the headline scores.")
    parser.add_argument("--names", type=list[str] | None, help="A name for each run. Runs of one name share a row.")
    parser.add_argument("--format", type=Literal["markdown", "csv", "latex"], default="markdown", help="Table format.")
    parser.add_argument(
        "--figure", type=str | None, help="A .png, .pdf or .svg of each row's outputs on shared inputs."
    )
    options = parser.parse_args(arguments)
    if options.names and len(options.names) != len(options.runs):
        raise UsageError(f"--names has {len(options.names)} names for {len(options.runs)} runs. Give one for each.")
    runs = [
        _read_run(name, Path(path).expanduser())
        for name, path in zip(options.names or options.runs, options.runs, strict=True)
    ]
    runs = list({run.file.resolve(): run for run in runs}.values())  # a report given twice is not two seeds
    known_scores = {name for run in runs for name in run.report["scores"]}
    if unknown_scores := [name for name in options.scores or () if name not in known_scores]:
        raise RunError(f"No report has the score {unknown_scores[0]}. They have: {', '.join(sorted(known_scores))}.")

    tables = [Comparison(group, options.scores, bool(options.names)) for group in group_items(runs, is_comparable)]
    if options.figure:
        _write_figure(
            [run for table in tables for run in table.representative_runs], require_unused_path(options.figure)
        )
    _print_tables(tables, options.format)


def _read_run(name: str, path: Path) -> ScoredRun:
    report_file = path / "report.json" if path.is_dir() else path
    report = read_report(report_file)
    if report is None:
        raise RunError(f"{report_file} is missing, or is not a report. Write it with `test --ckpt_path`.")
    return ScoredRun(name, report_file, report)


def _print_tables(tables: list[Comparison], table_format: str) -> None:
    needs_captions = len(tables) > 1
    if needs_captions:
        log.info("These runs were not all scored on the same cases by the same judges, so they get separate tables.")
    if table_format == "csv":
        records = [{"table": number} | row for number, table in enumerate(tables, 1) for row in table.as_records()]
        print(format_csv(records), end="")
    else:
        format_table = format_latex if table_format == "latex" else format_markdown
        texts = [format_table(table.format_caption() if needs_captions else None, *table.as_text()) for table in tables]
        print("\n\n".join(texts))


def _write_figure(runs: list[ScoredRun], path: Path) -> None:
    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise UsageError(f"--figure must end in one of {', '.join(FIGURE_SUFFIXES)}, and is {path}.")
    examples_by_run = [{example.name: example for example in read_examples(run.file, run.report)} for run in runs]
    shared_names = [name for name in examples_by_run[0] if all(name in examples for examples in examples_by_run)]
    if not shared_names:
        raise RunError("These reports share no example. `test` the runs on the same data, at the same image size.")
    columns = [
        (run.name, [examples[name] for name in shared_names])
        for run, examples in zip(runs, examples_by_run, strict=True)
    ]
    with open_atomic(path) as stream:
        stream.write(plot_examples(columns, path.suffix[1:]))
    log.info(f"Wrote the figure to {path}.")
