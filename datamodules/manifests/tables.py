"""Parsing tables with a row for each image: CelebA's lists, and CSV files from spreadsheets and pandas."""

import csv
import io
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np

from datamodules.images import IMAGE_SUFFIXES
from datamodules.manifests.columns import Column, create_encoder
from datamodules.manifests.manifest import format_table_location
from datamodules.manifests.options import ROLE_COLUMNS
from datamodules.utils.archives import describe_invalid_content, read_file
from datamodules.utils.errors import DataError, format_suggestion

IMAGE_COLUMN_PATTERN = re.compile("image|img|file|name|path|id|photo|pic", re.IGNORECASE)
IMAGE_SUFFIX_PATTERN = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)
QUOTED_TEXT_PATTERN = re.compile(r'"[^"]*"')
HEAD_LINE_COUNT = 50  # the first image must be listed within this many lines
DELIMITERS = ",;\t|"
# A spreadsheet would evaluate or trim a cell that starts with one of these, so an apostrophe is written before it.
ESCAPED_PREFIXES = tuple("=+-@#' \t")

Row = tuple[int, list[str]]  # a line number, counted from 1, and the cells


@dataclass
class Table:
    """A parsed table. The column of image paths is kept separately from the others.

    Attributes:
        path: The table's file.
        header: The names of the other columns, or an empty list if the table has no header.
        columns: The other columns.
        line_numbers: Each row's line in the file, counted from 1.
        images: Each row's image path, as it is written.
        skipped_lines: The reason for each line that resembles a row but is not one, by line number.
        embedded_names: If the file embeds its images, each one's original name. `images` are then its members.
    """

    path: Path
    header: list[str]
    columns: list[Column]
    line_numbers: Sequence[int]
    images: list[str]
    skipped_lines: dict[int, str] = field(default_factory=dict)
    embedded_names: list[str] = field(default_factory=list)

    def format_location(self, row: int) -> str:
        """Return a row's file and line number, for an error message."""
        return format_table_location(self.path, self.line_numbers[row])


def normalize_attribute_name(name: str) -> str:
    """Return the key by which attribute names are compared: lowercase, with underscores for spaces."""
    return name.lower().replace(" ", "_")


def find_column(path: Path, names: Sequence[str], name: str, role: str) -> int:
    """Return the index among a table's `names` of the column that `data.columns` gives for `role`."""
    keys = list(map(normalize_attribute_name, names))
    if normalize_attribute_name(name) not in keys:
        raise DataError(
            f"data.columns.{role} is {name}, which is not a column of {path}.{format_suggestion(name, names)}\n"
            f"It has: {', '.join(names)}."
        )
    return keys.index(normalize_attribute_name(name))


def choose_path_column(path: Path, candidates: Sequence[str]) -> str:
    """Return the only one of a table's columns of images, or else the one with a conventional name."""
    name_by_key = {normalize_attribute_name(name): name for name in candidates}
    for key in name_by_key if len(candidates) == 1 else ROLE_COLUMNS["path"]:
        if key in name_by_key:
            return name_by_key[key]
    problem = f"several columns of images: {', '.join(candidates)}" if candidates else "no column of image files"
    raise DataError(f"{path} has {problem}. Name the one to use, as in --data.columns.path {(*candidates, 'NAME')[0]}.")


def read_lines(path: Path) -> list[str]:
    """Return the lines of a UTF-8 file, which may have a byte order mark. Raise DataError for any other content."""
    try:
        content = read_file(path)
        if cause := describe_invalid_content(content):
            raise DataError(f"{path} is not a table or a list: it is {cause}. Download the file itself.")
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read().split("\n")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as a UTF-8 CSV file.") from error
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from error


def read_text_table(path: Path, path_column: str | None = None) -> Table:
    """Parse a table, inferring its delimiter and its header.

    Args:
        path: The table's file.
        path_column: The name of the column of image paths. By default, the column whose cells have image extensions.

    Raises:
        DataError: If the file is not UTF-8, lists no image, has an unclosed quote, or has rows of different lengths.
    """
    lines = read_lines(path)
    head_lines = lines[:HEAD_LINE_COUNT]
    header_lines = (line for line in head_lines if path_column and path_column.lower() in line.lower())
    example_line = next(chain(filter(IMAGE_SUFFIX_PATTERN.search, head_lines), header_lines), "")
    delimiter = max(DELIMITERS, key=QUOTED_TEXT_PATTERN.sub("", example_line).count)
    is_delimited = delimiter in example_line
    all_rows = _parse_delimited_rows(path, lines, delimiter) if is_delimited else enumerate(map(str.split, lines), 1)
    rows = ((line_number, cells) for line_number, cells in all_rows if any(cells) and not cells[0].startswith("#"))

    head_rows = list(islice(rows, HEAD_LINE_COUNT))
    first_row, image_column = _find_first_image(path, head_rows, path_column)
    column_count = len(head_rows[first_row][1])
    preamble = head_rows[:first_row]
    header_line, header = _find_header(preamble, column_count, image_column, is_delimited or bool(path_column))

    line_numbers = array("I")
    images = []
    codes = array("I")
    code_by_value = create_encoder()
    for line_number, cells in chain(head_rows[first_row:], rows):
        if len(cells) != column_count:
            raise DataError(
                f"{path}, line {line_number}: {len(cells)} values, but the first image's row has {column_count}."
            )
        line_numbers.append(line_number)
        images.append(_unescape_cell(cells.pop(image_column)))
        codes.extend(map(code_by_value.__getitem__, cells))

    skipped_lines = {
        line_number: "a comment"
        for line_number, line in enumerate(lines, 1)
        if line.startswith("#") and IMAGE_SUFFIX_PATTERN.search(line)
    }
    skipped_lines |= {line_number: "lists no image" for line_number, _ in preamble if line_number > header_line}
    values = list(map(_unescape_cell, code_by_value))
    columns = [Column.from_codes(values, cells) for cells in np.asarray(codes).reshape(len(images), -1).T]
    return Table(path, list(map(_unescape_cell, header)), columns, line_numbers, images, skipped_lines)


def _unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(ESCAPED_PREFIXES, 1) else cell


def _find_first_image(path: Path, rows: list[Row], path_column: str | None) -> tuple[int, int]:
    """Return the row index and the column index of the first image path."""
    for row_index, (_, cells) in enumerate(rows):
        previous_cells = rows[row_index - 1][1] if row_index else []
        image_columns = [index for index, cell in enumerate(cells) if cell.lower().endswith(IMAGE_SUFFIXES)]
        if path_column:
            keys = map(normalize_attribute_name, previous_cells)
            if image_columns or normalize_attribute_name(path_column) in keys:
                return row_index, find_column(path, previous_cells, path_column, "path")
        elif len(image_columns) > 1 and len(previous_cells) == len(cells):
            name = choose_path_column(path, [previous_cells[index] for index in image_columns])
            return row_index, previous_cells.index(name)
        elif image_columns:
            return row_index, image_columns[0]
    raise DataError(
        f"{path} lists no image file, such as 000001.jpg, in its first {HEAD_LINE_COUNT} lines. "
        "If the names have no extension, give their column with --data.columns.path NAME."
    )


def _find_header(preamble: list[Row], column_count: int, image_column: int, names_every_column: bool) -> Row:
    """Find the header among the rows above the first image. Its names exclude the image column's."""
    # Prefer the last full row that names the image column, because a row of units may follow the header.
    line_number, names = preamble[-1] if preamble else (0, [])
    for candidate in reversed(preamble):
        _, cells = candidate
        if len(cells) == column_count and all(cells[1:]) and IMAGE_COLUMN_PATTERN.search(cells[image_column]):
            line_number, names = candidate
            break
    # CelebA's header has no name for the image column. So in a space-separated table, one extra name may instead
    # come from a name that contains a space, and dropping it would shift the others.
    if len(names) == column_count and (names_every_column or IMAGE_COLUMN_PATTERN.search(names[image_column])):
        names = names[:image_column] + names[image_column + 1 :]
    return line_number, names if len(names) == column_count - 1 else []


def _parse_delimited_rows(path: Path, lines: list[str], delimiter: str) -> Iterator[Row]:
    """Parse CSV rows. A quoted cell may span lines, but one that contains a whole row indicates an unclosed quote."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            for continuation_line in lines[line_number : reader.line_num]:
                has_all_columns = continuation_line.count(delimiter) >= len(cells) - 1
                if has_all_columns and IMAGE_SUFFIX_PATTERN.search(continuation_line):
                    raise csv.Error
            yield line_number, [cell.strip() for cell in cells]
            line_number = reader.line_num + 1
    except csv.Error as error:  # csv also raises it for a cell of over 128 kB
        raise DataError(f"{path}, line {line_number}: a quotation mark is not closed. Close or remove it.") from error
