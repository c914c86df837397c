"""Captioned grids of sample images."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from datamodules.batches import to_pixels
from lightning_modules.training.fonts import draw_centered_text, wrap_text

CAPTION_LINE_COUNT = 2
# In pixels
MIN_CELL = 96
GAP = 2
MAX_UNSCALED_CELL = 128  # above this cell width, the next three sizes grow in proportion
CAPTION_HEIGHT = 30
LINE_HEIGHT = 14
FONT_SIZE = 12


class ImageGrid(NamedTuple):
    """A grid of images with a caption above each column.

    Attributes:
        captions: One for each column.
        images: (rows, columns, 3, H, W) in [−1, 1]. The first column holds the inputs.
        has_reference_row: Whether the first row holds the reference images, after a blank cell.
    """

    captions: list[str]
    images: Tensor
    has_reference_row: bool = False

    def drop_repeated_rows(self) -> "ImageGrid":
        """Drop the rows with a duplicate input and the columns with a duplicate reference, which a small split has."""
        rows = _find_unique_indices(self.images[:, 0], blank_count=int(self.has_reference_row))
        if self.has_reference_row:
            columns = _find_unique_indices(self.images[0], blank_count=1)
        else:
            columns = list(range(len(self.captions)))
        captions = [self.captions[column] for column in columns]
        return self._replace(captions=captions, images=self.images[rows][:, columns])

    def render_image(self) -> Image.Image:
        """Draw the grid with its captions. Their size grows with the cells, so they stay legible when it is scaled."""
        columns = self.render_columns()
        cell_width = columns[0].width
        text_scale = max(1, cell_width / MAX_UNSCALED_CELL)
        font_size = round(FONT_SIZE * text_scale)
        line_height = LINE_HEIGHT * text_scale
        caption_height = round(CAPTION_HEIGHT * text_scale)
        stride = cell_width + GAP
        canvas = Image.new("RGB", (len(columns) * stride - GAP, caption_height + columns[0].height), "white")
        draw = ImageDraw.Draw(canvas)
        for index, (caption, column) in enumerate(zip(self.captions, columns, strict=True)):
            lines = wrap_text(caption.replace("_", " "), font_size, cell_width - 2 * GAP, CAPTION_LINE_COUNT)
            for line_index, line in enumerate(lines):
                center_y = caption_height / 2 + (line_index - (len(lines) - 1) / 2) * line_height
                draw_centered_text(draw, (index * stride + cell_width / 2, center_y), line, font_size)
            canvas.paste(column, (index * stride, caption_height))
        return canvas

    def render_columns(self) -> list[Image.Image]:
        """Draw each column without its caption, with the images enlarged to a width of at least MIN_CELL pixels."""
        pixels = to_pixels(self.images.float()).cpu().numpy()
        row_count, column_count, height, width, _ = pixels.shape
        cell_width = max(MIN_CELL, width)
        cell_height = round(height * cell_width / width)
        stride = cell_height + GAP
        columns = [Image.new("RGB", (cell_width, row_count * stride - GAP), "white") for _ in range(column_count)]
        for row_index, row in enumerate(pixels):
            for column, image in zip(columns, row, strict=True):
                tile = Image.fromarray(image).resize((cell_width, cell_height), Image.Resampling.LANCZOS)
                column.paste(tile, (0, row_index * stride))
        return columns


def build_reference_grid(
    translate: Callable[..., Tensor],
    inputs: Tensor,
    conditions: Sequence[Tensor],
    references: Tensor,
    captions: list[str],
) -> ImageGrid:
    """Translate every input with every condition.

    Args:
        translate: Maps (inputs, *conditions), each with N rows, to images of shape (N, 3, H, W).
        inputs: (N, 3, H, W), shown in the first column.
        conditions: Tensors of shape (M, ...). Row m of each is the condition of column m + 1.
        references: (M, 3, H, W), shown in the first row.
        captions: M + 1 column captions.

    Returns:
        A grid of shape (N + 1, M + 1, 3, H, W).
    """
    columns = [
        translate(inputs, *(tensor.expand(len(inputs), *tensor.shape) for tensor in condition))
        for condition in zip(*conditions, strict=True)
    ]
    reference_row = torch.cat([torch.ones_like(references[:1]), references])
    images = torch.cat([reference_row[None], torch.stack([inputs, *columns], 1)])
    return ImageGrid(captions, images, has_reference_row=True)


def _find_unique_indices(images: Tensor, blank_count: int) -> list[int]:
    """Return the indices of the images that equal no earlier one. The leading blank cells are not compared with."""
    return [
        index
        for index, image in enumerate(images)
        if not any(image.equal(earlier) for earlier in images[blank_count:index])
    ]
