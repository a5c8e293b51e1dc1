"""Fleet: a 20-record average for each device, and one rule with hysteresis.

Three million lz4-compressed JSON records of 10,000 keys wait on 4 partitions, and about one in a thousand fires.
Each contender has one worker and commits once a second. Quix Streams and Bytewax get a tenth of the records, and Faust
a hundredth. Kafka Streams is measured warm: its JVM first runs the same topology as another app, on 750,000 records.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from benchmarks.contenders import bare, peers, tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, Input, RunError
from benchmarks.workloads.fleet_data import Reading, messages, readings

RECORDS = 3_000_000

_FEWEST = 10_000  # Enough for some firings.

PLAN = """\
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC '{topic}' TIME ts
SELECT temp, AVG(temp : 20) AS smooth STREAM status FROM readings
RULE hot ON status WHEN smooth > 90 UNTIL smooth < 80 DO ALERT 'log'
"""


@contextmanager
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    whole, tenth, hundredth = (loaded(kafka, share(records, parts)) for parts in (1, 10, 100))
    yield [
        bare.entry(kafka, whole),
        tocsin.entry(kafka, PLAN, whole),
        peers.STREAMS_ROCKSDB.entry(kafka, whole),
        peers.STREAMS_IN_MEMORY.entry(kafka, whole),
        peers.BYTEWAX.entry(kafka, tenth),
        peers.QUIX.entry(kafka, tenth),
        peers.FAUST.entry(kafka, hundredth),
    ]


def share(records: int | None, parts: int = 1) -> int:
    """Of --records, or else of the fleet's own number."""
    whole = records or RECORDS
    return max(whole // parts, min(whole, _FEWEST))


def topic(kafka: Kafka, records: int) -> str:
    return kafka.shared(f"fleet-{records}", lambda: messages(readings(records)))


def loaded(kafka: Kafka, records: int) -> Input:
    return Input(topic(kafka, records), records, firings(records))


@cache
def firings(records: int) -> list[Firing]:
    return some(expected_firings(readings(records)))


def some(expected: list[Firing]) -> list[Firing]:
    if not expected:
        raise RunError("Nothing fires in so few records, so nothing can be checked. Raise --records.")
    return expected


def expected_firings(data: Iterable[Reading]) -> list[Firing]:
    """The plan in the plainest Python. It shares no code with any contender."""
    history: defaultdict[str, list[float]] = defaultdict(list)
    hot: set[str] = set()
    firings = []
    for reading in data:
        device, temps = reading.device, history[reading.device]
        temps.append(reading.temp)
        if len(temps) < 20:
            continue
        smooth = math.fsum(temps[-20:]) / 20
        if device not in hot and smooth > 90:
            hot.add(device)
            firings.append(Firing(device, len(temps) - 1, "firing"))
        elif device in hot and smooth < 80:
            hot.remove(device)
            firings.append(Firing(device, len(temps) - 1, "resolved"))
    return firings
