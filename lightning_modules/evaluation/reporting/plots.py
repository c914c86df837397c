"""Charts and figures. Each function returns the content of an image file."""

import io
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from datamodules.batches import to_pixels
from lightning_modules.evaluation.reporting.report import Chart, Example, Score
from lightning_modules.loggers.metrics_csv import Row
from lightning_modules.training.fonts import register_font_families, wrap_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CURVE_COLUMN_COUNT = 4
CHART_SIZE = (4.0, 3.6)  # in inches; narrow, so that its labels are legible on a phone
CHART_DPI = 240
POINTS_PER_INCH = 72
MEASUREMENT_SCALE = 8  # text is measured enlarged, because hinting distorts widths at a few pixels


def plot_curves(rows: list[Row]) -> bytes:
    """Return a PNG with one plot per column of metrics.csv. A validation score's floor is a dashed line."""
    names = [name for name in rows[0] if name != "step" and not name.startswith("val_floor/")]
    row_count = math.ceil(len(names) / CURVE_COLUMN_COUNT)
    figure = _create_figure(3.2 * CURVE_COLUMN_COUNT, 2.2 * row_count)
    figure.subplots_adjust(0.05, 0.2 / row_count, 0.98, 1 - 0.15 / row_count, wspace=0.3, hspace=0.45)
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(row_count, CURVE_COLUMN_COUNT, position)
        _set_label(axes.set_title, name, font_size=10, width=2.9, max_line_count=1)
        axes.locator_params(nbins=3)
        floor_name = name.replace("val/", "val_floor/")
        for column, line_style in ((floor_name, "--k"), (name, ".-" if "val/" in name else "-")):
            if points := [(int(row["step"]), float(row[column])) for row in rows if row.get(column)]:
                axes.plot(*zip(*points, strict=True), line_style, linewidth=1)
    return _encode_figure(figure)


def plot_chart(chart: Chart, scores: Mapping[str, Score]) -> bytes:
    """Return a PNG of the chart's curves, each with the floor of its score in `scores` as a dashed line."""
    figure = _create_figure(*CHART_SIZE)
    axes = figure.add_subplot(xlabel=chart.x_label, ylabel=f"{chart.y_label} (dashed: copying)", ylim=chart.y_limits)
    for name, curve in chart.curves.items():
        (line,) = axes.plot(list(curve), list(curve.values()), "o-", label=name)
        axes.axhline(scores[name].floor, color=line.get_color(), linestyle="--", linewidth=1)
        axes.set_xticks(list(curve))
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    figure.tight_layout()
    return _encode_figure(figure, dpi=CHART_DPI)


def plot_examples(runs: list[tuple[str, list[Example]]], file_format: str) -> bytes:
    """Return a figure with one row per example: its input, its reference if any, and each run's output.

    Args:
        runs: Each run's name and examples. All runs must have the same cases, in the same order.
        file_format: "png", "pdf" or "svg".
    """
    _, examples = runs[0]
    titles = ["Input", "Reference"][: len(examples[0].images) - 1] + [name for name, _ in runs]
    figure = _create_figure(len(titles), len(examples))  # one inch per image
    spacing = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.03, "hspace": 0.03}
    axes_grid = figure.subplots(len(examples), len(titles), squeeze=False, gridspec_kw=spacing)
    has_distinct_requests = len({example.request for example in examples}) > 1
    for row, example in enumerate(examples):
        outputs = [run_examples[row].images[-1] for _, run_examples in runs]
        for axes, image in zip(axes_grid[row], [*example.images[:-1], *outputs], strict=True):
            axes.imshow(to_pixels(image).numpy(), interpolation="none")
            axes.set(xticks=[], yticks=[], frame_on=False)
        if has_distinct_requests:
            _set_label(axes_grid[row, 0].set_ylabel, example.request.replace("_", " "), font_size=7, width=0.92)
    for axes, title in zip(axes_grid[0], titles, strict=True):
        _set_label(axes.set_title, title, font_size=8, width=0.92)
    dpi = max(256, examples[0].images.shape[-1])
    return _encode_figure(figure, file_format, dpi=dpi, bbox_inches="tight", pad_inches=0.03)


def _set_label(setter: Callable[..., object], text: str, font_size: int, width: float, max_line_count: int = 3) -> None:
    """Call `setter` with `text` wrapped to `width` inches, in fonts of `font_size` points that have its characters."""
    max_width = width * POINTS_PER_INCH * MEASUREMENT_SCALE
    lines = wrap_text(text, font_size * MEASUREMENT_SCALE, max_width, max_line_count)
    setter("\n".join(lines), fontsize=font_size, fontfamily=register_font_families("".join(lines)), parse_math=False)


def _create_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and only rank 0 plots

    return Figure((width, height))


def _encode_figure(figure: "Figure", file_format: str = "png", **options: Any) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=file_format, **options)
    return stream.getvalue()
