"""Evidence: the fleet's records, with a five-minute average, `FOR 1m`, and a dump of 90 records for each alert.

It runs again with a window ten times as wide. A wider average moves less, so its thresholds are lower, such
that the two write about as many dumps. The time ends with the last commit, which has the dumps in it.
The files in the store are counted too.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from benchmarks.contenders import tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry, Firing, Input, RunError
from benchmarks.workloads import fleet
from benchmarks.workloads.fleet_data import Reading, readings

WIDE = "Tocsin, 50 minutes"

PLAN = """\
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC '{{topic}}' TIME ts
SELECT temp, AVG(temp : {minutes}m) AS smooth STREAM status FROM readings
RULE hot ON status WHEN smooth > {high} FOR 1m UNTIL smooth < {low} DO ALERT 'log', DUMP -60 TO 30
"""

_MINUTE = 60_000
_DUMPED_AFTER = 30


@contextmanager
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    records = fleet.share(records)
    # No average of a few hundred readings comes within rounding of these thresholds.
    yield [
        _entry(kafka, records, tocsin.NAME, minutes=5, high=80.000001, low=75.000001),
        _entry(kafka, records, WIDE, minutes=50, high=72.000001, low=71.000001),
    ]


def _entry(kafka: Kafka, records: int, name: str, minutes: int, high: float, low: float) -> Entry:
    firings, counts = expected_firings(readings(records), minutes, high, low)
    dumps = sum(each.status == "firing" and each.number + _DUMPED_AFTER <= counts[each.key] for each in firings)

    def read(app: tocsin.App) -> list[Firing]:
        if (found := len(list(app.folder.rglob("*.avro")))) != dumps:
            raise RunError(f"wrote {found:,} dumps of {dumps:,}")
        return app.firings()

    given = Input(fleet.topic(kafka, records), records, fleet.some(firings))
    return tocsin.entry(kafka, PLAN.format(minutes=minutes, high=high, low=low), given, name, read)


@dataclass(slots=True)
class _Device:
    window: deque[Reading] = field(default_factory=deque)
    hundredths: int = 0  # Whole numbers, so that subtracting leaves no trace.
    index: int = -1
    above_since: int | None = None
    hot: bool = False


def expected_firings(
    data: Iterable[Reading], minutes: int, high: float, low: float
) -> tuple[list[Firing], Counter[str]]:
    """Also gives each device's count of readings."""
    devices: defaultdict[str, _Device] = defaultdict(_Device)
    firings = []

    def judge(name: str, device: _Device, now: int, is_quiet: bool = False) -> None:
        while device.window[0].ts <= now - minutes * _MINUTE:
            device.hundredths -= round(device.window.popleft().temp * 100)
        smooth = device.hundredths / len(device.window) / 100
        device.above_since = (device.above_since or (None if is_quiet else now)) if smooth > high else None
        if smooth < low if device.hot else device.above_since and now - device.above_since >= _MINUTE:
            device.hot = not device.hot
            firings.append(Firing(name, device.index, "firing" if device.hot else "resolved"))

    def judge_if_quiet(name: str, device: _Device, now: int) -> None:
        """A device is judged again once it has said nothing for as long as the FOR."""
        if device.window and (moment := device.window[-1].ts + _MINUTE) < now:
            judge(name, device, moment, is_quiet=True)

    now = 0
    for reading in data:
        device, now = devices[reading.device], reading.ts
        judge_if_quiet(reading.device, device, now)
        device.index += 1
        device.window.append(reading)
        device.hundredths += round(reading.temp * 100)
        judge(reading.device, device, now)
    for name, device in devices.items():
        judge_if_quiet(name, device, now)
    return firings, Counter({name: device.index + 1 for name, device in devices.items()})
