"""An app that is upgraded half-way: its plan, its input, and all that it should give. It imports nothing of Tocsin.

Five devices report every 30 s for two hours. Reports are counted in steps. The old release took in the first 130
steps of partition 0 and the first 126 of partition 1. The saved bytes depend on this file, so after a change to the
plan or the input, run `record.py` again.
"""

from datetime import timedelta
from functools import cache
from typing import NamedTuple

from tests.reference import windows
from tests.reference.model import Window
from tests.reference.rules import SECOND

APP = "test-upgrade"
START = 1_740_787_200 * SECOND
"""2025-03-01T00:00:00Z"""
STEPS, RULES_STORED_AT, HALF = 240, 100, {0: 130, 1: 126}
STEPS_A_PERIOD = 20
PARTITIONS = {"a": 0, "b": 0, "c": 1, "d": 1, "e": 1}
SITES = {"a": "north", "b": "north", "c": "south", "d": "south", "e": "south"}
LIMITS = {"north": 80.0, "south": 70.0}
HOT = {"b": [range(20, 25), range(125, 150), range(200, 204)], "c": [range(110, 160)], "d": [range(170, 175)]}
SILENT = {"e": range(118, 180)}
SETTINGS = {0: 21.5, 160: 19.25}
"""What every device is set to, from which step on."""

FUNCTIONS = ["MIN", "MAX", "SUM", "AVG", "COUNT", "STDDEV", "FIRST", "LAST", "INCREASE", "RATE"]
TOTALS = [(name, field) for name in FUNCTIONS for field in ("temp", "pulses")]
WIDTHS = {"5": 5, "100": 100, "3m": timedelta(minutes=3), "50m": timedelta(minutes=50)}
_TOTALS = ", ".join(f"{name}({field}) AS {name}_{field}" for name, field in TOTALS)
_WINDOWS = ",\n".join(
    f"{name}({field} : {width}) AS {name}_{field}_{width}" for name, field in TOTALS for width in WIDTHS
)

UNSHUFFLED = f"""
VAR trips = 0
DECLARE device STRING KEY, ts TIMESTAMP, site STRING, temp DOUBLE, pulses BIGINT
STREAM readings TOPIC '{APP}.readings' TIME ts
DECLARE site STRING KEY, max_temp DOUBLE TABLE limits TOPIC '{APP}.limits'

SELECT {_WINDOWS},
LAG(temp : 3) AS earlier, QUANTILE(temp, 0.5 : 50m) AS median, COUNT(DISTINCT pulses : 100) AS different
STREAM windows FROM readings WHERE device = 'a' INTO TOPIC '{APP}.windows'
SELECT {_TOTALS}, COUNT(DISTINCT pulses) AS different
STREAM periods FROM readings GROUP BY device EVERY 10m INTO TOPIC '{APP}.periods'
SELECT temp, site, max_temp, ?trips AS trips STREAM status FROM readings LOOKUP limits ON site INTO TOPIC '{APP}.status'
INDEX devices ON readings TTL 2m

RULE hot ON status WHEN temp > max_temp DO ALERT 'hook', DUMP -5 TO 20, SET ?trips = ?trips + 1
RULE warm ON status WHEN temp > 60 FOR 5m DO ALERT 'pager'
RULE silent ON devices WHEN expired FOR 5m DO ALERT 'hook'
"""
PLAN = f"""{UNSHUFFLED}
DECLARE device STRING KEY, ts TIMESTAMP, wanted DOUBLE STREAM settings TOPIC '{APP}.settings' TIME ts
SELECT temp - wanted AS excess STREAM drift FROM readings + settings INTO TOPIC '{APP}.drift'
SELECT {_TOTALS} STREAM sites FROM readings GROUP BY site EVERY 10m INTO TOPIC '{APP}.sites'
SELECT COUNT(*) AS alive STREAM fleet FROM devices GROUP BY site

RULE few ON fleet WHEN site = 'south' AND alive < 3 FOR 10m DO ALERT 'hook'
"""
STORED_RULES = [
    "RULE boiling ON readings WHEN device = 'b' AND temp > 85 DO ALERT 'hook'",
    "RULE settled ON readings WHEN device = 'a' AND COUNT(* : 40) = 40 DO ALERT 'hook'",
    "RULE replayed ON readings WHEN device = 'd' AND COUNT(* : 3h) >= 150 DO ALERT 'hook'",
]
SILENCE = ["--rule", "hot", "--where", "site = 'south'", "--for", "30d", "--reason", "New bearings"]


class Reading(NamedTuple):
    step: int
    device: str
    temp: float | None
    pulses: int

    @property
    def time(self):
        return time_of(self.step, self.device)

    @property
    def site(self):
        return SITES[self.device]

    @property
    def is_before_the_upgrade(self):
        return self.step < HALF[PARTITIONS[self.device]]


def time_of(step, device):
    return START + (30 * step + "abcde".index(device)) * SECOND


def _reading(step, device):
    is_hot = any(step in spell for spell in HOT.get(device, []))
    temp = 90.0 if is_hot else None if device == "a" and step % 17 == 9 else 20 + step * 37 % 101 / 7
    return Reading(step, device, temp, step % 113 * 7 + step % 5)


READINGS = [_reading(step, device) for step in range(STEPS) for device in SITES if step not in SILENT.get(device, ())]

EPISODES = [
    # The rule, the key, and the times of the start and the end. Those with a remark span the upgrade.
    ("hot", "b", time_of(20, "b"), time_of(25, "b")),
    ("hot", "b", time_of(125, "b"), time_of(150, "b")),  # Its alert was delivered, and its dump was open.
    ("hot", "b", time_of(200, "b"), time_of(204, "b")),
    ("hot", "c", time_of(110, "c"), time_of(160, "c")),  # Its alert was held by the silence.
    ("hot", "d", time_of(170, "d"), time_of(175, "d")),
    ("warm", "b", time_of(135, "b"), time_of(150, "b")),  # Its FOR was pending.
    ("warm", "c", time_of(120, "c"), time_of(160, "c")),  # Its alert waited for a sink that was away.
    ("silent", "e", time_of(117 + 4 + 10, "e"), time_of(180, "e")),  # A timer was to complete its FOR.
    ("few", "south", time_of(117 + 4 + 20, "e"), time_of(180, "e")),  # Likewise, on a live group.
    ("boiling", "b", time_of(125, "b"), time_of(150, "b")),  # It was open.
    ("boiling", "b", time_of(200, "b"), time_of(204, "b")),
    ("settled", "a", time_of(RULES_STORED_AT + 39, "a"), None),  # Its window was part full.
    ("replayed", "d", time_of(149, "d"), None),  # Its window had been filled from the input before the rule.
]
FIRINGS = sorted(
    (rule, key, time, status)
    for rule, key, *times in EPISODES
    for time, status in zip(times, ("firing", "resolved"), strict=True)
    if time
)
DUMPS = sorted((device, list(range(s.start - 5, s.start + 20))) for device, spells in HOT.items() for s in spells)
"""Each dump's device, and the numbers of its records."""


@cache
def later_windows():
    """The records of the stream `windows` that come after the upgrade."""
    readings = [reading for reading in READINGS if reading.device == "a"]
    columns = {f"{name}_{f}_{w}": Window(name, f, width) for name, f in TOTALS for w, width in WIDTHS.items()}
    columns["earlier"] = Window("LAG", "temp", 3)
    columns["median"] = Window("QUANTILE", "temp", WIDTHS["50m"], share=0.5)
    columns["different"] = Window("COUNT", "pulses", 100, distinct=True)
    return [
        {name: windows.evaluate(w, _samples(readings[: n + 1], w.operand), reading.time) for name, w in columns.items()}
        for n, reading in enumerate(readings)
        if not reading.is_before_the_upgrade
    ]


def later_periods(by):
    """By key and start, the flushes that come after the upgrade. The last period stays open.

    The old release kept no sample of a flushed period, so the one that was open has no baseline for its growth.
    """
    first, flushes = min(HALF.values()) // STEPS_A_PERIOD, {}
    for period in range(first, STEPS // STEPS_A_PERIOD - 1):
        start = period * STEPS_A_PERIOD
        for key in sorted({getattr(reading, by) for reading in READINGS}):
            own = [reading for reading in READINGS if getattr(reading, by) == key]
            inside = [reading for reading in own if start <= reading.step < start + STEPS_A_PERIOD]
            before = [reading for reading in own if first * STEPS_A_PERIOD <= reading.step < start]
            if inside:
                flushes[key, time_of(start, "a")] = {
                    f"{name}_{field}": windows.total(Window(name, field, 0), *_values(field, inside, before))
                    for name, field in TOTALS
                } | ({"different": len({reading.pulses for reading in inside})} if by == "device" else {})
    return flushes


def status(reading):
    trips = sum(spell.start < reading.step for spell in HOT.get(reading.device, []))
    return {"temp": reading.temp, "max_temp": LIMITS[reading.site], "trips": trips}


def drift(reading):
    wanted = SETTINGS[max(step for step in SETTINGS if step <= reading.step)]
    return {"excess": reading.temp and reading.temp - wanted}


def _samples(readings, field):
    return [windows.Sample(reading.time, getattr(reading, field)) for reading in readings]


def _values(field, *parts):
    return [windows.by_time(_samples(readings, field)) for readings in parts]
