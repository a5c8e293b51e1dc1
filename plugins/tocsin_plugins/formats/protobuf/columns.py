"""This module is Protobuf's fast reader. It turns a message's type into tables, which `program.py` follows.

It makes objects only of the declared fields, and only has to be right about ordinary payloads. It lists the others for
the general reader.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Member

from tocsin.columns import Blobs, Column
from tocsin.plugin import DELETE_MARKS, Decoded, Field, Type
from tocsin_plugins.formats._fast_reading import Unsupported, Wanted
from tocsin_plugins.formats.protobuf import program
from tocsin_plugins.formats.protobuf.documents import Asked, Convert, absent_value, scalar_converter
from tocsin_plugins.formats.protobuf.program import NONE
from tocsin_plugins.formats.protobuf.well_known import TIMESTAMP, WRAPPERS, is_one_value
from tocsin_plugins.formats.protobuf.wire import wire_type

_KINDS = {
    program.INT64: (Member.TYPE_INT64, Member.TYPE_SFIXED64),
    program.UINT64: (Member.TYPE_UINT64, Member.TYPE_FIXED64),
    program.INT32: (Member.TYPE_INT32, Member.TYPE_SFIXED32, Member.TYPE_ENUM),
    program.UINT32: (Member.TYPE_UINT32, Member.TYPE_FIXED32),
    program.SINT64: (Member.TYPE_SINT64,),
    program.SINT32: (Member.TYPE_SINT32,),
    program.BOOL: (Member.TYPE_BOOL,),
    program.DOUBLE: (Member.TYPE_DOUBLE,),
    program.FLOAT: (Member.TYPE_FLOAT,),
    program.STRING: (Member.TYPE_STRING,),
    program.BYTES: (Member.TYPE_BYTES,),
    program.MESSAGE: (Member.TYPE_MESSAGE, Member.TYPE_GROUP),
}
_KIND_OF = {type: kind for kind, types in _KINDS.items() for type in types}
_TIMESTAMP_MEMBERS = [("seconds", 1, Member.TYPE_INT64), ("nanos", 2, Member.TYPE_INT32)]


class _Origin(NamedTuple):
    """The list that a field's values come from."""

    list_number: int
    field: Field
    convert: Convert | None = None
    known: frozenset[int | None] | None = None
    """For a closed enum, these are the values that it can have. The library takes any other as absent."""


class ColumnReader:
    """A reader of some fields from the payloads of one type of message."""

    def __init__(self, message: Descriptor, fields: Sequence[Field], start: int) -> None:
        """Makes the tables, or raises Unsupported. A payload's value begins at its byte `start`."""
        marks = [Field(m.name, Type.STRING) for m in message.fields if m.name in DELETE_MARKS and not m.is_repeated]
        self._fields, self._declared = [*fields, *marks], len(fields)
        self._start, self._asked = start, Asked.by(fields)
        self._origins: dict[int, _Origin] = {}
        self._absent: list[Any] = []
        self._room = 2 * program.DEEPEST
        self._queue: list[tuple[Descriptor, Wanted, list[int] | None]] = []
        """These tables are to be made. Each comes with the entry that leads to it."""
        if is_one_value(message) or any(field.length for field in fields):
            raise Unsupported
        self._queue.append((message, [(n, field.location.steps) for n, field in enumerate(self._fields)], None))
        self._tables = self._all_tables()

    def read(self, payloads: Blobs) -> tuple[list[Column], list[int]]:
        """Returns a column for each field, and the positions of the payloads that the general reader must read."""
        count, faults = len(payloads), Decoded([])
        lists: list[list[Any]] = [[None] * count for _ in self._absent]
        room, is_misfit = np.full(self._room, NONE, np.int64), np.empty(count, bool)
        offsets, data, every = payloads.offsets, payloads.data, [self._absent, *lists]
        total = program.walk_payloads(self._tables, offsets, data, count, self._start, every, room, is_misfit)
        misfits = set(is_misfit.nonzero()[0].tolist() if total else ())
        columns: list[Column] = [[None] * count for _ in range(self._declared)]
        for n, (number, field, convert, known) in self._origins.items():
            values = lists[number]
            if known and not known.issuperset(values):
                misfits.update(row for row, value in enumerate(values) if value not in known)
            if convert:
                values = [None if value is None else convert(value) for value in values]
            if n < self._declared:
                columns[n] = faults.column(field, values)
            else:
                misfits.update(row for row, value in enumerate(values) if value in DELETE_MARKS[field.name])
        return columns, sorted(misfits.union(*faults.unreadable.values()))

    def _all_tables(self) -> Any:
        """Returns the tables as one array. A type has one table for all the places where nothing of it is wanted."""
        parts: list[list[int]] = []
        unwanted: dict[Descriptor, int] = {}
        size = 0
        for message, wanted, entry in self._queue:
            place = size if wanted else unwanted.setdefault(message, size)
            if entry:
                entry[program.TABLE] = place
            if place == size:
                parts += (table := self._table(message, wanted))
                size += sum(map(len, table))
        return np.array([word for part in parts for word in part], np.int64)

    def _table(self, message: Descriptor, wanted: Wanted) -> list[list[int]]:
        """Returns a message's head, entries and lists, and queues the messages within it."""
        if message.file.pool.FindAllExtensions(message):
            raise Unsupported
        members = {member.json_name: member for member in message.fields} | dict(message.fields_by_name)
        within: dict[Member | None, Wanted] = {}
        for n, steps in wanted:
            if not steps or not isinstance(steps[0], str) or "." in steps[0] or steps[0] in message.oneofs_by_name:
                raise Unsupported
            within.setdefault(members.get(steps[0]), []).append((n, steps[1:]))
        stamps = {member.containing_oneof or member: self._new_stamp() for member in within if member}
        entries = []
        for member in sorted(message.fields, key=lambda member: member.number):
            stamp = stamps.get(member.containing_oneof or member, NONE)
            entry = [member.number, wire_type(member), _KIND_OF[member.type], member.is_repeated, NONE, NONE, stamp]
            self._aim(entry, member, within.get(member, []))
            entries.append(entry)
        lists = [n for entry in entries if (n := entry[program.LIST]) != NONE and self._absent[n] is not None]
        return [[len(entries), len(lists)], *entries, lists]

    def _aim(self, entry: list[int], member: Member, wanted: Wanted) -> None:
        """Makes an entry lead to the table of its message, or to the list for its value."""
        inner, are_ends = member.message_type, not any(steps for _, steps in wanted)
        is_plain_message = inner and not is_one_value(inner)
        if wanted and (member.is_repeated or not (are_ends or is_plain_message)):
            raise Unsupported
        if inner and (is_plain_message or not wanted):
            self._queue.append((inner, wanted, entry))
        elif inner and inner.full_name in WRAPPERS and "value" in inner.fields_by_name:
            self._queue.append((inner, [(n, ("value",)) for n, _ in wanted], entry))
        elif inner:
            if not _is_timestamp(inner) or any(self._fields[n].type is not Type.TIMESTAMP for n, _ in wanted):
                raise Unsupported
            entry[program.KIND], entry[program.LIST] = program.TIMESTAMP, self._new_list(None)
            for n, _ in wanted:
                self._origins[n] = _Origin(entry[program.LIST], Field(self._fields[n].name, Type.TIMESTAMP, unit=1000))
        elif wanted:
            entry[program.LIST] = self._new_list(absent_value(member))
            convert, enum = scalar_converter(member, self._asked), member.enum_type
            if convert and member.type == Member.TYPE_FLOAT:
                self._absent[-1], convert = self._absent[-1] and convert(self._absent[-1]), None  # The kernel does it.
            known = frozenset((None, *enum.values_by_number)) if enum and enum.is_closed else None
            for n, _ in wanted:
                self._origins[n] = _Origin(entry[program.LIST], self._fields[n], convert, known)

    def _new_list(self, absent: Any) -> int:
        self._absent.append(absent)
        return len(self._absent) - 1

    def _new_stamp(self) -> int:
        self._room += 1
        return self._room - 1


def _is_timestamp(message: Descriptor) -> bool:
    members = [(member.name, member.number, member.type) for member in message.fields if not member.has_presence]
    return bool(message.full_name == TIMESTAMP and members == _TIMESTAMP_MEMBERS)
