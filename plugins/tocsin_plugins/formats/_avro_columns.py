"""This module is Avro's fast reader. It compiles a schema to a program, which `_avro_program.py` runs.

It reads only the declared fields, many times as fast as fastavro, and only has to be right about good payloads. It
lists the others, and fastavro then says what is wrong with them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from fastavro.read import LOGICAL_READERS

from tocsin.columns import Blobs, Column
from tocsin.plugin import COUNTS, DELETE_MARKS, Decoded, Field, Step, Type, first_members, walk
from tocsin_plugins.formats import _avro_program as program
from tocsin_plugins.formats._avro_schema import Schema
from tocsin_plugins.formats._fast_reading import Unsupported, Wanted

_DEEPEST, _MOST_PARTS, _MOST_ORIGINS, _LONGEST_DECIMAL = 16, 20_000, 64, 64
_NANOSECONDS = {"timestamp-millis": 10**6, "timestamp-micros": 10**3}
_SCALARS = {
    "boolean": (program.BOOLEAN, 1),
    "int": (program.LONG, 0),
    "long": (program.LONG, 0),
    "enum": (program.LONG, 0),
    "float": (program.FLOAT, 4),
    "double": (program.DOUBLE, 8),
    "bytes": (program.BYTES, 0),
    "string": (program.STRING, 0),
    "fixed": (program.FIXED, 0),
}


class _Origin(NamedTuple):
    """One place in the schema that a field's values come from. There is one for each branch of a union."""

    list_number: int
    field: Field
    revive: Callable[[Any], Any] | None
    """This turns a raw value into what fastavro would return, such as an enum's symbol."""
    steps: tuple[Step, ...] = ()
    """These steps go on into the JSON that a string holds."""


class ColumnReader:
    """A reader of some fields from the payloads of one schema."""

    def __init__(self, schema: Schema, fields: Sequence[Field], start: int) -> None:
        """Compiles the program, or raises Unsupported. A payload's value begins at its byte `start`."""
        self._schema, self._fields, self._start = schema, fields, start
        self._words: list[int] = []
        self._lists = self._parts = 0
        self._marks: list[tuple[_Origin, tuple[Any, ...]]] = []
        """These are the members that may mark a delete, with the values that do."""
        self._origins: list[list[_Origin]] = [[] for _ in (*fields, *DELETE_MARKS)]
        root = schema.resolved(schema.root)
        roots = [schema.resolved(branch) for branch in (root if isinstance(root, list) else [root])]
        if any(field.length for field in fields) or any(_kind(root) != "record" for root in roots):
            raise Unsupported
        self._fields = [*fields, *(Field(name, Type.STRING) for name in DELETE_MARKS)]
        self._add_value(root, [(n, field.location.steps) for n, field in enumerate(self._fields)], 0)
        self._origins, marks = self._origins[: len(fields)], self._origins[len(fields) :]
        self._marks = [(origin, DELETE_MARKS[origin.field.name]) for origins in marks for origin in origins]
        self._add(program.END)
        self._program = np.array(self._words, np.int64)

    def read(self, payloads: Blobs) -> tuple[list[Column], list[int]]:
        """Returns a column for each field, and the positions of the payloads that must be read again by fastavro."""
        count, faults = len(payloads), Decoded([])
        lists: list[list[Any]] = [[None] * count for _ in range(self._lists)]
        loops, is_misfit = np.empty_like(self._program), np.empty(count, bool)
        offsets, data = payloads.offsets, payloads.data
        total = program.walk_payloads(self._program, offsets, data, count, self._start, lists, loops, is_misfit)
        misfits = set(is_misfit.nonzero()[0].tolist() if total else ())
        parsed: dict[str, Any] = {}

        def values_of(origin: _Origin) -> list[Any]:
            values = _revived(lists[origin.list_number], origin.revive, misfits)
            return [walk(value, origin.steps, parsed) for value in values] if origin.steps else values

        for origin, marks in self._marks:
            misfits.update(n for n, value in enumerate(values_of(origin)) if value in marks)
        columns = [_merged([faults.column(o.field, values_of(o)) for o in origins], count) for origins in self._origins]
        return columns, sorted(misfits.union(*faults.unreadable.values()))

    def _add_value(self, schema: Any, wanted: Wanted, depth: int) -> None:
        """Adds the instructions that walk one value of this schema, and keep the wanted fields in it."""
        schema = self._schema.resolved(schema)
        kind = _kind(schema)
        self._parts += 1
        if kind in ("record", "array", "map") and depth and any(not steps for _, steps in wanted):
            wanted = [(n, steps) for n, steps in wanted if steps or n < len(self._fields) - len(DELETE_MARKS)]
        if depth > _DEEPEST or self._parts > _MOST_PARTS or self._lists > _MOST_ORIGINS * len(self._fields):
            raise Unsupported
        if kind == "union":
            self._add(program.UNION, len(schema))
            exits = []
            entries = [self._add(program.JUMP) for _ in schema]
            for entry, branch in zip(entries, schema, strict=True):
                self._aim_here(entry)
                self._add_value(branch, wanted, depth + 1)
                exits.append(self._add(program.JUMP))
            self._aim_here(*exits)
        elif kind == "record" and all(steps for _, steps in wanted):
            for member in schema["fields"]:
                inner = [
                    (n, rest) for n, steps in wanted for name, rest in first_members(steps) if name == member["name"]
                ]
                if inner and "." in member["name"]:  # Avro allows no such name, and a value could have two origins.
                    raise Unsupported
                self._add_value(member["type"], inner, depth + 1)
        elif kind in ("array", "map") and not wanted:
            head = self._add(program.ITEMS)
            if kind == "map":
                self._add_value("string", [], depth + 1)
            self._add_value(schema["items" if kind == "array" else "values"], [], depth + 1)
            self._aim_here(head)
            self._add(program.NEXT_ITEM, head + program.WORDS)
        elif kind in _SCALARS:
            self._add_scalar(kind, schema, [(n, steps) for n, steps in wanted if kind == "string" or not steps])
        elif kind != "null":
            raise Unsupported

    def _add_scalar(self, kind: str, schema: Any, places: Wanted) -> None:
        step, size = _SCALARS[kind]
        size = min(int(schema["size"]), 2**62) if kind == "fixed" else size
        self._add(step, size, self._lists if places else program.SKIPPED)
        logical = schema.get("logicalType") if isinstance(schema, dict) else None
        unit = _NANOSECONDS.get(str(logical).removeprefix("local-"))
        count = COUNTS.get(str(logical)) if kind in ("int", "long") else None
        for n, steps in places:
            field, revive = self._fields[n], None
            if kind == "enum":
                revive = dict(enumerate(schema["symbols"])).__getitem__
            elif field.type is Type.TIMESTAMP and kind == "long" and unit:
                field = field.counting(unit, is_local=str(logical).startswith("local"))
            elif field.type is Type.TIMESTAMP and count and count.is_time:
                field = field.counting(count.unit, count.is_local)
            elif kind != "float" and (reader := LOGICAL_READERS.get(f"{kind}-{logical}")):
                revive = partial(_logical_value, reader, schema)
            self._origins[n].append(_Origin(self._lists, field, revive, steps))
        self._lists += bool(places)

    def _add(self, step: int, operand: int = 0, target: int = program.SKIPPED) -> int:
        """Adds an instruction, and returns its place."""
        self._words += (step, operand, target)
        return len(self._words) - program.WORDS

    def _aim_here(self, *jumps: int) -> None:
        """Makes these jumps lead to the next instruction that is added."""
        for jump in jumps:
            self._words[jump + 1] = len(self._words)


def _kind(schema: Any) -> str:
    return "union" if isinstance(schema, list) else str(schema["type"] if isinstance(schema, dict) else schema)


def _logical_value(reader: Callable[..., Any], schema: Any, value: Any) -> Any:
    if type(value) is bytes and len(value) > _LONGEST_DECIMAL:  # A decimal costs the square of its length.
        raise ValueError
    return reader(value, schema, None)


def _revived(values: list[Any], revive: Callable[[Any], Any] | None, misfits: set[int]) -> list[Any]:
    if revive is None:
        return values
    revived: list[Any] = []
    for value in values:
        try:
            revived.append(None if value is None else revive(value))
        except Exception:  # fastavro's readers raise all kinds.
            misfits.add(len(revived))
            revived.append(None)
    return revived


def _merged(parts: list[Column], count: int) -> Column:
    """Merges the columns of a union's branches. Each payload has its value in one of them at most."""
    column: Column = parts[0] if parts else [None] * count
    for part in parts[1:]:
        column = [other if value is None else value for value, other in zip(column, part, strict=True)]
    return column
