"""Rows as bytes, for as long as they only wait. As objects they are far larger, and slow to come back to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import GenericAlias
from typing import Any, Self

from tocsin.engine.departures import Row
from tocsin.engine.records import pack, unpacker


@dataclass
class PackedRows(Sequence[Row]):
    data: bytes
    length: int
    width: int
    """How many columns a row has after its key."""
    composite: bool
    """Whether a key is a tuple."""

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        if isinstance(rows, cls):
            return rows
        _, _, key, *columns = rows[0] if rows else (0, 0, None)
        return cls(pack(rows), len(rows), len(columns), isinstance(key, tuple))

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, place: Any) -> Any:
        return self._rows[place]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    @cached_property
    def _rows(self) -> list[Row]:
        return _unpacker(self.width, self.composite)(self.data)


@lru_cache(maxsize=64)
def _unpacker(width: int, composite: bool) -> Callable[[bytes], list[Row]]:
    key = tuple[Any, ...] if composite else Any
    return unpacker(GenericAlias(list, GenericAlias(tuple, (Any, Any, key, *[Any] * width))))
