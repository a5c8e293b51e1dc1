"""Loads files into their streams' topics, for `tocsin feed`."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message

from tocsin.columns import Keys, Numbers, taken
from tocsin.common.errors import RunError, UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.intake import Batch, keeps_its_number
from tocsin.files.inputs.parts.file_set import FileSet
from tocsin.files.inputs.parts.reading import PartReader
from tocsin.files.inputs.rows import Rows, Tombstone, bad_records
from tocsin.files.inputs.time_order import TimeOrder, needs_merging
from tocsin.files.inputs.tombstones import in_file_order, in_time_order
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.inputs.formats import Registry, encoder, key_encoder
from tocsin.kafka.topics.settings import FOREVER, TABLE, log_faults, table_faults
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import Source
from tocsin.plugin import DocumentFormat, Field, Type, show, to_json


def feed(
    cluster: Cluster, plan: Plan, files: Mapping[Source, FileSet], partitions: int, summary: Summary, registry: Registry
) -> None:
    """Writes each file to its source's topic, which is created if need be, and blocks until Kafka has it all.

    Messages are stamped now, since Kafka would soon delete any that were stamped long ago. An input of several parts is
    written in time order.
    """
    tombstones = {source: deque[Tombstone]() for source in files}
    readers = {source: PartReader(given, source, summary, tombstones[source]) for source, given in files.items()}
    cluster.ensure({s.topic: (partitions, _config(plan, s.topic)) for s in files if s.topic})
    log_faults(list(table_faults(cluster, plan)))
    limits = {"message_timeout_ms": 60_000, "queue_buffering_max_kbytes": 65_536}
    producer = cluster.clients.producer(delivery_report_only_error=True, **limits)
    errors: list[KafkaError] = []

    def note_error(error: KafkaError | None, _: Message) -> None:
        if error:
            errors.append(error)

    def produce(topic: str, batch: Batch) -> None:
        for n, (_, key, value, headers) in enumerate(batch.columns[0]):
            while True:
                try:
                    producer.produce(topic, value, key, on_delivery=note_error, headers=headers)
                    summary.counts["records fed"] += 1
                except BufferError:
                    producer.poll(0.05)
                    continue
                except KafkaException as error:
                    summary.bad_record(batch.positions.of(n) or topic, describe(error))
                break

    began = time.monotonic()
    try:
        for source, reader in readers.items():
            messages = _Messages(source, registry)
            batches = _batches(reader, source, messages, summary)
            with TimeOrder(None) as order:
                if needs_merging(files[source], source):
                    found = in_time_order(order.sort(batches), tombstones[source])
                else:
                    found = in_file_order(batches, tombstones[source])
                for each in found:
                    produce(source.topic or "", messages.of_tombstone(each) if isinstance(each, Tombstone) else each)
                    producer.poll(0)
                    if errors:
                        break
    finally:
        producer.flush()
        summary.counts["records fed"] -= len(errors)
        summary.seconds = time.monotonic() - began
    if errors:
        raise RunError(f"{len(errors):,} records were not written: {errors[0].str()}")
    summary.require_a_good_record()


def _batches(reader: PartReader, source: Source, messages: "_Messages", summary: Summary) -> Iterator[Batch]:
    """Yields batches whose one column is the messages. A message with no time gets that of the one before it."""
    last = 0
    for part, rows in reader:
        summary.records += len(rows.lines)
        made = list(messages.of(rows))
        for record in bad_records(rows, part):
            summary.bad_record(f"{part}:{record.line}", record.reason)
        if made:
            kept = np.array([message[0] for message in made])
            own = rows.times if source.time_field is None else rows.decoded.columns[source.time_field]
            filled = [last := last if each is None else each for each in (taken(own, kept) if own else [0] * len(made))]
            times = Numbers(np.array(filled, np.int64))
            yield Batch(Keys.of_fields([], len(made)), times, times, [made], (), reader.positions(rows).taken(kept))


def _config(plan: Plan, topic: str) -> dict[str, str]:
    """Returns the settings for a new topic.

    A table needs each key's last row for good, but compaction would take records from a stream of the same topic.
    """
    if all(table.topic != topic for table in plan.tables.values()):
        return {}
    return FOREVER if any(source.topic == topic for source in plan.sources) else TABLE


class _Messages:
    """Turns one source's rows into messages."""

    def __init__(self, source: Source, registry: Registry) -> None:
        self._source = source
        self._registry = registry
        self._key_places = source.key_places
        self._headers = {d.header: (n, d.field) for n, d in enumerate(source.declared) if d.header}
        # A key's PATH need not be a place in the value.
        in_value = [(n, d) for n, d in enumerate(source.declared) if not (d.header or d.metadata)]
        self._places = [n for n, d in in_value if not (n in self._key_places and d.field.path)]
        self._encode_key = key_encoder(source, source.topic or "", source.format, registry)

    @cached_property
    def _encode(self) -> Callable[[Sequence[Any]], bytes]:
        return self._encoder()

    @cached_property
    def _encode_delete(self) -> Callable[[Sequence[Any]], bytes]:
        """Written afresh, a delete needs the mark that Debezium gives a flattened row, or it would pass for a row."""
        for at, field in enumerate(self._source.declared[n].field for n in self._places):
            if field.location.steps == ("__deleted",):
                mark = "true" if field.type is Type.STRING else True
                return lambda values: self._encode([*values[:at], mark, *values[at + 1 :]])
        if isinstance(self._source.format.value.format, DocumentFormat):
            with suppress(UsageError):  # A schema may have no room for the mark. The tombstone still follows.
                encode = self._encoder(Field("__deleted", Type.STRING))
                return lambda values: encode([*values, "true"])
        return self._encode

    def _encoder(self, *more: Field) -> Callable[[Sequence[Any]], bytes]:
        source = self._source
        if source.explode:
            raise UsageError(f"{source.name} has EXPLODE, so it can only be fed whole messages, as JSON Lines")
        fields = [source.declared[n].field for n in self._places]
        # As a JSON number, a third would arrive rounded.
        as_text = {Type.RATIONAL: Type.STRING, Type.RATIONAL_LIST: Type.STRING_LIST}
        fields = [replace(f, type=as_text.get(f.type, f.type)) for f in fields]
        return encoder(source.format.value, [*fields, *more], source.topic or "", self._registry)

    def of_tombstone(self, tombstone: Tombstone) -> Batch:
        times = [tombstone.time]
        return Batch([()], times, times, [[(0, self._encode_key(tombstone.key), None, [])]])

    def of(self, rows: Rows) -> Iterator[tuple[int, bytes | None, bytes | None, Any]]:
        """Yields each row's position, key, value and headers. A row that can't be encoded is added to the refused rows.

        A signal's bad row is sent all the same, as it is written or else as NULLs, so that it keeps its number.
        """
        refused, origins, places = rows.decoded.refused, rows.decoded.origins, self._key_places
        fields = zip(self._source.fields, rows.decoded.columns, strict=True)
        columns = [list(map(_spelt, column)) if f.type.item is Type.RATIONAL else column for f, column in fields]
        sent = None
        for n, record in enumerate(zip(*columns, strict=True)):
            if origins and origins[n] == sent:
                continue
            if n in refused:
                if not keeps_its_number(self._source, rows.decoded, n):
                    continue
                record = tuple(record[at] if at in places else f.null for at, f in enumerate(self._source.fields))
            sent = origins[n] if origins else None
            key = record[places[0]] if len(places) == 1 else tuple(record[place] for place in places)
            headers = [(name, _header(f, record[at])) for name, (at, f) in self._headers.items()]
            try:
                # A message that is stamped now would no longer tell its year, or its pass of a repeated hour.
                verbatim = rows.verbatim and (n not in rows.settled or self._source.explode is not None)
                is_gone = n in rows.decoded.deletes and not verbatim and bool(places)
                if not (is_gone and self._source.is_table):
                    if verbatim:
                        value = rows.raw[n].strip() if self._source.format.value.format.is_text else rows.raw[n]
                    else:
                        value = (self._encode_delete if is_gone else self._encode)([record[at] for at in self._places])
                    yield n, self._encode_key(key), value, [pair for pair in headers if pair[1] is not None]
                if is_gone:  # Debezium also follows a delete with a tombstone.
                    yield n, self._encode_key(key), None, []
            except ValueError as error:
                refused[n] = "it can't be written in its format" if self._source.has_secrets else str(error)


def _header(field: Field, value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return show(to_json([field], [value])[field.name])


def _spelt(ratio: Any) -> Any:
    """Returns a rational, or an array of them, as text such as "1/3"."""
    return list(map(_spelt, ratio)) if isinstance(ratio, list) else ratio and f"{ratio[0]}/{ratio[1]}"
