"""Reads some records of a topic or a file that no plan has declared yet."""

import csv
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from io import BufferedReader
from itertools import chain, islice
from typing import Any

from confluent_kafka import Message

from tocsin.common.errors import RunError, UsageError
from tocsin.files.dumps import container
from tocsin.files.inputs import kinds, opening
from tocsin.files.inputs.arrow_files import columnar_documents
from tocsin.files.inputs.csv_rows import DELIMITERS
from tocsin.files.inputs.documents import document_blocks
from tocsin.files.inputs.kcat_envelopes import are_envelopes, message_of
from tocsin.files.inputs.spellings import Ambiguous, Spellings
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.client.message_columns import KEY_SCHEMA_ID, VALUE_SCHEMA_ID, Messages
from tocsin.kafka.client.reading import read_to
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.inputs.schema_ids import framed
from tocsin.language.catalog import Catalog
from tocsin.plugin import TIME_MAX, Capture, DocumentFormat, Field, Retry, Type, Use, did_you_mean, to_datetime, to_json
from tocsin.plugin._time import LOCAL
from tocsin.starter.message_keys import encoded_keys

_SIZE = 500
_PATIENCE_SECONDS = 15


@dataclass(frozen=True)
class Sample:
    """Holds a few hundred records as documents, and says where they came from."""

    name: str
    documents: Sequence[Any]
    origin: tuple[str, str]
    """The word TOPIC or FILE, and the topic's name or the file's path."""
    has_types: bool = False
    """Whether the format has types of its own. If not, 20 may be a float, and a time may be text."""
    format: str | None = None
    keys: Sequence[Any] | None = None
    """Each document's message key, as text, a document or None. Of files, only a saved topic has keys."""
    key_format: str | None = None
    whole_key: Type = Type.BIGINT
    """The type for a key that is a whole number. It decides how many bytes KEY FORMAT BINARY writes."""


def of_topic(cluster: Cluster, name: str, catalog: Catalog, registry: Registry) -> Sample:
    """Samples a topic's latest messages, in the first format that can read them. Raises `UsageError` if none can."""
    messages = _latest(cluster, name)
    formats = [f for f in catalog.formats.values() if isinstance(f, DocumentFormat)]
    formats.sort(key=lambda format: (format.name != "JSON", not format.is_text))
    text, reasons = formats[0], dict[str, str]()

    def prepared(candidate: DocumentFormat, part: Messages, is_key: bool) -> tuple[DocumentFormat, list[bytes]]:
        format = candidate.open(Use(name, is_key, registry=registry, is_sample=True))
        assert isinstance(format, DocumentFormat)
        payloads, header = (part.keys, KEY_SCHEMA_ID) if is_key else (part.values, VALUE_SCHEMA_ID)
        found = (framed(payloads, part.headers, header) if format.is_framed else payloads).tolist()
        _prepare(format, found)
        return format, found

    def read_keys(candidate: DocumentFormat, part: Messages) -> list[Any]:
        format, keys = prepared(candidate, part, is_key=True)
        return list(map(format.document, keys))

    for candidate in (format for format in formats if not format.only_keys):
        try:
            documents = _documents(*prepared(candidate, messages, is_key=False))
        except ValueError as error:
            reasons.setdefault(str(error), f"as {candidate.name}, {error}")
            continue
        good = Messages.of([messages[n] for n in documents])
        plain = None, [_key(key, text) for key in good.keys]
        key_clause, keys = encoded_keys(good, candidate, formats, read_keys) or plain
        clause = None if candidate is text else candidate.name
        whole_key = Type.INTEGER if key_clause == "BINARY" and len(good.keys[0]) == 4 else Type.BIGINT
        found, has_types = list(documents.values()), not candidate.is_text
        return Sample(name, found, ("TOPIC", name), has_types, clause, keys, key_clause, whole_key)
    raise UsageError(f"can't read the messages of {name}: {'; '.join(reasons.values())}")


def _latest(cluster: Cluster, name: str) -> Messages:
    """Returns the last messages of each partition that have a value."""
    if (topic := with_retries(lambda: cluster.topics([name])).get(name)) is None:
        hint = did_you_mean(name, with_retries(cluster.topic_names))
        raise UsageError(f"there is no topic {name}" + (f": {hint}" if hint else ""))
    firsts, ends = with_retries(lambda: (cluster.starts(topic.tps), cluster.readable_ends(topic.tps)))
    each = max(10, _SIZE // topic.partitions)
    starts = {tp: max(first, ends[tp] - each) for tp, first in firsts.items()}
    found: list[Message] = []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with closing(cluster.clients.reader("tocsin-init")) as consumer:
        for messages in read_to(consumer, starts, ends):
            found += [message for message in messages if message.value()]
            if len(found) >= _SIZE or time.monotonic() > deadline:
                break
    if not found:
        raise UsageError(f"{name} has no messages to learn from yet: send some, or give --input FILE")
    return Messages.of(found)


def _prepare(format: DocumentFormat, payloads: Sequence[bytes]) -> None:
    """Has the format fetch what it needs, such as schemas. It retries for a while, and then raises `RunError`."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return format.prepare(payloads)
        except Retry as retry:
            if time.monotonic() > deadline:
                raise RunError(str(retry)) from None
            time.sleep(0.1)


def _documents(format: DocumentFormat, payloads: Sequence[bytes]) -> dict[int, Any]:
    """Returns the readable payloads as documents, by position. Raises `ValueError` if under half are readable."""
    documents, errors = {}, []
    for n, payload in enumerate(payloads):
        try:
            documents[n] = format.document(payload)
        except ValueError as error:
            errors.append(error)
    if len(errors) > len(documents):
        raise errors[0]
    return documents


def _key(key: bytes | None, text: DocumentFormat) -> Any:
    """Returns a message key as a document or as text, or None if it is neither."""
    with suppress(ValueError):
        if key:
            return text.document(key) if key.startswith((b"{", b"\0")) else key.decode()
    return None


def of_opened(file: BufferedReader, path: str, name: str, origin: tuple[str, str], catalog: Catalog) -> Sample:
    """Samples the first records of one file, and closes it."""
    format = next(f for f in catalog.formats.values() if f.is_text and isinstance(f, DocumentFormat))
    with kinds.unpacked(file, path) as content:
        if content.kind == kinds.AVRO:
            found = container.read_container(content.file, path)
            if isinstance(found, Capture):
                return Sample(name, [to_json(found.fields, record[2:]) for record in found.records], origin)
            return Sample(name, _first(found, path), origin, has_types=True)
        if content.kind != kinds.TEXT:
            return Sample(name, _first(columnar_documents(content, path), path), origin, has_types=True)
        first, blocks = opening.first_line(content.file, path)
        try:
            if not opening.is_json(first, path):
                lines = (line for block in blocks for line in block.splitlines(keepends=True))
                return Sample(name, _csv_documents(list(islice(lines, _SIZE))), origin)
            payloads = chain.from_iterable(block for _, block in opening.json_lines(first, blocks, path, True))
            if not are_envelopes(sampled := list(islice(payloads, _SIZE))):
                return Sample(name, list(_documents(format, sampled).values()), origin)
            messages = [(key, value) for key, value in map(message_of, sampled) if value]
            documents = _documents(format, [value for _, value in messages])
            keys = [_key(messages[n][0], format) for n in documents]
            return Sample(name, list(documents.values()), origin, keys=keys)
        except (ValueError, csv.Error) as error:
            reason = "save it as UTF-8" if isinstance(error, UnicodeError) else error
            raise UsageError(f"can't read {path}: {reason}") from None


def _first(documents: Iterable[Any], path: str) -> list[Any]:
    return next(document_blocks(iter(documents), path), [])[:_SIZE]


def _csv_documents(lines: Sequence[bytes]) -> list[dict[str, Any]]:
    """Returns the rows of a CSV file as documents, split at the delimiter that gives the best table."""
    texts = [line.decode() for line in lines]
    tables = (csv.reader(texts, delimiter=delimiter, skipinitialspace=True) for delimiter in DELIMITERS)
    header, rows = max(map(_headed, tables), key=lambda table: (len(table[0]) > 1, len(table[1]), len(table[0])))
    spellings = Spellings()
    columns = [[row[n] for row in rows] for n in range(len(header))]
    for name, cells in zip(header, columns, strict=True):
        spellings.learn(cells, Field(name, Type.DOUBLE))
        spellings.learn(cells, Field(name, Type.TIMESTAMP))
    values = (_typed(name, cells, spellings) for name, cells in zip(header, columns, strict=True))
    return [dict(zip(header, row, strict=True)) for row in zip(*values, strict=True)]


def _headed(table: Iterable[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Returns the header, which is the first row of words that is as wide as most, and the later rows of that width."""
    rows = [[cell.strip() for cell in row] for row in table if any(map(str.strip, row))]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    rows = [row for row in rows if len(row) == width]
    for n, row in enumerate(rows):
        words = [cell for cell in row if cell]
        if 2 * len(words) > width and not any(cell[0].isdigit() and cell[-1].isdigit() for cell in words):
            return row, [below for below in rows[n + 1 :] if below != row]
    return [], []


def _as_written(time: int) -> datetime:
    """Returns a time as a datetime, which is naive if its cell had no offset."""
    return to_datetime(time) if time <= TIME_MAX else to_datetime(time - LOCAL).replace(tzinfo=None)


def _typed(name: str, cells: Sequence[str], spellings: Spellings) -> list[Any]:
    """Returns a column's cells in the first type that fits all. Plain digits stay text, since they may be a code."""
    texts = [cell or None for cell in cells]
    if all(cell.isdigit() for cell in cells if cell):
        return texts
    for type in (Type.DOUBLE, Type.TIMESTAMP, Type.BOOLEAN):
        try:
            values = [spellings.read(cell, Field(name, type, zone="UTC")) for cell in cells]
        except ValueError:
            continue
        except Ambiguous as error:
            raise ValueError(str(error)) from None
        return [_as_written(v) if type is Type.TIMESTAMP and v is not None else v for v in values]
    return texts
