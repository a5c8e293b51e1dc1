"""These steps read and write a key's state, and keep a stream's columns there."""

from collections.abc import Sequence
from typing import Any

from tocsin.columns.keys import decode_key
from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.program import basics
from tocsin.engine.program.basics import assign_new, invoke, packed
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import OBJECT, Register, assign, read
from tocsin.engine.state.key_index import Cursor, key_object
from tocsin.engine.state.layout import Layout, StateField, store
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.kernels import Many, Object
from tocsin.language.model.streams import Stream


class KeyPart(Lazy):
    """This value always equals one part of the key, and so needs no storing."""

    def __init__(self, key: Value, kind: int, part: int, several: bool) -> None:
        self.part = part
        if several:
            super().__init__(kind, basics.item, key, part)
        else:
            assert isinstance(key, Lazy)
            super().__init__(kind, key.step, *key.operands)


def key_at(cursor: Cursor) -> Lazy:
    """Returns the key that the cursor is at, as a Python value."""
    return Lazy(OBJECT, _read_key, cursor, decode_key)


@python_step
def _read_key(cursor: Cursor, decode: Object, result: Register) -> None:
    assign_new(result, invoke(decode, packed((key_object(cursor.index, cursor.record),))))


def field_at(cursor: Cursor, column: WordColumn, position: int = 0) -> Lazy:
    """Returns the value of one field of a state column, as it is when it is first read."""
    return Lazy(column.fields.kinds[position], read_field, cursor, column.offset + column.fields.offsets[position])


@step
def read_field(cursor: Cursor, offset: int, result: Register) -> None:
    word, null = read(cursor.record + offset, result.kind)
    assign(result, word, null)


@step
def write_fields(cursor: Cursor, offset: int, fields: Layout, values: Many[Register]) -> None:
    store(cursor.record + offset, fields, 0, values)


@step
def is_marked(cursor: Cursor, offset: int, bit: int) -> bool:
    return bool(cursor.record[offset] & bit)


class KeptColumns:
    """This maps some of a stream's columns to the fields of a state column.

    They are saved by name and type, so that they follow the stream through an edit. Parts of the key are not stored.
    """

    def __init__(self, stream: Stream, places: Sequence[int], values: Sequence[Value]) -> None:
        ids, columns = [stream.column_ids[n] for n in places], [stream.columns[n] for n in places]
        self.parts = [value.part if isinstance(value, KeyPart) else None for value in values]
        self.from_key = {id: part for id, part in zip(ids, self.parts, strict=True) if part is not None}
        self.values = [value for value in values if not isinstance(value, KeyPart)]
        self.fields = [
            StateField(id, kind_of_value(column.value), column.null)
            for id, column in zip(ids, columns, strict=True)
            if id not in self.from_key
        ]

    def row(self, stored: Sequence[Any], key: Sequence[Any]) -> tuple[Any, ...]:
        """Returns all the columns, from the values of the stored fields and the parts of the key."""
        rest = iter(stored)
        return tuple(next(rest) if part is None else key[part] for part in self.parts)
