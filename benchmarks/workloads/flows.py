"""Flows: a shuffle, and a sum and a count for each pair of addresses and minute, written to a topic.

Six million flow records, keyed by their probe, span ten minutes. They are drawn from 100,000 pairs by Zipf's law. What
is checked, and shown as firings, is every group's totals. Tocsin and Flink write each group once, as its minute closes.

Kafka Streams would drop a backlog's records as late if it closed windows, so it writes the changed groups at each
commit, as it does by default, and the last of each counts. It has its faster store, the one in memory, is measured
warm, and gets a sixth as many minutes.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import duckdb

from benchmarks.bench import Bench
from benchmarks.contenders import flink, peers, tocsin
from benchmarks.data.cache import cached
from benchmarks.data.flows import CLOSING, flows
from benchmarks.data.messages import as_json
from benchmarks.data.reference import MINUTE
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, Input

STREAMS = peers.kafka_streams("Kafka Streams, in memory", "Flows", "memory")

PLAN = """\
DECLARE probe STRING KEY, ts TIMESTAMP, src STRING, dst STRING, bytes BIGINT STREAM flows TOPIC '{topic}' TIME ts
SELECT src, dst, SUM(bytes) AS bytes, COUNT(*) AS flows STREAM usage FROM flows
GROUP BY src, dst EVERY 1m INTO TOPIC '{app}.usage'
"""


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka = bench.kafka
    whole, fewer = (Input(topic(kafka, n), n, groups(n, "flows", "COUNT(*)")) for n in map(bench.share, (1, 6)))
    yield [
        *tocsin.one_and_two_workers(kafka, PLAN, whole, lambda app: flushed(app, "flows")),
        flink.entry(bench, "Flows", whole, _updates),
        STREAMS.entry(kafka, fewer, read=_last_updates),
    ]


def topic(kafka: Kafka, records: int) -> str:
    return kafka.shared(f"flows-{records}", lambda: as_json(flows(records)))


@cached
def groups(records: int, counted: str, aggregate: str) -> list[Firing]:
    """Each has its bytes, and one more total."""
    totals = duckdb.from_arrow(flows(records)).query(
        "flows",
        f"SELECT src || '/' || dst, ts // {MINUTE} * {MINUTE}, SUM(bytes), {aggregate} FROM flows "
        f"WHERE src != '{CLOSING}' GROUP BY ALL",
    )
    return [
        _group(pair, start, {"bytes": size, counted: count}, counted) for pair, start, size, count in totals.fetchall()
    ]


def flushed(app: tocsin.App, counted: str) -> list[Firing]:
    rows = (json.loads(value) for _, value in app.kafka.read(f"{app.name}.usage"))
    return [
        _group(f"{row['src']}/{row['dst']}", tocsin.milliseconds(row["window_start"]), row, counted) for row in rows
    ]


def _group(pair: str, start: int, totals: dict, counted: str = "flows") -> Firing:
    return Firing(pair, start, f"{totals['bytes']} bytes, {totals[counted]} {counted}")


def _updates(output: Iterable[tuple[bytes, bytes]]) -> list[Firing]:
    rows = ((key.decode(), json.loads(value)) for key, value in output)
    return [_group(pair, row["window_start"], row) for pair, row in rows if not pair.startswith(CLOSING)]


def _last_updates(output: Iterable[tuple[bytes, bytes]]) -> list[Firing]:
    return list({(group.key, group.number): group for group in _updates(output)}.values())
