"""This module has the column for whole numbers, times, floats and truth values."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tocsin.columns.flat import Array, Flat, joined_nulls, with_nulls


class Numbers(Flat):
    """This column's `values` are a contiguous array of int64, float64 or bool. Where `nulls` is true they are void."""

    __slots__ = ("nulls", "values")

    def __init__(self, values: Array, nulls: Array | None = None) -> None:
        self.values, self.nulls = values, nulls

    def __len__(self) -> int:
        return len(self.values)

    def tolist(self) -> list[Any]:
        return with_nulls(self.values.tolist(), self.nulls)

    def take(self, positions: Array) -> Self:
        return type(self)(self.values[positions], None if self.nulls is None else self.nulls[positions])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.values for part in parts]), joined_nulls(parts))

    def _between(self, start: int, stop: int) -> Self:
        return type(self)(self.values[start:stop], None if self.nulls is None else self.nulls[start:stop])


def whole_array(column: Sequence[int]) -> Array:
    """Returns a column that has no NULL, such as a batch's times, as an array of int64."""
    return column.values if isinstance(column, Numbers) else np.ascontiguousarray(column, np.int64)
