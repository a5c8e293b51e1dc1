"""GROUP BY ... EVERY, and its aggregates."""

import statistics
from collections import Counter
from random import Random

import pytest

from tests.support.driver import READINGS, Driver, readings

FLOWS = "DECLARE ts TIMESTAMP, src STRING, dst STRING, bytes BIGINT STREAM flows TOPIC 'f' TIME ts\n"


def flushes(driver, stream="g"):
    return [(key, row.pop("window_start") // 10**6, *list(row.values())[:-1]) for key, row in driver.streams[stream]]


def test_t5_a_record_after_the_grace_is_a_late_dead_letter():
    driver = Driver(READINGS + "SELECT COUNT(*) AS n STREAM g FROM s GROUP BY k EVERY 60s GRACE 10s")
    driver.feed([("a", time, 1) for time in (5, 65, 50, 71, 55)])
    assert driver.streams["g"] == [("a", {"n": 2, "window_start": 0, "window_end": 60 * 10**6})]
    assert [(letter.stream, letter.reason, letter.time) for letter in driver.dead_letters] == [
        ("g", "late", 55 * 10**6)
    ]


def test_minutes_add_up_to_hours_and_flushed_keys_go():
    driver = Driver(
        FLOWS
        + """SELECT SUM(bytes) AS bytes STREAM minutes FROM flows GROUP BY src, dst EVERY 1m
        SELECT SUM(bytes) AS bytes, COUNT(*) AS n STREAM g FROM minutes GROUP BY dst EVERY 1h GRACE 0s"""
    )
    for start in range(0, 7400, 925):
        driver.feed([(time, f"s{time % 2}", "d", 1) for time in range(start, start + 925)]).restart()
    assert flushes(driver) == [("d", 0, 3600, 120), ("d", 3600, 3600, 120)]
    assert driver.dead_letters == []
    assert driver.advance(20_000).engine.keys == driver.engine.timers == 0


def test_a_rollup_flushes_each_level_and_open_groups_flush_at_the_end():
    driver = Driver(
        FLOWS + "SELECT src, SUM(bytes) / COUNT(*) AS mean STREAM g FROM flows GROUP BY ROLLUP(src, dst) EVERY 1m"
    )
    driver.feed([(0, "a", "x", 1), (1, "a", "y", 3), (2, "b", "x", 8)]).restart().finish()
    assert flushes(driver) == [
        (("a", "x"), 0, "a", 1),
        (("a", "y"), 0, "a", 3),
        (("b", "x"), 0, "b", 8),
        (("a", None), 0, "a", 2),
        (("b", None), 0, "b", 8),
        ((None, None), 0, None, 4),
    ]


def test_a_key_may_be_a_named_expression_and_flushes_have_windows():
    driver = Driver(
        FLOWS
        + "SELECT bytes > 5 AS big, SUM(bytes) - LAG(SUM(bytes) : 1) AS rise STREAM g FROM flows GROUP BY big EVERY 1m"
    )
    driver.feed([(0, "", "", 6), (1, "", "", 7), (60, "", "", 20)]).finish()
    assert flushes(driver) == [(True, 0, True, None), (True, 60, True, 7)]


def test_an_index_over_the_flushes_notices_an_empty_group():
    driver = Driver(
        READINGS
        + """SELECT COUNT(*) AS n STREAM g FROM s GROUP BY k EVERY 1m
        INDEX busy ON g TTL 90s RULE quiet ON busy WHEN expired DO ALERT 'log'"""
    )
    driver.feed(sorted(readings([1] * 10, step=60) + readings([1] * 3, step=60, key="b"), key=lambda r: r[1]))
    assert driver.events("key") == [("firing", 210, {"k": "b"})]


def test_an_aggregate_that_an_edit_adds_is_null_for_the_open_window():
    text = READINGS + "SELECT SUM(v) AS total{} STREAM g FROM s GROUP BY k EVERY 1m"
    driver = Driver(text.format("")).feed([("a", 0, 1)]).restart(text.format(", COUNT(*) AS n"))
    driver.feed([("a", 1, 2)]).restart().feed([("a", 60, 4)]).finish()
    assert flushes(driver) == [("a", 0, 3, None), ("a", 60, 4, 1)]


def test_an_edit_that_raises_the_grace_does_not_flush_a_window_twice():
    plan = READINGS + "SELECT SUM(v) AS total STREAM g FROM s GROUP BY k EVERY 1m GRACE {}"
    driver = Driver(plan.format("1s")).feed([("a", 10, 1), ("a", 70, 2)]).restart(plan.format("5m"))
    driver.feed([("a", 80, 4)]).restart().feed([("a", 20, 8), ("a", 130, 16), ("a", 90, 32)]).finish()
    assert driver.column("g", "total") == [1, 38, 16]
    assert [letter.reason for letter in driver.dead_letters] == ["late"]


def test_a_sum_may_pass_64_bits_and_come_back():
    driver = Driver(FLOWS + "SELECT SUM(bytes) AS total STREAM g FROM flows GROUP BY src EVERY 1m")
    driver.feed([(0, key, "", 2**63 - 1) for key in "aaabbb"]).restart().feed([(1, "a", "", 1 - 2**63)] * 3).finish()
    assert flushes(driver) == [("a", 0, 0), ("b", 0, None)]


def test_floats_that_differ_have_a_mean_and_a_deviation_in_a_window():
    plan = READINGS + "SELECT AVG(v) AS mean, STDDEV(v) AS spread STREAM g FROM s GROUP BY k EVERY 1m"
    [(_, row)] = Driver(plan).feed(readings([1.5, 2.5])).restart().feed(readings([3.5], start=2)).finish().streams["g"]
    assert (row["mean"], row["spread"]) == (2.5, 1.0)


def test_one_more_value_for_a_large_sketch_writes_little():
    driver = Driver(FLOWS + "SELECT COUNT(DISTINCT dst) AS kinds STREAM g FROM flows GROUP BY src EVERY 1m")
    driver.feed([(0, "a", f"d{n}", 1) for n in range(5000)]).restart()
    for n in range(5000, 5003):
        assert sum(len(value or b"") for value in driver.feed([(0, "a", f"d{n}", 1)]).checkpoint().values()) < 1000
    [(_, row)] = driver.restart().finish().streams["g"]
    assert row["kinds"] == pytest.approx(5003, rel=0.01)


@pytest.mark.parametrize("size", [50, 60_000])
def test_sketches_keep_their_bounds_and_go_on_exactly_after_a_restore(size):
    random = Random(size)
    records = [(0, "a", f"d{int(random.paretovariate(0.15))}", int(random.lognormvariate(9, 2))) for _ in range(size)]
    text = (
        FLOWS
        + """SELECT COUNT(DISTINCT dst) AS kinds, QUANTILE(bytes, 0.9) AS p90, TOPK(dst, 2) AS top,
        HISTOGRAM(bytes, 1000, 10000) AS sizes STREAM g FROM flows GROUP BY src EVERY 1m"""
    )
    [(_, row)] = Driver(text).feed(records).finish().streams["g"]
    halted = Driver(text).feed(records[: size // 20]).restart().feed(records[size // 20 : size // 2])
    assert sum(len(value or b"") for value in halted.checkpoint().values()) < 200_000
    assert halted.restart().feed(records[size // 2 :]).finish().streams["g"] == [("a", row)]

    names, amounts = Counter(record[2] for record in records), [record[3] for record in records]
    assert row["kinds"] == pytest.approx(len(names), rel=0.01)
    assert row["p90"] == pytest.approx(statistics.quantiles(amounts, n=10, method="inclusive")[8], rel=0.02)
    assert row["top"] == sorted(names, key=lambda name: (-names[name], name))[:2]
    assert row["sizes"] == [
        sum(low < n <= high for n in amounts) for low, high in ((-1, 1000), (1000, 10000), (10000, 1e99))
    ]


def test_many_groups_of_one_window_flush_in_the_order_of_their_keys_and_one_overflow_spoils_no_other():
    driver = Driver(FLOWS + "SELECT SUM(bytes) AS bytes STREAM g FROM flows GROUP BY src, dst EVERY 1m")
    keys = [(f"s{n % 37}", f"d{n}") for n in range(3000)]
    driver.feed([(0, *key, 2**62 if key == keys[700] else 1) for key in keys * 2]).restart().advance(100)
    assert flushes(driver) == [(key, 0, None if key == keys[700] else 2) for key in sorted(keys)]
    assert driver.engine.keys == 0
