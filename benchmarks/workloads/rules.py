"""Rules: a million of the fleet's records, and 100 rules with hysteresis over three windows that they share.

Each window has a ladder of thresholds, of which the data reaches only the lowest, as most rules are quiet most of the
time. Every rule is still judged at every record.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from benchmarks.contenders import tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, Input
from benchmarks.workloads import fleet
from benchmarks.workloads.fleet_data import Reading, readings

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
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    records = fleet.share(records, 3)
    given = Input(fleet.topic(kafka, records), records, fleet.some(expected_firings(readings(records))))
    yield [tocsin.entry(kafka, PLAN, given, read=_firings)]


def expected_firings(data: Iterable[Reading]) -> list[Firing]:
    """A device at a time, and a rule at a time. A firing's key is its device and its rule."""
    devices = defaultdict(list)
    for reading in data:
        devices[reading.device].append(reading)
    firings = []
    for device, own in devices.items():
        temps, rpms = [reading.temp for reading in own], [reading.rpm for reading in own]
        windows = {
            "smooth": {n: sum(temps[n - 19 : n + 1]) / 20 for n in range(19, len(own))},
            "peak": {n: max(temps[n - 9 : n + 1]) for n in range(9, len(own))},
            "speed": {n: sum(rpms[n - 39 : n + 1]) / 40 for n in range(39, len(own))},
        }
        for window, values in windows.items():
            (low, highs), highest = LADDERS[window], max(values.values(), default=0)
            for n, high in enumerate(highs):
                if highest > high:
                    firings += _episodes(f"{device}/{window}_{n}", values, high, low)
    return firings


def _episodes(key: str, values: dict[int, float], high: float, low: float) -> Iterator[Firing]:
    is_open = False
    for index, value in values.items():
        if value < low if is_open else value > high:
            is_open = not is_open
            yield Firing(key, index, "firing" if is_open else "resolved")


def _firings(app: tocsin.App) -> list[Firing]:
    return [Firing(f"{each['key']['device']}/{each['rule']}", each["index"], each["status"]) for each in app.listing()]
