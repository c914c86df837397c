"""A column of text, stored as its distinct values and an index for each row."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

RowIndices = Sequence[int] | NDArray[np.int64]


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column.

    Attributes:
        values: The texts that occur in the column.
        codes: Each row's index into `values`, shape (rows,).
    """

    values: list[str]
    codes: NDArray[np.unsignedinteger[Any]]

    @classmethod
    def from_codes(cls, values: Sequence[str], codes: NDArray[Any]) -> Self:
        """Create a column from indices into `values`, and drop the values that no row has."""
        is_present = np.zeros(len(values), bool)
        is_present[codes] = True
        present_codes = np.flatnonzero(is_present)
        new_codes = np.zeros(len(values), np.min_scalar_type(len(present_codes)))
        new_codes[present_codes] = np.arange(len(present_codes))
        return cls([values[code] for code in present_codes.tolist()], new_codes[codes])

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        """Create a column from each row's text."""
        code_by_value = create_encoder()
        codes = array("I", map(code_by_value.__getitem__, texts))
        return cls.from_codes(list(code_by_value), np.asarray(codes))

    @classmethod
    def concatenate_rows(cls, columns: Sequence[Self]) -> Self:
        """Join the rows of `columns`, in order."""
        code_by_value = create_encoder()
        codes = [np.array([code_by_value[value] for value in column.values], int)[column.codes] for column in columns]
        return cls.from_codes(list(code_by_value), np.concatenate(codes))

    def select_rows(self, rows: RowIndices) -> Self:
        """Return a column of the given rows."""
        return self.from_codes(self.values, self.codes[np.asarray(rows, int)])

    def count_values(self) -> NDArray[np.int64]:
        """Return the number of rows with each of `values`."""
        return np.bincount(self.codes, minlength=len(self.values))

    def to_list(self) -> list[str]:
        """Return each row's text."""
        return [self.values[code] for code in self.codes.tolist()]


def create_encoder() -> defaultdict[str, int]:
    """Return a dictionary that assigns the next index to each new key."""
    return defaultdict(count().__next__)
