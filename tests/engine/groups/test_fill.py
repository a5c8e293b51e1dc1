"""FILL must page for a key that has fallen silent, and not for one that is retired or only delayed."""

import pytest

from tests.support.driver import READINGS, Driver
from tests.support.simulation import Simulation

RETIRED = "the key was retired"
SILENT = "RULE r ON g WHEN n = 0 DO ALERT 'log'"


def filled(clauses="FILL 1h", rest=SILENT, items="COUNT(*) AS n"):
    return f"{READINGS}SELECT {items} STREAM g FROM s GROUP BY k EVERY 1m {clauses}\n{rest}"


def at(*times, key="a", v=1):
    return [(key, time, v) for time in times]


@pytest.mark.parametrize(("over", "counts"), [("", [1, 1]), ("OVER 2m", [1, 2, 1])])
@pytest.mark.parametrize("idles", [False, True])
def test_a_retired_key_flushes_what_it_counted_and_no_empty_window(over, counts, idles):
    driver = Driver(filled(f"{over} FILL 1h")).feed(at(1, 61)).retire("a").restart()
    driver = driver.tick("idle", 600).restart() if idles else driver
    assert driver.advance(600).restart().column("g", "n") == counts
    assert driver.events() == [] and len(driver.engine.tasks[0].table) == 0


def test_a_tombstone_leaves_the_other_keys_and_the_gaps_before_it():
    driver = Driver(filled("FILL 2m GRACE 5m", items="COUNT(*) AS n, AVG(v) AS v, COUNT(DISTINCT v) AS kinds"))
    driver.feed([*at(1), *at(121), *at(122, key="b")]).retire("a").retire("never seen").advance(1000)
    found = [(key, row["n"]) for key, row in driver.streams["g"]]
    assert found == [("a", 1), ("a", 0), ("a", 1), ("b", 1), ("b", 0), ("b", 0)]


def test_a_key_that_comes_back_is_filled_again():
    driver = Driver(filled("FILL 1m")).feed(at(1)).retire("a").feed(at(2)).advance(600)
    assert driver.column("g", "n") == [2, 0] and driver.events() == [("firing", 60)]


@pytest.mark.parametrize("fill", ["FILL 1m", "FILL 1h"], ids=["after the filling", "during it"])
@pytest.mark.parametrize("move", [Driver.advance, lambda driver, time: driver.tick("idle", time)])
def test_retiring_a_silent_key_resolves_its_alert(fill, move):
    driver = move(Driver(filled(fill)).feed(at(1)), 400).retire("a").restart().advance(600)
    assert [(status, reason) for status, _, reason in driver.events("reason")] == [
        ("firing", None),
        ("resolved", RETIRED),
    ]


def test_a_retired_key_completes_no_for():
    driver = Driver(filled(rest="RULE r ON g WHEN n < 5 FOR 1m DO ALERT 'log'"))
    assert driver.feed(at(1)).retire("a").advance(600).events() == []


def test_a_tombstone_goes_on_to_a_pair_and_to_a_later_fill():
    rest = """SELECT COUNT(*) AS total STREAM requests FROM s GROUP BY k EVERY 1m
        SELECT n, total STREAM both FROM requests + g RULE failing ON both WHEN n * 2 > total DO ALERT 'log'
        SELECT SUM(n) AS n STREAM later FROM g GROUP BY k EVERY 5m FILL 1h"""
    driver = Driver(filled(rest=rest)).feed(at(1)).retire("a").advance(2000)
    assert driver.events("reason") == [("firing", 0, None), ("resolved", 0, RETIRED)]
    assert driver.column("later", "n") == [1]


def stalled(text, until=300):
    """The producer holds its records from second 60 until `until`, and then sends them all."""
    return Simulation(text).send([(until if 60 <= t < until else t, "a", t, 1.0) for t in range(0, 420, 10)])


def test_a_stall_flushes_no_zero_and_its_early_page_resolves():
    app = stalled(filled()).run(420)
    assert app.totals("g", "n") == {start: [6] for start in range(0, 360, 60)} and not app.dead_letters
    assert [page[0] for page in app.pages] == ["firing", "resolved"]


def test_a_for_rides_out_a_stall():
    assert not stalled(filled(rest="RULE r ON g WHEN n = 0 FOR 3m DO ALERT 'log'")).run(420).pages


def test_an_outage_of_kafka_pages_for_no_empty_window():
    assert not stalled(filled(), until=320).run(60).lose_kafka(300).run(420).pages


def test_a_tombstone_passes_shuffles_before_and_after_the_group():
    driver = Driver(
        f"""{READINGS}DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM other TOPIC 'o' TIME ts
        SELECT COUNT(*) AS n, MAX(k) AS name STREAM g FROM s UNION other GROUP BY k EVERY 1m FILL 1h
        SELECT n, name, v STREAM both FROM g + other RULE r ON both WHEN n = 0 DO ALERT 'log'"""
    )
    driver.feed([*at(1), *at(2, key="b")]).advance(200).advance(200, "other").retire("a").restart()
    driver.advance(600).advance(600, "other")
    assert [(f.key["k"], f.reason) for f in driver.firings] == [("a", None), ("b", None), ("a", RETIRED)]
    assert [row["n"] for key, row in driver.streams["both"] if key == "a"] == [1, 0]
