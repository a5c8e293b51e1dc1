"""Flows: a shuffle, and a sum and a count for each pair of addresses and minute, written to a topic.

A million flow records, keyed by their probe, span ten minutes. They are drawn from 100,000 pairs by Zipf's law. What
is checked, and shown as firings, is every group's totals. Tocsin writes each group once, as its minute closes. Kafka
Streams would drop a backlog's records as late if it closed windows, so it writes the changed groups at each commit,
as it does by default, and the last of each counts. It has its faster store, the one in memory, and is measured warm.
"""

import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from benchmarks.contenders import peers, tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, Input
from benchmarks.workloads import fleet
from benchmarks.workloads.fleet_data import FIRST_TS

STREAMS = peers.kafka_streams("Kafka Streams, in memory", "Flows", "memory")

PLAN = """\
DECLARE probe STRING KEY, ts TIMESTAMP, src STRING, dst STRING, bytes BIGINT STREAM flows TOPIC '{topic}' TIME ts
SELECT src, dst, SUM(bytes) AS bytes, COUNT(*) AS flows STREAM usage FROM flows
GROUP BY src, dst EVERY 1m INTO TOPIC '{app}.usage'
"""

_PAIRS, _PROBES, _MINUTES, _MINUTE = 100_000, 64, 10, 60_000
_CLOSING = "closing"


class Flow(NamedTuple):
    probe: str
    ts: int
    src: str
    dst: str
    size: int


@contextmanager
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    data = list(generate(fleet.share(records, 3)))
    # These take every partition's clock past the last minute. Their own stays open, and isn't checked.
    closing = [Flow(f"probe-{n}", FIRST_TS + 2 * _MINUTES * _MINUTE, _CLOSING, "", 0) for n in range(_PROBES)]
    topic = kafka.shared("flows", lambda: map(_message, data + closing))
    given = Input(topic, len(data) + len(closing), expected_groups(data))
    yield [tocsin.entry(kafka, PLAN, given, read=_flushed), STREAMS.entry(kafka, given, read=_last_updates)]


def generate(records: int) -> Iterator[Flow]:
    draw = random.Random(1)
    pairs = [(f"10.0.{n % 1000 // 250}.{n % 250}", f"192.0.2.{n // 1000}") for n in range(_PAIRS)]
    draw.shuffle(pairs)
    weights = list(accumulate(1 / rank for rank in range(1, _PAIRS + 1)))
    for n, pair in enumerate(draw.choices(pairs, cum_weights=weights, k=records)):
        ts = FIRST_TS + n * _MINUTES * _MINUTE // records
        yield Flow(f"probe-{int(draw.random() * _PROBES)}", ts, *pair, 40 + int(draw.random() * 100_000))


def expected_groups(data: Iterable[Flow]) -> list[Firing]:
    sizes, counts = Counter(), Counter()
    for flow in data:
        group = f"{flow.src}/{flow.dst}", flow.ts // _MINUTE
        sizes[group] += flow.size
        counts[group] += 1
    return [_group(*group, {"bytes": sizes[group], "flows": count}) for group, count in counts.items()]


def _group(pair: str, minute: int, totals: dict) -> Firing:
    return Firing(pair, minute, f"{totals['bytes']} bytes in {totals['flows']} flows")


def _message(flow: Flow) -> tuple[str, bytes]:
    return flow.probe, f'{{"ts":{flow.ts},"src":"{flow.src}","dst":"{flow.dst}","bytes":{flow.size}}}'.encode()


def _flushed(app: tocsin.App) -> list[Firing]:
    rows = (json.loads(value) for _, value in app.kafka.read(f"{app.name}.usage"))
    return [
        _group(f"{row['src']}/{row['dst']}", int(datetime.fromisoformat(row["window_start"]).timestamp()) // 60, row)
        for row in rows
        if row["src"] != _CLOSING
    ]


def _last_updates(output: Iterable[tuple[bytes, bytes]]) -> list[Firing]:
    rows = ((key.decode(), json.loads(value)) for key, value in output)
    last = {(pair, row["window_start"] // _MINUTE): row for pair, row in rows if not pair.startswith(_CLOSING)}
    return [_group(*group, row) for group, row in last.items()]
