"""The aggregates against their reference, on disordered input, with crashes, on one partition and on several."""

from functools import partial
from random import Random
from typing import Any, NamedTuple

import pytest

from tests.reference import aggregates
from tests.reference.chain_trials import Team
from tests.reference.windows import Sample, _newest_values, by_time
from tests.support.driver import built_in
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND

START = 1_700_000_000 * SECOND
SOURCE = """
DECLARE name STRING KEY, w BIGINT TABLE weights TOPIC 'weights'
DECLARE low BIGINT, high BIGINT, w BIGINT TABLE bands FILE 'bands.csv'
DECLARE k STRING KEY, ts TIMESTAMP, g STRING, f DOUBLE, n BIGINT, t STRING, le STRING STREAM s TOPIC 's' TIME ts
"""


class Record(NamedTuple):
    k: str
    time: int
    g: str
    f: Any
    n: Any
    t: Any
    le: Any


def pair(first, second):
    return lambda r: None if getattr(r, second) is None else (getattr(r, first), getattr(r, second))


# Each has its operand, its reference, and whether it goes by time.
CALLS = {
    "MEDIAN(f": (lambda r: r.f, aggregates.median, False),
    "ARG_MAX(t, n": (pair("t", "n"), partial(aggregates.arg, max), False),
    "ARG_MIN(f, t": (pair("f", "t"), partial(aggregates.arg, min), False),
    "HISTOGRAM_QUANTILE(0.3, le, n": (pair("le", "n"), partial(aggregates.histogram_quantile, 0.3), False),
    "SLOPE(f": (lambda r: r.f, aggregates.slope, True),
    "SLOPE(n": (lambda r: r.n, aggregates.slope, True),
    "PREDICT(f, 4h": (lambda r: r.f, partial(aggregates.predict, seconds=4 * 3600), True),
    "CHANGES(n": (lambda r: r.n, aggregates.changes, True),
    "CHANGES(t": (lambda r: r.t, aggregates.changes, True),
}


def random_records(random, count, keys):
    """No two have the same time, and each is up to 20 seconds out of order."""
    records = []
    for n in range(count):
        time = START + (n - random.choice([0, 0, 0, random.randrange(20)])) * SECOND + n
        values = [random.gauss(50, 20), random.randrange(4), random.choice("xyz")]
        values = [None if random.random() < 0.15 else value for value in values]
        records.append(
            Record(random.choice(keys), time, random.choice("pq"), *values, random.choice(["1", "2", "+Inf"]))
        )
    return records


def run(text, records, seed):
    team = Team(check(SOURCE + text, built_in()), {"s": records}, START + 9999 * SECOND, 1 + seed % 3)
    team.stumble(Random(seed), 100)
    results = team.finish(Random(seed))
    assert not results.refused
    return results.rows


def items(calls, width=""):
    return ", ".join(f"{call}{width}) AS x{n}" for n, call in enumerate(calls))


def samples(call, records):
    return [Sample(record.time, CALLS[call][0](record)) for record in records]


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-9) if isinstance(expected, float) else expected


@pytest.mark.parametrize(("seed", "width"), [(0, 5), (1, "30s"), (2, 70), (3, "100s")])
def test_sliding_windows(seed, width):
    records = random_records(Random(seed), 130, "a" if seed > 1 else "abc")
    found = run(f"SELECT {items(CALLS, f' : {width}')} STREAM d FROM s", records, seed)
    for key in {record.k for record in records}:
        own = [record for record in records if record.k == key]
        assert len(found["d", (key,)]) == len(own)
        for seen, row in list(enumerate(found["d", (key,)], start=1))[:: 7 if seed > 1 else 1]:
            for n, (call, (_, reference, is_timed)) in enumerate(CALLS.items()):
                given = samples(call, own[:seen])
                if isinstance(width, str):
                    horizon = max(sample.time for sample in given) - int(width[:-1]) * SECOND
                    inside = by_time(sample for sample in given if sample.time > horizon)
                elif seen < width:
                    inside = []
                else:
                    latest = [sample for sample in given[-width:] if sample.value is not None]
                    inside = _newest_values(given, width)[0] if is_timed else latest
                assert row[f"x{n}"] == close(reference(inside)), (call, key, seen)


@pytest.mark.parametrize("seed", range(3))
def test_ewma(seed):
    records = random_records(Random(seed), 60, "ab")
    found = run("SELECT EWMA(f : 7s) AS by_time, EWMA(n : 3) AS by_count STREAM d FROM s", records, seed)
    for key in "ab":
        own = [record for record in records if record.k == key]
        timed = [Sample(record.time, record.f) for record in own]
        counted = [Sample(n, record.n) for n, record in enumerate(own)]
        for field, given, half_life in (("by_time", timed, 7 * SECOND), ("by_count", counted, 3)):
            expected = [aggregates.ewma(by_time(given[: n + 1]), half_life) for n in range(len(own))]
            assert [row[field] for row in found["d", (key,)]] == list(map(close, expected))


def check_flushes(rows, windows):
    for row, inside in zip(rows, windows, strict=True):
        for n, (call, (_, reference, _)) in enumerate(CALLS.items()):
            assert row[f"x{n}"] == close(reference(by_time(samples(call, inside)))), call


@pytest.mark.parametrize(("seed", "over", "periods"), [(0, "", 1), (1, "", 1), (2, "OVER 2m", 3), (3, "OVER 80s", 2)])
def test_tumbling_and_hopping_windows(seed, over, periods):
    records = random_records(Random(seed), 150, "abcd")
    found = run(f"SELECT {items(CALLS)} STREAM d FROM s GROUP BY g EVERY 40s {over} GRACE 1m", records, seed)
    for group in "pq":
        windows = {}
        for record in (record for record in records if record.g == group):
            for n in range(periods):
                windows.setdefault(record.time // (40 * SECOND) + n, []).append(record)
        check_flushes(found["d", (group,)], [windows[last] for last in sorted(windows)])


@pytest.mark.parametrize("seed", range(3))
def test_sessions(seed):
    records = random_records(Random(seed), 150, "abcd")
    found = run(f"SELECT {items(CALLS)} STREAM d FROM s GROUP BY g SESSION 4s GRACE 1m", records, seed)
    for group in "pq":
        sessions = []
        for record in sorted((record for record in records if record.g == group), key=lambda record: record.time):
            if not sessions or record.time - sessions[-1][-1].time > 4 * SECOND:
                sessions.append([])
            sessions[-1].append(record)
        check_flushes(found["d", (group,)], sessions)


@pytest.mark.parametrize("seed", range(3))
def test_live_groups(seed):
    records, calls = random_records(Random(seed), 80, "abcdefghijklmnop"), list(CALLS)[:4]
    found = run(f"INDEX i ON s TTL NONE SELECT {items(calls)} STREAM d FROM i GROUP BY g", records, seed)
    entries = {record.k: record for record in sorted(records, key=lambda record: record.time)}.values()
    for group in "pq":
        for n, call in enumerate(calls):
            inside = by_time(samples(call, [entry for entry in entries if entry.g == group]))
            if call.startswith("ARG"):  # The smallest value wins a tie, and NULL comes last.
                inside.sort(key=lambda sample: (sample.value[0] is None, sample.value[0]))
            assert found["d", (group,)][-1][f"x{n}"] == close(CALLS[call][1](inside)), call
