import math
from collections import namedtuple
from datetime import timedelta
from itertools import accumulate, pairwise
from random import Random

import duckdb
import pytest

from tests.reference.chain_trials import Team
from tests.reference.model import Window
from tests.reference.offset_windows import Modified, Record, evaluate, quiet_moments
from tests.support.driver import READINGS, Driver, built_in, micros, readings
from tocsin.language import limits
from tocsin.language.check.plan import check

HOUR, DAY = 3600, 86400
WEEK = 7 * DAY
MIXED = "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE, n BIGINT, ok BOOLEAN STREAM s TOPIC 't' TIME ts\n"
Mixed = namedtuple("Mixed", "k time v n ok")
TABLES = """DECLARE name STRING KEY, w BIGINT TABLE weights TOPIC 'weights'
DECLARE low BIGINT, high BIGINT, w BIGINT TABLE bands FILE 'bands.csv'"""
"""A `Team` fills these."""
MINUTES = "SELECT COUNT(*) AS n STREAM m FROM s GROUP BY k EVERY 1m\n"
NAMES = ["SUM", "AVG", "COUNT", "MIN", "STDDEV", "FIRST", "LAST", "INCREASE", "RATE", "QUANTILE", "LAG"]


def values(call, records):
    """The call's value at each of a key's records, which are times and values."""
    driver = Driver(f"{READINGS} SELECT {call} AS x STREAM d FROM s")
    return driver.feed([("a", *record) for record in records]).column("d", "x")


def paged(rule, records, until, restarts=1):
    """The firings, which must be the same with a restart after every so many records."""
    text, records = f"{READINGS} {rule} DO ALERT 'log'", [("a", *record) for record in records]
    whole, restarted = Driver(text).feed(records).advance(until), Driver(text)
    for start in range(0, len(records), restarts):
        restarted.feed(records[start : start + restarts]).restart()
    restarted.advance((records[-1][1] + until) // 2).restart().advance(until)
    assert restarted.events() == whole.events()
    return whole.events()


def random_call(random):
    name, field = random.choice(NAMES), random.choice("vn")
    timed = name != "LAG" and random.random() < 0.65
    width = random.choice([1, 2, 5, 60] if not timed else [1, 5, 20, 90])
    window = Window(name, field, timedelta(seconds=width) if timed else width, floats=field == "v" and name != "COUNT")
    window.distinct, window.share = name == "COUNT" and random.random() < 0.5, 0.5 if name == "QUANTILE" else None
    offset = random.choice([0, 1, 3, *([timedelta(seconds=random.choice([1, 7, 100]))] * 3 if timed else [])])
    call = Modified(window, offset, random.random() < 0.3, random.random() < 0.4)
    text = f"{name}({'DISTINCT ' * window.distinct}{field}{', 0.5' if window.share else ''} : {width}{'s' * timed}"
    text += f" OFFSET {offset.seconds}s" if isinstance(offset, timedelta) else f" OFFSET {offset}"
    return call, text + " FULL" * call.full + ")" + " FILTER (WHERE ok)" * call.filtered


def random_records(random, count):
    time = 1000
    for _ in range(count):
        time += random.choice([0, 1, 1, 2, 3]) if random.random() < 0.97 else random.choice([30, 150])
        late = random.choice([1, 4, 15, 120, 300]) if random.random() < 0.2 else 0
        v, n = (None if random.random() < 0.15 else random.randrange(-20, 60) for _ in "vn")
        yield random.choice("aab"), time - late, None if v is None else v / 4, n, random.choice([True, False, None])


@pytest.mark.parametrize("seed", [*range(5), *(pytest.param(n, marks=pytest.mark.long) for n in range(5, 150))])
def test_random_calls_are_as_the_reference_has_them_whatever_the_batches_and_restarts(seed):
    random = Random(seed)
    calls, texts = zip(*(random_call(random) for _ in range(8)), strict=True)
    text = f"{MIXED} SELECT {', '.join(f'{call} AS x{n}' for n, call in enumerate(texts))} STREAM d FROM s"
    records = list(random_records(random, 160))
    rows, cut_up = Driver(text).feed(records).streams["d"], Driver(text)
    for start in range(0, len(records), 40):
        cut_up.feed(records[start : start + 40], batch=random.choice([1, 7]), commit=True).restart()
    assert cut_up.streams["d"] == rows
    for n, call in enumerate(calls):
        seen = {"a": [], "b": []}
        for (key, time, v, whole, ok), (_, row) in zip(records, rows, strict=True):
            seen[key].append(Record(micros(time), v if call.window.operand == "v" else whole, ok))
            wanted, found = evaluate(call, seen[key], max(record.time for record in seen[key])), row[f"x{n}"]
            assert type(found) is type(wanted), (texts[n], key, time, found, wanted)
            assert found == wanted or math.isclose(found, wanted, abs_tol=1e-9), (texts[n], key, time)


@pytest.mark.parametrize("partitions", [2, 3])
def test_random_calls_are_the_same_on_several_partitions_with_crashes(partitions):
    random = Random(partitions)
    items = ", ".join(f"{random_call(random)[1]} AS x{n}" for n in range(8))
    text = f"{TABLES} {MIXED} SELECT {items} STREAM d FROM s"
    records = [(random.choice("abcdef"), *rest) for _, *rest in random_records(random, 160)]
    timed = [Mixed(key, micros(time), *rest) for key, time, *rest in records]
    team = Team(check(text, built_in()), {"s": timed}, micros(DAY), partitions)
    team.stumble(random, 100)
    found, wanted = team.finish(random).rows, Driver(text).feed(records).streams["d"]
    for key in "abcdef":
        assert found["d", (key,)] == [row for its, row in wanted if its == key]


def test_windows_are_as_duckdb_has_them():
    random = Random(1)
    records = [("a", n * 2 + random.randrange(2), random.randrange(99), 0, random.random() < 0.6) for n in range(200)]
    frames = {
        "AVG(v : 20s OFFSET 60s)": "AVG(v) OVER (ORDER BY ts RANGE BETWEEN 79 PRECEDING AND 60 PRECEDING)",
        "MAX(v : 5 OFFSET 2)": "MAX(v) OVER (ORDER BY ts ROWS BETWEEN 6 PRECEDING AND 2 PRECEDING)",
        "MIN(v : 9s OFFSET 1)": "MIN(v) OVER (ORDER BY ts RANGE BETWEEN 8 PRECEDING AND 1 PRECEDING)",
        "AVG(v : 9s) FILTER (WHERE ok)": "AVG(v) FILTER (WHERE ok) OVER (ORDER BY ts RANGE 8 PRECEDING)",
        "COUNT_IF(ok : 9s)": "COUNT_IF(ok) OVER (ORDER BY ts RANGE 8 PRECEDING)",
    }
    table = f"(VALUES {', '.join(f'({ts}, {v}, {ok})' for _, ts, v, _, ok in records)}) t(ts, v, ok)"
    wanted = duckdb.sql(f"SELECT {', '.join(frames.values())} FROM {table} ORDER BY ts").fetchall()
    rows = Driver(f"{MIXED} SELECT {', '.join(frames)} STREAM d FROM s").feed(records).streams["d"]
    for (_, row), expected in zip(rows[42:], wanted[42:], strict=True):  # SQL doesn't wait for a window to fill.
        assert tuple(row.values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "records", "expected"),
    [
        ("AVG(v : 2 OFFSET 1)", [(0, 1), (1, 3), (2, 100), (3, 0)], [None, None, 2, 51.5]),
        ("COUNT(* : 10s OFFSET 1)", [(0, 1), (0, 1), (5, 1), (10, 1), (30, 1)], [0, 1, 2, 1, 0]),
        ("AVG(v : 10s FULL)", [(0, 1), (9, 3), (10, 5)], [None, None, 4]),
        ("AVG(v : 10s FULL)", [(20, 1), (10, 3)], [None, 1]),
        ("SUM(v : 10s OFFSET 1m)", [(0, 1), (5, 2), (65, 0), (70, 0), (75, 0)], [None, None, None, 2, 0]),
        ("SUM(v : 10s OFFSET 1m)", [(0, None), (5, None), (70, 1)], [None, None, None]),
        ("SUM(v : 10s OFFSET 1m)", [(0, 1), (70, 0), (8, 4)], [None, 0, 4]),
        ("SUM(v : 10s) FILTER (WHERE v > 5)", [(0, 1), (1, 7), (20, 1)], [0, 7, 0]),
        ("AVG(v : 2) FILTER (WHERE v > 5)", [(0, 6), (1, 8), (2, 1), (3, 1)], [None, 7, 8, None]),
        ("LAG(v : 1) FILTER (WHERE v > 5)", [(0, 6), (1, 1), (2, 8), (3, 1)], [None, 6, 6, 8]),
        ("COUNT_IF(v : 2)", [(0, 0), (1, 2), (2, None), (3, 0)], [None, 1, 1, 0]),
        ("LAST(to_string(v > 1) : 5 OFFSET 0) FILTER (WHERE NULL)", [(0, 1)], [None]),
        ("LAST(to_string(v > 1) : 5s OFFSET 1)", [(0, 1), (1, 2), (2, 0)], [None, "false", "true"]),
        ("COUNT(* : 1m) FILTER (WHERE v > AVG(v : 2 OFFSET 1))", [(0, 1), (1, 3), (2, 9), (3, 0)], [0, 0, 1, 1]),
        ("ARG_MAX(v, v : 1m OFFSET 1) FILTER (WHERE v < 9)", [(0, 5), (1, 9), (2, 7), (3, 0)], [None, 5, 5, 7]),
        ("SLOPE(v : 9s OFFSET 1) FILTER (WHERE v < 9)", [(0, 1), (1, 3), (2, 50), (3, 7)], [None, None, 2, 2]),
        ("EWMA(v : 1s OFFSET 1)", [(0, 4), (100, 8)], [None, 4]),
        ("EWMA(v : 1s OFFSET 5s) FILTER (WHERE v < 9)", [(0, 4), (1, 4), (2, 9), (100, 8)], [None, None, None, 4]),
    ],
)
def test_values(call, records, expected):
    assert values(call, records) == expected


def test_against_last_week_pages_only_once_last_week_is_known():
    rule = "RULE up ON s WHEN COUNT(* : 1h) > 2 * COUNT(* : 1h OFFSET 7d)"
    steady, burst = [(time, 1) for time in range(0, 8 * DAY, 1800)], [(8 * DAY + n, 1) for n in range(4)]
    driver = Driver(f"{READINGS} {rule} DO ALERT 'log'").feed([("a", *record) for record in steady + burst])
    assert driver.events() == [("firing", 8 * DAY + 3)]


@pytest.mark.parametrize(
    ("rule", "records", "expected"),
    [
        # The records of an hour ago leave the window, long before the newest does.
        ("COUNT(* : 1m OFFSET 1h) > 0", [(0, 1), (100, 1), (3700, 1)], [("firing", 3700), ("resolved", 3790)]),
        # A record of an hour ago enters it.
        ("SUM(v : 1m OFFSET 1h) = 0", [(0, 1), (400, 1), (3700, 1)], [("firing", 3700), ("resolved", 4030)]),
        ("SUM(v : 1m OFFSET 1h) = 0 FOR 10m", [(0, 1), (400, 1), (3700, 1)], []),
        ("SUM(v : 1m OFFSET 1h) = 0 FOR 2m", [(0, 1), (3700, 1)], [("firing", 3820), ("resolved", 7330)]),
        ("SUM(v : 1m OFFSET 1) > 0", [(0, 1), (10, 1)], [("firing", 10), ("resolved", 100)]),
        ("SUM(v : 1m FULL) > 0", [(0, 1), (60, 1)], [("firing", 60), ("resolved", 150)]),
        ("SUM(v : 1m) FILTER (WHERE v > 5) > 0", [(0, 9), (50, 1), (70, 1)], [("firing", 0), ("resolved", 70)]),
        ("COUNT_IF(v > 5 : 1m) > 0", [(0, 9)], [("firing", 0), ("resolved", 90)]),
        ("v > 2 * AVG(v : 2 OFFSET 1) FOR 1m", [(0, 1), (1, 1), (2, 9)], [("firing", 62)]),
    ],
)
def test_quiet_keys(rule, records, expected):
    assert paged(f"RULE r ON s WHEN {rule}", records, 3 * HOUR) == expected


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=pytest.mark.long) for n in range(4, 100))])
def test_random_quiet_keys_end_their_episodes_as_the_reference_does(seed):
    random = Random(seed)
    name, width, offset = random.choice(["SUM", "MAX", "INCREASE"]), random.choice([20, 60]), random.choice([45, 400])
    call = Modified(Window(name, "v", timedelta(seconds=width)), timedelta(seconds=offset), filtered=seed % 2)
    times = accumulate(random.choice([3, 7, 11, 40, 130, 500]) + 0.001 for _ in range(25))
    records = [(round(time, 3), random.randrange(10)) for time in times]
    expected, seen = [], []
    for (time, v), (following, _) in pairwise([*records, (DAY, None)]):
        seen.append(Record(micros(time), v, v != 5))
        quiet = [moment for moment in quiet_moments(call, micros(time)) if moment < micros(following)]
        for moment in (micros(time), *quiet):
            is_open, value = len(expected) % 2 == 1, evaluate(call, seen, moment)
            if value is not None and (value < 4) != is_open and (is_open or moment == micros(time)):
                expected.append(("resolved" if is_open else "firing", moment / 10**6))
    text = f"{name}(v : {width}s OFFSET {offset}s){' FILTER (WHERE v != 5)' * call.filtered}"
    assert paged(f"RULE r ON s WHEN {text} < 4", records, DAY, restarts=5) == expected


def test_idle_time_tries_the_last_tumbling_window_against_its_offset():
    driver = Driver(f"{READINGS} {MINUTES} RULE r ON m WHEN n > SUM(n : 1m OFFSET 2m) DO ALERT 'log'")
    driver.feed([("a", time, 1) for time in (0, 60, 120, 180, 240, 241)]).tick("idle", 600)
    assert driver.events() == [("firing", 240)]
    assert driver.restart().advance(HOUR).events() == [("firing", 240), ("resolved", 300)]


def test_a_drop_to_nothing_pages_with_fill():
    rule = MINUTES.strip() + " FILL 1h RULE r ON m WHEN SUM(n : 5m) < 0.5 * SUM(n : 5m OFFSET 1h)"
    assert paged(rule, [(60 * n, 1) for n in range(70)], 80 * 60, restarts=35) == [("firing", 72 * 60)]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("SUM(v : 2s OFFSET 1s)", [None, None, None, (6, 1)]),
        ("MAX(v : 2 OFFSET 1) FILTER (WHERE v != 2)", [(1, 1), (4, 1)]),
        ("SLOPE(v : 3s FULL)", [None, None, None, 2.5]),
        ("ARG_MAX(v, v % 4 : 2)", [2, 2, 7]),
    ],
)
def test_on_a_signal(call, expected):
    driver = Driver(f"DECLARE v INTEGER STREAM s, 1 TOPIC 't' SELECT {call} AS x STREAM d FROM s")
    assert driver.feed([(1,), (2,)]).restart().feed([(4,), (7,)]).column("d", "x") == expected


def test_over_flushes():
    records = [("a", minute * 60 + n, 1) for minute, count in enumerate([1, 2, 0, 4, 5, 6]) for n in range(count)]
    text = f"{READINGS} SELECT SUM(COUNT(*) : 1m OFFSET 2m) AS before STREAM m FROM s GROUP BY k EVERY 1m"
    assert Driver(text).feed(records).finish().column("m", "before") == [None, None, 2, 0, 4]


def test_an_empty_tumbling_window_is_compared_with_its_own_time_before():
    rule = f"{MINUTES} RULE r ON m WHEN n < SUM(n : 1m OFFSET 10m)"
    records = [(time, 1) for time in (0, 60, 61, 120, 180, 240, 300, 660)]
    assert paged(rule, records, HOUR) == [("firing", 660), ("resolved", 960)]


@pytest.mark.parametrize(("call", "expected"), [("COUNT(* : 1m FULL)", 1), ("COUNT(* : 1m OFFSET 1h)", 0)])
def test_a_key_is_not_forgotten_while_that_would_make_it_new(call, expected):
    driver = Driver(f"{READINGS} SELECT {call} AS x STREAM d FROM s WHERE v > 0")
    driver.feed([("a", 0, 1), ("b", 0, 0)]).advance(2 * WEEK).restart()
    assert driver.engine.keys == 1
    assert driver.feed([("a", 2 * WEEK, 1)]).column("d", "x") == [None, expected]


def test_forget_after_makes_a_key_new_and_an_offset_in_records_keeps_no_key():
    driver = Driver(f"{READINGS} FORGET AFTER 1h SELECT COUNT(* : 1m FULL) AS x STREAM d FROM s")
    assert driver.feed([("a", 0, 1), ("a", 60, 1), ("a", DAY, 1)]).column("d", "x") == [None, 1, None]
    driver = Driver(f"{READINGS} SELECT COUNT(* : 1m OFFSET 1) AS x STREAM d FROM s").feed(readings([1, 2]))
    assert driver.advance(WEEK).engine.keys == 0


def test_the_records_that_wait_have_a_cap(monkeypatch):
    monkeypatch.setattr(limits, "WINDOW_RECORDS", 3)
    driver = Driver(f"{READINGS} SELECT COUNT(* : 1s OFFSET 1m) AS x STREAM d FROM s")
    driver.feed(readings([1] * 4)).feed(readings([1], start=61))
    assert [letter.reason for letter in driver.dead_letters] == ["over the cap of 3 records in one key's time window"]
    assert driver.column("d", "x") == [None, None, None, 1]
