"""Reading splits from the columns of a table."""

from collections.abc import Collection

from datamodules.manifests.labels import DEFAULT_LABELS, normalize_value
from datamodules.manifests.options import ROLE_COLUMNS
from datamodules.manifests.split_names import parse_split_name, resolve_split_conflict
from datamodules.manifests.tables import Table, normalize_attribute_name
from datamodules.utils.errors import DataError

SPLIT_BY_NUMBER = {"0": "train", "1": "val", "2": "test"}  # as in CelebA
MAX_SPLIT_VALUE_COUNT = 50  # a column with more distinct values is not searched for split words


def find_split_columns(table: Table, other_columns: Collection[int] = ()) -> list[int]:
    """Find every column that gives splits: `split`, a flag such as `is_valid`, or any with words like train and test.

    Args:
        table: The table.
        other_columns: The indices of columns that have another role.
    """
    indices = []
    for index, (name, column) in enumerate(zip(table.header, table.columns, strict=False)):
        if index in other_columns:
            continue
        key = normalize_attribute_name(name)
        words = list(map(_parse_split_cell, column.values)) if len(column.values) <= MAX_SPLIT_VALUE_COUNT else []
        word_count = sum(count for word, count in zip(words, column.count_values().tolist(), strict=False) if word)
        # A column named like `set` needs one split word. Any other needs many, because `train` may be a class.
        has_split_words = word_count > len(table.images) / 4 and not set(words) <= {"train", ""}
        is_named_like_split = word_count > 0 and not parse_split_name(key).remainder
        if key in ROLE_COLUMNS["split"] or _parse_flag_name(key) or has_split_words or is_named_like_split:
            indices.append(index)
    return indices


def read_splits(table: Table, column_indices: Collection[int]) -> list[str]:
    """Return each row's split, or "" without columns. If the columns disagree, the row is held out.

    Raises:
        DataError: If a cell is not a split.
    """
    splits = [""] * len(table.images)
    for index in column_indices:
        column = table.columns[index]
        flag_split = _parse_flag_name(normalize_attribute_name(table.header[index])) if table.header else ""
        split_by_value = SPLIT_BY_NUMBER
        if flag_split:
            other_split = "test" if flag_split == "train" else "train"
            split_by_value = {value: flag_split if label else other_split for value, label in DEFAULT_LABELS.items()}
        value_splits = [
            _parse_split_cell(value) or split_by_value.get(normalize_value(value), "") for value in column.values
        ]
        column_splits = [value_splits[code] for code in column.codes.tolist()]
        if "" in value_splits:
            row = column_splits.index("")
            raise DataError(
                f"{table.format_location(row)}: the split is {column.values[column.codes[row]]!r}, not train (0), "
                "val (1) or test (2). If another column has the splits, name it with --data.columns.split NAME."
            )
        splits = list(map(resolve_split_conflict, splits, column_splits))
    return splits


def _parse_flag_name(key: str) -> str:
    """Return "val" for "is_valid", or "" for a name that is not such a flag."""
    split, remainder = parse_split_name(key)
    return split if remainder == "is" else ""


def _parse_split_cell(cell: str) -> str:
    """Return the split of a cell such as "Training" or "PublicTest", or "" for any other."""
    split, remainder = parse_split_name(cell)
    return split if remainder.lower() in ("", "public", "private") else ""
