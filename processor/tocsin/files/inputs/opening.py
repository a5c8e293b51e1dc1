"""This module opens an input file, tells its kind by its content, and picks its reader."""

import gzip
import logging
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import Any, cast

from tocsin.columns import Texts
from tocsin.common.errors import UsageError
from tocsin.diagnostics.checkup import Checkup
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.tidying import tidied
from tocsin.files.dumps import container
from tocsin.files.inputs.documents import document_rows, json_values, member_names
from tocsin.files.inputs.lines import Lines, line_blocks, numbered_lines
from tocsin.files.inputs.rows import Rows
from tocsin.files.inputs.text_rows import decode_text
from tocsin.guards.failures import Failure
from tocsin.language.model.sources import Source
from tocsin.plugin import Capture, Decoded, DocumentFormat, Type, check_value

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
PARQUET_MAGIC = b"PAR1"
_GZIP_MAGIC = b"\x1f\x8b"
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_OTHERWISE_PACKED = "is compressed, and not with gzip: unpack it, or pipe it in with --input STREAM=-"
_NOT_TEXT = {
    b"PK\x03\x04": "is a workbook or an archive: save it as CSV",
    b"\xd0\xcf\x11\xe0": "is a workbook: save it as CSV",
    b"\x28\xb5\x2f\xfd": _OTHERWISE_PACKED,
    b"\xfd7zXZ": _OTHERWISE_PACKED,
    b"BZh91AY": _OTHERWISE_PACKED,
    b"\xff\xfe": "is UTF-16: save the file as UTF-8",
    b"\xfe\xff": "is UTF-16: save the file as UTF-8",
}
_AT_ONCE = 4096


def open_input(path: str) -> BufferedReader:
    if path == STANDARD_INPUT:
        return cast(BufferedReader, sys.stdin.buffer)
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None


@contextmanager
def unpacked(file: BufferedReader, name: str) -> Iterator[BufferedReader]:
    """Provides the file's content, unpacked if it is gzip, and closes the file afterwards."""
    with file:
        inner = BufferedReader(cast(Any, gzip.GzipFile(fileobj=file))) if file.peek(2).startswith(_GZIP_MAGIC) else file
        try:
            for magic, problem in _NOT_TEXT.items():
                if inner.peek(8).startswith(magic):
                    raise UsageError(f"{name} {problem}")
            yield inner
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise UsageError(f"{name} is damaged: {error}") from None


def read_rows(file: BufferedReader, name: str, source: Source, summary: Summary | None = None) -> Iterator[Rows]:
    """Yields the file's records, and closes it. The summary is warned if the file doesn't fit the source."""
    summary = summary or Summary()
    checkup = Checkup(source, summary)
    with unpacked(file, name) as plain:
        for rows in _read(plain, name, source, summary):
            checkup.fields(rows.decoded, rows.payloads, rows.parse)
            if rows.lines:
                rows.decoded = tidied(source, rows.decoded)
                _flatten_texts(source, rows.decoded)
                yield rows
                checkup.faults(rows.decoded, partial(_position, name, rows))  # Only now are the caller's refusals in.


def _flatten_texts(source: Source, decoded: Decoded) -> None:
    """Makes flat columns of lists of texts, which take ten times as long to be kept for the sort."""
    for place, field in enumerate(source.fields):
        if field.type is Type.STRING and not field.length and isinstance(column := decoded.columns[place], list):
            decoded.columns[place] = Texts.of(column)


def _position(name: str, rows: Rows, record: int) -> str:
    return f"{name}:{rows.lines[record]}"


def _read(file: BufferedReader, name: str, source: Source, summary: Summary) -> Iterator[Rows]:
    fields, format = [declared.field for declared in source.declared], source.format.text
    if file.peek(4).startswith(container.MAGIC):
        found = container.read_container(file, name, member_names(fields, source.explode))
        return _dump_rows(found, source) if isinstance(found, Capture) else document_rows(found, name, source)
    if file.peek(4).startswith(PARQUET_MAGIC):
        from tocsin.files.inputs.parquet import read_parquet  # Arrow is slow to import, and takes much memory.

        return read_parquet(file, name, source)
    first, blocks = first_line(file, name)
    if not first:
        log.warning("%s is empty", name)
        return iter(())

    def decoded(blocks: Lines, decode: Callable[[Sequence[bytes]], Decoded], **rest: Any) -> Iterator[Rows]:
        for numbers, lines in blocks:
            with summary.listening(partial(_failure_position, name, numbers), source.has_secrets):
                records = decode(lines)
            yield Rows.of(records, numbers, lines, payloads=lines, **rest)

    if is_json(first, name):
        lines = json_lines(first, blocks, name, open_array=not (source.explode and not source.explode.legs[0]))
        parse = format.document if isinstance(format, DocumentFormat) else None
        verbatim = format is source.format.value.format
        return decoded(lines, source.decoder(format, fields), verbatim=verbatim, parse=parse)
    if _is_text(first, _plain_name(name), source):
        return decoded(numbered_lines(blocks), partial(decode_text, fields))
    from tocsin.files.inputs.csv_rows import read_csv

    return read_csv(blocks, name, source)


def first_line(file: BufferedReader, name: str) -> tuple[bytes, Iterator[bytes]]:
    """Returns the first line that isn't blank, and the whole file in blocks of lines."""
    blocks = line_blocks(file, name)
    blanks: list[int] = []
    for block in blocks:
        if first := re.search(rb"\S[^\r\n]*", block):
            return first[0].strip(), chain((b"\n" * count for count in blanks), [block], blocks)
        blanks.append(len(block.splitlines()))
    return b"", blocks


def is_json(first: bytes, name: str) -> bool:
    return bool(re.match(rb"\{|\[\s*(\{|$)", first)) or _plain_name(name).endswith(_JSON_SUFFIXES)


def json_lines(first: bytes, blocks: Iterable[bytes], name: str, open_array: bool) -> Lines:
    spread_out = first in (b"{", b"[") or (first.startswith(b"[") and (open_array or not first.endswith(b"]")))
    if not spread_out:
        return numbered_lines(blocks)
    numbers, values = json_values(blocks, name, open_array)
    return ((numbers[n : n + _AT_ONCE], values[n : n + _AT_ONCE]) for n in range(0, len(values), _AT_ONCE))


def _plain_name(name: str) -> str:
    return name.lower().removesuffix(".gz")


def _is_text(first_line: bytes, name: str, source: Source) -> bool:
    """Tells whether the file is RQL's text. A .txt file has no header, unless a spreadsheet saved it."""
    words = set(re.split(r"[\s,;|]+", first_line.decode(errors="replace").casefold()))
    named_text = name.endswith(".txt") or (source.is_text and not name.endswith((".csv", ".tsv")))
    return named_text and not any(field.name.casefold() in words for field in source.fields)


def _failure_position(name: str, lines: Sequence[int], failure: Failure) -> str:
    return f"at {name}:{lines[failure.payload or 0]}"


def _dump_rows(dump: Capture, source: Source) -> Iterator[Rows]:
    """Yields a dump's records. A key or a time that the dumped stream didn't carry comes from the dump itself."""
    if not dump.records:
        return
    times, _, *columns = (list(column) for column in zip(*dump.records, strict=True))
    found: dict[str, list[Any]] = {field: [value] * len(times) for field, value in dump.firing.key.items()}
    if source.time_field is not None:
        found[source.fields[source.time_field].name] = times
    found |= {field.name: column for field, column in zip(dump.fields, columns, strict=True)}
    decoded = Decoded([])
    for field in source.fields:
        values = found.get(field.name, [None] * len(times))
        decoded.columns.append(decoded.converted(field, values, partial(check_value, type=field.type)))
    yield Rows(decoded, range(1, len(times) + 1), [b""] * len(times), times=times)
