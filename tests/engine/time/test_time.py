"""These tests cover the partition's watermark, and the forgetting of keys."""

import gc
import tracemalloc
from datetime import UTC, datetime

import pytest

from tests.support.driver import READINGS, Driver, readings

DAY = 86_400
NOW = 1_750_000_000
ALERT = "RULE hot ON s WHEN v > 80 DO ALERT 'log'"
FORGETFUL = READINGS + "FORGET AFTER 2m "


def arriving(driver, *records):
    """Each record is a key, a time, a value and an arrival, with times counted from NOW."""
    return driver.feed([(k, NOW + t, v) for k, t, v, _ in records], arrivals=[NOW + r[3] for r in records])


def test_t4_a_record_dated_2099_is_refused_and_moves_no_watermark():
    driver = arriving(Driver(FORGETFUL + ALERT), ("a", 0, 90, 0))
    driver.feed([("b", datetime(2099, 1, 1, tzinfo=UTC), 90)], arrivals=[NOW + 1])
    assert driver.refused == [(1, "the time 2099-01-01T00:00:00Z is over a day after the record arrived")]
    assert driver.events() == [("firing", NOW)]
    assert driver.engine.watermark("s") == NOW * 10**6


@pytest.mark.parametrize(("ahead", "dated"), [(50, 50), (3000, 0)])
def test_t4_a_fast_device_alerts_on_time_and_expires_no_other(ahead, dated):
    driver = Driver(READINGS + "FORGET AFTER 40s RULE hot ON s WHEN v > 80 FOR 30s DO ALERT 'log'")
    for t in (0, 15, 30, 45):
        arriving(driver, ("steady", t, 90, t), ("fast", t + ahead, 90, t))
    assert driver.events("key") == [("firing", NOW + 30, {"k": "steady"}), ("firing", NOW + 30 + dated, {"k": "fast"})]
    assert driver.counts["replaced times"] == (0 if dated else 4)


def test_t4_a_slow_device_does_not_flap():
    driver = Driver(FORGETFUL + ALERT)
    for t in range(0, 900, 60):
        arriving(driver, ("steady", t, 0, t), ("slow", t - 180, 90, t))
    assert driver.events() == [("firing", NOW - 180)]


def test_t4_an_upload_of_three_hours_is_judged_as_if_on_time():
    driver = Driver(FORGETFUL + "RULE hot ON s WHEN MIN(v : 5m) > 80 FOR 10m DO ALERT 'log'")
    upload = [("late", t, 90 if -7200 <= t < -3600 else 0, 0) for t in range(-10_800, 0, 60)]
    arriving(driver, ("steady", 0, 0, 0), *upload)
    assert driver.events() == [("firing", NOW - 7200 + 240 + 600), ("resolved", NOW - 3600)]
    assert not driver.counts


def test_a_key_is_forgotten_when_the_watermark_is_strictly_past_its_deadline():
    driver = Driver(FORGETFUL + ALERT).feed(readings([90, 91]))
    assert driver.advance(121).events() == [("firing", 0)]
    driver.advance(121.000001).feed([("a", 200, 92)])
    assert driver.events("index", "reason")[1:] == [
        ("resolved", 121, 0, "the key was forgotten"),
        ("firing", 200, 0, None),
    ]


def test_a_timer_runs_before_the_record_that_made_it_due():
    driver = Driver(FORGETFUL + ALERT).feed([("a", 0, 90), ("a", 500, 90)])
    assert driver.events() == [("firing", 0), ("resolved", 120), ("firing", 500)]


def test_a_select_forgets_by_its_own_clause_and_passes_it_on():
    driver = Driver(
        READINGS + "SELECT v STREAM short FROM s FORGET AFTER 1m SELECT COUNT(* : 1h) AS n STREAM child FROM short "
        "SELECT COUNT(* : 1h) AS n STREAM long FROM s"
    ).feed([("a", 0, 1), ("a", 60, 1), ("a", 121, 1)])
    assert (driver.column("child", "n"), driver.column("long", "n")) == ([1, 2, 1], [1, 2, 3])


@pytest.mark.parametrize(
    ("plan", "kept"),
    [
        ("SELECT AVG(v : 1h) STREAM d FROM s", False),
        ("RULE r ON s WHEN v > 0 THROTTLE 1h DO SYSTEM 'x'", False),
        ("RULE r ON s WHEN v < 0 FOR 1h DO ALERT 'log'", False),
        ("VAR n = 0 RULE r ON s WHEN v < 0 DO SET ?n = 1", False),
        ("SELECT AVG(v : 3) STREAM d FROM s WHERE v < 0", False),
        ("SELECT v STREAM d FROM s WHERE v < 0 RULE r ON d WHEN v DO DUMP -3 TO 0", False),
        ("SELECT AVG(v : 3) STREAM d FROM s", True),
        ("SELECT AVG(v : 3) STREAM d FROM s WHERE v > 0", True),
        ("SELECT MIN(v : 3) STREAM d FROM s WHERE v > 0", True),
        ("RULE r ON s WHEN v < 0 DO DUMP -3 TO 0", True),
        ("SELECT v STREAM d FROM s WHERE v > 0 RULE r ON d WHEN v < 0 DO DUMP -3 TO 0", True),
        ("RULE r ON s WHEN v > 0 DO ALERT 'log'", True),
        ("RULE r ON s WHEN v > 0 FOR 1h DO ALERT 'log'", True),
        ("VAR n = 0 RULE r ON s WHEN v > 0 DO SET ?n = 1", True),
    ],
)
def test_by_default_a_key_goes_a_day_after_the_longest_duration_if_it_holds_nothing_lasting(plan, kept):
    driver = Driver(READINGS + plan + " RULE longest ON s WHEN FALSE THROTTLE 2h DO SYSTEM 'x'").feed(readings([1]))
    assert driver.advance(DAY + 7200).engine.keys == 1
    assert driver.advance(DAY + 7201).engine.keys == kept


@pytest.mark.parametrize("lives", [("1m", "5m"), ("5m", "1m")])
def test_a_variable_lasts_while_any_stream_that_uses_it_remembers_the_key(lives):
    driver = Driver(
        f"""VAR n = 0 {READINGS} FORGET AFTER {lives[0]}
        SELECT ?n AS n STREAM rare FROM s WHERE v > 0 FORGET AFTER {lives[1]}
        RULE count ON s WHEN TRUE DO SET ?n = ?n + 1"""
    )
    driver.feed(readings([1, *[0] * 19, 1], step=30)).feed([("a", 800, 1), ("a", 1101, 1)])
    assert driver.column("rare", "n") == [0, 20, 21, 0]


def test_a_stream_without_a_key_is_forgotten_only_when_the_plan_says_so():
    plan = READINGS.replace(" KEY", "") + "{} RULE r ON s WHEN v DO SYSTEM 'x'"
    drivers = [Driver(plan.format(clause)).feed(readings([1, 1], step=9 * DAY)) for clause in ("", "FORGET AFTER 1d")]
    assert [driver.firings[1].index for driver in drivers] == [1, 0]


def test_each_source_has_its_own_watermark():
    other = "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM other TOPIC 'u' TIME ts FORGET AFTER 1m"
    driver = Driver(f"{FORGETFUL} {ALERT} {other}").feed([("a", 0, 90)], "s").feed([("a", 9000, 0)], "other")
    assert driver.events() == [("firing", 0)]


def test_t7_forgotten_keys_leave_no_keys_timers_or_state_records():
    driver = Driver(READINGS + "FORGET AFTER 1m SELECT AVG(v : 5) STREAM d FROM s", taps=False)
    driver.feed(((f"k{n}", n / 10_000, 1) for n in range(200_000)), batch=10_000)
    written = driver.checkpoint()
    assert driver.engine.keys == 200_000
    changes = driver.advance(81).checkpoint()
    assert (driver.engine.keys, driver.engine.timers) == (0, 0)
    assert changes.keys() >= written.keys()
    assert len(driver.store) == 2  # The watermarks of the source and of its stage.


def test_t7_forgotten_keys_give_their_memory_back():
    driver = Driver(
        READINGS + "FORGET AFTER 1m RULE r ON s WHEN AVG(v : 5) > MAX(v : 9s) FOR 1s DO ALERT 'log', DUMP -1 TO 1",
        taps=False,
    )
    tracemalloc.start()
    try:
        driver.feed((f"k{n}", 0, 1) for n in range(10_000)).engine.checkpoint()
        full, _ = tracemalloc.get_traced_memory()
        driver.advance(61).engine.checkpoint()
        gc.collect()
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert left < 20_000 < full / 100


def test_t7_a_forgotten_key_takes_its_chunks_with_it():
    driver = Driver(FORGETFUL + "RULE r ON s WHEN MAX(v : 1h) < 0 DO DUMP -1000 TO 0")
    driver.feed(readings(range(2000)), batch=200, commit=True)
    assert len(driver.store) > 10
    driver.restart().advance(9000).checkpoint()
    assert len(driver.store) == 2


def test_a_key_that_comes_and_goes_between_commits_writes_nothing():
    driver = Driver(FORGETFUL + ALERT).feed(readings([1])).advance(500)
    assert len(driver.checkpoint()) == 2  # The watermarks.
