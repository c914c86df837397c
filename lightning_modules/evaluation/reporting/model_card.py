"""The README.md of a safetensors export: usage, scores, and the training data's terms of use."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml
from jinja2 import Environment, PackageLoader

from datamodules.downloads.catalog import DOWNLOADS
from datamodules.utils.errors import join_truncated
from lightning_modules.checkpointing.classes import PROJECT_PACKAGES
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError
from lightning_modules.evaluation.reporting.files import read_report
from lightning_modules.evaluation.reporting.glossary import select_definitions
from lightning_modules.evaluation.reporting.report import append_arrow, format_value, get_column_titles, parse_meaning
from lightning_modules.evaluation.reporting.schema import StoredReport
from lightning_modules.evaluation.reporting.table_formats import escape_markdown, format_markdown

MODEL_CARD_FILE = "README.md"
MAX_LISTED_LABELS = 40
REPORT_PATTERNS = ("report*.json", "validation*.json")  # the test split is preferred


class DataTerms(NamedTuple):
    """A data set's title and its terms of use."""

    title: str
    terms: str


# By the name that `export --dataset` takes. The last two cannot be downloaded automatically.
DATASET_TERMS = {name: DataTerms(download.title, download.terms) for name, download in DOWNLOADS.items()} | {
    "animal_faces": DataTerms(
        "Animal Faces (Liu et al., ICCV 2019)",
        "ImageNet's terms apply to the images, and FUNIT's lists are for non-commercial use. "
        "See https://github.com/NVlabs/FUNIT.",
    ),
    "mt": DataTerms("MT (Li et al., ACM MM 2018)", "Non-commercial research only; no redistribution."),
}
# A checkpoint records its data module, but not which data set that module read. These are the usual ones.
USUAL_DATASETS = {
    "CelebA": ("celeba",),
    "AnimalFaces": ("animal_faces", "pets", "afhq"),
    "UnfairK": ("animal_faces", "pets", "afhq"),
    "MakeupTransfer": ("mt",),
    "TwoDomains": ("horse2zebra", "monet2photo", "celeba", "afhq"),
}


def find_matching_report(directory: Path, checkpoint: Checkpoint) -> StoredReport | None:
    """Return a report in `directory` that scored the checkpoint's model at its step, or None."""
    files = [file for pattern in REPORT_PATTERNS for file in sorted(directory.glob(pattern), reverse=True)]
    return next((report for report in map(read_report, files) if report and _is_report_of(report, checkpoint)), None)


def read_matching_report(file: Path, checkpoint: Checkpoint) -> StoredReport:
    """Return the report in `file`, or raise RunError unless it scored the checkpoint's model at its step."""
    report = read_report(file)
    if report is None:
        raise RunError(f"{file} is missing, or is not a report's JSON file. Write one with `test --ckpt_path`.")
    if not _is_report_of(report, checkpoint):
        raise RunError(
            f"{file} scored {report['model']} at step {report['step']:,}, and the checkpoint has "
            f"{checkpoint['model']} at step {checkpoint['global_step']:,}. Run `test` on this checkpoint."
        )
    return report


def render_model_card(
    checkpoint: Checkpoint, option_names: Sequence[str], report: StoredReport | None, data_terms: Sequence[DataTerms]
) -> str:
    """Return a model card in Markdown, with the YAML header that the Hugging Face Hub reads.

    Args:
        checkpoint: A slim checkpoint.
        option_names: The options of the model's task, as `Translator` and `predict` take them.
        report: The checkpoint's scores, or None if it has none.
        data_terms: Those of the training data. If empty, the card says so, and lists those of the usual data sets.
    """
    module = checkpoint["module"] or ""
    data_module_name = checkpoint["data"]["name"] if "data" in checkpoint else None
    header = {
        "library_name": "translation-gans",
        "pipeline_tag": "image-to-image",
        "tags": ["gan", "pytorch-lightning"],
    }
    environment = Environment(loader=PackageLoader(__package__, "."), trim_blocks=True, keep_trailing_newline=True)
    environment.filters["escape_markdown"] = escape_markdown
    score_table = _format_score_table(report) if report else ""
    return environment.get_template("model_card.md").render(
        header=yaml.safe_dump(header, sort_keys=False).strip(),
        checkpoint=checkpoint,
        labels=join_truncated(checkpoint["labels"], MAX_LISTED_LABELS),
        user_module=None if module.startswith(PROJECT_PACKAGES) else module,
        option_names=option_names,
        report=report,
        score_table=score_table,
        definitions=select_definitions(score_table),
        data_module_name=data_module_name,
        data_terms=data_terms,
        usual_data_terms=[DATASET_TERMS[name] for name in USUAL_DATASETS.get(data_module_name or "", ())],
    )


def _is_report_of(report: StoredReport, checkpoint: Checkpoint) -> bool:
    expected = (checkpoint["model"], checkpoint["global_step"])
    return "outputs" not in report and (report["model"], report["step"]) == expected


def _format_score_table(report: StoredReport) -> str:
    titles = get_column_titles(report["second_floor"])
    rows = []
    for name, score in report["scores"].items():
        if score["headline"]:
            meaning, higher_is_better = parse_meaning(score["meaning"])
            values = [format_value(score[role]) for role in titles]
            description = f"{meaning} ({score['backbone']})" if score["backbone"] else meaning
            rows.append([append_arrow(name, higher_is_better), *values, f"{score['samples']:,}", description])
    return format_markdown(None, ["Score", *titles.values(), "Samples", "Meaning"], rows)
