"""Hot key: two million records of one device, each of which sets a variable from its own last value.

No two records can be judged at once, since each needs the result of the one before.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import numpy as np
import pyarrow as pa

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.cache import cached
from benchmarks.data.messages import as_json
from benchmarks.data.readings import generate
from benchmarks.data.reference import ByKey
from benchmarks.model import Entry, Firing, Input

PLAN = """\
VAR LEVEL = 70.0
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC '{topic}' TIME ts
RULE follow ON readings WHEN temp > 0 DO SET ?LEVEL = 0.9 * ?LEVEL + 0.1 * temp
RULE hot ON readings WHEN ?LEVEL > 90 UNTIL ?LEVEL < 80 DO ALERT 'log'
"""


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    records = bench.share(3)
    given = Input(bench.kafka.shared("hot-key", lambda: as_json(_readings(records))), records, firings(records))
    versions = tocsin.with_baseline(bench)
    yield [tocsin.entry(bench.kafka, PLAN, given, name, command=command) for name, command in versions.items()]


def _readings(records: int) -> pa.Table:
    return generate(np.zeros(records, int))


@cached
def firings(records: int) -> list[Firing]:
    own = ByKey(_readings(records), "device")
    levels = accumulate(own["temp"].tolist(), lambda level, temp: 0.9 * level + 0.1 * temp, initial=70.0)
    before = np.fromiter(levels, float, records)
    return own.firings(before > 90, before < 80)
