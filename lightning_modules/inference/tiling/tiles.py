"""Splitting an image into overlapping tiles, and blending their translations."""

from collections.abc import Callable
from math import ceil

import numpy as np

from datamodules.images import Pixels
from lightning_modules.inference.compositing import MIN_FEATURE_MAP_SIZE
from lightning_modules.inference.tiling.patches import distribute_windows, select_patches
from lightning_modules.inference.tiling.statistics import SharedStatistics
from lightning_modules.training.progress import track_progress

MAX_TILE_SIZE = 768
MARGIN = 32  # the pixels at a tile's inner edges that are discarded, because the model's padding affects them
BLEND_WIDTH = 32  # the pixels next to the margin, over which one tile fades into the next
OVERLAP = 2 * MARGIN + BLEND_WIDTH
MIN_TILES_FOR_PROGRESS = 5


def translate_in_tiles(
    pixels: Pixels, translate: Callable[[Pixels], Pixels], statistics: SharedStatistics, multiple: int
) -> Pixels:
    """Translate an image of any size without resizing it. The model's memory use does not depend on that size.

    Args:
        pixels: (H, W, 3).
        translate: Runs the model on (batch, h, w, 3) pixels.
        statistics: The object that the model's normalization layers use.
        multiple: The model requires a height and a width that are multiples of this.

    Returns:
        (H, W, 3).
    """
    height, width, _ = pixels.shape
    padding = [(0, max(-length % multiple, MIN_FEATURE_MAP_SIZE * multiple - length)) for length in (height, width)]
    padded = np.pad(pixels, [*padding, (0, 0)], "reflect")
    if padded.shape[0] * padded.shape[1] <= MAX_TILE_SIZE**2:
        return translate(padded[None])[0, :height, :width]

    patches, weights = select_patches(padded, multiple)
    rows, columns = (_split_axis(length, multiple) for length in padded.shape[:2])
    tiles = [(row, column) for row in rows for column in columns]
    output = np.empty_like(padded)
    strip = np.empty_like(padded[rows[0]])
    try:
        with statistics.record_moments(weights):
            translate(patches)
        for row, column in track_progress(tiles, "Tiles") if len(tiles) >= MIN_TILES_FOR_PROGRESS else tiles:
            tile = translate(padded[None, row, column])[0]
            _blend_window(strip.swapaxes(0, 1), tile.swapaxes(0, 1), column.start)
            if column == columns[-1]:
                _blend_window(output, strip, row.start)
    finally:
        statistics.clear_moments()
    return output[:height, :width]


def _split_axis(length: int, multiple: int) -> list[slice]:
    """Return the fewest windows of one length, up to about MAX_TILE_SIZE, that overlap by at least OVERLAP."""
    count = max(1, ceil((length - OVERLAP) / (MAX_TILE_SIZE - OVERLAP)))
    min_overlap = ceil(OVERLAP / multiple) * multiple
    window_length = ceil((length + (count - 1) * min_overlap) / count / multiple) * multiple
    return [slice(start, start + window_length) for start in distribute_windows(length, window_length, count, multiple)]


def _blend_window(output: Pixels, window: Pixels, start: int) -> None:
    """Write `window` to `output` from the row `start`, fading in over the rows of the previous window."""
    if start == 0:
        output[: len(window)] = window
        return
    solid_start = MARGIN + BLEND_WIDTH
    weights = ((np.arange(BLEND_WIDTH, dtype=np.float32) + 0.5) / BLEND_WIDTH)[:, None, None]
    previous = output[start + MARGIN : start + solid_start]
    previous[:] = (previous * (1 - weights) + window[MARGIN:solid_start] * weights).round()
    output[start + solid_start : start + len(window)] = window[solid_start:]
