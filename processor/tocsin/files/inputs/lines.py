"""This module cuts a text file into lines, many at a time. A line ends with LF, CRLF or CR."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedReader

import numpy as np

from tocsin.columns import Blobs, Numbers
from tocsin.common.errors import UsageError
from tocsin.files.limits import MAX_WHOLE_BYTES
from tocsin.plugin._connect import LONGEST_WRAPPED_TOMBSTONE, WRAPPED_TOMBSTONE

MAX_LINE_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**20
_LF, _CR, _SPACE, _L, _U = b"\n\r lu"

Lines = Iterable[tuple[Sequence[int], Sequence[bytes]]]
"""These are blocks of payloads, with the line that each payload starts in."""


def line_blocks(file: BufferedReader, name: str) -> Iterator[bytes]:
    """Yields whole lines, with their ends, as soon as they are there: the file may be a pipe."""
    pieces: list[bytes | memoryview] = []
    bom, start = codecs.BOM_UTF8, b""
    is_stored = file.seekable()  # Full blocks then cost no wait, and let later cells settle how to read earlier ones.
    while block := (file.read if is_stored else file.read1)(_BLOCK_BYTES):
        is_last = is_stored and len(block) < _BLOCK_BYTES
        block, bom = block.removeprefix(bom), b""
        start = start or block.lstrip()[:1]
        end = block.rfind(b"\n") + 1
        end = block.rfind(b"\r", end, -1) + 1 or end  # A CR at the very end may be half of a CRLF.
        if not is_last and (end or (pieces and pieces[-1][-1:] == b"\r")):
            yield b"".join([*pieces, memoryview(block)[:end]])
            pieces, block = [], block[end:]
        pieces.append(block)
        most = MAX_WHOLE_BYTES if start in (b"[", b"{") else MAX_LINE_BYTES  # A line may be a whole JSON document.
        if sum(map(len, pieces)) > most:
            raise UsageError(f"{name} has a line of over {most // 2**20} MiB: save it with one record a line")
    if rest := b"".join(pieces):
        yield rest


def numbered_lines(blocks: Iterable[bytes]) -> Lines:
    """Yields the lines of each block with their numbers. Blank lines are counted, and left out.

    So are Kafka Connect's wrapped tombstones, which say nothing without their keys.
    """
    first = 1
    for block in blocks:
        lines = _split(block)
        numbers: Sequence[int] = range(first, first + len(lines))
        near_end = lines.data[np.maximum(lines.offsets[1:] - 4, 0)]  # In `null}`, with or without a line's end.
        may_be_tombstone = ((near_end == _L) | (near_end == _U)) & (lines.sizes <= LONGEST_WRAPPED_TOMBSTONE)
        doubtful = ((lines.data[lines.offsets[:-1]] <= _SPACE) | may_be_tombstone).nonzero()[0]
        pairs = zip(doubtful.tolist(), lines.take(doubtful), strict=True)
        if blanks := [n for n, line in pairs if line.isspace() or WRAPPED_TOMBSTONE.fullmatch(line)]:
            kept = np.delete(np.arange(len(lines)), blanks)
            numbers, lines = Numbers(kept + first), lines.take(kept)
        first += len(lines) + len(blanks)
        if lines:
            yield numbers, lines


def _split(block: bytes) -> Blobs:
    data = np.frombuffer(block, np.uint8)
    ends = data == _LF
    if b"\r" in block:
        ends[:-1] |= (data[:-1] == _CR) & ~ends[1:]
    ends[-1] = True
    return Blobs(np.concatenate([[0], ends.nonzero()[0] + 1]), data)
