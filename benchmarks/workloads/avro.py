"""Avro: the fleet's records and plan, in Confluent's framing, with the schema in a mock registry on loopback."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.cache import cached_file
from benchmarks.data.messages import as_avro, pairs
from benchmarks.data.readings import readings
from benchmarks.model import Entry, Input
from benchmarks.workloads import fleet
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


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, records = bench.kafka, bench.records
    topic = kafka.shared("avro", lambda: pairs(pq.read_table(messages(records))))
    with Registry() as registry:
        registry.schemas.append({"schema": json.dumps(SCHEMA)})
        given = Input(topic, records, fleet.firings(records))
        yield [tocsin.entry(kafka, PLAN, given, TOCSIN_REGISTRY_URL=registry.url)]


@cached_file
def messages(path: Path, records: int) -> None:
    data = readings(records)
    rows = (row for part in data.to_batches(100_000) for row in part.to_pylist())
    pq.write_table(pa.table({"key": data["device"], "value": list(as_avro(rows, SCHEMA))}), path)
