"""Winograd's convolution (Lavin and Gray, CVPR 2016), which needs a quarter of the multiplications for a 3×3 kernel.

The input and output transforms are sparse matrices over pixels. `embedding_bag` applies each in one pass, which
includes the padding, the cropping and the split into tiles.
"""

from functools import cache, lru_cache
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

TILE_SIZE = 4  # of the output that one transform computes
INTERPOLATION_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # these round less than the usual 0, ±1 and ±2
TILES_PER_CHUNK = 256  # so that the intermediate tensors stay in the CPU's caches
CACHED_MATRIX_COUNT = 64  # each takes 1 to 4 MB
ZERO_THRESHOLD = 1e-9  # of a matrix entry, for the rounding error of the inversion


class Axis(NamedTuple):
    """The height or the width of an input or an output.

    Attributes:
        length: The number of pixels.
        offset: The number of pixels from the start of the first tile to the first pixel.
        step: The number of interleaved phases, each of which has its own channels in the kernel.
    """

    length: int
    offset: int
    step: int


class SparseMatrix(NamedTuple):
    """A matrix in compressed sparse row format."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor

    def multiply_rows(self, dense: Tensor) -> Tensor:
        """Return the product of this matrix and `dense`, whose leading axes are flattened."""
        rows = dense.flatten(0, -2)
        return F.embedding_bag(self.columns, rows, self.row_starts, mode="sum", per_sample_weights=self.values)


def transform_kernel(kernel: Tensor) -> Tensor:
    """Transform a (size, size, in_channels, out_channels) kernel to (size + 3, size + 3, in_channels, out_channels)."""
    size, _, in_channels, out_channels = kernel.shape
    transformed = _build_kernel_matrix(size, in_channels).multiply_rows(kernel.contiguous())
    return transformed.view(TILE_SIZE + size - 1, -1, in_channels, out_channels)


def convolve_winograd(
    x: Tensor, kernel: Tensor, input_axes: tuple[Axis, Axis], output_axes: tuple[Axis, Axis]
) -> Tensor:
    """Convolve with stride 1, from the phases of the input to the phases of the output.

    Args:
        x: (batch, in_channels, H, W). It is padded with zeros.
        kernel: From `transform_kernel`, with input step² × in_channels and output step² × out_channels channels.
        input_axes: The input's rows and columns.
        output_axes: The output's rows and columns.

    Returns:
        (batch, out_channels, output height, output width), channels-last.
    """
    window_size = len(kernel)
    input_rows, input_columns = input_axes
    output_rows, output_columns = output_axes
    row_count, column_count = (ceil((axis.offset + axis.length) / (TILE_SIZE * axis.step)) for axis in output_axes)
    images_per_chunk = max(1, TILES_PER_CHUNK // (row_count * column_count))
    rows_per_chunk = ceil(row_count / max(1, round(row_count * column_count / TILES_PER_CHUNK)))
    out_channels = kernel.shape[3] // output_rows.step**2

    chunks = []
    for images in x.movedim(1, -1).contiguous().split(images_per_chunk):
        for first_row in range(0, row_count, rows_per_chunk):
            tile_rows = range(first_row, min(first_row + rows_per_chunk, row_count))
            shape = (len(images), len(tile_rows), column_count)
            start, rows = _slice_axis(input_rows, tile_rows, window_size)
            input_matrix = _build_pixel_matrix(window_size, shape, rows, input_columns, is_input=True)
            transformed = input_matrix.multiply_rows(images[:, start : start + rows.length])
            products = transformed.view(window_size**2, -1, kernel.shape[2]) @ kernel.flatten(0, 1)
            _, rows = _slice_axis(output_rows, tile_rows, TILE_SIZE)
            output_matrix = _build_pixel_matrix(window_size, shape, rows, output_columns, is_input=False)
            chunks.append(output_matrix.multiply_rows(products.view(-1, out_channels)))
    pixels = chunks[0] if len(chunks) == 1 else torch.cat(chunks)
    return pixels.view(len(x), output_rows.length, output_columns.length, out_channels).movedim(-1, 1)


def _slice_axis(axis: Axis, tiles: range, window_size: int) -> tuple[int, Axis]:
    """Return the index of the first pixel that `tiles` cover, and the axis of only those pixels."""
    unclipped_start = tiles[0] * TILE_SIZE * axis.step - axis.offset
    start = max(unclipped_start, 0)
    stop = min((tiles[-1] * TILE_SIZE + window_size) * axis.step - axis.offset, axis.length)
    return start, Axis(max(stop - start, 0), start - unclipped_start, axis.step)


@lru_cache(CACHED_MATRIX_COUNT)
def _build_pixel_matrix(
    window_size: int, shape: tuple[int, int, int], rows: Axis, columns: Axis, is_input: bool
) -> SparseMatrix:
    """Return the input transform, from pixels to coefficients, or the output transform, from coefficients to pixels.

    Pixels are ordered by (image, y, x). Coefficients are ordered by (point in y, point in x, image, tile row,
    tile column, phase in y, phase in x). `shape` has the numbers of images, tile rows and tile columns.
    """
    image_count, row_count, column_count = shape
    matrix = _build_vandermonde(window_size, window_size if is_input else TILE_SIZE)
    if is_input:
        matrix = matrix.inverse().T
    point_y, tile_y, phase_y, y, value_y = (each[:, None] for each in _list_axis_entries(matrix, row_count, rows))
    point_x, tile_x, phase_x, x, value_x = _list_axis_entries(matrix, column_count, columns)
    image = torch.arange(image_count)[:, None, None]
    tile = (((point_y * window_size + point_x) * image_count + image) * row_count + tile_y) * column_count + tile_x
    coefficient = (tile * rows.step + phase_y) * columns.step + phase_x
    pixel = (image * rows.length + y) * columns.length + x
    if is_input:
        coefficient_count = window_size**2 * image_count * row_count * column_count * rows.step * columns.step
        return _compress_matrix(coefficient, pixel, value_y * value_x, coefficient_count)
    return _compress_matrix(pixel, coefficient, value_y * value_x, image_count * rows.length * columns.length)


def _list_axis_entries(matrix: Tensor, tile_count: int, axis: Axis) -> list[Tensor]:
    """Return the point, tile, phase, pixel and value of each nonzero entry of a (points, pixels) transform in 1D."""
    sizes = (*matrix.shape, tile_count, axis.step)
    point, position, tile, phase = torch.cartesian_prod(*map(torch.arange, sizes)).T
    pixel = (tile * TILE_SIZE + position) * axis.step + phase - axis.offset
    value = matrix[point, position]
    is_used = (value.abs() > ZERO_THRESHOLD) & (pixel >= 0) & (pixel < axis.length)
    return [each[is_used] for each in (point, tile, phase, pixel, value)]


@cache
def _build_kernel_matrix(kernel_size: int, in_channels: int) -> SparseMatrix:
    """Return the transform from (y, x, channel) to (point in y, point in x, channel)."""
    matrix_1d = _build_vandermonde(TILE_SIZE + kernel_size - 1, kernel_size)
    matrix = torch.kron(matrix_1d, matrix_1d)
    point, tap = matrix.nonzero().T[..., None]
    channel = torch.arange(in_channels)
    row_count = len(matrix) * in_channels
    return _compress_matrix(point * in_channels + channel, tap * in_channels + channel, matrix[point, tap], row_count)


def _build_vandermonde(point_count: int, column_count: int) -> Tensor:
    """Return the matrix that evaluates a polynomial at the interpolation points, the last of which is infinity."""
    points = torch.tensor(INTERPOLATION_POINTS[: point_count - 1], dtype=torch.float64)
    return torch.cat([torch.linalg.vander(points, N=column_count), torch.eye(column_count)[-1:]])


def _compress_matrix(rows: Tensor, columns: Tensor, values: Tensor, row_count: int) -> SparseMatrix:
    """Convert a matrix from coordinate format. The three tensors are broadcast together."""
    rows, columns, values = (each.flatten() for each in torch.broadcast_tensors(rows, columns, values))
    rows, order = rows.sort(stable=True)
    row_starts = torch.searchsorted(rows, torch.arange(row_count), out_int32=True)
    return SparseMatrix(columns[order].int(), row_starts, values[order].float())
