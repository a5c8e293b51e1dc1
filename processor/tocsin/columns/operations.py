"""What can be done with a column of any kind."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from tocsin.columns.flat import Array, Flat

Column: TypeAlias = Sequence[Any]


def as_list(column: Column) -> list[Any]:
    """A list is given back as it is."""
    return column if isinstance(column, list) else column.tolist() if isinstance(column, Flat) else list(column)


def taken(column: Column, positions: Sequence[int] | Array) -> Column:
    """Gives the values at these positions, which may repeat, in that order."""
    if isinstance(column, Flat):
        return column.take(np.asarray(positions, np.int64))
    return list(map(column.__getitem__, positions.tolist() if isinstance(positions, np.ndarray) else positions))


def joined(parts: Sequence[Column]) -> Column:
    """Puts columns of one field end to end."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0] if parts else None
    if isinstance(first, Flat) and all(type(part) is type(first) for part in parts):
        return first.joined(parts)  # type: ignore[arg-type]
    return list(chain.from_iterable(parts))
