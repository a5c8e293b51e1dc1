"""This module is JSON's fast reader. It parses straight into structs of the declared fields, and skips all else.

It needs NumPy, so it is imported only to decode.
"""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from tocsin.columns import Blobs
from tocsin.kernels import Bytes, Ints, Object, address_of, kernel
from tocsin.kernels.cpython import Py_DecRef, Py_IncRef, PyList_New
from tocsin.kernels.primitives import copy_bytes, view
from tocsin.plugin import DELETE_MARKS, Decoded, Field, Step, exact_number, first_members, walk
from tocsin_plugins.formats._json_parsing import GUID_FRAME, ID_FRAME, UNREADABLE, unframed

Wanted = list[tuple[int, Field, tuple[Step, ...]]]
"""Each wanted field comes with its position, and with the steps that are left of its path."""
Values = dict[int, list[Any]]
"""This has a raw value for each record, by the field's position."""
Members = dict[str | None, list[Any]]
"""This has each record's value of a member, by its name. A member that no record has is left out."""

_TEXT = None
"""In `Members`, the records that are texts stand under this name."""
_MOST_NESTED = 5
"""A struct has a member for each way to join a path's names with dots, so a longer path is walked from a dict."""
_PLACE_OF_TYPE = object.__basicsize__ // 8 - 1
_PLACE_OF_ITEMS = _PLACE_OF_TYPE + 2
_OPEN, _CLOSE, _NEWLINE, _RETURN, _TAB, _SPACE = b"{}\n\r\t "


class StructDecoder:
    """A decoder of batches, in which a payload's result never depends on the other payloads.

    msgspec is quickest on many documents in one buffer, but it would let a document span two payloads. So only payloads
    that begin with `{` and end with `}` are joined, with a newline after each. No document can contain `}`, a newline
    and `{` in a row: a string can't hold a raw newline, and anywhere else a comma must come between. Each payload thus
    holds whole documents, and at least one. If there are as many documents as payloads, each holds exactly one.

    If that fails, each payload is parsed alone into the same struct. Handing the whole batch to the general reader
    would not do, since that reader also refuses a payload for a fault in a field that the struct skips.
    """

    def __init__(self, fields: Sequence[Field], decode_any: Callable[[Sequence[bytes]], Decoded]) -> None:
        """`decode_any` gets the payloads that don't fit the struct.

        Raises ValueError if no struct can hold the fields.
        """
        self._root = _Object([(n, field, field.location.steps) for n, field in enumerate(fields)], is_root=True)
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(self._root.struct, float_hook=exact_number)
        self._fields, self._decode_any = fields, decode_any

    def __call__(self, payloads: Sequence[bytes]) -> Decoded:
        blobs, decoded = Blobs.of(payloads), Decoded([])
        records, misfits = self._records(blobs)
        members = self._root.members(records)
        if deletes := _marked(members):
            misfits = sorted({*misfits, *deletes})
            for n in deletes:
                records[n] = None
            members = self._root.members(records)
        values = self._root.values_in(members, len(records), {})
        decoded.columns = [decoded.column(field, values[n]) for n, field in enumerate(self._fields)]
        if misfits:
            decoded.replace(misfits, self._decode_any(blobs.take(np.array(misfits)).tolist()))
        return decoded

    def _records(self, payloads: Blobs) -> tuple[list[Any], list[int]]:
        """Returns a struct for each payload, and the positions of the payloads for which that is only a stand-in."""
        count, offsets = len(payloads), payloads.offsets
        lines = np.empty(offsets.item(-1) - offsets.item(0) + 3 * count, np.uint8)
        places = np.empty(count + 1, np.int64)
        size = _join.raw(address_of(offsets), address_of(payloads.data), count, address_of(lines), address_of(places))
        with suppress(*UNREADABLE):
            records = self._decoder.decode_lines(lines.data[:size])
            if len(records) == count:
                return records, places[: places.item(count)].tolist()
        records, misfits, decode = [], [], self._decoder.decode
        for payload in payloads.tolist():
            try:
                records.append(decode(unframed(payload)))
            except UNREADABLE:
                misfits.append(len(records))
                records.append(None)
        return records, misfits


class _Object:
    """The struct type for one JSON object, at any depth, and the means to take the fields' values from such structs."""

    def __init__(self, wanted: Wanted, is_root: bool = False) -> None:
        by_name: defaultdict[str, Wanted] = defaultdict(list)
        for n, field, steps in wanted:
            if not first_members(steps):
                raise ValueError("the payload is not an object")
            for name, rest in first_members(steps):
                by_name[name].append((n, field, rest))
        # A shorter name comes first, since its value counts where a record has several.
        self._wanted, self._parts = wanted, {name: _part(by_name[name]) for name in sorted(by_name, key=len)}
        types = dict.fromkeys(DELETE_MARKS if is_root else (), Any) | {k: t for k, (t, _) in self._parts.items()}
        # Those that most payloads have come first, where msgspec finds them soonest.
        order = sorted(dict.fromkeys([*by_name, *types]), key=lambda name: name not in by_name or "." in name)
        members: list[Any] = [(f"f{n}", types[name], None) for n, name in enumerate(order)]
        if is_root and "schema" not in by_name:
            members.append(("schema", str | float, ""))  # Kafka Connect's wrapper fails on this.
        names = {f"f{n}": name for n, name in enumerate(order)}
        self.struct = msgspec.defstruct("Record", members, rename=names, gc=False)
        places = _places_of_members(self.struct, len(order))
        self._first, self._width = min(places), max(places) + 1 - min(places)
        slots = ((name, place - self._first) for name, place in zip(order, places, strict=True))
        self._slots: list[tuple[str | None, int]] = [*slots, (_TEXT, self._width)]

    def members(self, records: list[Any]) -> Members:
        """Takes its members from records, each of which is one of its structs, a text that may hold JSON, or None."""
        lists = _members.raw(records, len(records), self.struct, self._first, self._width, None)
        return {name: lists[slot] for name, slot in self._slots if lists[slot]}

    def values(self, records: list[Any], parsed: dict[str, Any]) -> Values:
        return self.values_in(self.members(records), len(records), parsed)

    def values_in(self, members: Members, count: int, parsed: dict[str, Any]) -> Values:
        """Returns its fields' values. `parsed` keeps the texts that have been parsed."""
        values: Values = {}
        for name, (_, values_of) in self._parts.items():
            if name in members:
                for n, found in values_of(members[name], parsed).items():
                    values[n] = _coalesced(values[n], found) if n in values else found
        for n, _, steps in self._wanted:
            if _TEXT in members:
                found = [walk(text, steps, parsed) for text in members[_TEXT]]
                values[n] = _coalesced(values[n], found) if n in values else found
            elif n not in values:
                values[n] = [None] * count
        return values


def _marked(members: Members) -> list[int]:
    """Returns the positions of the records that may be deletes."""
    positions = []
    for name, marks in DELETE_MARKS.items():
        if name in members and any(mark in members[name] for mark in marks):
            positions += [n for n, value in enumerate(members[name]) if value in marks]
    return positions


def _part(wanted: Wanted) -> tuple[Any, Callable[[list[Any], dict[str, Any]], Values]]:
    """Returns one member's type, and the function that takes the fields' values from the member's."""
    if all(0 < len(first_members(steps)) <= _MOST_NESTED for _, _, steps in wanted):
        inner = _Object(wanted)
        return inner.struct | str | None, inner.values

    def values_of(values: list[Any], parsed: dict[str, Any]) -> Values:
        return {n: [walk(value, way, parsed) for value in values] if way else values for n, _, way in wanted}

    (_, field, steps), *others = wanted
    # Under any other type, a number with a point comes as a Decimal, with all its digits.
    return float | str | None if field.type.is_float and not (others or steps or field.length) else Any, values_of


def _coalesced(values: list[Any], others: list[Any]) -> list[Any]:
    return [other if value is None else value for value, other in zip(values, others, strict=True)]


def _places_of_members(struct: Any, count: int) -> list[int]:
    """Finds the words in which a struct keeps its first members, by looking for known values in one."""
    probe = struct(*(values := [object() for _ in range(count)]))
    words = list((ctypes.c_int64 * (struct.__basicsize__ // 8)).from_address(id(probe)))
    return [words.index(id(value)) for value in values]


@kernel
def _members(records: Object, count: int, struct: Object, first: int, width: int, none: Object) -> Object:
    """Returns a list of values for each of the structs' `width` words from `first` on, and then one of the records that
    are texts. None stands for a list that would hold nothing but None.
    """
    lists = PyList_New(width + 1)
    if not lists:
        return 0
    items, made = _items(records), _items(lists)
    for n in range(count):
        words = view(Ints, items[n])
        is_struct = words[_PLACE_OF_TYPE] == struct
        for slot in range(0 if is_struct else width, width if is_struct else width + 1):
            value = words[first + slot] if is_struct else items[n]
            if value != none:
                if not made[slot]:
                    made[slot] = PyList_New(count)
                    if not made[slot]:
                        Py_DecRef(lists)
                        return 0
                Py_IncRef(value)
                _items(made[slot])[n] = value
    for slot in range(width + 1):
        if made[slot]:
            _fill_gaps(_items(made[slot]), count, none)
    _fill_gaps(made, width + 1, none)
    return lists


def _items(values: Object) -> Ints:
    """Returns a list's own array, as CPython's `PyList_GET_ITEM` reads it."""
    return view(Ints, view(Ints, values)[_PLACE_OF_ITEMS])


def _fill_gaps(items: Ints, count: int, none: Object) -> None:
    for n in range(count):
        if not items[n]:
            Py_IncRef(none)
            items[n] = none


@kernel
def _join(offsets: Ints, data: Bytes, count: int, lines: Bytes, misfits: Ints) -> int:
    """Joins the payloads into lines, without a Schema Registry's frames, and returns their size.

    A payload that is not in braces becomes `{}`, and is listed in `misfits`. The last of the `count + 1` words of
    `misfits` says how many are listed.
    """
    size = listed = 0
    for n in range(count):
        start, end = offsets[n], offsets[n + 1]
        if start < end and data[start] <= 1:
            start += GUID_FRAME if data[start] else ID_FRAME
        while start < end and _is_space(data[start]):
            start += 1
        while start < end and _is_space(data[end - 1]):
            end -= 1
        if start < end and data[start] == _OPEN and data[end - 1] == _CLOSE:
            copy_bytes(lines + size, data + start, end - start)
            size += end - start
        else:
            lines[size], lines[size + 1], misfits[listed] = _OPEN, _CLOSE, n
            size, listed = size + 2, listed + 1
        lines[size] = _NEWLINE
        size += 1
    misfits[count] = listed
    return size


def _is_space(byte: int) -> bool:
    return byte in (_SPACE, _NEWLINE, _RETURN, _TAB)
