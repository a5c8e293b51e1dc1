"""Nested values to columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from tocsin.plugin._convert import converter
from tocsin.plugin._paths import Path, Step, walk
from tocsin.plugin._values import Field

_DEEPEST_LISTED = 12

_Shared = dict[str, tuple[Any, Any, str | None]]
"""By field: where it was last read from, and its value or its fault. What encloses many items is read once."""


@dataclass(slots=True)
class Decoded:
    columns: list[list[Any]]
    """One list for each field, with one value for each record: its `null` for a refused one."""
    refused: dict[int, str] = field(default_factory=dict)
    """The reason for each bad record, by its position."""
    origins: list[int] | None = None
    """With EXPLODE, the position of each record's payload. An unreadable payload is one refused record."""

    @staticmethod
    def joined(parts: Mapping[int, "Decoded"]) -> "Decoded":
        """The parts come in order, by the position of their first record."""
        columns = zip(*(part.columns for part in parts.values()), strict=True)
        refused = {start + n: reason for start, part in parts.items() for n, reason in part.refused.items()}
        return Decoded([list(chain.from_iterable(pieces)) for pieces in columns], refused)


class DocumentReader:
    def __init__(self, fields: Sequence[Field], explode: Path | None = None) -> None:
        self._fields = fields
        self._readers = [(field.name, field.location, converter(field)) for field in fields]
        self._explode = explode
        self._legs = explode.legs if explode else []
        starts = self._legs[:1] or [field.location.steps for field in fields]
        self._needs_object = all(steps and type(steps[0]) is str for steps in starts)

    def read(self, payloads: Iterable[Any], parse: Callable[[Any], Any] = lambda document: document) -> Decoded:
        """`parse` makes a document of a payload, or raises ValueError."""
        rows: list[Sequence[Any]] = []
        refused, origins, nulls = {}, [], [field.null for field in self._fields]
        for position, payload in enumerate(payloads):
            try:
                records = self.scopes(parse(payload))
            except ValueError as error:
                refused[len(rows)] = str(error)
                rows.append(nulls)
                origins.append(position)
                continue
            shared: _Shared = {}
            for item, scopes in enumerate(records):
                try:
                    rows.append(self._row(scopes, shared))
                except ValueError as error:
                    refused[len(rows)] = f"item {item}: {error}" if self._explode else str(error)
                    rows.append(nulls)
            origins += [position] * len(records)
        columns = [list(column) for column in zip(*rows, strict=True)] or [[] for _ in self._fields]
        return Decoded(columns, refused, origins if self._explode else None)

    def scopes(self, document: Any) -> list[tuple[Any, ...]]:
        """For each record, what `Path.start` takes. Raises ValueError."""
        if self._needs_object and type(document) is not dict:
            found = "an array: EXPLODE '$' reads its items" if type(document) is list else "a single value"
            raise ValueError(f"expected an object, and the payload is {found}")
        records: list[tuple[Any, ...]] = [(document,)]
        for leg in self._legs:
            records = [(*scopes, item) for scopes in records for item in self._items(walk(scopes[-1], leg))]
        return records

    def _items(self, array: Any) -> list[Any]:
        if array is not None and type(array) is not list:
            assert self._explode
            raise ValueError(f"EXPLODE '{self._explode.text}' needs an array")
        return array or []

    def _row(self, scopes: Sequence[Any], shared: _Shared) -> list[Any]:
        row = []
        for name, path, convert in self._readers:
            start = path.start(scopes)
            if (last := shared.get(name)) is None or last[0] is not start:
                try:
                    last = shared[name] = start, convert(walk(start, path.steps)), None
                except ValueError as error:
                    last = shared[name] = start, None, f"field {name}: {error}"
            if last[2]:
                raise ValueError(last[2])
            row.append(last[1])
        return row


def members(document: Any, steps: tuple[Step, ...] = ()) -> Iterator[tuple[tuple[Step, ...], Any]]:
    """Each value within nested objects, and the way to it. Arrays are not entered."""
    if type(document) is dict and len(steps) < _DEEPEST_LISTED:
        for name, value in document.items():
            yield (*steps, name), value
            yield from members(value, (*steps, name))
