"""This module has the kernel that walks Protobuf payloads, and the tables that tell it their schema.

A message's table is a head, then an entry for each field in order of number, and then the numbers of the lists whose
values are in that message. The kernel checks all of a payload, so that it takes none that the library would refuse.
"""

from tocsin.kernels import Bytes, Ints, Object, kernel
from tocsin.kernels.cpython import (
    Py_DecRef,
    Py_IncRef,
    PyBool_FromLong,
    PyBytes_FromStringAndSize,
    PyErr_Clear,
    PyFloat_FromDouble,
    PyList_GetItem,
    PyList_SetItem,
    PyLong_FromLongLong,
    PyUnicode_DecodeUTF8,
)
from tocsin.kernels.primitives import view
from tocsin.plugin import TIME_MAX, TIME_MIN
from tocsin_plugins.formats._fast_reading import float_of, little_endian
from tocsin_plugins.formats._frames import GUID_FRAME, ID_FRAME

NONE = -1
HEAD_WORDS = 2
"""A head has the number of entries, and the number of lists."""
ENTRY_WORDS = 7
NUMBER, WIRE_TYPE, KIND, IS_REPEATED, LIST, TABLE, STAMP = range(ENTRY_WORDS)
"""An entry's LIST gets its value, and its TABLE is the place of its message's table. Its STAMP is the word that notes
the last payload which had the field, or any other field of its oneof. Each of the three may be NONE."""
INT64, UINT64, INT32, UINT32, SINT64, SINT32, BOOL, DOUBLE, FLOAT, STRING, BYTES, TIMESTAMP, MESSAGE = range(13)
DEEPEST = 32
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


@kernel
def walk_payloads(
    tables: Ints, offsets: Ints, data: Bytes, count: int, start: int, lists: Object, room: Ints, misfits: Bytes
) -> int:
    """Marks and counts the payloads that are left to the general reader.

    The first of the lists has, for each other one, the value of a field that is absent. `room` has two words for each
    level of nesting, and then the stamps, which start as NONE.
    """
    total = 0
    for n in range(count):
        misfits[n] = not _walk(tables, data, offsets[n] + start, offsets[n + 1], lists, n, room)
        total += 1 if misfits[n] else 0
    return total


def _walk(tables: Ints, data: Bytes, place: int, end: int, lists: Object, row: int, room: Ints) -> bool:
    """Reads one payload, and returns whether it fits. Its helpers report a misfit by a place past the end."""
    table = depth = 0
    _set_absent(tables, lists, row)
    while place <= end:
        if place == end:
            if not depth:
                return True
            depth -= 1
            table, end = room[2 * depth], room[2 * depth + 1]
            continue
        tag, place = _varint(data, place, min(end, place + 4), end)
        bits, place, size = _value_at(data, place, end, tag & 7)
        if tag < 8 or not 0 <= size <= end - place:
            return False
        at = _find(tables + table, tag >> 3)
        if at != NONE:
            entry = tables + (table + at)
            if entry[STAMP] != NONE:
                if room[entry[STAMP]] == row:  # It would replace or be merged with what has been read.
                    return False
                room[entry[STAMP]] = row
            if tag & 7 != entry[WIRE_TYPE]:
                is_packed = entry[IS_REPEATED] != 0 and tag & 7 == _DELIMITED
                if not (is_packed and _are_whole(data + place, size, entry[WIRE_TYPE])):
                    return False
            elif entry[KIND] == MESSAGE:
                if depth == DEEPEST:
                    return False
                room[2 * depth], room[2 * depth + 1] = table, end
                depth, table, end, size = depth + 1, entry[TABLE], place + size, 0
                _set_absent(tables + table, lists, row)
            elif entry[LIST] != NONE or (entry[KIND] == STRING and not _is_ascii(data + place, size)):
                value = _value(entry[KIND], bits, data + place, size)
                if not value:
                    PyErr_Clear()
                    return False
                if entry[LIST] == NONE:
                    Py_DecRef(value)
                else:
                    PyList_SetItem(PyList_GetItem(lists, entry[LIST] + 1), row, value)
        place += size
    return False


def _set_absent(table: Ints, lists: Object, row: int) -> None:
    for n in range(table[1]):
        number = table[HEAD_WORDS + table[0] * ENTRY_WORDS + n]
        value = PyList_GetItem(PyList_GetItem(lists, 0), number)
        Py_IncRef(value)
        PyList_SetItem(PyList_GetItem(lists, number + 1), row, value)


def _find(table: Ints, number: int) -> int:
    """Returns the place of a field's entry within its table, or NONE."""
    low, high = 0, min(table[0], number)
    middle = high - 1  # Most messages number their fields from 1 on.
    while low < high:
        found = table[HEAD_WORDS + middle * ENTRY_WORDS]
        if found == number:
            return HEAD_WORDS + middle * ENTRY_WORDS
        low, high = (middle + 1, high) if found < number else (low, middle)
        middle = (low + high) >> 1
    return NONE


def _value_at(data: Bytes, place: int, end: int, wire_type: int) -> tuple[int, int, int]:
    """Returns a number's bits, or the place and the size of some bytes. The size is 0 for a number."""
    if wire_type == _VARINT:
        bits, place = _varint(data, place, end, end)
        return bits, place, 0
    if wire_type == _DELIMITED:
        size, place = _varint(data, place, min(end, place + 4), end)
        return 0, place, size
    size = 8 if wire_type == _FIXED64 else 4
    if wire_type not in (_FIXED64, _FIXED32) or size > end - place:
        return 0, end + 1, 0
    return little_endian(data + place, size), place + size, 0


def _varint(data: Bytes, start: int, limit: int, end: int) -> tuple[int, int]:
    """Reads a varint that ends before the limit, and returns it with the place after it."""
    bits = 0
    for n in range(min(10, limit - start)):
        byte = data[start + n] & 0xFF
        bits |= (byte & 127) << 7 * n
        if byte < (128 if n < 9 else 2):
            return bits, start + n + 1
    return 0, end + 1


def _are_whole(data: Bytes, size: int, wire_type: int) -> bool:
    """Whether the bytes are packed numbers, with none cut short."""
    place = 0
    while place < size:
        _, place, _ = _value_at(data, place, size, wire_type)
    return place == size


def _is_ascii(data: Bytes, size: int) -> bool:
    bits = 0
    for n in range(size):
        bits |= data[n]
    return bits & 0x80 == 0


def _value(kind: int, bits: int, data: Bytes, size: int) -> Object:
    """Returns the value as the library would, but a time as microseconds. Returns 0 to leave it to the library."""
    if kind == DOUBLE:
        return PyFloat_FromDouble(view(float, bits))
    if kind == FLOAT:
        return PyFloat_FromDouble(float_of(bits))
    if kind == STRING:
        return PyUnicode_DecodeUTF8(data, size, 0)
    if kind == BYTES:
        return PyBytes_FromStringAndSize(data, size)
    if kind == BOOL:
        return PyBool_FromLong(1 if bits else 0)
    if kind == TIMESTAMP:
        bits = _time(data, size)
        return PyLong_FromLongLong(bits) if TIME_MIN <= bits <= TIME_MAX else 0
    if kind == UINT64 and bits < 0:
        return 0
    if kind in (UINT32, SINT32):
        bits &= 0xFFFF_FFFF
    if kind in (SINT64, SINT32):
        bits = (bits >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1)
    return PyLong_FromLongLong(bits << 32 >> 32 if kind == INT32 else bits)


def _time(data: Bytes, size: int) -> int:
    """Returns a Timestamp's microseconds, or a number past TIME_MAX unless it is written in the usual way."""
    seconds = nanos = place = 0
    if place < size and data[place] == 1 << 3:
        seconds, place = _varint(data, place + 1, size, size)
    if place < size and data[place] == 2 << 3:
        nanos, place = _varint(data, place + 1, size, size)
    is_usual = place == size and -(2**40) < seconds < 2**40 and 0 <= nanos < 10**9
    return seconds * 10**6 + nanos // 1000 if is_usual else TIME_MAX + 1


@kernel
def read_indexes(offsets: Ints, data: Bytes, count: int, codes: Ints) -> None:
    """Fills `codes` with the bytes of each framed payload's message indexes, above three bits for their length.

    The code is 0 unless the indexes are up to six, of one byte each.
    """
    for n in range(count):
        start, end = offsets[n], offsets[n + 1]
        start += GUID_FRAME if start < end and data[start] == 1 else ID_FRAME
        size = 1 + (data[start] & 0xFF) // 2 if start < end else 1
        bits = little_endian(data + start, size) if size <= min(7, end - start) else -1
        codes[n] = 0 if bits & 0x80_8080_8080_8081 else bits << 3 | size
