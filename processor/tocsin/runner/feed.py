"""Loads files into their streams' topics."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from tocsin.errors import RunError
from tocsin.files.inputs import open_input, read_rows
from tocsin.files.replay import bad_records
from tocsin.files.rows import Rows
from tocsin.kafka.clients import describe
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.keys import encode_key
from tocsin.language.sources import Source
from tocsin.plugin import Type
from tocsin.summary import Summary


def feed(cluster: Cluster, files: Mapping[Source, str], partitions: int, summary: Summary) -> None:
    """Messages are stamped now, since Kafka would soon delete any that were stamped long ago."""
    opened = {source: open_input(path) for source, path in files.items()}
    cluster.ensure({source.topic: (partitions, {}) for source in files if source.topic})
    producer = cluster.clients.producer(
        delivery_report_only_error=True, message_timeout_ms=60_000, queue_buffering_max_kbytes=65_536
    )
    errors: list[KafkaError] = []

    def note_error(error: KafkaError | None, _: Message) -> None:
        errors.extend([error] if error else [])

    began = time.monotonic()
    try:
        for source, path in files.items():
            for rows in read_rows(opened[source], path, source):
                summary.records += len(rows.lines)
                for n, key, value in _messages(rows, source):
                    while True:
                        try:
                            producer.produce(source.topic or "", value, key, on_delivery=note_error)
                            summary.counts["records fed"] += 1
                        except BufferError:
                            producer.poll(0.05)
                            continue
                        except KafkaException as error:
                            rows.decoded.refused[n] = describe(error)
                        break
                for record in bad_records(rows, path):
                    summary.bad_record(f"{path}:{record.line}", record.reason)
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


def _messages(rows: Rows, source: Source) -> Iterator[tuple[int, bytes | None, bytes]]:
    # As a JSON number, a third would arrive rounded.
    fields = [replace(f, type=Type.STRING) if f.type is Type.RATIONAL else f for f in source.fields]
    encode = source.format.encoder(fields)
    places = source.key_places
    ratios = [n for n, field in enumerate(source.fields) if field.type is Type.RATIONAL]
    columns = [[_spelt(v) for v in column] if n in ratios else column for n, column in enumerate(rows.decoded.columns)]
    for n, record in enumerate(zip(*columns, strict=True)):
        if n not in rows.decoded.refused:
            key = record[places[0]] if len(places) == 1 else tuple(record[place] for place in places)
            yield n, encode_key(source, key), rows.raw[n].strip() if rows.verbatim else encode(record)


def _spelt(ratio: Any) -> Any:
    return list(map(_spelt, ratio)) if isinstance(ratio, list) else ratio and f"{ratio[0]}/{ratio[1]}"
