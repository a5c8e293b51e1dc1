"""Records that are older than their key's newest."""

import statistics
from decimal import Decimal
from itertools import permutations
from random import Random

import pytest

from tests.support.driver import READINGS, Driver, built_in, readings
from tocsin.language import limits
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

ALERT = "DO ALERT 'log'"
REORDERED = READINGS.replace("TIME ts", "TIME ts REORDER 10s")


def events(rule, *records):
    return Driver(f"{READINGS} RULE r ON s WHEN {rule} {ALERT}").feed([("a", *record) for record in records]).events()


def values(expression, records, declared=READINGS, rest=""):
    return Driver(f"{declared} SELECT {expression} AS w STREAM d FROM s {rest}").feed(records).finish().column("d", "w")


def test_it_never_ends_an_episode():
    assert events("v > 90", (60, 95), (120, 96), (30, 20), (90, 20), (180, 97)) == [("firing", 60)]


def test_it_can_raise_an_alert_which_the_newest_record_then_ends():
    driver = Driver(f"{READINGS} RULE r ON s WHEN v = 1 {ALERT}").feed([("a", 60, 0), ("a", 30, 1)])
    assert [(status, time, record["v"]) for status, time, record in driver.events("record")] == [
        ("firing", 30, 1),
        ("resolved", 60, 0),
    ]


@pytest.mark.parametrize("times", [range(10, 200, 10), range(190, 0, -10)], ids=["oldest first", "newest first"])
def test_a_backlog_that_follows_a_live_record_pages_once(times):
    assert events("v > 90", (600, 20), *((time, 95) for time in times)) == [("firing", times[0]), ("resolved", 600)]


@pytest.mark.parametrize("between", [(20, 20), (20, None), (610, 20)], ids=["false", "NULL", "in order"])
def test_any_other_record_breaks_such_a_run(between):
    firings = [time for status, time in events("v > 90", (600, 20), (10, 95), between, (30, 95)) if status == "firing"]
    assert firings == [10, 30]


def test_it_is_judged_with_the_current_windows():
    assert events("COUNT(* : 1m) >= 3", (100, 0), (110, 0), (90, 0)) == [("firing", 90)]
    assert events("COUNT(* : 1m) >= 3", (100, 0), (45, 0), (110, 0)) == []


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([(50, 0), (10, 1), (70, 1), (100, 1)], []),
        ([(0, 1), (40, 1), (20, 0), (60, 1), (100, 1)], [("firing", 100)]),
        ([(10, 1), (40, 1), (5, 0), (70, 1)], [("firing", 70)]),
    ],
)
def test_it_starts_no_for_and_restarts_only_one_that_it_falls_into(records, expected):
    assert events("v = 1 FOR 1m", *records) == expected


def test_records_that_a_where_hides_make_none_out_of_order():
    driver = Driver(f"{READINGS} SELECT v STREAM d FROM s WHERE v < 100 RULE r ON d WHEN v > 5 {ALERT}")
    assert driver.feed([("a", 0, 9), ("a", 20, 100), ("a", 10, 1)]).events() == [("firing", 0), ("resolved", 10)]


def test_a_backlog_from_before_an_expiry_does_not_end_the_silence():
    driver = Driver(f"{READINGS} INDEX seen ON s TTL 1m RULE r ON seen WHEN expired {ALERT}")
    driver.feed([("a", 0, 1)]).advance(600).feed([("a", 5, 1), ("a", 600, 1)])
    assert driver.events() == [("firing", 60), ("resolved", 600)]


def test_no_end_is_dated_before_its_start():
    driver = Driver(f"{READINGS} RULE r ON s WHEN v = 1 FOR 5m {ALERT}").feed([("a", 0, 1)]).advance(400)
    assert driver.feed([("a", 100, 0)]).events() == [("firing", 300), ("resolved", 300)]


@pytest.mark.parametrize(("width", "rest"), [(" : 1m", ""), (" : 5", ""), ("", "GROUP BY k EVERY 1m")])
@pytest.mark.parametrize(("aggregate", "expected"), [("FIRST", 100), ("LAST", 7), ("INCREASE", 27), ("RATE", 0.675)])
def test_these_go_by_time_in_any_order_of_arrival(aggregate, expected, width, rest):
    samples = [("a", 0, 100), ("a", 10, 110), ("a", 20, 120), ("a", 30, 5), ("a", 40, 7)]
    for order in list(permutations(samples))[::7]:
        assert values(f"{aggregate}(v{width})", order, rest=rest)[-1] == expected


def test_a_repeated_sample_is_no_reset():
    assert values("INCREASE(v : 1m)", [("a", 0, 100), ("a", 10, 110), ("a", 0, 100)]) == [None, 10, 10]


@pytest.mark.parametrize("aggregate", ["SUM", "MAX", "STDDEV", "INCREASE", "COUNT(DISTINCT"])
def test_a_wide_window_in_disorder_survives_restarts_and_rewrites_little(aggregate):
    random = Random(1)
    records = [("a", n - random.choice([0, 0, 3.5, 40.5]), float(n)) for n in range(9000)]
    text = f"{READINGS} SELECT {aggregate}{' ' if '(' in aggregate else '('}v : 5000s) AS w STREAM d FROM s"
    driver, sizes = Driver(text), []
    for start in range(0, len(records), 300):
        sizes.append(
            sum(len(value or b"") for value in driver.feed(records[start : start + 300]).checkpoint().values())
        )
        driver.restart()
    assert driver.streams["d"] == Driver(text).feed(records).streams["d"]
    assert sum(sizes) < 50 * len(records)  # An entry has up to 24 bytes, and snapshots write it once more.


def test_periods_add_up_to_a_counters_growth():
    records = [("a", time, time * 2) for time in (0, 30, 60, 90, 300)]
    assert values("INCREASE(v)", records, rest="GROUP BY k EVERY 1m") == [60, 120, 420]
    assert values("RATE(v)", records[::2], rest="GROUP BY k EVERY 1m") == [None, 2, 2]


def test_of_two_samples_of_one_time_the_later_to_arrive_is_the_baseline():
    records = [("a", 0, 1), ("a", 100, -1), ("a", 0, 4), ("a", 101, 6)]
    assert values("INCREASE(v : 1m)", records, rest="WHERE v > 0") == [None, None, 2]


def test_a_window_starts_from_the_sample_before_it():
    assert values("INCREASE(v : 1m)", readings([3, 3, 4, 4], step=300)) == [None, 0, 1, 0]


@pytest.mark.parametrize(("type", "base"), [("DECIMAL", Decimal(2**64) + Decimal("0.1")), ("BIGINT", 2**62)])
def test_large_exact_numbers_lose_no_digit(type, base):
    declared, records = READINGS.replace("DOUBLE", type), readings([base, base + 20, base + 900], step=10)
    assert values("INCREASE(v : 1m)", records, declared)[-1] == 900
    assert values("RATE(v : 1m)", records, declared)[-1] == 45
    assert values("STDDEV(v : 1m)", records, declared)[-1] == pytest.approx(statistics.stdev([0, 20, 900]), rel=1e-14)


@pytest.mark.parametrize(("width", "rest"), [(" : 1h", ""), (" : 12", ""), (" : 60", ""), ("", "GROUP BY k EVERY 1h")])
def test_sums_are_compensated_and_equal_values_are_their_own_mean(width, rest):
    assert values(f"SUM(v{width})", readings([0] * 60 + [1, 1e20, 1, -1e20]), rest=rest)[-1] == 2
    for value in (0.1, 0.7, 1e-3, 1.7e308):
        assert set(values(f"AVG(v{width})", readings([value] * 99), rest=rest)) - {None} == {value}


def test_reorder_gives_the_results_of_sorted_input_through_restarts():
    random, rest = Random(2), f"SELECT LAG(v : 1) AS w STREAM d FROM s RULE r ON s WHEN v > 5 FOR 3s {ALERT}"
    records = [(random.choice("ab"), n, random.randrange(10)) for n in range(300)]
    driver = Driver(REORDERED + rest)
    for n, record in enumerate(sorted(records, key=lambda record: record[1] + random.uniform(0, 10))):
        driver.feed([record]).restart() if n % 9 == 0 else driver.feed([record])
    expected = Driver(READINGS + rest).feed(records).finish()
    assert (driver.finish().firings, driver.streams) == (expected.firings, expected.streams)
    assert len(expected.firings) > 10


def test_a_tombstone_waits_behind_the_records_that_reorder_holds():
    driver = Driver(f"{REORDERED} INDEX seen ON s RULE r ON seen WHEN expired {ALERT}").feed([("a", 0, 1)])
    assert driver.retire("a").restart().advance(999).events() == []


def test_an_edit_that_drops_reorder_lets_its_records_go():
    driver = Driver(REORDERED).feed([("a", 5, 2), ("a", 1, 1)])
    assert driver.streams["s"] == [] and driver.restart(READINGS).column("s", "v") == [1, 2]


def test_reorder_holds_only_so_many_records(monkeypatch):
    monkeypatch.setattr(limits, "REORDERED_RECORDS", 2)
    assert Driver(REORDERED).feed([("a", 3, 3), ("a", 2, 2), ("a", 1, 1), ("a", 4, 4)]).column("s", "v") == [1, 2]


def test_a_signal_takes_no_reorder():
    with pytest.raises(PlanError, match="go by their number"):
        check("DECLARE v DOUBLE STREAM s, 1 TOPIC 't' REORDER 5s", built_in())
