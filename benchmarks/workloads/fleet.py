"""Fleet: a 20-record average for each device, and one rule with hysteresis."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from benchmarks.contenders import bare, quix, tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, RunError
from benchmarks.workloads.fleet_data import Reading, as_json, key_count, readings

RECORDS = 3_000_000
PARTITIONS = 4

PLAN = """\
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC '{topic}' TIME ts
SELECT temp, AVG(temp : 20) AS smooth STREAM status FROM readings
RULE hot ON status WHEN smooth > 90 UNTIL smooth < 80 DO ALERT 'log'
"""


@contextmanager
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    records = records or RECORDS
    tenth = records // 10
    with kafka.fresh_name() as name:
        full_topic, tenth_topic = f"{name}.fleet", f"{name}.fleet-tenth"
        tenth_firings = _load(kafka, tenth_topic, tenth)
        full_firings = _load(kafka, full_topic, records)
        yield [
            bare.entry(kafka, full_topic, records),
            tocsin.entry(kafka, PLAN.format(topic=full_topic), records, full_firings),
            quix.entry(kafka, "quix_fleet.py", tenth_topic, tenth, tenth_firings),
        ]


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


def _load(kafka: Kafka, topic: str, records: int) -> list[Firing]:
    print(f"loading {records:,} records of {key_count(records):,} keys", file=sys.stderr)
    firings = expected_firings(readings(records))
    if not firings:
        raise RunError(f"Nothing fires in {records:,} records, so nothing can be checked. Raise --records.")
    kafka.create(topic, PARTITIONS)
    kafka.load(topic, ((reading.device, as_json(reading)) for reading in readings(records)))
    return firings
