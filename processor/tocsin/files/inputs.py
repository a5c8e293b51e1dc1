"""Opens an input file, and tells its kind by its content."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import Any, cast

from tocsin.errors import UsageError
from tocsin.files import container
from tocsin.files.csv_rows import read_csv
from tocsin.files.rows import Rows, line_blocks
from tocsin.files.text_rows import text_decoder
from tocsin.language.sources import Source
from tocsin.plugin import Capture, Decoded, Field, check_value

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_NOT_TEXT = {
    b"\x1f\x8b": "is compressed: unpack it, or pipe it in with --input STREAM=-",
    b"PK\x03\x04": "is a workbook or an archive: save it as CSV",
    b"PAR1": "is Parquet, which this version doesn't read: export it as CSV",
}


def open_input(path: str) -> BufferedReader:
    if path == STANDARD_INPUT:
        return cast(BufferedReader, sys.stdin.buffer)
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None


def read_rows(file: BufferedReader, name: str, source: Source) -> Iterator[Rows]:
    with file:
        start = file.peek(4)
        if start.startswith(container.MAGIC):
            yield from _dump_rows(container.read_dump(file, name), name, source)
            return
        for magic, problem in _NOT_TEXT.items():
            if start.startswith(magic):
                raise UsageError(f"{name} {problem}")
        blocks, ahead = line_blocks(file, name), []
        for block in blocks:
            ahead.append(block)
            if first := next(filter(None, map(bytes.strip, block)), None):
                if re.match(rb"\[\s*(\{|$)", first):
                    raise UsageError(f"{name} is one JSON array: save it as JSON Lines, one object a line")
                lines = chain(ahead, blocks)
                if first.startswith(b"{") or name.lower().endswith(_JSON_SUFFIXES):
                    yield from _line_rows(lines, source.format.decoder(source.fields), verbatim=True)
                elif _is_text(first, name, source):
                    yield from _line_rows(lines, text_decoder(source.fields), verbatim=False)
                else:
                    yield from read_csv(lines, name, source)
                return
        log.warning("%s is empty", name)


def _is_text(first_line: bytes, name: str, source: Source) -> bool:
    """A .txt file has no header, unless a spreadsheet saved it."""
    words = set(re.split(r"[\s,;|]+", first_line.decode(errors="replace").casefold()))
    named_text = name.lower().endswith(".txt") or (source.is_text and not name.lower().endswith((".csv", ".tsv")))
    return named_text and not any(field.name.casefold() in words for field in source.fields)


def _line_rows(
    blocks: Iterable[list[bytes]], decode: Callable[[Sequence[bytes]], Decoded], verbatim: bool
) -> Iterator[Rows]:
    first = 1
    for lines in blocks:
        numbers: range | list[int] = range(first, first + len(lines))
        first += len(lines)
        if any(map(bytes.isspace, lines)):
            numbers = [number for number, line in zip(numbers, lines, strict=True) if not line.isspace()]
            lines = [line for line in lines if not line.isspace()]
        if lines:
            yield Rows(decode(lines), numbers, lines, verbatim)


def _dump_rows(dump: Capture, name: str, source: Source) -> Iterator[Rows]:
    """A key or a time that the dumped stream didn't carry comes from the dump itself."""
    if not dump.records:
        return
    times, _, *columns = (list(column) for column in zip(*dump.records, strict=True))
    found: dict[str, list[Any]] = {field: [value] * len(times) for field, value in dump.firing.key.items()}
    if source.time_field is not None:
        found[source.fields[source.time_field].name] = times
    found |= {field.name: column for field, column in zip(dump.fields, columns, strict=True)}
    try:
        typed = [[_fitted(v, f) for v in found.get(f.name, [None] * len(times))] for f in source.fields]
    except ValueError as error:
        raise UsageError(f"{name} doesn't fit the stream {source.name}: {error}") from None
    yield Rows(Decoded(typed), range(1, len(times) + 1), [b""] * len(times), times=times)


def _fitted(value: Any, field: Field) -> Any:
    if field.length is None or value is None:
        return check_value(value, field.type) if value is not None else field.null
    if not isinstance(value, list) or len(value) != field.length:
        raise ValueError(f"{field.name} is not an array of {field.length}")
    return [check_value(item, field.type) for item in value]
