"""The figure of `predict --grid`: one row per input image, and one column per request."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from datamodules.batches import to_model_range
from lightning_modules.errors import RunError
from lightning_modules.inference.request import list_images, load_image
from lightning_modules.inference.task import Column
from lightning_modules.inference.translator import Translator
from lightning_modules.training.image_grid import ImageGrid

MAX_OUTPUT_COUNT = 1000
MIN_FULL_IMAGE_CELL_SIZE = 256  # for outputs that are composited into the full-size image


def draw_grid(translator: Translator, paths: list[Path], columns: list[Column]) -> Image.Image:
    """Translate every image by every column's request, and return the captioned grid.

    If every column has a reference, the top row shows the first image of each.

    Raises:
        RunError: If there would be more than MAX_OUTPUT_COUNT outputs.
        UnusableImage: If any image cannot be translated.
    """
    if len(paths) * len(columns) > MAX_OUTPUT_COUNT:
        raise RunError(
            f"--grid supports at most {MAX_OUTPUT_COUNT:,} outputs, not {len(paths):,} inputs × {len(columns):,} "
            "columns. Use fewer images in --input."
        )
    cell_size = translator.task.image_size
    if translator.preserves_size:
        cell_size = max(cell_size, MIN_FULL_IMAGE_CELL_SIZE)

    rows = []
    references = [list_images(column.options.get("reference") or ()) for column in columns]
    has_reference_row = all(references)
    if has_reference_row:
        blank = Image.new("RGB", (1, 1), "white")
        rows.append(
            _pad_to_cells([blank, *(load_image(images[0], translator.value_range) for images in references)], cell_size)
        )
    results = translator.crossed(paths, [column.options for column in columns], cell_size)
    for path, outputs in zip(paths, results, strict=True):
        if isinstance(outputs, Exception):
            raise outputs
        rows.append(_pad_to_cells([translator.load_framed_input(path), *outputs], cell_size))
    captions = ["input", *(column.caption for column in columns)]
    return ImageGrid(captions, to_model_range(torch.from_numpy(np.stack(rows))), has_reference_row).render_image()


def _pad_to_cells(images: Iterable[Image.Image], cell_size: int) -> np.ndarray:
    return np.stack([np.asarray(ImageOps.pad(load_image(each), (cell_size,) * 2, color="white")) for each in images])
