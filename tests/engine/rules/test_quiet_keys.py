"""Time with no record can complete a FOR or end an episode, and never starts one."""

import pytest

from tests.support.driver import READINGS, Driver, readings

ALERT = "DO ALERT 'log'"
MINUTES = READINGS + "SELECT COUNT(*) AS n, SUM(v) AS total, AVG(v) AS mean STREAM m FROM s GROUP BY k EVERY 1m\n"


def events(text, records, until=None):
    """The same must come of one batch, and of a restart after each record."""
    whole, stepwise = Driver(text).feed(records), Driver(text)
    for record in records:
        stepwise.feed([record]).restart()
    for driver in (whole, stepwise) if until else ():
        driver.advance(until)
    assert whole.firings == stepwise.firings
    return whole.events()


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([("a", 0, 1)], [("firing", 300)]),
        ([("a", 0, 1), ("a", 3600, 0)], [("firing", 300), ("resolved", 3600)]),
        ([("a", 0, 1), ("a", 299, 0)], []),
        ([("a", 0, 1), ("a", 300, 0)], []),
        ([("a", 0, 1), ("a", 200, 1)], [("firing", 500)]),
        ([("a", 0, 1), ("a", 200, 1), ("a", 400, 0)], []),
        ([("a", 0, 1), ("a", 200, None)], []),
        ([("b", 5000, 0), ("a", 0, 1), ("a", 400, 0)], [("firing", 300), ("resolved", 400)]),
    ],
)
def test_a_for_runs_out_once_the_key_has_been_quiet_as_long(records, expected):
    assert events(f"{READINGS} RULE open ON s WHEN v = 1 FOR 5m {ALERT}", records, 99_999) == expected


def test_the_spelling_that_needs_two_samples_does_not_page_on_one():
    text = f"{READINGS} RULE open ON s WHEN v = 1 AND COUNT(* : 5m) > 0 FOR 5m {ALERT}"
    assert events(text, [("a", 0, 1)], 9999) == []
    assert events(text, [("a", 0, 1), ("a", 200, 1), ("a", 400, 1)]) == [("firing", 400)]


def test_a_throttle_delays_what_quiet_completes_and_does_not_lose_it():
    text = f"{READINGS} RULE open ON s WHEN v = 1 FOR 1m THROTTLE 10m {ALERT}"
    found = events(text, [("a", 0, 1), ("a", 100, 0), ("a", 110, 1)], 9999)
    assert found == [("firing", 60), ("resolved", 100), ("firing", 660)]


@pytest.mark.parametrize("action", [ALERT, "DO SYSTEM 'true'"])
def test_a_throttle_counts_the_quiet_that_ended_an_episode_whatever_the_action(action):
    driver = Driver(f"{READINGS} RULE r ON s WHEN COUNT(* : 1m) > 0 ONCE THROTTLE 1m {action}")
    driver.feed([("a", 0, 1)]).advance(1000).feed([("a", 10, 1)])
    assert [time for status, time in driver.events() if status == "firing"] == [0, 10]


def test_a_feed_that_resumes_behind_a_quiet_end_gets_its_own_records_in_a_dump():
    driver = Driver(f"{READINGS} RULE r ON s WHEN SUM(v : 10m) > 0 {ALERT}, DUMP -2s TO 2s")
    driver.feed([("a", 0, 1)]).advance(1000).feed(readings([-1, 0, 0, 5, 0, 0], start=10))
    assert driver.events() == [("firing", 0), ("resolved", 630), ("firing", 13)]
    assert list(driver.dumps().values())[-1] == ([2, 3, 4, 5], True)


def test_after_a_pause_all_quiet_moments_are_judged_before_a_later_forgetting():
    declared = READINGS.replace("TIME ts", "TIME ts FORGET AFTER 10m")
    driver = Driver(f"{declared} RULE r ON s WHEN MAX(v : 1m) > 0 OR v > 0 FOR 5m {ALERT}").feed([("a", 0, 1)])
    assert driver.tick("pause").advance(1000).tick("resume").events() == [("firing", 300), ("resolved", 600)]


def test_quiet_fires_no_each_rule_and_starts_no_episode():
    rules = f"RULE each ON s WHEN v = 1 FOR 1m EACH {ALERT} RULE none ON s WHEN COUNT(* : 1m) = 0 {ALERT}"
    assert events(READINGS + rules, [("a", 0, 1)], 9999) == []


@pytest.mark.parametrize(
    ("condition", "ends"),
    [
        ("COUNT(* : 1m) >= 2", True),
        ("COUNT(DISTINCT v : 1m) >= 2", True),
        ("SUM(v : 1m) > 5", True),
        ("INCREASE(v : 1m) > 0", True),
        ("AVG(v : 1m) > 4", False),
        ("RATE(v : 1m) > 0", False),
        ("SUM(v : 2) > 5", False),
    ],
)
def test_a_window_that_has_emptied_ends_an_episode_unless_it_is_null(condition, ends):
    found = events(f"{READINGS} RULE r ON s WHEN {condition} {ALERT}", [("a", 0, 4), ("a", 10, 6)], 9999)
    assert found == [("firing", 10), *[("resolved", 100)] * ends]


def test_judging_again_recomputes_the_selects_and_is_no_record():
    driver = Driver(
        f"""{READINGS} SELECT v, COUNT(* : 1m) AS n STREAM errors FROM s WHERE v >= 500
        SELECT v, n * 10 AS score STREAM scores FROM errors
        RULE burst ON scores WHEN score >= 20 {ALERT}, DUMP 0 TO 2"""
    )
    driver.feed([("a", 0, 500), ("a", 1, 502), ("a", 50, 200), ("a", 600, 503), ("a", 601, 504)])
    assert driver.events("index", "record") == [
        ("firing", 1, 1, {"v": 502, "score": 20}),
        ("resolved", 91, 1, {"v": 502, "score": 0}),
        ("firing", 601, 3, {"v": 504, "score": 20}),
    ]
    assert driver.column("scores", "score") == [10, 20, 10, 20]
    assert list(driver.dumps().values()) == [([1, 2], True)]


def test_judging_again_takes_nothing_from_a_window_that_a_slow_record_still_needs():
    driver = Driver(f"{READINGS} SELECT SUM(v : 1m) AS w STREAM d FROM s RULE r ON d WHEN w > 0 {ALERT}")
    assert driver.feed([("a", 0, 1)]).advance(500).feed([("a", 30, 2)]).column("d", "w") == [1, 3]


def test_an_emptied_window_that_is_null_leaves_a_for_pending():
    text = f"{READINGS} RULE r ON s WHEN AVG(v : 1m) > 0 FOR 5m {ALERT}"
    assert events(text, [("a", 0, 1), ("a", 1000, 1)]) == [("firing", 1000)]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("n >= 2", [("firing", 0), ("resolved", 60), ("firing", 600), ("resolved", 660)]),
        ("total > 1", [("firing", 0), ("resolved", 60), ("firing", 600), ("resolved", 660)]),
        ("mean > 0", [("firing", 0)]),
        ("n >= 2 FOR 30s", []),
        ("mean > 0 FOR 5m", []),
        ("n < 5 FOR 150s", [("firing", 180)]),
        ("n >= 2 UNTIL n = 0 FOR 3m", [("firing", 0), ("resolved", 240), ("firing", 600), ("resolved", 840)]),
        ("SUM(n : 3m) >= 2", [("firing", 0), ("resolved", 240), ("firing", 600), ("resolved", 840)]),
    ],
)
def test_an_empty_window_is_judged_with_its_counts_at_zero(rule, expected):
    records = readings([1, 1]) + readings([1, 1], start=600)
    assert events(f"{MINUTES} RULE r ON m WHEN {rule} {ALERT}", records, 9999) == expected


def test_an_empty_window_goes_to_no_later_group():
    driver = Driver(
        f"{MINUTES} RULE r ON m WHEN n > 0 {ALERT} SELECT COUNT(*) AS c STREAM h FROM m GROUP BY k EVERY 1h"
    )
    assert driver.feed([("a", 0, 1)]).advance(9999).column("h", "c") == [1]


def test_a_flush_that_a_where_hides_is_no_empty_window():
    text = f"{MINUTES} SELECT n STREAM few FROM m WHERE n < 3 RULE r ON few WHEN n < 3 FOR 1m {ALERT}"
    assert events(text, [("a", 0, 1), *readings([1] * 5, start=60)], 160) == []


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([95, 70, 70, 70, 70], [("firing", 0), ("resolved", 180)]),
        ([95, 70, 85, 70, 70, 70], [("firing", 0), ("resolved", 300)]),
        ([95, 70, None, 70, 70, 70], [("firing", 0), ("resolved", 300)]),
        ([95, 70], [("firing", 0), ("resolved", 180)]),
        ([95, 85], [("firing", 0)]),
    ],
)
def test_until_for_ends_an_episode_once_it_has_held_so_long(values, expected):
    text = f"{READINGS} RULE hot ON s WHEN v > 90 UNTIL v < 80 FOR 2m {ALERT}"
    assert events(text, readings(values, step=60), 9999) == expected


def test_each_condition_has_its_own_for():
    text = f"{READINGS} RULE hot ON s WHEN v > 90 FOR 1m UNTIL v < 80 FOR 2m {ALERT}"
    assert events(text, readings([95, 95, 70, 70, 70], step=60)) == [("firing", 60), ("resolved", 240)]


@pytest.mark.parametrize("others", ["", f"RULE a ON busy WHEN v > 8 {ALERT} RULE b ON busy WHEN v > 9 {ALERT}"])
def test_an_entry_that_leaves_a_where_ends_its_episodes(others):
    driver = Driver(
        f"""{READINGS} INDEX now ON s TTL NONE SELECT v STREAM busy FROM now WHERE v > 0
        RULE r ON busy WHEN v > 5 {ALERT} {others}"""
    )
    assert driver.feed([("a", 0, 7), ("a", 60, 0), ("a", 120, 7)]).events("reason") == [
        ("firing", 0, None),
        ("resolved", 60, "the entry no longer passes the WHERE"),
        ("firing", 120, None),
    ]


def test_a_live_group_that_empties_has_a_sum_of_zero_and_ends_what_is_null():
    driver = Driver(
        f"""{READINGS} INDEX now ON s TTL 30s
        SELECT 1 AS one, SUM(v) AS total, AVG(v) AS mean STREAM fleet FROM now GROUP BY one
        RULE low ON fleet WHEN total < 5 {ALERT} RULE high ON fleet WHEN mean > 5 {ALERT}"""
    )
    assert driver.feed([("a", 0, 9)]).advance(99).events("rule", "reason") == [
        ("firing", 0, "high", None),
        ("firing", 30, "low", None),
        ("resolved", 30, "high", "the group is empty"),
    ]


def test_one_late_upload_delays_a_keys_timers_only_for_a_while():
    driver = Driver(f"{READINGS} RULE open ON s WHEN v = 1 FOR 1m {ALERT}").feed([("b", 600, 0), ("a", 0, 1)])
    assert driver.advance(660).events() == [] and driver.advance(661).events() == [("firing", 60)]
    driver.feed([("a", time, 0) for time in range(700, 2000, 100)]).feed([("a", 2000, 1)])
    assert driver.advance(2061).events()[-1] == ("firing", 2060)
