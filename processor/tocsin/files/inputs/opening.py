"""This module opens an input file, and picks the reader for its kind."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from io import BufferedReader
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, cast

from tocsin.columns import Texts
from tocsin.common.errors import UsageError
from tocsin.diagnostics.checkup import Checkup
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.tidying import tidied
from tocsin.files.dumps import container
from tocsin.files.inputs.documents import back_to_back, document_rows, json_values, line_values, member_names
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.kcat_envelopes import are_envelopes
from tocsin.files.inputs.kinds import AVRO, PARQUET, TEXT, Content, require_text, unpacked
from tocsin.files.inputs.lines import Lines, line_blocks, numbered_lines
from tocsin.files.inputs.local_times import last_written, with_true_times
from tocsin.files.inputs.rows import Rows, Tombstone
from tocsin.files.inputs.text_rows import decode_text
from tocsin.guards.failures import Failure
from tocsin.language.model.sources import Source
from tocsin.plugin import Capture, Decoded, DocumentFormat, Type, check_value

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_AT_ONCE = 4096
_LONGEST_LOOK = 16 * 2**20

_Listening = Callable[[Sequence[int]], AbstractContextManager[Any]]
"""This takes the lines of some payloads, and reports a plugin's failure on any of them with its line."""


def open_input(path: str) -> BufferedReader:
    if path == STANDARD_INPUT:
        return cast(BufferedReader, sys.stdin.buffer)
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None


def read_rows(
    file: BufferedReader,
    name: str,
    source: Source,
    summary: Summary | None = None,
    take_tombstone: Callable[[Tombstone], None] = lambda _: None,
) -> Iterator[Rows]:
    """Yields the file's records, and closes it. The summary is warned if the file doesn't fit the source.

    A saved topic's tombstones are handed over before the rows that they stand among.
    """
    summary, written = summary or Summary(), last_written(file)
    with unpacked(file, name) as content:
        yield from _checked(_read(content, name, source, summary), name, source, summary, take_tombstone, written)


def read_frame(
    frame: Frame,
    source: Source,
    summary: Summary | None = None,
    take_tombstone: Callable[[Tombstone], None] = lambda _: None,
) -> Iterator[Rows]:
    """Yields a frame's records, as `read_rows` does a file's."""
    summary = summary or Summary()
    if not frame.count:
        log.warning("%s is empty", frame)
    return _checked(frame.rows(source, summary), frame.name, source, summary, take_tombstone)


def _checked(
    blocks: Iterable[Rows],
    name: str,
    source: Source,
    summary: Summary,
    take_tombstone: Callable[[Tombstone], None],
    written: int | None = None,
) -> Iterator[Rows]:
    checkup = Checkup(source, summary)
    for rows in with_true_times(source, blocks, written):
        for tombstone in rows.tombstones:
            take_tombstone(tombstone)
        checkup.fields(rows.decoded, rows.payloads, rows.parse)
        if rows.lines:
            rows.decoded = tidied(source, rows.decoded)
            _flatten_texts(source, rows.decoded)
            yield rows
            checkup.faults(rows.decoded, partial(_position, name, rows))  # Only now are the caller's refusals in.


def is_saved_topic(file: BufferedReader) -> bool:
    """Tells whether `kcat -J` wrote the file, and closes it. Any fault of the file is left for its reader to report."""
    with suppress(UsageError), unpacked(file, "") as content:
        return content.kind == TEXT and are_envelopes(content.file.readline(_LONGEST_LOOK).splitlines())
    return False


def count_if_in_order(file: BufferedReader, source: Source) -> int | None:
    """Returns the number of records if the file is Parquet, and its times alone show that they are in order.

    It closes the file. Any fault of the file is left for its reader to report.
    """
    with suppress(UsageError), unpacked(file, "") as content:
        if content.kind == PARQUET and content.file.seekable():
            from tocsin.files.inputs.arrow_files import count_rising_times

            return count_rising_times(content, source)
    return None


def _flatten_texts(source: Source, decoded: Decoded) -> None:
    """Makes flat columns of lists of texts, which take ten times as long to be kept for the sort."""
    for place, field in enumerate(source.fields):
        if field.type is Type.STRING and not field.length and isinstance(column := decoded.columns[place], list):
            decoded.columns[place] = Texts.of(column)


def _position(name: str, rows: Rows, record: int) -> str:
    return f"{name}:{rows.lines[record]}"


def _read(content: Content, name: str, source: Source, summary: Summary) -> Iterator[Rows]:
    fields = [declared.field for declared in source.declared]
    if content.kind == AVRO:
        takes_all = any(field.type.is_collection for field in fields)  # A MAP takes every member of a record.
        found = container.read_container(
            content.file, name, None if takes_all else member_names(fields, source.explode)
        )
        return _dump_rows(found, source) if isinstance(found, Capture) else document_rows(found, name, source)
    if content.kind != TEXT:
        from tocsin.files.inputs.arrow_files import read_columnar  # Arrow is slow to import, and takes much memory.

        return read_columnar(content, name, source)
    first, blocks = first_line(content.file, name)
    if not first:
        log.warning("%s is empty", name)
        return iter(())
    if is_json(first, name):
        lines = json_lines(first, blocks, name, open_array=not (source.explode and not source.explode.legs[0]))
        return json_rows(lines, name, source, summary)
    if _is_text(first, _plain_name(name), source):
        return _decoded(numbered_lines(blocks), partial(decode_text, fields), _listener(name, source, summary))
    from tocsin.files.inputs.csv_rows import read_csv

    return read_csv(blocks, name, source)


def json_rows(lines: Lines, name: str, source: Source, summary: Summary) -> Iterator[Rows]:
    """Returns the records of JSON payloads, or of the messages that `kcat -J` wrote."""
    fields, format = [declared.field for declared in source.declared], source.format.text
    lines, listening = iter(lines), _listener(name, source, summary)
    numbers, head = next(lines, ((), ()))
    lines = chain([(numbers, head)] if head else [], lines)
    if are_envelopes(head):
        from tocsin.files.inputs import kcat  # It loads Kafka's client.

        if not kcat.reads_the_envelope(source, head):
            return starmap(kcat.KcatReader(name, source, listening).rows, lines)
    parse = format.document if isinstance(format, DocumentFormat) else None
    verbatim = format is source.format.value.format
    return _decoded(lines, source.decoder(format, fields), listening, verbatim=verbatim, parse=parse)


def _listener(name: str, source: Source, summary: Summary) -> _Listening:
    return lambda numbers: summary.listening(partial(_failure_position, name, numbers), source.has_secrets)


def _decoded(
    blocks: Lines, decode: Callable[[Sequence[bytes]], Decoded], listening: _Listening, **rest: Any
) -> Iterator[Rows]:
    for numbers, lines in blocks:
        with listening(numbers):
            records = decode(lines)
        yield Rows.of(records, numbers, lines, payloads=lines, **rest)


def first_line(file: BufferedReader, name: str) -> tuple[bytes, Iterator[bytes]]:
    """Returns the first line that isn't blank, and the whole file in blocks of lines."""
    blocks = line_blocks(file, name)
    blanks: list[int] = []
    for block in blocks:
        if first := re.search(rb"\S[^\r\n]*", block):
            if not is_json(first[0].strip(), name):
                require_text(first[0], name)
            return first[0].strip(), chain((b"\n" * count for count in blanks), [block], blocks)
        blanks.append(len(block.splitlines()))
    return b"", blocks


def is_json(first: bytes, name: str) -> bool:
    return bool(re.match(rb"\{|\[\s*(\{|$)", first)) or _plain_name(name).endswith(_JSON_SUFFIXES)


def json_lines(first: bytes, blocks: Iterable[bytes], name: str, open_array: bool) -> Lines:
    spread_out = first in (b"{", b"[") or (first.startswith(b"[") and (open_array or not first.endswith(b"]")))
    if not spread_out:
        lines = numbered_lines(blocks)
        return back_to_back(lines) if _has_several(first) else lines
    numbers, values = json_values(blocks, name, open_array)
    return ((numbers[n : n + _AT_ONCE], values[n : n + _AT_ONCE]) for n in range(0, len(values), _AT_ONCE))


def _has_several(line: bytes) -> bool:
    return bool(re.search(rb"\}[\s,]*\{", line)) and len(list(islice(line_values(line), 2))) > 1


def _plain_name(name: str) -> str:
    """Returns the name without what compression and logrotate have added to it."""
    return re.sub(r"(\.(gz|gzip|zst|zstd|bz2|xz|lz4|\d+)|-\d{8,})+$", "", name.lower())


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
