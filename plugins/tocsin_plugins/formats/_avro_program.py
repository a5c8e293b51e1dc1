"""This module has the kernel that walks Avro payloads, and the instructions that tell it their schema.

An instruction is three words: what to do, an operand, and the number of the list that gets the value, or SKIPPED.
"""

from tocsin.kernels import Bytes, Ints, Object, kernel
from tocsin.kernels.cpython import (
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
from tocsin_plugins.formats._fast_reading import float_of, little_endian

WORDS = 3
SKIPPED = -1
LONG, BYTES, STRING, UNION = range(4)
"""These values begin with a long. A UNION's operand is its number of branches, and a JUMP to each one follows it."""
BOOLEAN, FLOAT, DOUBLE, FIXED = range(4, 8)
"""The operand of these is the size of their value."""
JUMP, ITEMS, NEXT_ITEM, END = range(8, 12)
"""ITEMS begins an array or a map, and has the place of its NEXT_ITEM, which has the place of the first instruction
for an item."""


@kernel
def walk_payloads(
    program: Ints, offsets: Ints, data: Bytes, count: int, start: int, lists: Object, loops: Ints, misfits: Bytes
) -> int:
    """Marks and counts the payloads that don't fit. `loops` is room for as many words as the program has."""
    total = 0
    for n in range(count):
        misfits[n] = not _walk(program, data, offsets[n] + start, offsets[n + 1], lists, n, loops)
        total += 1 if misfits[n] else 0
    return total


def _walk(program: Ints, data: Bytes, place: int, end: int, lists: Object, row: int, loops: Ints) -> bool:
    """Reads one payload, and returns whether it fits. Its helpers report a misfit by a place past the end."""
    at = 0
    while place <= end:
        step, operand, target = program[at], program[at + 1], program[at + 2]
        number, after = 0, at + WORDS
        if step <= UNION:
            number, place = _long(data, place, end)
        if step == UNION:
            if not 0 <= number < operand:
                return False
            after = program[after + number * WORDS + 1]
        elif step <= FIXED:
            size = number if step in (BYTES, STRING) else operand  # A LONG's operand is 0.
            if not 0 <= size <= end - place:
                return False
            if target != SKIPPED:
                value = _value(step, number, data + place, size)
                if not value:
                    PyErr_Clear()
                    return False
                PyList_SetItem(PyList_GetItem(lists, target), row, value)
            place += size
        elif step == JUMP:
            after = operand
        elif step == ITEMS:
            after, loops[operand], loops[operand + 1] = operand, 0, -1
        elif step == NEXT_ITEM:
            place, is_over = _next_item(data, place, end, loops + at)
            after = after if is_over else operand
        else:
            return place == end
        at = after
    return False


def _next_item(data: Bytes, place: int, end: int, loop: Ints) -> tuple[int, bool]:
    """Moves on to an array's or a map's next item. Returns its place, and whether the items are over.

    The loop's two words are how many items are left in the block, and where the last item began.
    """
    if place == loop[1]:  # Items of no size could go on for hours.
        return end + 1, True
    if not loop[0]:
        count, place = _long(data, place, end)
        if count < 0:  # The block's size in bytes follows.
            _, place = _long(data, place, end)
        loop[0] = abs(count)
        if not count:
            return place, True
    loop[0], loop[1] = loop[0] - 1, place
    return place, False


def _long(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Reads a zig-zag varint, and returns it with the place after it."""
    bits = 0
    for n in range(min(10, end - start)):
        byte = data[start + n] & 0xFF
        bits |= (byte & 127) << 7 * n
        if byte < (128 if n < 9 else 2):
            return (bits >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1), start + n + 1
    return 0, end + 1


def _value(step: int, number: int, data: Bytes, size: int) -> Object:
    if step == LONG:
        return PyLong_FromLongLong(number)
    if step == STRING:
        return PyUnicode_DecodeUTF8(data, size, 0)
    if step == BOOLEAN:
        return PyBool_FromLong(data[0])
    if step == DOUBLE:
        return PyFloat_FromDouble(view(float, little_endian(data, 8)))
    if step == FLOAT:
        return PyFloat_FromDouble(float_of(little_endian(data, 4)))
    return PyBytes_FromStringAndSize(data, size)
