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
from tocsin.kernels.cpython import Py_IncRef, PyList_GetItem, PyList_New, PyList_SetItem
from tocsin.kernels.primitives import copy_bytes, view
from tocsin.plugin import Decoded, Field, Step, walk
from tocsin_plugins.formats._json_parsing import UNREADABLE, exact_number

Wanted = list[tuple[int, Field, tuple[Step, ...]]]
"""Each wanted field comes with its position, and with the steps that are left of its path."""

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
        self._width, self._decode_any = len(fields), decode_any

    def __call__(self, payloads: Sequence[bytes]) -> Decoded:
        blobs, decoded = Blobs.of(payloads), Decoded([[]] * self._width)
        records, misfits = self._records(blobs)
        self._root.fill(records, decoded)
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
                records.append(decode(payload))
            except UNREADABLE:
                misfits.append(len(records))
                records.append(None)
        return records, misfits


class _Object:
    """The struct type for one JSON object, at any depth, and the means to fill columns from such structs."""

    def __init__(self, wanted: Wanted, is_root: bool = False) -> None:
        by_name: defaultdict[str, Wanted] = defaultdict(list)
        for n, field, steps in wanted:
            if not steps or not isinstance(steps[0], str):
                raise ValueError("the payload is not an object")
            by_name[steps[0]].append((n, field, steps[1:]))
        parts = list(map(_part, by_name.values()))
        members: list[Any] = [(f"f{n}", type, None) for n, (type, _) in enumerate(parts)]
        if is_root and "schema" not in by_name:
            members.append(("schema", str | float, ""))  # Kafka Connect's wrapper fails on this.
        names = {f"f{n}": name for n, name in enumerate(by_name)}
        self.struct = msgspec.defstruct("Record", members, rename=names, gc=False)
        self._fills = list(zip(_places_of_members(self.struct, len(parts)), (fill for _, fill in parts), strict=True))

    def fill(self, records: list[Any], decoded: Decoded) -> None:
        """Fills its fields' columns. Each record is one of its structs, or None."""
        for place, fill in self._fills:
            fill(_members.raw(records, len(records), place, None), decoded)


def _part(wanted: Wanted) -> tuple[Any, Callable[[list[Any], Decoded], None]]:
    """Returns one member's type, and the function that fills columns from its values."""
    if all(steps and isinstance(steps[0], str) for _, _, steps in wanted):
        inner = _Object(wanted)
        return inner.struct | None, inner.fill

    def fill(values: list[Any], decoded: Decoded) -> None:
        for n, field, way in wanted:
            decoded.columns[n] = decoded.column(field, [walk(value, way) for value in values] if way else values)

    (_, field, steps), *others = wanted
    # Under any other type, a number with a point comes as a Decimal, with all its digits.
    return float | str | None if field.type.is_float and not (others or steps or field.length) else Any, fill


def _places_of_members(struct: Any, count: int) -> list[int]:
    """Finds the words in which a struct keeps its first members, by looking for known values in one."""
    probe = struct(*(values := [object() for _ in range(count)]))
    words = list((ctypes.c_int64 * (struct.__basicsize__ // 8)).from_address(id(probe)))
    return [words.index(id(value)) for value in values]


@kernel
def _members(records: Object, count: int, place: int, none: Object) -> Object:
    """Returns a list of one member of each struct, which is in the word `place`."""
    values = PyList_New(count)
    if not values:
        return 0
    for n in range(count):
        record = PyList_GetItem(records, n)
        value = none if record == none else view(Ints, record)[place]
        Py_IncRef(value)
        PyList_SetItem(values, n, value)
    return values


@kernel
def _join(offsets: Ints, data: Bytes, count: int, lines: Bytes, misfits: Ints) -> int:
    """Joins the payloads into lines, and returns their size.

    A payload that is not in braces becomes `{}`, and is listed in `misfits`. The last of the `count + 1` words of
    `misfits` says how many are listed.
    """
    size = listed = 0
    for n in range(count):
        start, end = offsets[n], offsets[n + 1]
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
