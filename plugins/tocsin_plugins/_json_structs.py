"""Reads JSON straight into structs of the declared fields, and skips all else."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from tocsin.plugin import (
    MILLISECOND,
    SECOND,
    WHOLE_MAX,
    WHOLE_MIN,
    WIDE_DECIMALS,
    Decoded,
    Field,
    Step,
    Type,
    converter,
    walk,
)

Column = list[Any]
Wanted = list[tuple[int, Field, tuple[Step, ...]]]
"""Fields, each with its position and the rest of the way to it."""

# What nearly all producers send. msgspec checks it; anything else takes the slower way.
_USUAL: dict[Type, Any] = {
    Type.BIGINT: Annotated[int, msgspec.Meta(ge=WHOLE_MIN, le=WHOLE_MAX)],
    Type.DOUBLE: float,
    Type.BOOLEAN: bool,
    Type.STRING: str,
    Type.TIMESTAMP: Annotated[int, msgspec.Meta(ge=10**11, lt=10**14)] | str,
}
# Twice as fast as attrgetter, for the first few fields.
_COLUMNS: list[Callable[[list[Any]], Column]] = [
    lambda records: [record.f0 for record in records],
    lambda records: [record.f1 for record in records],
    lambda records: [record.f2 for record in records],
    lambda records: [record.f3 for record in records],
]

exact_number = partial(Decimal, context=WIDE_DECIMALS)


def struct_reader(fields: Sequence[Field], usual: bool) -> Callable[[Sequence[bytes]], Decoded]:
    """A function that decodes a batch, or raises if any payload is not plain enough for it.

    With `usual`, that means values of just the declared types. Raises ValueError if no struct can hold the fields.
    """
    root = _Object([(n, field, field.location.steps) for n, field in enumerate(fields)], usual, is_root=True)
    decode = msgspec.json.Decoder(root.struct, float_hook=exact_number).decode

    def read(payloads: Sequence[bytes]) -> Decoded:
        decoded = Decoded([[]] * len(fields))
        root.fill(list(map(decode, payloads)), decoded)
        return decoded

    return read


class _Object:
    def __init__(self, wanted: Wanted, usual: bool, is_root: bool = False) -> None:
        by_name: defaultdict[str, Wanted] = defaultdict(list)
        for n, field, steps in wanted:
            if not steps or not isinstance(steps[0], str):
                raise ValueError("the payload is not an object")
            by_name[steps[0]].append((n, field, steps[1:]))
        parts = [_part(inner, usual) for inner in by_name.values()]
        self._fills = [fill for _, fill in parts]
        members: list[Any] = [(f"f{n}", type, None) for n, (type, _) in enumerate(parts)]
        if is_root and "schema" not in by_name:
            members.append(("schema", str | float, ""))  # Kafka Connect's wrapper fails on this.
        names = {f"f{n}": name for n, name in enumerate(by_name)}
        self.struct = msgspec.defstruct("Record", members, rename=names, gc=False)

    def fill(self, records: list[Any], decoded: Decoded) -> None:
        for n, fill in enumerate(self._fills):
            fill(_COLUMNS[n](records) if n < len(_COLUMNS) else list(map(attrgetter(f"f{n}"), records)), decoded)


def _part(wanted: Wanted, usual: bool) -> tuple[Any, Callable[[Column, Decoded], None]]:
    """One member's type, and what fills columns from its values."""
    if all(steps and isinstance(steps[0], str) for _, _, steps in wanted):
        inner = _Object(wanted, usual)
        absent = inner.struct()
        return inner.struct | None, lambda values, decoded: inner.fill([v or absent for v in values], decoded)
    (position, field, steps), *others = wanted
    type: Any = Any
    if not (others or steps or field.length):
        if usual and field.type.widest in _USUAL and not field.unit:
            type = _USUAL[field.type.widest] | None
        elif field.type.is_float:
            type = float | str | None
    is_ready = usual and type is not Any and field.type is not Type.TIMESTAMP
    readers = [(n, f, way, _column_converter(f, usual and type is not Any)) for n, f, way in wanted]

    def take(values: Column, decoded: Decoded) -> None:
        decoded.columns[position] = values

    def convert(values: Column, decoded: Decoded) -> None:
        for n, field, way, read in readers:
            found = [walk(value, way) for value in values] if way else values
            try:
                decoded.columns[n] = read(found)
            except ValueError:
                decoded.columns[n] = decoded.converted(field, found)

    return type, take if is_ready else convert


def _column_converter(field: Field, checked: bool) -> Callable[[Column], Column]:
    convert = converter(field)

    def one_by_one(values: Column) -> Column:
        return list(map(convert, values))

    def milliseconds(times: Column) -> Column:
        try:
            # Written so, it raises for text, which `*` would repeat.
            return [+time * MILLISECOND for time in times]
        except TypeError:
            return one_by_one(times)

    def of_one_kind(values: Column) -> Column:
        kinds = set(map(type, values))
        if kinds == {int} and (field.type.is_whole or field.type is Type.TIMESTAMP):
            least, most = min(values), max(values)
            if field.type.is_whole and WHOLE_MIN <= least <= most <= WHOLE_MAX:
                return values
            if field.type is Type.TIMESTAMP and not field.unit and 10**9 <= least <= most < 10**11:
                return [time * SECOND for time in values]
        elif kinds == {_USUAL.get(field.type.widest)}:
            return values
        elif kinds == {str} and field.type.is_float and "_" not in "".join(values):
            with suppress(ValueError):
                if math.isfinite(sum(floats := list(map(float, values)))):
                    return floats
        return one_by_one(values)

    return one_by_one if field.length else milliseconds if checked else of_one_kind
