"""Protobuf: the fleet's records and plan, in Confluent's framing, with the schema in a mock registry on loopback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.cache import cached_file
from benchmarks.data.messages import as_protobuf, pairs
from benchmarks.data.readings import readings
from benchmarks.model import Entry, Input
from benchmarks.workloads import fleet
from tests.support.registry import Registry

PLAN = fleet.PLAN.replace(" TIME ts", " FORMAT PROTOBUF TIME ts")

SCHEMA = """syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Reading {
  google.protobuf.Timestamp ts = 1;
  double temp = 2;
  double pressure = 3;
  int32 rpm = 4;
  string site = 5;
  string status = 6;
}
"""


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, records = bench.kafka, bench.records
    topic = kafka.shared("protobuf", lambda: pairs(pq.read_table(messages(records))))
    with Registry() as registry:
        registry.schemas.append({"schema": SCHEMA, "schemaType": "PROTOBUF"})
        given = Input(topic, records, fleet.firings(records))
        yield [tocsin.entry(kafka, PLAN, given, TOCSIN_REGISTRY_URL=registry.url)]


@cached_file
def messages(path: Path, records: int) -> None:
    data = readings(records)
    rows = (row for part in data.drop_columns("device").to_batches(100_000) for row in part.to_pylist())
    pq.write_table(pa.table({"key": data["device"], "value": list(as_protobuf(rows, SCHEMA, "Reading", 1))}), path)
