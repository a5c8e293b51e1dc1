"""Compiles a reader of one Avro schema for the declared fields. It is several times as fast as fastavro.

It only has to be right about good payloads: on any other it raises, and fastavro says what is wrong.
Nothing of a plan or a schema is pasted into its source but numbers; all else is bound by name.
"""

import struct
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from fastavro.read import LOGICAL_READERS

from tocsin.plugin import TIME_MAX, TIME_MIN, Field, Step, Type, converter
from tocsin_plugins._avro_schema import Schema

Columns = Callable[[Sequence[bytes]], list[list[Any]]]
Wanted = list[tuple[int, tuple[Step, ...]]]
"""Fields, by position, each with the rest of the way to it."""

_DEEPEST, _MOST_LINES = 16, 20_000
_MICROSECONDS = {"timestamp-millis": 1000, "timestamp-micros": 1}

# `b` is the payload and `p` the place in it. Each leaves its value in `x`.
_LONG = """
x = b[p]
p += 1
if x > 127:
    x -= 128
    for shift in (7, 14, 21, 28, 35, 42, 49, 56, 63):
        n = b[p]
        p += 1
        if n < 128:
            x += n << shift
            break
        x += (n - 128) << shift
    if n > 127 or x >> 64:
        raise ValueError
x = ~(x >> 1) if x & 1 else x >> 1
"""
# Leaves `n` at the first byte, and `p` past the last.
_SIZED = """
x = b[p]
if x & 129:
    n, p = long_extent(b, p)
else:
    n = p + 1
    p = n + (x >> 1)
"""
_READ = {
    "null": "x = None",
    "boolean": "x = b[p] != 0\np += 1",
    "int": _LONG,
    "long": _LONG,
    "enum": _LONG,
    "float": "x = float_at(b, p)[0]\np += 4",
    "double": "x = double_at(b, p)[0]\np += 8",
    "bytes": _SIZED + "x = b[n:p]",
    "string": _SIZED + "x = b[n:p].decode()",
}
_SKIP_LONG = "while b[p] > 127:\n    p += 1\np += 1"
_SKIP = {
    "null": "pass",
    "boolean": "p += 1",
    "int": _SKIP_LONG,
    "long": _SKIP_LONG,
    "enum": _SKIP_LONG,
    "float": "p += 4",
    "double": "p += 8",
    "bytes": "x = b[p]\np = long_extent(b, p)[1] if x & 129 else p + 1 + (x >> 1)",
}
_SKIP["string"] = _SKIP["bytes"]


class _Unsupported(Exception):
    pass


def compile_columns(schema: Schema, fields: Sequence[Field], start: int) -> Columns | None:
    """None where a field is within an array or a map, or the schema is recursive or vast."""
    try:
        return _Compiler(schema, fields).function(start)
    except _Unsupported:
        return None


class _Compiler:
    def __init__(self, schema: Schema, fields: Sequence[Field]) -> None:
        self._schema = schema
        self._fields = fields
        self._lines: list[str] = []
        self._indent = 0
        self._globals: dict[str, Any] = {
            "float_at": struct.Struct("<f").unpack_from,
            "double_at": struct.Struct("<d").unpack_from,
            "long_extent": _long_extent,
            "block": _block,
        }

    def function(self, start: int) -> Columns:
        wanted = [(n, field.location.steps) for n, field in enumerate(self._fields)]
        root = self._schema.resolved(self._schema.root)
        roots = [self._schema.resolved(branch) for branch in (root if isinstance(root, list) else [root])]
        if any(field.length for field in self._fields) or any(_kind(root) != "record" for root in roots):
            raise _Unsupported
        with self._block("def read(payloads):"):
            for n, _ in wanted:
                self._emit(f"column{n} = []")
            with self._block("for b in payloads:"):
                self._emit("".join(f"v{n} = " for n, _ in wanted) + f"None\np = {start}")
                self._value(root, wanted, 0)
                self._emit("if p != len(b):\n    raise ValueError")
                for n, _ in wanted:
                    self._emit(f"column{n}.append(v{n})")
            self._emit(f"return [{', '.join(f'column{n}' for n, _ in wanted)}]")
        exec(compile("\n".join(self._lines), "<avro>", "exec"), self._globals)
        return cast(Columns, self._globals["read"])

    def _value(self, schema: Any, wanted: Wanted, depth: int) -> None:
        schema = self._schema.resolved(schema)
        kind = _kind(schema)
        if depth > _DEEPEST or self._indent > _DEEPEST or len(self._lines) > _MOST_LINES:
            raise _Unsupported
        if kind == "union" and 0 < len(schema) < 64:
            self._emit("x = b[p]\np += 1")
            for n, branch in enumerate(schema):
                with self._block(f"{'elif' if n else 'if'} x == {2 * n}:"):
                    self._value(branch, wanted, depth + 1)
            self._emit("else:\n    raise ValueError")
        elif kind == "record" and all(steps for _, steps in wanted):
            self._emit("pass")
            for member in schema["fields"]:
                inner = [(n, steps[1:]) for n, steps in wanted if steps[0] == member["name"]]
                self._value(member["type"], inner, depth + 1)
        elif kind in ("array", "map") and not wanted:
            with self._block("while True:"):
                self._emit("x, p = block(b, p)\nif not x:\n    break")
                self._emit(f"least{depth} = p + x")
                with self._block("for _ in range(x):"):
                    for part in [schema["items"]] if kind == "array" else ["string", schema["values"]]:
                        self._value(part, [], depth + 1)
                self._emit(f"if p < least{depth}:\n    raise ValueError")  # Items of no size could go on for hours.
        elif kind in _READ or kind == "fixed":
            self._scalar(kind, schema, [n for n, steps in wanted if not steps])
        else:
            raise _Unsupported

    def _scalar(self, kind: str, schema: Any, places: list[int]) -> None:
        if kind == "fixed":
            self._emit(f"x = b[p : p + {int(schema['size'])}]\np += {int(schema['size'])}")
        else:
            self._emit((_READ if places else _SKIP)[kind])
        if kind == "enum" and places:
            self._emit(f"x = {self._bind(dict(enumerate(schema['symbols'])))}[x]")
        logical = schema.get("logicalType") if isinstance(schema, dict) else None
        for n in places if kind != "null" else ():
            field, convert = self._fields[n], self._bind(converter(self._fields[n]))
            type, is_whole = field.type.widest, kind in ("int", "long")
            if type is Type.TIMESTAMP and kind == "long" and logical in _MICROSECONDS:
                self._emit(f"v{n} = x * {_MICROSECONDS[logical]}")
                self._emit(f"if not {TIME_MIN} <= v{n} <= {TIME_MAX}:\n    raise ValueError")
            elif revive := LOGICAL_READERS.get(f"{kind}-{logical}"):
                if logical == "decimal":  # It costs the square of its length.
                    self._emit("if len(x) > 64:\n    raise ValueError")
                self._emit(f"v{n} = {convert}({self._bind(revive)}(x, {self._bind(schema)}, None))")
            elif type is Type.TIMESTAMP and is_whole and not field.unit:
                self._emit(f"v{n} = x * 1000 if {10**11} <= x < {10**14} else {convert}(x)")
            elif type is Type.DOUBLE and kind in ("float", "double"):
                self._emit(f"v{n} = {convert}(x) if x - x else x")  # Only what is finite gives zero.
            elif (type is Type.BIGINT and is_whole) or (type is Type.STRING and kind in ("string", "enum")):
                self._emit(f"v{n} = x")
            else:
                self._emit(f"v{n} = {convert}(x)")

    def _bind(self, value: Any) -> str:
        name = f"bound{len(self._globals)}"
        self._globals[name] = value
        return name

    def _emit(self, code: str) -> None:
        self._lines += textwrap.indent(code.strip(), "    " * self._indent).split("\n")

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._emit(head)
        self._indent += 1
        yield
        self._indent -= 1


def _kind(schema: Any) -> str:
    return "union" if isinstance(schema, list) else str(schema["type"] if isinstance(schema, dict) else schema)


def _long(data: bytes, place: int) -> tuple[int, int]:
    """Also gives the place after it."""
    number = 0
    for n, byte in enumerate(data[place : place + 10]):
        number |= (byte & 127) << 7 * n
        if byte < 128:
            return (number >> 1) ^ -(number & 1), place + n + 1
    raise ValueError


def _long_extent(data: bytes, place: int) -> tuple[int, int]:
    length, start = _long(data, place)
    if length < 0:
        raise ValueError
    return start, start + length


def _block(data: bytes, place: int) -> tuple[int, int]:
    """How many items the next block of an array or a map has, and where they start."""
    count, place = _long(data, place)
    if count < 0:
        count, (_, place) = -count, _long(data, place)
    if count > len(data):
        raise ValueError
    return count, place
