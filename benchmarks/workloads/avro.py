"""Avro: the fleet's records and plan, in Confluent's framing, with the schema in a mock registry on loopback."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import fastavro

from benchmarks.contenders import tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Input
from benchmarks.workloads import fleet
from benchmarks.workloads.fleet_data import Reading, readings
from tests.support.registry import Registry

PLAN = fleet.PLAN.replace(" TIME ts", " FORMAT AVRO TIME ts")

SCHEMA = {
    "type": "record",
    "name": "Reading",
    "fields": [
        {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "temp", "type": "double"},
        {"name": "pressure", "type": "double"},
        {"name": "rpm", "type": "int"},
        {"name": "site", "type": "string"},
        {"name": "status", "type": "string"},
    ],
}

_FRAME = b"\0" + (1).to_bytes(4)  # The magic byte, and the id of the registry's only schema.


@contextmanager
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    records = fleet.share(records)
    topic = kafka.shared(f"avro-{records}", lambda: _messages(readings(records)))
    with Registry() as registry:
        registry.schemas.append({"schema": json.dumps(SCHEMA)})
        given = Input(topic, records, fleet.firings(records))
        yield [tocsin.entry(kafka, PLAN, given, TOCSIN_REGISTRY_URL=registry.url)]


def _messages(data: Iterable[Reading]) -> Iterator[tuple[str, bytes]]:
    schema = fastavro.parse_schema(SCHEMA)
    for reading in data:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, reading._asdict())
        yield reading.device, _FRAME + body.getvalue()
