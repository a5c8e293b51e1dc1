"""This module has the base class of all columns that are held in flat arrays."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Flat(Sequence[Any]):
    """A flat column's items are plain Python values, and a slice of it is a column of the same kind."""

    __slots__ = ()

    @abstractmethod
    def tolist(self) -> list[Any]: ...

    @abstractmethod
    def take(self, positions: Array) -> Self:
        """Returns the values at these positions, which may repeat, in that order."""

    @classmethod
    @abstractmethod
    def joined(cls, parts: Sequence[Self]) -> Self: ...

    @abstractmethod
    def _between(self, start: int, stop: int) -> Self: ...

    def __getitem__(self, place: Any) -> Any:
        places = range(len(self))[place]
        if isinstance(places, int):
            return self._between(places, places + 1).tolist()[0]
        if places.step != 1:
            return self.take(np.array(places, np.int64))
        return self._between(places.start, max(places.start, places.stop))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self.tolist() == list(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.tolist()!r})"


def joined_nulls(parts: Sequence[Any]) -> Array | None:
    """Returns the mask of NULLs for columns that are put end to end, or None if none of them has one."""
    if all(part.nulls is None for part in parts):
        return None
    return np.concatenate([np.zeros(len(part), bool) if part.nulls is None else part.nulls for part in parts])


def with_nulls(values: list[Any], nulls: Array | None) -> list[Any]:
    """Writes None into the list wherever the mask is true, and returns the list."""
    if nulls is not None:
        for place in nulls.nonzero()[0].tolist():
            values[place] = None
    return values
