"""OVER, ZONE, FILL and HAVING, in the plans that they are for."""

from datetime import datetime

import pytest

from tests.support.driver import READINGS, Driver, built_in, micros, readings
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

COUNTS = READINGS + "SELECT COUNT(*) AS n STREAM g FROM s GROUP BY k "
ALERT = " DO ALERT 'log'"
FAILS = "the group no longer passes the HAVING"
RATIO = (
    READINGS
    + """SELECT COUNT(*) AS total STREAM requests FROM s GROUP BY k EVERY 1m
    SELECT COUNT(*) AS failed STREAM errors FROM s WHERE v >= 500 GROUP BY k EVERY 1m {}
    SELECT failed, total STREAM both FROM requests + errors
    RULE r ON both WHEN failed * 2 > total DO ALERT 'log'"""
)


def at(*times, v=1):
    return [("a", time, v) for time in times]


def test_fill_resolves_an_alert_on_a_pair_for_good():
    driver = Driver(RATIO.format("FILL 1m")).feed(at(1, v=500) + at(61, 121, 181, 241, v=200)).finish()
    assert driver.column("both", "failed") == [1, 0, 0, 0, 0]
    assert driver.events() == [("firing", 0), ("resolved", 60)]


@pytest.mark.parametrize(
    ("clauses", "advice"),
    [("", ["add FILL 1m to errors"]), ("FILL 1h", []), ("FILL 1h HAVING COUNT(*) > 0", ["put the"])],
)
def test_check_says_how_to_keep_a_pair_fresh(clauses, advice):
    notes = check(RATIO.format(clauses), built_in()).notes
    assert len(notes) == len(advice) and all(words in note for words, note in zip(advice, notes, strict=True))


def test_a_short_and_a_long_window_pair_by_their_end():
    driver = Driver(
        READINGS
        + """SELECT COUNT(*) AS recent STREAM short FROM s GROUP BY k EVERY 1m OVER 2m
        SELECT COUNT(*) AS total STREAM long FROM s GROUP BY k EVERY 1m OVER 1h
        SELECT recent, total STREAM both FROM short + long"""
    )
    driver.feed(at(1, 61, 121, 181)).advance(271)
    assert [tuple(row.values()) for _, row in driver.streams["both"]] == [(1, 1), (2, 2), (2, 3), (2, 4)]


def test_hours_add_up_to_local_days_and_those_to_months():
    driver = Driver(
        COUNTS
        + """EVERY 1h SELECT SUM(n) AS n STREAM days FROM g GROUP BY k EVERY 1d ZONE 'Europe/Berlin'
        SELECT SUM(n) AS n STREAM months FROM days GROUP BY ROLLUP(k) EVERY 1mo ZONE 'Europe/Berlin'"""
    )
    first = datetime.fromisoformat("2026-10-24T00:30+02:00").timestamp()
    driver.feed(readings([1] * (9 * 24 + 1), first, 3600)).finish()
    assert driver.column("days", "n") == [24, 25, *[24] * 7]
    assert driver.column("months", "n") == [193, 193, 24, 24] and not driver.dead_letters


@pytest.mark.parametrize(("input", "flushes"), [("s", 1), ("g", 0)])
def test_check_notes_a_month_that_waits_for_the_next_day(input, flushes):
    driver = Driver(f"{COUNTS}EVERY 1d SELECT COUNT(*) AS n STREAM months FROM {input} GROUP BY k EVERY 1mo")
    assert len(driver.feed(at(1)).advance(31 * 86400 + 120).streams["months"]) == flushes
    assert any("closes 1d late" in note for note in driver.plan.notes) == (not flushes)


def test_an_empty_local_day_resolves_at_its_own_midnight():
    driver = Driver(f"{COUNTS}EVERY 1d ZONE 'Europe/Berlin' RULE r ON g WHEN n > 0{ALERT}")
    times = ("03-29T00:00+01:00", "03-29T12:00+02:00", "03-30T00:00+02:00", "03-31T00:00+02:00", "04-05T00:00Z")
    start, noon, end, next_end, later = (datetime.fromisoformat(f"2026-{time}") for time in times)
    driver.feed(at(noon)).advance(later)
    assert [firing.time for firing in driver.firings] == [micros(start), micros(end)]
    assert datetime.fromisoformat(driver.firings[1].record["window_end"]) == next_end


def test_a_key_goes_when_its_last_window_is_flushed():
    driver = Driver(COUNTS + "EVERY 1m OVER 3m FILL 2m GRACE 0s").feed(at(1)).advance(299)
    assert driver.column("g", "n") == [1, 1, 1, 0] and len(driver.engine.tasks[0].table) == 1
    assert driver.advance(301).column("g", "n") == [1, 1, 1, 0, 0] and len(driver.engine.tasks[0].table) == 0


def test_the_end_of_a_file_is_no_silence():
    driver = Driver(f"{COUNTS}EVERY 1m FILL 1h RULE r ON g WHEN n = 0{ALERT}")
    assert driver.feed([*at(1, 61), ("b", 121, 1)]).finish().events() == []


def test_a_record_that_comes_after_an_early_look_is_seen_in_the_later_windows_too():
    driver = Driver(f"{COUNTS}EVERY 1m OVER 3m GRACE 0s RULE r ON g WHEN n >= 2 FOR 2m{ALERT}")
    assert driver.feed(at(1)).tick("idle", 200).feed(at(2)).tick("idle", 179).events() == []
    assert driver.tick("idle", 181).events() == [("firing", 120)] and not driver.streams["g"]


def test_a_new_total_is_null_until_its_window_is_whole():
    clauses = "STREAM g FROM s GROUP BY k EVERY 1m OVER 2m GRACE 0s"
    driver = Driver(f"{READINGS}SELECT COUNT(*) AS n {clauses}").feed(at(1))
    driver.restart(f"{READINGS}SELECT COUNT(*) AS n, SUM(v) AS t, COUNT(DISTINCT v) AS u {clauses}")
    driver.feed(at(61, 121)).advance(181)
    assert [tuple(row.values())[:3] for _, row in driver.streams["g"]] == [(1, None, None), (2, None, None), (2, 2, 1)]


def test_a_commit_writes_only_the_panes_that_have_changed():
    driver = Driver(COUNTS + "EVERY 1s OVER 1000s", taps=False).feed(readings([1] * 1000))
    whole = sum(map(len, filter(None, driver.checkpoint().values())))
    assert sum(map(len, filter(None, driver.feed(at(1000)).checkpoint().values()))) < whole / 3


@pytest.mark.parametrize("between", [[], at(61)])
def test_a_window_that_fails_having_ends_the_episode_so_the_next_burst_pages(between):
    driver = Driver(f"{COUNTS}EVERY 1m HAVING COUNT(*) >= 2 RULE r ON g WHEN TRUE{ALERT}")
    driver.feed(at(1, 2) + between + at(121, 122)).advance(211)
    assert driver.events("reason") == [("firing", 0, None), ("resolved", 60, FAILS), ("firing", 120, None)]


@pytest.mark.parametrize("move", [Driver.advance, lambda driver, time: driver.tick("idle", time)])
def test_a_window_that_fails_having_stops_a_for(move):
    driver = Driver(f"{COUNTS}EVERY 1m GRACE 10m HAVING COUNT(*) >= 2 RULE r ON g WHEN TRUE FOR 1m{ALERT}")
    assert move(driver.feed(at(1, 2, 61, 121, 122, 181, 182)), 841).events() == [("firing", 180)]


def test_an_earlier_flush_that_fails_having_leaves_an_early_firing_open():
    driver = Driver(f"{COUNTS}EVERY 1m GRACE 5m HAVING COUNT(*) >= 2 RULE r ON g WHEN TRUE{ALERT}")
    assert driver.feed(at(1, 61, 62)).tick("idle", 421).events() == [("firing", 60)]
    assert driver.advance(421).events() == [("firing", 60)]


def test_a_window_over_flushes_takes_those_that_fail_having_too():
    text = "SELECT LAG(COUNT(*) : 1) AS before STREAM g FROM s GROUP BY k EVERY 1m HAVING COUNT(*) >= 2"
    assert Driver(READINGS + text).feed(at(1, 2, 3, 61, 121, 122)).finish().column("g", "before") == [None, 1]


def test_a_live_group_that_fails_having_ends_its_episode_and_its_for():
    driver = Driver(
        f"""{READINGS}INDEX latest ON s TTL NONE
        SELECT 1 AS one, SUM(v) AS total STREAM fleet FROM latest GROUP BY one HAVING SUM(v) > 5
        RULE r ON fleet WHEN TRUE FOR 1m{ALERT}"""
    )
    driver.feed([("a", 0, 9), ("a", 30, 1), ("b", 100, 7), ("b", 200, 1)]).advance(400)
    assert driver.column("fleet", "total") == [9, 8]
    assert driver.events("reason") == [("firing", 160, None), ("resolved", 200, FAILS)]


def test_the_new_words_are_still_names():
    driver = Driver(
        """DECLARE zone STRING KEY, ts TIMESTAMP, over BIGINT, having BIGINT STREAM fill TOPIC 't' TIME ts
        SELECT SUM(over) AS fill STREAM having FROM fill WHERE having > over GROUP BY zone EVERY 1m OVER 2m
        HAVING MAX(having) > 1 FILL 1m RULE over ON having WHEN fill > 0 DO ALERT 'log'"""
    )
    assert driver.feed([("a", 1, 2, 3)]).finish().column("having", "fill") == [2]


@pytest.mark.parametrize(
    ("clauses", "words"),
    [
        ("EVERY 5m OVER 1m", "EVERY is how often a window ends"),
        ("EVERY 2m OVER 5m", "write OVER 4m or OVER 6m"),
        ("EVERY 1d OVER 1mo", "months differ in length"),
        ("EVERY 1s OVER 1d", "at most 1,440 times"),
        ("EVERY 1s FILL 2d", "at most 100,000 times"),
        ("EVERY 0w", "above zero"),
        ("EVERY 999mo", "at most 3660d"),
        ("EVERY 1month", "one of ms, s, m, h, d, w, mo"),
        ("EVERY 1d ZONE 'Berlin'", "Europe/Berlin"),
        ("OVER 5m", "OVER is for a GROUP BY ... EVERY"),
        ("EVERY 1m HAVING v > 1", "v differs within a group"),
        ("EVERY 1m FILL(0)", "FILL 1h"),
        ("WINDOW HOPPING (SIZE 5 MINUTES, ADVANCE BY 1 MINUTE)", "EVERY 1m OVER 5m"),
        ("EVERY 1d AT TIME ZONE 'Europe/Berlin'", "EVERY 1d ZONE"),
    ],
)
def test_a_wrong_clause_is_explained(clauses, words):
    with pytest.raises(PlanError, match=words):
        check(COUNTS + clauses, built_in())


def test_a_capital_m_is_noted_not_to_be_a_month():
    assert "a month is written 1mo" in check(COUNTS + "EVERY 1M ZONE 'Europe/Berlin'", built_in()).notes[0]
