"""GROUP BY ... SESSION, and what reads it."""

import statistics

import pytest

from tests.engine.test_outside_plugins import catalog
from tests.support.driver import READINGS, Driver, built_in, readings
from tests.support.queried import Queried
from tests.support.simulation import Simulation
from tests.support.warming import WarmedApp
from tocsin.engine.state.rescaling import Move, held_keys
from tocsin.language import limits
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.plugin import SECOND, Aggregate, Fold, Sketch, Tally, Type

ALERT = "DO ALERT 'log'"


def visits(clauses="SESSION 10s GRACE 0s", items="COUNT(*) AS n"):
    return f"{READINGS} SELECT {items} STREAM visits FROM s GROUP BY k {clauses}\n"


def at(*times, key="a"):
    return [(key, time, 1) for time in times]


def spans(driver, stream="visits"):
    rows = driver.streams[stream]
    return [(key, row["window_start"] / SECOND, row["window_end"] / SECOND, row["n"]) for key, row in rows]


def test_a_session_is_dated_at_its_first_record_and_ends_a_gap_after_its_last():
    driver = Driver(visits() + f"RULE r ON visits WHEN TRUE EACH {ALERT}").feed(at(5, 15, 26)).advance(36)
    assert spans(driver) == [("a", 5, 25, 2)]
    assert spans(driver.advance(37))[1:] == [("a", 26, 36, 1)]
    assert driver.events() == [("fired", 5), ("fired", 26)]


def test_a_record_is_late_only_if_its_session_has_run_out_or_would_have():
    driver = Driver(visits()).feed([*at(0), *at(12, key="b"), *at(9), *at(1, 3, key="c")]).finish()
    assert [(d.key["k"], d.time / SECOND, d.reason) for d in driver.dead_letters] == [
        ("a", 9, "late"),
        ("c", 1, "late"),
    ]
    assert spans(driver) == [("a", 0, 10, 1), ("c", 3, 13, 1), ("b", 12, 22, 1)]


@pytest.mark.parametrize("order", [(0, 1, 2, 4, 5, 6, 3), (6, 4, 5, 0, 2, 1, 3)])
def test_a_record_between_two_sessions_merges_every_aggregate(order):
    times, values = [0, 1, 2, 10, 18, 19, 20], [5.0, 9.0, 2.0, 4.0, 7.0, 1.0, 7.0]
    expected = {
        "AVG(v)": 5,
        "STDDEV(v)": statistics.stdev(values),
        "FIRST(v)": 5,
        "LAST(v)": 7,
        "MAX(CASE WHEN v = 1 THEN 'z' ELSE 'a' END)": "z",
        "INCREASE(v)": 4 + 2 + 2 + 3 + 1 + 6,
        "RATE(v)": 18 / 20,
        "CHANGES(v)": 6,
        "SLOPE(v)": statistics.linear_regression(times, values).slope,
        "ARG_MAX(ts, v)": 1 * SECOND,
        "COUNT(DISTINCT v)": 6,
        "COUNT(*) FILTER (WHERE v > 6)": 3,
        "QUANTILE(v, 1)": 9,
        "TOPK(v, 1)": [7],
        "HISTOGRAM(v, 4)": [3, 4],
    }
    driver = Driver(visits("SESSION 10s", ", ".join(f"{call} AS x{n}" for n, call in enumerate(expected))))
    for n in order:
        driver.feed([("a", times[n], values[n])]).restart()
    [(_, row)] = driver.finish().streams["visits"]
    assert dict(zip(expected, row.values(), strict=False)) == {call: pytest.approx(v) for call, v in expected.items()}


class Values:
    def __init__(self, saved=None):
        self.values = saved or []
        self.add, self.remove, self.save = self.values.append, self.values.remove, self.values.copy

    def result(self):
        return sum(12 / value for value in self.values)


def test_other_packages_aggregates_are_merged_and_a_failure_costs_one_result():
    kinds = {
        "FOLDED": Fold(Type.DOUBLE, lambda a, b: a + b, lambda value: 12 / value),
        "TALLIED": Tally(Type.DOUBLE, Values),
        "SKETCHED": Sketch(Type.DOUBLE, Values),
    }
    plugins = catalog(aggregates=[Aggregate(name, lambda _, kind=kind: kind) for name, kind in kinds.items()])
    driver = Driver(visits("SESSION 10s", "FOLDED(v) AS a, TALLIED(v) AS b, SKETCHED(v) AS c"), catalog=plugins)
    for record in [("a", 20, 2), ("a", 0, 3), ("b", 1, 0), ("a", 10, 4)]:
        driver.feed([record]).restart()
    rows = [(key, row["a"], row["b"], row["c"]) for key, row in driver.finish().streams["visits"]]
    assert rows == [("b", None, None, None), ("a", 13, 13, 13)]


def test_a_session_that_never_ends_is_cut_after_a_day_and_holds_nothing_up():
    plan = visits("SESSION 10m") + "SELECT 1 AS one, SUM(n) AS n STREAM hours FROM visits GROUP BY one EVERY 1h"
    bot = at(*range(0, 100_000, 300), key="bot")
    driver = Driver(plan).feed([bot[0], *at(100), *bot[1:14]])
    assert spans(driver, "hours") == [(1, 0, 3600, 1)]
    driver.feed(bot[14:])
    assert spans(driver)[1:] == [("bot", 0, 86_400, 289)]
    assert spans(driver, "hours")[1:] == [(1, 86_400, 90_000, 289)]
    assert not driver.dead_letters
    assert any("window_end" in note for note in driver.plan.notes)


def test_a_window_under_a_new_key_counts_a_long_session_when_it_ends():
    plan = visits() + "SELECT 1 AS one, COUNT(* : 30s) AS recent STREAM all FROM visits PARTITION BY one"
    records = sorted([*at(*range(0, 200, 5), key="long"), *at(20, 190)], key=lambda record: record[1])
    assert Driver(plan).feed(records).advance(300).column("all", "recent") == [1, 1, 2]


def test_an_index_counts_its_ttl_from_the_end_of_a_session():
    driver = Driver(visits() + f"INDEX last ON visits TTL 1m RULE gone ON last WHEN expired {ALERT}")
    assert driver.feed(at(*range(0, 101, 10))).advance(1000).events() == [("firing", 170)]


@pytest.mark.parametrize(
    ("each", "events"),
    [
        ("EACH", [("fired", 0), ("fired", 100), ("fired", 300)]),
        ("", [("firing", 0), ("resolved", 200), ("firing", 300)]),
    ],
)
def test_check_notes_a_rule_that_would_not_page_for_a_second_session(each, events):
    driver = Driver(visits("SESSION 10s HAVING n > 1") + f"RULE r ON visits WHEN TRUE {each} {ALERT}")
    assert driver.feed(at(0, 1, 100, 101, 200, 300, 301)).advance(500).events() == events
    assert any("add EACH" in note for note in driver.plan.notes) == (not each)


def test_only_a_later_session_completes_a_for():
    driver = Driver(visits() + f"RULE r ON visits WHEN n > 1 FOR 1m {ALERT}")
    assert driver.feed(at(0, 1)).advance(500).events() == []
    assert driver.feed(at(600, 601)).advance(700).events() == [("firing", 600)]


def test_a_long_session_that_began_in_time_keeps_a_for_going():
    driver = Driver(visits() + f"RULE r ON visits WHEN COUNT(* : 1m) >= 2 FOR 30s {ALERT}")
    driver.feed(at(0, 20, *range(60, 600, 5))).advance(620)
    assert driver.events() == [("firing", 60)]
    assert [status for status, _ in driver.advance(2000).events()] == ["firing", "resolved"]


@pytest.mark.parametrize(
    "rest",
    [
        f"RULE r ON visits WHEN n = 2 EACH {ALERT}",
        f"SELECT 1 AS k2, SUM(n) AS n STREAM g FROM visits GROUP BY k2 EVERY 10s RULE r ON g WHEN n = 2 EACH {ALERT}",
        f"SELECT 1 AS k2, SUM(n) AS n STREAM g FROM visits GROUP BY k2 SESSION 9s RULE r ON g WHEN n = 2 EACH {ALERT}",
    ],
    ids=["rule", "later group", "later sessions"],
)
def test_a_quiet_topic_pages_long_before_the_idle_allowance(rest):
    app = Simulation(visits("SESSION 20s") + rest, 2).send([(t, "a", t, 1.0) for t in (0, 5)])
    assert not app.run(50).pages
    assert len(app.run(200).pages) == 1


def test_idle_time_makes_no_record_late():
    driver = Driver(visits()).feed(at(0, 1)).tick("idle", 100).feed(at(2, 3)).advance(200)
    assert spans(driver) == [("a", 0, 11, 2), ("a", 2, 13, 2)]


def test_nothing_runs_out_while_timers_are_paused_after_an_outage():
    plan = visits() + "SELECT SUM(n) AS n STREAM minutes FROM visits GROUP BY k EVERY 1m GRACE 0s"
    driver = Driver(plan).feed(at(0)).tick("pause").feed([*at(200, key="b"), *at(8, 30)]).restart().tick("resume")
    assert spans(driver) == [("a", 0, 18, 2), ("a", 30, 40, 1)]
    assert spans(driver, "minutes") == [("a", 0, 60, 3)]


def test_sessions_of_flushes_wait_for_the_last_flush():
    plan = f"""{READINGS} SELECT COUNT(*) AS n STREAM minutes FROM s GROUP BY k EVERY 1m GRACE 0s
        SELECT SUM(n) AS n STREAM visits FROM minutes GROUP BY k SESSION 2m"""
    assert spans(Driver(plan).feed(at(0, 70)).tick("idle", 800).advance(900)) == [("a", 0, 180, 2)]


def test_a_key_with_too_many_open_sessions_gets_dead_letters(monkeypatch):
    monkeypatch.setattr(limits, "OPEN_SESSIONS", 2)
    driver = Driver(visits("SESSION 1s GRACE 1h")).feed(at(0, 10, 20, 11)).finish()
    assert [letter.reason for letter in driver.dead_letters] == ["over the cap of 2 open sessions of one key"]
    assert driver.column("visits", "n") == [1, 2]


def test_a_total_that_an_edit_adds_is_null_in_a_session_that_was_open():
    driver = Driver(visits("SESSION 10s")).feed(at(20))
    driver.restart(visits("SESSION 10s", "COUNT(*) AS n, SUM(v) AS v, COUNT(DISTINCT v) AS kinds"))
    rows = driver.feed(at(0, 10, 50)).finish().streams["visits"]
    assert [(row["n"], row["v"], row["kinds"]) for _, row in rows] == [(3, None, None), (1, 1, 1)]


@pytest.mark.parametrize(
    ("before", "where"),
    [
        (READINGS + f"RULE never ON s WHEN v < 0 {ALERT}", ""),
        (visits("SESSION 20s"), ""),
        (visits("SESSION 20s"), "WHERE v > 0"),
    ],
    ids=["new group", "new totals", "new WHERE"],
)
def test_an_edit_warms_the_open_sessions(before, where):
    after = visits(f"SESSION 20s {where}", "SUM(v) AS total, COUNT(DISTINCT NULLIF(v, 0)) AS kinds")
    after += f"RULE r ON visits WHEN total = 435 AND kinds = 29 EACH {ALERT}"
    app = WarmedApp(before, 2).send([(10 * n, "a", 10 * n, float(n)) for n in range(30)])
    pages = app.run(150).edit(after).run(170).warm().run(400).pages
    assert [page[:3] for page in pages] == [("fired", "a", 10 if where else 0)]


def test_a_stored_rule_leaves_the_open_sessions_as_they_are():
    plan = visits("SESSION 20s", "COUNT(DISTINCT v) AS n") + f"RULE r ON visits WHEN n = 9 EACH {ALERT}"
    app = WarmedApp(plan, 2).send([(10 * n, "a", 10 * n, float(n)) for n in range(9)])
    pages = app.run(45).store(f"RULE never ON s WHEN v < 0 {ALERT}").run(200).pages
    assert [page[:3] for page in pages] == [("fired", "a", 0)]


def test_a_partition_that_follows_the_others_sends_its_sessions_first():
    plan = visits() + "SELECT 1 AS one, SUM(n) AS n STREAM minutes FROM visits GROUP BY one EVERY 1m GRACE 0s"
    driver = Driver(plan).feed(at(0, 1)).tick("follow", 100).restart().feed(at(50, 95)).finish()
    assert spans(driver, "minutes") == [(1, 0, 60, 2), (1, 60, 120, 1)]
    assert [(letter.stream, letter.time / SECOND) for letter in driver.dead_letters] == [("visits", 50)]


def test_each_level_of_a_rollup_has_its_own_sessions():
    plan = READINGS + "SELECT COUNT(*) AS n STREAM visits FROM s GROUP BY ROLLUP(k) SESSION 10s HAVING n > 1"
    driver = Driver(plan).feed([*at(0), *at(8, key="b"), *at(16, 17)]).finish()
    assert spans(driver) == [("a", 16, 27, 2), (None, 0, 27, 4)]


def test_queries_show_the_open_sessions():
    app = Queried(visits("SESSION 10s", "COUNT(*) AS n, COUNT(DISTINCT v) AS kinds"))
    app.commit(*readings([1, 2])).commit(("a", 2, 2), ("a", 20, 5))
    assert app.rows("SELECT k, n, kinds FROM visits") == [("a", 3, 2), ("a", 1, 1)]
    app.driver.advance(45)
    assert app.commit().rows("SELECT k, n, window_end FROM visits") == [("a", 1, "1970-01-01T00:00:30Z")]


def test_session_and_max_are_still_names():
    plan = """DECLARE session STRING KEY, ts TIMESTAMP, max DOUBLE STREAM s TOPIC 't' TIME ts
        SELECT COUNT(*) AS n, MAX(max) AS max STREAM session FROM s WHERE max > 0 GROUP BY session SESSION 5s MAX 1m
        RULE max ON session WHEN max > 0 DO ALERT 'log'"""
    assert spans(Driver(plan).feed(at(1, 2)).finish(), "session") == [("a", 1, 7, 2)]


@pytest.mark.parametrize(
    ("clauses", "words"),
    [
        ("GROUP BY k SESSION 1m EVERY 1m", "EVERY or SESSION, not both"),
        ("GROUP BY k SESSION 30", "give it a unit"),
        ("GROUP BY k SESSION 1h MAX 1m", "at least the gap"),
        ("GROUP BY k EVERY 1m MAX 1h", "MAX is for a GROUP BY ... SESSION"),
        ("GROUP BY k SESSION 1m FILL 1h", "FILL is for a GROUP BY ... EVERY"),
        ("SESSION 1m", "SESSION is for a GROUP BY"),
        ("WINDOW SESSION (30 MINUTES) GROUP BY k", "GROUP BY user SESSION 30m"),
        ("GROUP BY k SESSION (30 MINUTES)", "GROUP BY user SESSION 30m"),
        ("GROUP BY k, SESSION(ts, INTERVAL '30' MINUTE)", "GROUP BY user SESSION 30m"),
        ("GROUP BY k, session_window(ts, '30 minutes')", "GROUP BY user SESSION 30m"),
    ],
)
def test_wrong_spellings(clauses, words):
    with pytest.raises(PlanError) as raised:
        check(f"{READINGS} SELECT COUNT(*) AS n STREAM visits FROM s {clauses}", built_in())
    assert words in str(raised.value)


def test_an_open_session_follows_its_key_to_a_new_partition():
    plan = visits("SESSION 10s", "COUNT(DISTINCT v) AS n")
    giver = Driver(plan).feed(readings([1, 2, 3], step=12)).restart()
    move = Move(giver.plan, {0: giver.store, 1: {}}, {0: dict.fromkeys(held_keys(giver.engine), 1)})
    taker = Driver(plan, partition=1, store=move.changes[1]).feed([("a", 5, 4), ("a", 30, 3)]).advance(100)
    assert spans(taker) == [("a", 0, 22, 3), ("a", 24, 40, 1)]


def test_sessions_of_a_signal():
    plan = """DECLARE v DOUBLE STREAM s, 1 TOPIC 't'
        SELECT 1 AS one, COUNT(*) AS n STREAM visits FROM s WHERE v > 0 GROUP BY one SESSION 2s"""
    assert Driver(plan).feed([(v,) for v in (1, 1, 0, 1, 0, 0, 1)]).finish().column("visits", "n") == [3, 1]


LONG = at(*range(0, 601, 10))


def test_a_join_pairs_a_long_session_with_what_is_near_its_end():
    plan = (
        visits()
        + """DECLARE k STRING KEY, ts TIMESTAMP, paid DOUBLE STREAM orders TOPIC 'o' TIME ts
        SELECT n, paid STREAM bought FROM visits LEFT JOIN orders ON visits.k = orders.k WITHIN 1m"""
    )
    driver = Driver(plan).feed([("a", 5, 1), ("a", 590, 2)], "orders").feed([*LONG, *at(700, key="b")], "s")
    driver.advance(2000, "s").advance(2000, "orders")
    assert driver.streams["bought"] == [("a", {"n": 61, "paid": 2}), ("b", {"n": 1, "paid": None})]
    assert not driver.dead_letters


def test_a_sequence_measures_from_one_session_s_end_to_the_next():
    plan = visits() + "SEQUENCE back ON visits WITHIN 1m STEP long WHEN n > 50 STEP short WHEN n = 1"
    driver = Driver(f"{plan} RULE r ON back WHEN TRUE EACH {ALERT}").feed([*LONG, *at(640)]).advance(2000)
    assert driver.events() == [("fired", 650)]
