"""Shuffle: the latency workload through a shuffle of 256 partitions, and then the same worker with no input.

The 100 devices keep about a third of the input's partitions busy, and the others stay idle. The first half of the
time isn't counted, since the first writes to so many partitions are slow. Reads /proc, so it needs Linux.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.model import Entry
from benchmarks.workloads import idle, latency

# The new key has the old one's values, so the firings are the same, but the plan can't know that.
PLAN = """\
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC '{topic}' TIME ts
SELECT lower(device) AS unit, temp, AVG(temp : 20) AS smooth STREAM status FROM readings PARTITION BY unit
RULE hot ON status WHEN smooth > 90 UNTIL smooth < 80 DO ALERT 'hook'
"""

_PARTITIONS = 256


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    traffic = latency.Traffic(bench, uncounted_share=0.5)
    run = partial(latency.to_webhook, bench.kafka, traffic, PLAN, _PARTITIONS, idle.watch)
    yield [Entry(tocsin.NAME, tocsin.version(), run, len(traffic.messages), traffic.firings)]
