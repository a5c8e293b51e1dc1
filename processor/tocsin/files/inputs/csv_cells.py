"""The rows of a CSV file are split into cells here.

One kernel finds where each row and each wanted cell lies, and another copies a column's cells into an array of Arrow's.
Arrow's own reader takes only rows that are all of one width, and doesn't tell in which line a row was.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tocsin.columns import Blobs, Numbers
from tocsin.columns.flat import Array
from tocsin.common.errors import UsageError
from tocsin.files.inputs.arrow_columns import ArrowArray, only_where
from tocsin.files.inputs.lines import MAX_LINE_BYTES
from tocsin.kernels import Bytes, Ints, Struct, kernel
from tocsin.kernels.primitives import checked_multiply, checked_subtract, copy_bytes, view

_LF, _CR, _SPACE, _QUOTE, _EQUALS, _DELETE = b'\n\r "=\x7f'
_ROWS_AT_ONCE = 32_768
UNSEEN = "\x1a\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
"""Pasting, and joining files, leave these around a cell. Nobody can see them, so they go as spaces do."""
_KEPT_AS_TEXT = r'^="([^"]*)"$'
"""Exports write ="007" so that a spreadsheet shows 007, and doesn't make a number of it."""
_ONES = 0x0101010101010101
_PLACES = 0x0001020304050607
"""Multiplied by the lowest bit of a word's byte, this has that byte's place in its top byte."""


@dataclass
class Cells:
    """This holds some rows of a file, split into cells."""

    columns: dict[int, ArrowArray]
    """These are the columns that were asked for, by their place. The texts are stripped, and an empty one is null."""
    raw: Blobs
    lines: Numbers
    """Each row starts in this line."""
    overfull: Array
    """This says, for each row, whether it may have something past the header's last column."""


class _Pass(Struct):
    """This holds what `_find_cells` reads and writes."""

    text: Bytes
    size: int
    is_last: bool
    delimiter: int
    width: int
    is_wanted: Bytes
    """This has a flag for each column of the header."""
    wanted: int
    room: int
    """This is the most rows that are taken at once."""
    bounds: Ints
    """For each wanted column in turn, this has the start and the end of its cell in each of `room` rows."""
    sizes: Ints
    """This adds up the bytes of each wanted column."""
    offsets: Ints
    lines: Ints
    overfull: Bytes


def read_cells(
    blocks: Iterable[bytes], name: str, line: int, delimiter: str, width: int, places: Sequence[int]
) -> Iterator[Cells]:
    """Yields the columns at `places`, which are in order. The blocks are whole lines, from the number `line` on."""
    work = _Pass(delimiter=ord(delimiter), width=width, is_wanted=np.isin(range(width), places), wanted=len(places))
    work.room = room = max(1, min(_ROWS_AT_ONCE, 2**20 // len(places)))
    work.bounds = bounds = np.empty((len(places), 2 * room), np.int64)
    unread = bytearray()
    for text, is_last in _texts(blocks, unread):
        require_utf8(text, name, line)
        data = np.frombuffer(text, np.uint8)
        while len(data):
            most = min(room, len(data))
            offsets, lines, overfull = np.zeros(most + 1, np.int64), np.full(most + 1, line), np.empty(most, bool)
            work.text, work.size, work.is_last = data, len(data), is_last
            work.sizes = sizes = np.zeros(len(places), np.int64)
            work.offsets, work.lines, work.overfull = offsets, lines, overfull
            if not (count := _find_cells(work)):
                break
            raw = Blobs(offsets[: count + 1], data)
            for n in (np.diff(lines[: count + 1]) > 1).nonzero()[0].tolist():
                if raw[n].count(b'"') % 2:
                    raise UsageError(f"{name}:{lines[n]}: a quote is never closed")
            columns = {place: _column(data, bounds[n], count, sizes[n]) for n, place in enumerate(places)}
            yield Cells(columns, raw, Numbers(lines[:count]), overfull[:count])
            data, line = data[offsets[count] :], int(lines[count])
        unread[:] = data.data
        if len(unread) > MAX_LINE_BYTES:
            raise UsageError(f"{name}:{line}: a quote is not closed within {MAX_LINE_BYTES // 2**20} MiB")


def require_utf8(text: bytes, name: str, line: int) -> None:
    """Raises UsageError unless the text, which starts in this line, is UTF-8."""
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        line += len(text[: error.start + 1].splitlines()) - 1
        raise UsageError(f"{name}:{line}: this is not UTF-8 text: save the file as UTF-8") from None


def _column(text: Array, bounds: Array, count: int, size: int) -> ArrowArray:
    offsets, cells = np.empty(count + 1, np.int64), np.empty(size + 16, np.uint8)
    is_plain = _copy_cells(text, len(text), bounds, count, offsets, cells)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(cells[: offsets[-1]])]
    texts = pa.Array.from_buffers(pa.large_string(), count, buffers)
    if not is_plain:
        texts = pc.utf8_trim_whitespace(pc.utf8_trim(pc.utf8_trim_whitespace(texts), UNSEEN))
        if pc.starts_with(texts, '="').true_count:
            texts = pc.replace_substring_regex(texts, _KEPT_AS_TEXT, r"\1")
    return only_where(texts, pc.binary_length(texts).cast(pa.bool_()))


def _texts(blocks: Iterable[bytes], unread: bytearray) -> Iterator[tuple[bytes, bool]]:
    """Yields each block after what is `unread`, a row with an open quote, and says which text is the last."""
    for block in blocks:
        if unread and b'"' not in block and len(unread) <= MAX_LINE_BYTES:
            unread += block
        else:
            yield bytes(unread) + block, False
    yield bytes(unread), True


@kernel
def _find_cells(work: _Pass) -> int:
    """Notes the bounds of whole rows, and gives their number. Spaces before a cell go, so that a quote can open it."""
    text, size, delimiter, width, room = work.text, work.size, work.delimiter, work.width, work.room
    bounds, sizes, is_wanted = work.bounds, work.sizes, work.is_wanted
    at, count = 0, 0
    while at < size and count < room:
        cells, kept, breaks, overfull, byte = 0, 0, 1, False, delimiter
        while byte == delimiter:
            while at < size and text[at] == _SPACE:
                at += 1
            start = at
            while at < size and text[at] == _QUOTE:  # A doubled quote is taken as a close and an opening.
                at += 1
                while at < size and text[at] != _QUOTE:
                    is_break = text[at] == _LF or (text[at] == _CR and (at + 1 == size or text[at + 1] != _LF))
                    breaks += is_break and at + 1 < size
                    at += 1
                if at == size and not work.is_last:
                    return count
                at = min(at + 1, size)
            end = _end_of_cell(text, at, size, delimiter)
            byte, at = int(text[end]) if end < size else _LF, min(end + 1, size)
            overfull |= cells >= width and end > start
            if cells < width and is_wanted[cells]:
                bounds[2 * (kept * room + count)], bounds[2 * (kept * room + count) + 1] = start, end
                sizes[kept] += end - start
                kept += 1
            cells += 1
        at += byte == _CR and at < size and text[at] == _LF
        for lacking in range(kept, work.wanted):
            bounds[2 * (lacking * room + count)] = bounds[2 * (lacking * room + count) + 1] = 0
        work.overfull[count], count = overfull, count + 1
        work.offsets[count], work.lines[count] = at, work.lines[count - 1] + breaks
    return count


def _end_of_cell(text: Bytes, at: int, size: int, delimiter: int) -> int:
    """Returns the place of the next delimiter or end of a line. It looks at eight bytes at once, lowest first."""
    while at + 8 <= size:
        word = view(Ints, text + at)[0]
        found = _marks(word, delimiter) | _marks(word, _LF) | _marks(word, _CR)
        if found:
            return int(at + (checked_multiply(found & -found, _PLACES)[0] >> 56))
        at += 8
    while at < size and text[at] != delimiter and text[at] != _LF and text[at] != _CR:
        at += 1
    return at


def _marks(word: int, byte: int) -> int:
    """Sets the lowest bit of the first byte that equals this ASCII one, and maybe of later ones, but of no earlier."""
    zeroed = word ^ byte * _ONES
    return (checked_subtract(zeroed, _ONES)[0] & ~zeroed) >> 7 & _ONES


@kernel
def _copy_cells(text: Bytes, size: int, bounds: Ints, count: int, offsets: Ints, cells: Bytes) -> bool:
    """Copies a column's cells without their quotes, to an array with 16 bytes to spare.

    Returns whether they are plain: none begins or ends with what may have to be stripped.
    """
    filled = offsets[0] = 0
    is_plain = True
    for n in range(count):
        at, end, first = bounds[2 * n], bounds[2 * n + 1], filled
        while at < end and text[at] == _QUOTE:
            if at > bounds[2 * n]:
                cells[filled], filled = _QUOTE, filled + 1
            at += 1
            while at < end and text[at] != _QUOTE:
                cells[filled], filled, at = text[at], filled + 1, at + 1
            at = min(at + 1, end)
        if end - at <= 16 and at + 16 <= size:  # A copy of a fixed size is two instructions, and no call.
            copy_bytes(cells + filled, text + at, 16)
        else:
            copy_bytes(cells + filled, text + at, end - at)
        filled = offsets[n + 1] = filled + end - at
        if filled > first:
            is_plain &= _SPACE < cells[first] < _DELETE and _SPACE < cells[filled - 1] < _DELETE
            is_plain &= cells[first] != _EQUALS
    return is_plain
