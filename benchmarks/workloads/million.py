"""Million: the fleet's plan and number of records, with a million keys.

A tenth of the records are of 10,000 busy keys, whose windows fill and fire. The others are spread evenly over the other
keys, in random order, so that most of the state changes between one commit and the next.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import pyarrow as pa

from benchmarks.bench import Bench
from benchmarks.contenders import flink, tocsin
from benchmarks.data.cache import cached
from benchmarks.data.messages import as_json
from benchmarks.data.readings import generate
from benchmarks.model import Entry, Firing, Input
from benchmarks.workloads import fleet


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    topic = bench.kafka.shared("million", lambda: as_json(_readings(bench.records)))
    given = Input(topic, bench.records, firings(bench.records))
    yield [*tocsin.one_and_two_workers(bench.kafka, fleet.PLAN, given), flink.entry(bench, "Fleet", given)]


@lru_cache(1)
def _readings(records: int) -> pa.Table:
    keys, busy_records = records // 6, records // 10
    busy = max(1, keys // 100)
    numbers = np.concatenate([np.arange(busy_records) % busy, busy + np.arange(records - busy_records) % (keys - busy)])
    return generate(np.random.default_rng(1).permutation(numbers), firings_per_record=0.003)


@cached
def firings(records: int) -> list[Firing]:
    return fleet.expected_firings(_readings(records))
