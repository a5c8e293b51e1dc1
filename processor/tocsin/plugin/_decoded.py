"""This module defines what a format returns for a batch of payloads."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from tocsin.plugin._convert import PartlyRead, converter
from tocsin.plugin._values import Field

_PLACEHOLDERS = frozenset({"", "nan", "inf", "infinity", "na", "n/a", "#n/a", "null", "none", "nil", "?"})
_LONGEST_PLACEHOLDER = 20


class Unreadable(NamedTuple):
    """A value that its field's type can't hold."""

    value: Any
    reason: str

    @property
    def is_placeholder(self) -> bool:
        """Whether it is a producer's way to say that it has no value, and so no sign of a mistake in the plan."""
        if isinstance(self.value, str):
            return len(self.value) <= _LONGEST_PLACEHOLDER and self.value.strip(" +-").lower() in _PLACEHOLDERS
        if isinstance(self.value, Decimal):
            return not self.value.is_finite()
        return isinstance(self.value, float) and not math.isfinite(self.value)


@dataclass(slots=True)
class Decoded:
    """A batch of records in columns, with the records that were refused and the values that were unreadable.

    Its methods import `tocsin.columns` only when they run, since checking a plan must not load NumPy.
    """

    columns: list[Any]
    """Each field has a sequence, such as a list, with one value for each record.

    A refused one has the field's `null`.
    """
    refused: dict[int, str] = field(default_factory=dict)
    """This has the reason for each bad record, by its position."""
    origins: list[int] | None = None
    """With EXPLODE, this has the position of each record's payload. An unparsable payload is one refused record."""
    unreadable: dict[str, dict[int, Unreadable]] = field(default_factory=dict)
    """These values were replaced by NULL. They are by the field's name, and then by the record's position."""
    deletes: dict[int, Any] = field(default_factory=dict)
    """These records are Debezium's deletes. Each has its document, by the record's position."""

    @staticmethod
    def joined(parts: Mapping[int, "Decoded"]) -> "Decoded":
        """Joins batches into one. The parts come in order, by the position of their first record."""
        from tocsin.columns import joined

        whole = Decoded(list(map(joined, zip(*(part.columns for part in parts.values()), strict=True))))
        for start, part in parts.items():
            whole.take_faults(part, range(start, sys.maxsize))
        return whole

    def replace(self, positions: list[int], records: "Decoded") -> None:
        """Puts other records in the place of those at these positions, which must have no faults."""
        from tocsin.columns import replaced

        self.columns = [replaced(old, positions, new) for old, new in zip(self.columns, records.columns, strict=True)]
        self.take_faults(records, positions)

    def take_faults(self, part: "Decoded", positions: Sequence[int]) -> None:
        """Notes what is refused, unreadable or a delete in a part whose records have these positions here."""
        self.deletes |= {positions[n]: document for n, document in part.deletes.items()}
        self.refused |= {positions[n]: reason for n, reason in part.refused.items()}
        for name, faults in part.unreadable.items():
            moved = {positions[n]: fault for n, fault in faults.items()}
            self.unreadable[name] = self.unreadable.get(name, {}) | moved

    def taken(self, positions: Sequence[int]) -> "Decoded":
        """Returns the records at these positions, which may repeat, in that order."""
        from tocsin.columns import taken

        def moved(faults: dict[int, Any]) -> dict[int, Any]:
            return {new: faults[old] for new, old in enumerate(positions) if old in faults} if faults else {}

        columns = [taken(column, positions) for column in self.columns]
        origins = self.origins and [self.origins[n] for n in positions]
        unreadable = {name: moved(faults) for name, faults in self.unreadable.items()}
        return Decoded(columns, moved(self.refused), origins, unreadable, moved(self.deletes))

    def column(self, field: Field, values: list[Any]) -> Sequence[Any]:
        """Returns the values that `converted` does, many times as fast, in a sequence that must not be changed."""
        column, left = _column_maker()(field, values)
        if column is None:
            return self.converted(field, values)
        if left:
            from tocsin.columns import replaced

            rest = Decoded([])
            column = replaced(column, left, rest.converted(field, [values[n] for n in left]))
            self.take_faults(rest, left)
        return column

    def converted(self, field: Field, values: Iterable[Any], convert: Callable[[Any], Any] | None = None) -> list[Any]:
        """Makes a field's column of one raw value for each record. A value that can't be read is NULL, and is noted.

        `convert` takes a value other than None, or one item of an array, and raises ValueError with the reason.
        It takes a list or a map whole. By default it takes what JSON, Avro and Parquet libraries return.
        """
        convert = convert or converter(field.item)
        column: list[Any] = []
        last, result, fault = None, field.null, None
        for position, value in enumerate(values):
            if value is not last:  # The items of one message often share a value, which may be long.
                last = value
                result, fault = _read(value, convert) if field.length is None else _read_array(field, value, convert)
            if fault:
                self.unreadable.setdefault(field.name, {})[position] = fault
            column.append(result)
        return column


@cache
def _column_maker() -> Callable[[Field, list[Any]], tuple[Sequence[Any] | None, list[int]]]:
    from tocsin.plugin._columns import column_of

    return column_of


def _read(value: Any, convert: Callable[[Any], Any]) -> tuple[Any, Unreadable | None]:
    try:
        return None if value is None else convert(value), None
    except PartlyRead as error:
        return error.kept, Unreadable(error.item, str(error))
    except ValueError as error:
        return None, Unreadable(value, str(error))


def _read_array(field: Field, value: Any, convert: Callable[[Any], Any]) -> tuple[Any, Unreadable | None]:
    """Returns the array and its first fault. An item that can't be read is NULL, and the other items are kept."""
    if value is None:
        return field.null, None
    if not isinstance(value, list) or len(value) != field.length:
        return field.null, Unreadable(value, f"expected an array of {field.length}")
    items = [_read(item, convert) for item in value]
    return [item for item, _ in items], next((fault for _, fault in items if fault), None)
