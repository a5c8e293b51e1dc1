"""Plans: the fleet's records through three ordinary plans, each with a few windows, a filter and a variable.

The alerts of each plan depend on all of its windows and on its variable.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.cache import cached
from benchmarks.data.readings import readings
from benchmarks.data.reference import MINUTE, ByKey
from benchmarks.model import Entry, Firing, Input
from benchmarks.workloads import fleet

_SWINGS = """\
VAR HOT = 0
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE, pressure DOUBLE, rpm INTEGER
STREAM readings TOPIC '{topic}' TIME ts
SELECT temp, MAX(temp : 10) - MIN(temp : 10) AS swing, AVG(rpm : 20) AS speed
STREAM status FROM readings WHERE pressure > 99.45
RULE count ON status WHEN temp > 150 DO SET ?HOT = ?HOT + 1
RULE unsteady ON status WHEN swing > 100 AND speed > 1490.01 AND ?HOT > 2 UNTIL swing < 50 DO ALERT 'log'
"""


def _swings(data: pa.Table) -> list[Firing]:
    own = ByKey(data.filter(pc.field("pressure") > 99.45), "device")
    temp = own["temp"]
    swing = own.once_full(10, own.max(temp, own.last(10)) + own.max(-temp, own.last(10)))
    speed = own.once_full(20, own.mean(own["rpm"], own.last(20)))
    hot = own.previous(own.sum(temp > 150, own.last(len(data))), 0)
    return own.firings((swing > 100) & (speed > 1490.01) & (hot > 2), swing < 50)


_JUMPS = """\
VAR BEFORE = 1000.0
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE, rpm INTEGER STREAM readings TOPIC '{topic}' TIME ts
SELECT temp, AVG(temp : 2m) AS smooth, MAX(temp : 1m) AS peak, COUNT(* : 5m) AS seen
STREAM status FROM readings WHERE rpm >= 1420
RULE remember ON status WHEN temp > 0 DO SET ?BEFORE = temp
RULE jump ON status WHEN temp - ?BEFORE > 100 AND smooth > 78.000001 AND seen >= 5 UNTIL peak < 100 DO ALERT 'log'
"""


def _jumps(data: pa.Table) -> list[Firing]:
    own = ByKey(data.filter(pc.field("rpm") >= 1420), "device")
    temp = own["temp"]
    smooth = own.mean(own.hundredths("temp"), own.within(2 * MINUTE)) / 100
    opens = (temp - own.previous(temp, 1000) > 100) & (smooth > 78.000001) & (own.count(own.within(5 * MINUTE)) >= 5)
    return own.firings(opens, own.max(temp, own.within(MINUTE)) < 100)


_SPREADS = """\
VAR RAN_FAST = FALSE
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE, rpm INTEGER, site STRING, status STRING
STREAM readings TOPIC '{topic}' TIME ts
SELECT rpm, STDDEV(temp : 15) AS spread, SUM(rpm : 1m) AS turns
STREAM running FROM readings WHERE status = 'ok' AND site != 'plant-07'
RULE note ON running WHEN rpm > 1580 AND NOT ?RAN_FAST DO SET ?RAN_FAST = TRUE
RULE erratic ON running WHEN spread > 40.000001 AND turns > 6000 AND ?RAN_FAST UNTIL spread < 10 DO ALERT 'log'
"""


def _spreads(data: pa.Table) -> list[Firing]:
    own = ByKey(data.filter((pc.field("status") == "ok") & (pc.field("site") != "plant-07")), "device")
    temp, rpm = own.hundredths("temp"), own["rpm"]
    total, squares = own.sum(temp, own.last(15)), own.sum(temp**2, own.last(15))
    spread = own.once_full(15, np.sqrt((15 * squares - total**2) / (15 * 14)) / 100)
    ran_fast = own.previous(own.sum(rpm > 1580, own.last(len(data))), 0) > 0
    return own.firings((spread > 40.000001) & (own.sum(rpm, own.within(MINUTE)) > 6000) & ran_fast, spread < 10)


PLANS = {
    "Tocsin, windows of records": (_SWINGS, _swings),
    "Tocsin, time windows": (_JUMPS, _jumps),
    "Tocsin, both kinds and text": (_SPREADS, _spreads),
}


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, records = bench.kafka, bench.records
    yield [
        tocsin.entry(kafka, plan, Input(fleet.topic(kafka, records), records, firings(records, name)), name)
        for name, (plan, _) in PLANS.items()
    ]


@cached
def firings(records: int, name: str) -> list[Firing]:
    return PLANS[name][1](readings(records))
