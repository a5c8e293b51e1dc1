"""Fleet: a 20-record average for each device, and one rule with hysteresis.

Six million lz4-compressed JSON records of 10,000 keys wait on 4 partitions, and about one in a thousand fires. Each
contender commits once a second. Quix Streams and Bytewax get a twentieth of the records, and Faust a tenth of that.
Kafka Streams is measured warm: its JVM first runs the same topology as another app, on 750,000 records.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from benchmarks.bench import Bench
from benchmarks.contenders import bare, flink, peers, tocsin
from benchmarks.data.cache import cached
from benchmarks.data.messages import as_json
from benchmarks.data.readings import WINDOW, readings
from benchmarks.data.reference import ByKey
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, Input

PLAN = """\
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC '{topic}' TIME ts
SELECT temp, AVG(temp : 20) AS smooth STREAM status FROM readings
RULE hot ON status WHEN smooth > 90 UNTIL smooth < 80 DO ALERT 'log'
"""


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka = bench.kafka
    whole, fewer, fewest = (Input(topic(kafka, n), n, firings(n)) for n in map(bench.share, (1, 20, 200)))
    yield [
        bare.entry(kafka, whole),
        *tocsin.one_and_two_workers(kafka, PLAN, whole),
        flink.entry(bench, "Fleet", whole),
        peers.STREAMS_ROCKSDB.entry(kafka, whole),
        peers.STREAMS_IN_MEMORY.entry(kafka, whole),
        peers.BYTEWAX.entry(kafka, fewer),
        peers.QUIX.entry(kafka, fewer),
        peers.FAUST.entry(kafka, fewest),
    ]


def topic(kafka: Kafka, records: int) -> str:
    return kafka.shared(f"fleet-{records}", lambda: as_json(readings(records)))


@cached
def firings(records: int) -> list[Firing]:
    return expected_firings(readings(records))


def expected_firings(data: pa.Table) -> list[Firing]:
    own, smooth = averages(data)
    return own.firings(smooth > 90, smooth < 80)


def averages(data: pa.Table) -> tuple[ByKey, np.ndarray]:
    own = ByKey(data, "device")
    return own, own.once_full(WINDOW, own.mean(own.hundredths("temp"), own.last(WINDOW))) / 100
