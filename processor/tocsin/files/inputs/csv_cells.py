"""The rows of a CSV file are split into cells here, with Arrow's reader.

That reader takes only a table whose rows are all of one width, and it doesn't tell in which line a row was. So one pass
before it finds where each row ends, and pads or cuts the row to the columns that are wanted.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tocsin.columns import Blobs, Numbers
from tocsin.columns.flat import Array
from tocsin.common.errors import UsageError
from tocsin.files.inputs.arrow_columns import ArrowArray, only_where
from tocsin.files.inputs.lines import MAX_LINE_BYTES
from tocsin.kernels import Bytes, Ints, Struct, kernel

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'
_ROWS_AT_ONCE = 32_768
UNSEEN = "\x1a\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
"""Pasting, and joining files, leave these around a cell. Nobody can see them, so they go as spaces do."""
_KEPT_AS_TEXT = r'^="([^"]*)"$'
"""Exports write ="007" so that a spreadsheet shows 007, and doesn't make a number of it."""
_TELLING_BYTES = {mark.encode()[0] for mark in f"{UNSEEN}="}
"""Text without these has none of the above. A search for one byte costs almost nothing."""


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
    """This holds what `_even_out` reads and writes."""

    text: Bytes
    size: int
    is_last: bool
    delimiter: int
    width: int
    is_wanted: Bytes
    """This has a flag for each column of the header."""
    wanted: int
    table: Bytes
    table_size: int
    offsets: Ints
    lines: Ints
    overfull: Bytes


def read_cells(
    blocks: Iterable[bytes], name: str, line: int, delimiter: str, width: int, places: Sequence[int]
) -> Iterator[Cells]:
    """Yields the columns at `places`, which are in order. The blocks are whole lines, from the number `line` on."""
    wanted = list(map(str, places))
    work = _Pass(delimiter=ord(delimiter), width=width, is_wanted=np.isin(range(width), places), wanted=len(places))
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    texts = dict.fromkeys(wanted, pa.large_string())
    converting = pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=texts, check_utf8=False)
    for table, raw, lines, overfull in _tables(blocks, name, line, work):
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(table), column_names=[*wanted, "padding"])
        found = pyarrow.csv.read_csv(pa.py_buffer(table), reading, parsing, converting)
        is_plain = not any(map(table.tobytes().__contains__, _TELLING_BYTES))
        columns = (_stripped(column, is_plain) for column in found.columns)
        yield Cells(dict(zip(places, columns, strict=True)), raw, lines, overfull)


def require_utf8(text: bytes, name: str, line: int) -> None:
    """Raises UsageError unless the text, which starts in this line, is UTF-8."""
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        line += len(text[: error.start + 1].splitlines()) - 1
        raise UsageError(f"{name}:{line}: this is not UTF-8 text: save the file as UTF-8") from None


def _stripped(column: ArrowArray, is_plain: bool) -> ArrowArray:
    texts = pc.utf8_trim_whitespace(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
    if not is_plain:
        texts = pc.utf8_trim_whitespace(pc.utf8_trim(texts, UNSEEN))
        if pc.starts_with(texts, '="').true_count:
            texts = pc.replace_substring_regex(texts, _KEPT_AS_TEXT, r"\1")
    return only_where(texts, pc.binary_length(texts).cast(pa.bool_()))


def _tables(
    blocks: Iterable[bytes], name: str, line: int, work: _Pass
) -> Iterator[tuple[Array, Blobs, Numbers, Array]]:
    """Yields text that is fit for Arrow, with the `raw`, `lines` and `overfull` of its rows."""
    most = max(1, min(_ROWS_AT_ONCE, 2**22 // work.wanted))
    unread = bytearray()
    for text, is_last in _texts(blocks, unread):
        require_utf8(text, name, line)
        data = np.frombuffer(text, np.uint8)
        while len(data):
            room = min(most, len(data))
            offsets, lines = np.zeros(room + 1, np.int64), np.full(room + 1, line)
            table, overfull = np.empty(len(data) + room * (work.wanted + 3) + 1, np.uint8), np.empty(room, bool)
            work.text, work.size, work.is_last = data, len(data), is_last
            work.table, work.offsets, work.lines, work.overfull = table, offsets, lines, overfull
            if not (count := _even_out(work, room)):
                break
            raw = Blobs(offsets[: count + 1], data)
            for n in (np.diff(lines[: count + 1]) > 1).nonzero()[0].tolist():
                if raw[n].count(b'"') % 2:
                    raise UsageError(f"{name}:{lines[n]}: a quote is never closed")
            yield table[: work.table_size], raw, Numbers(lines[:count]), overfull[:count]
            data, line = data[offsets[count] :], int(lines[count])
        unread[:] = data.data
        if len(unread) > MAX_LINE_BYTES:
            raise UsageError(f"{name}:{line}: a quote is not closed within {MAX_LINE_BYTES // 2**20} MiB")


def _texts(blocks: Iterable[bytes], unread: bytearray) -> Iterator[tuple[bytes, bool]]:
    """Yields each block after what is `unread`, a row with an open quote, and says which text is the last."""
    for block in blocks:
        if unread and b'"' not in block and len(unread) <= MAX_LINE_BYTES:
            unread += block
        else:
            yield bytes(unread) + block, False
    yield bytes(unread), True


@kernel
def _even_out(work: _Pass, most: int) -> int:
    """Copies whole rows to the table and gives their number. Spaces at the start of a cell go, so a quote can open it.

    Each row gets an empty cell more than are wanted, since Arrow would pass over an empty line.
    """
    text, size, table, delimiter, width = work.text, work.size, work.table, work.delimiter, work.width
    table[0] = _LF  # Arrow would drop a byte order mark that came first.
    at, end, count = 0, 1, 0
    while at < size and count < most:
        cells, kept, breaks, overfull, byte = 0, 0, 1, False, delimiter
        while byte == delimiter:
            while at < size and text[at] == _SPACE:
                at += 1
            start = end
            while at < size and text[at] == _QUOTE:  # A doubled quote is taken as a close and an opening.
                table[end] = _QUOTE
                at, end = at + 1, end + 1
                while at < size and text[at] != _QUOTE:
                    is_break = text[at] == _LF or (text[at] == _CR and (at + 1 == size or text[at + 1] != _LF))
                    breaks += is_break and at + 1 < size
                    table[end] = text[at]
                    at, end = at + 1, end + 1
                if at == size and not work.is_last:
                    return count
                table[end] = _QUOTE
                at, end = min(at + 1, size), end + 1
            byte = _LF
            while at < size:
                byte, at = int(text[at]), at + 1
                if byte == delimiter or byte == _LF or byte == _CR:  # noqa: SIM109
                    break
                table[end], end, byte = byte, end + 1, _LF
            overfull |= cells >= width and end > start
            if cells < width and work.is_wanted[cells]:
                table[end], end, kept = delimiter, end + 1, kept + 1
            else:
                end = start
            cells += 1
        at += byte == _CR and at < size and text[at] == _LF
        for _ in range(kept, work.wanted):
            table[end], end = delimiter, end + 1
        table[end], end = _LF, end + 1
        work.overfull[count], work.table_size, count = overfull, end, count + 1
        work.offsets[count], work.lines[count] = at, work.lines[count - 1] + breaks
    return count
