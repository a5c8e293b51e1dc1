"""Evidence: the fleet's records, with a five-minute average, `FOR 1m`, and a dump of 90 records for each alert.

Tocsin runs again with a window ten times as wide. A wider average moves less, so its thresholds are lower, such that
the two write about as many dumps. Tocsin's time ends with its last commit, which has the dumps in it, and its last
files may reach the store a little later. Flink writes each file at once. The files of both are counted, and some are
compared with the input.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import fastavro
import numpy as np

from benchmarks.bench import Bench
from benchmarks.contenders import flink, tocsin
from benchmarks.data.cache import cached
from benchmarks.data.readings import readings
from benchmarks.data.reference import MINUTE, ByKey, episodes, held
from benchmarks.model import Entry, Firing, Input, RunError
from benchmarks.workloads import fleet

WIDE = "Tocsin, 50 minutes"

_PLAN = """\
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC '{{topic}}' TIME ts
SELECT temp, AVG(temp : {}m) AS smooth STREAM status FROM readings
RULE hot ON status WHEN smooth > {} FOR 1m UNTIL smooth < {} DO ALERT 'log', DUMP -60 TO 30
"""

# Minutes and thresholds. No average of a few hundred readings comes within rounding of these.
_USUAL, _WIDE = (5, 80.000001, 75.000001), (50, 72.000001, 71.000001)
_BEFORE, _AFTER = 60, 30
_COMPARED_KEYS = 50


class Expected(NamedTuple):
    firings: list[Firing]
    dumps: int
    contents: dict[str, list[list[tuple[int, float, float]]]]
    """For some keys, the index, temperature and average of each record of each dump."""


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, records = bench.kafka, bench.records
    usual, wide = expected(records, *_USUAL), expected(records, *_WIDE)
    given = Input(fleet.topic(kafka, records), records, usual.firings)
    yield [
        *tocsin.one_and_two_workers(kafka, _PLAN.format(*_USUAL), given, partial(_read, usual)),
        flink.entry(bench, "Evidence", given, check_dumps=partial(_check_dumps, usual)),
        tocsin.entry(kafka, _PLAN.format(*_WIDE), given._replace(firings=wide.firings), WIDE, partial(_read, wide)),
    ]


@cached
def expected(records: int, minutes: int, high: float, low: float) -> Expected:
    own = ByKey(readings(records), "device")
    hundredths = own.hundredths("temp")
    smooth = own.mean(hundredths, own.within(minutes * MINUTE)) / 100

    # A device is judged again once it has said nothing for as long as the FOR. That can't start a FOR.
    falls_quiet = own.next_times(own.times.max()) > own.times + MINUTE
    last_record = np.repeat(own.positions, 1 + falls_quiet)
    is_quiet = np.diff(last_record, prepend=-1) == 0
    smooth_by_then = own.mean(hundredths, own.within((minutes - 1) * MINUTE)) / 100
    judged = np.where(is_quiet, smooth_by_then[last_record], smooth[last_record])
    keys, times = own.keys[last_record], own.times[last_record] + MINUTE * is_quiet
    opens = held(keys, times, (judged > high) & (smooth[last_record] > high), MINUTE)
    firings = episodes(own.names, keys, own.index[last_record], opens, judged < low)

    firsts = dict(zip(own.names, np.flatnonzero(own.index == 0), strict=True))
    counts = dict(zip(own.names, np.bincount(own.keys), strict=True))
    dumped = [each for each in firings if each.status == "firing" and each.number + _AFTER <= counts[each.key]]
    contents = {key: [] for key, _, _ in dumped[:_COMPARED_KEYS]}
    for key, fired, _ in dumped:
        if key in contents:
            places = firsts[key] + np.arange(max(0, fired - _BEFORE), fired + _AFTER)
            contents[key].append(list(zip(own.index[places], hundredths[places] / 100, smooth[places], strict=True)))
    return Expected(firings, len(dumped), contents)


def _read(wanted: Expected, app: tocsin.App) -> list[Firing]:
    _check_dumps(wanted, app.folder / "dumps" / app.name)
    return app.firings()


def _check_dumps(wanted: Expected, folder: Path) -> None:
    if (count := len(list(folder.rglob("*.avro")))) != wanted.dumps:
        raise RunError(f"wrote {count:,} dumps of {wanted.dumps:,}")
    for key, dumps in wanted.contents.items():
        found = sorted(map(_contents, (folder / key).glob("*.avro")))
        if list(map(len, found)) != list(map(len, dumps)) or not np.allclose(np.vstack(found), np.vstack(dumps), 1e-9):
            raise RunError(f"the dumps of {key} don't hold its records")


def _contents(path: Path) -> list[tuple[int, float, float]]:
    with path.open("rb") as file:
        return [(record["_index"], record["temp"], record["smooth"]) for record in fastavro.reader(file)]
