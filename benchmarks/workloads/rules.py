"""Rules: the fleet's records, and 100 rules with hysteresis over three windows that they share.

Each window has a ladder of thresholds, of which the data reaches only the lowest, as most rules are quiet most of the
time.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.cache import cached
from benchmarks.data.readings import readings
from benchmarks.data.reference import ByKey
from benchmarks.model import Entry, Firing, Input
from benchmarks.workloads import fleet

# For each window: where its rules resolve, and where each opens. No value comes within rounding of a threshold.
LADDERS = {
    "smooth": (80.0001, [90.0001 + 5 * n for n in range(34)]),
    "peak": (100.0001, [194.0001 + 5 * n for n in range(33)]),
    "speed": (1500.0001, [1530.0001 + 5 * n for n in range(33)]),
}

PLAN = """\
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE, rpm DOUBLE STREAM readings TOPIC '{topic}' TIME ts
SELECT AVG(temp : 20) AS smooth, MAX(temp : 10) AS peak, AVG(rpm : 40) AS speed STREAM status FROM readings
""" + "".join(
    f"RULE {window}_{n} ON status WHEN {window} > {high} UNTIL {window} < {low} DO ALERT 'log'\n"
    for window, (low, highs) in LADDERS.items()
    for n, high in enumerate(highs)
)


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    given = Input(fleet.topic(bench.kafka, bench.records), bench.records, firings(bench.records))
    yield [tocsin.entry(bench.kafka, PLAN, given, read=lambda app: list(map(tocsin.firing_of_rule, app.listing())))]


@cached
def firings(records: int) -> list[Firing]:
    own = ByKey(readings(records), "device")
    windows = {
        "smooth": own.once_full(20, own.mean(own.hundredths("temp"), own.last(20)) / 100),
        "peak": own.once_full(10, own.max(own["temp"], own.last(10))),
        "speed": own.once_full(40, own.mean(own["rpm"], own.last(40))),
    }
    found = []
    for window, values in windows.items():
        (low, highs), highest = LADDERS[window], np.nanmax(values, initial=0)
        for n, high in enumerate(highs):
            if highest > high:
                found += own.firings(values > high, values < low, f"{window}_{n}")
    return found
