"""These functions work on a column of any kind, whether it is flat or a plain list."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from tocsin.columns.flat import Array, Flat
from tocsin.columns.numbers import Numbers
from tocsin.columns.packed import Packed

Column: TypeAlias = Sequence[Any]


def as_list(column: Column) -> list[Any]:
    """Returns the values as a list. A column that is a list already is not copied."""
    if isinstance(column, list):
        return column
    return column.tolist() if isinstance(column, Flat) else list(column)


def taken(column: Column, positions: Sequence[int] | Array) -> Column:
    """Returns the values at these positions, which may repeat, in that order."""
    if isinstance(column, Flat):
        return column.take(np.asarray(positions, np.int64))
    return list(map(column.__getitem__, positions.tolist() if isinstance(positions, np.ndarray) else positions))


def null_positions(column: Column) -> list[int]:
    if isinstance(column, Numbers | Packed):
        return [] if column.nulls is None else column.nulls.nonzero()[0].tolist()
    return [n for n, value in enumerate(column) if value is None] if None in column else []


def replaced(column: Column, positions: list[int], values: Column) -> Column:
    """Returns a column that has these values at these positions, and is otherwise the same."""
    if not positions:
        return column
    if isinstance(column, Numbers):
        numbers, values = column.values.copy(), as_list(values)
        nulls = np.zeros(len(column), bool) if column.nulls is None else column.nulls.copy()
        numbers[positions] = [0 if value is None else value for value in values]
        nulls[positions] = [value is None for value in values]
        return Numbers(numbers, nulls if nulls.any() else None)
    result = list(column)
    for position, value in zip(positions, values, strict=True):
        result[position] = value
    return result


def joined(parts: Sequence[Column]) -> Column:
    """Puts columns of one field end to end."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0] if parts else None
    if isinstance(first, Flat) and all(type(part) is type(first) for part in parts):
        return first.joined(parts)  # type: ignore[arg-type]
    return list(chain.from_iterable(parts))
