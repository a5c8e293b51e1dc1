"""What every kind of input file is read into."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from typing import Any

from tocsin.errors import UsageError
from tocsin.plugin import Decoded

MAX_LINE_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**18


@dataclass
class Rows:
    """One or more records."""

    decoded: Decoded
    lines: Sequence[int]
    """Where each is in the file."""
    raw: Sequence[bytes]
    verbatim: bool = False
    """Whether `raw` is in the stream's own format."""
    times: Sequence[int] | None = None
    """If the file has times of its own."""
    payloads: Sequence[Any] = ()
    parse: Callable[[Any], Any] | None = None
    """Makes a document of each of `payloads`, to show which fields the file has."""

    @staticmethod
    def of(decoded: Decoded, lines: Sequence[int], raw: Sequence[bytes], **rest: Any) -> "Rows":
        """`lines` and `raw` are of the payloads, which may each have several records."""
        if (origins := decoded.origins) is not None:
            lines, raw = [lines[n] for n in origins], [raw[n] for n in origins]
        return Rows(decoded, lines, raw, **rest)


@dataclass(frozen=True)
class BadRecord:
    file: str
    line: int
    reason: str
    raw: bytes


def bad_records(rows: Rows, file: str) -> list[BadRecord]:
    return [BadRecord(file, rows.lines[n], why, rows.raw[n]) for n, why in sorted(rows.decoded.refused.items())]


def line_blocks(file: BufferedReader, name: str) -> Iterator[list[bytes]]:
    """Whole lines, with their ends, as soon as they are there: the file may be a pipe."""
    pieces: list[bytes] = []
    mark = codecs.BOM_UTF8
    while block := file.read1(_BLOCK_BYTES):
        pieces.append(block.removeprefix(mark))
        mark = b""
        if b"\n" in block or b"\r" in block:
            lines = b"".join(pieces).splitlines(keepends=True)
            pieces = [] if lines[-1].endswith(b"\n") else [lines.pop()]
            if lines:
                yield lines
        elif sum(map(len, pieces)) > MAX_LINE_BYTES:
            raise UsageError(f"{name} has a line of over {MAX_LINE_BYTES // 2**20} MiB")
    if rest := b"".join(pieces):
        yield rest.splitlines(keepends=True)
