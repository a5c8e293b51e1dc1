"""This module turns documents, which are nested dicts and lists, into columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tocsin.plugin._connect import from_extended_json, is_delete
from tocsin.plugin._decoded import Decoded
from tocsin.plugin._json_text import json_in
from tocsin.plugin._paths import Path, Step, walk
from tocsin.plugin._values import Field

_DEEPEST_LISTED = 12

_Scopes = tuple[Any, ...]


class DocumentReader:
    """The general reader of any DocumentFormat, which follows each field's PATH, and applies EXPLODE."""

    def __init__(self, fields: Sequence[Field], explode: Path | None = None) -> None:
        self._fields = [(field, field.location) for field in fields]
        self._explode = explode
        self._legs = explode.legs if explode else []
        starts = self._legs[:1] or [field.location.steps for field in fields]
        self._needs_object = all(steps and type(steps[0]) is str for steps in starts)

    def whole(self, value: Any) -> Any:
        """Returns a value as a list or a map is to have it. A subclass can drop members that are only for paths."""
        return value

    def read(self, payloads: Iterable[Any], parse: Callable[[Any], Any] = lambda document: document) -> Decoded:
        """Decodes a batch. `parse` makes a document of a payload, or raises ValueError to refuse it."""
        records: list[_Scopes] = []
        refused: dict[int, str] = {}
        origins: list[int] = []
        deletes: dict[int, Any] = {}
        for position, payload in enumerate(payloads):
            try:
                first = len(records)
                records += self.scopes(document := parse(payload))
                if is_delete(document):
                    deletes |= dict.fromkeys(range(first, len(records)), document)
                elif self._explode:
                    deletes |= {n: item for n in range(first, len(records)) if is_delete(item := records[n][-1])}
            except ValueError as error:
                refused[len(records)] = str(error)
                records.append((None,) * (1 + len(self._legs)))
            origins += [position] * (len(records) - len(origins))
        decoded = Decoded([], refused, origins if self._explode else None)
        parsed: dict[str, Any] = {}
        for field, path in self._fields:
            values = _values(path, records, parsed, self.whole if field.type.is_collection else None)
            decoded.columns.append(list(decoded.column(field, list(values))))
        decoded.deletes = deletes
        return decoded

    def scopes(self, document: Any) -> list[_Scopes]:
        """Returns, for each record of a document, the scopes that `Path.start` takes. Raises ValueError."""
        if self._needs_object and type(document) is not dict:
            found = "an array: EXPLODE '$' reads its items" if type(document) is list else "a single value"
            raise ValueError(f"expected an object, and the payload is {found}")
        records: list[_Scopes] = [(document,)]
        legs = self._legs
        if self._explode and self._explode.or_message and _lacks(document, legs[0]):
            records, legs = [(document, document)], legs[1:]
        for leg in legs:
            records = [(*scopes, item) for scopes in records for item in self._items(walk(scopes[-1], leg))]
        return records

    def _items(self, array: Any) -> list[Any]:
        if type(array) is str and (held := json_in(array)) is not None:
            array = held
        if array is not None and type(array) is not list:
            assert self._explode
            raise ValueError(f"EXPLODE '{self._explode.text}' needs an array")
        return array or []


def _lacks(document: Any, leg: tuple[Step, ...]) -> bool:
    """Whether a document has no array to explode. One whose array is null has it, since Go writes an empty one so."""
    if not leg:
        return type(document) is not list
    holder = walk(document, leg[:-1])
    return walk(document, leg) is None and not (type(holder) is dict and leg[-1] in holder)


def _values(
    path: Path, records: Iterable[_Scopes], parsed: dict[str, Any], whole: Callable[[Any], Any] | None
) -> Iterator[Any]:
    """Yields the value at a path in each record. An object that encloses many items is searched only once."""
    last = value = None
    for scopes in records:
        if (start := path.start(scopes)) is not last:
            last, value = start, walk(start, path.steps, parsed)
            if whole:
                value = whole(value)
        yield value


def members(document: Any, steps: tuple[Step, ...] = ()) -> Iterator[tuple[tuple[Step, ...], Any]]:
    """Yields the steps to each value within nested objects, and that value. It enters JSON text, but not arrays."""
    if type(document) is dict and len(steps) < _DEEPEST_LISTED:
        for name, member in document.items():
            value = json_in(member) if type(member) is str else member
            value = from_extended_json(value) if type(value) is dict else member
            yield (*steps, name), value
            yield from members(value, (*steps, name))
