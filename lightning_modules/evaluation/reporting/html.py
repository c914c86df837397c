"""A report as a self-contained HTML page."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader
from PIL import Image

from lightning_modules.evaluation.reporting.glossary import select_definitions
from lightning_modules.evaluation.reporting.plots import plot_chart
from lightning_modules.evaluation.reporting.report import Report, append_arrow, format_value

FACT_TITLES = {  # of the metadata that the page shows
    "checkpoint": "Checkpoint",
    "outputs": "Outputs",
    "step": "Step",
    "run_seed": "Training seed",
    "seed": "Evaluation seed",
    "data": "Data",
    "image_size": "Image size",
}


def render_html(report: Report) -> str:
    """Return the page. Its images are embedded, so it loads no other file."""
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    environment.filters |= {"append_arrow": append_arrow, "format_value": format_value, "to_data_url": _to_data_url}
    score_names_by_backbone: dict[str, list[str]] = {}
    for name, score in report.headline_scores.items():
        if score.backbone:
            score_names_by_backbone.setdefault(score.backbone, []).append(name)
    return environment.get_template("report.html").render(
        report=report,
        grid_columns=list(zip(report.grid.captions, map(encode_png, report.grid.render_columns()), strict=True)),
        grid_caption=_format_grid_caption(report),
        definitions=_select_report_definitions(report),
        chart_png=plot_chart(report.chart, report.scores) if report.chart else None,
        metadata=_collect_metadata(report),
        score_names_by_backbone=score_names_by_backbone,
    )


def encode_png(image: Image.Image) -> bytes:
    """Return the content of a PNG file of `image`."""
    stream = io.BytesIO()
    image.save(stream, "png")
    return stream.getvalue()


def _format_grid_caption(report: Report) -> str:
    if "outputs" in report.facts:
        return "Each column is one case: the input at the top, any reference below it, and the output at the bottom."
    if report.grid.has_reference_row:
        return (
            "The left column has the inputs, and the top row has the references. "
            "Every other image is the model's output for its row's input and its column's reference."
        )
    return "The left column has the inputs. The other images in a row are the model's outputs for that input."


def _select_report_definitions(report: Report) -> dict[str, str]:
    lines = [f"{name} {score.meaning}" for name, score in report.headline_scores.items()]
    return select_definitions("\n".join([*lines, *report.summary, *report.missing, *_collect_metadata(report)]))


def _collect_metadata(report: Report) -> dict[str, Any]:
    """Return the facts and the task's settings, by their titles."""
    facts = report.facts | {"seed": report.seed}
    if "outputs" in facts:  # external outputs have no training step
        facts["step"] = None
    metadata = {title: facts[key] for key, title in FACT_TITLES.items() if facts.get(key) is not None}
    return metadata | {setting.title: setting.value for setting in report.task_settings.values()}


def _to_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
