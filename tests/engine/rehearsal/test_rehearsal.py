"""A batch function gives what the same function gives row by row, and is called about once for a batch."""

import random
from functools import cache

import pytest

from tests.support.driver import Driver
from tocsin.bootstrap.registry import load_catalog
from tocsin.engine.planning.explaining import explain
from tocsin.language.analysis.batch_calls import BatchCalls
from tocsin.plugin import Function, Type, batch, stateful

DECLARE = "DECLARE k STRING KEY, ts TIMESTAMP, x DOUBLE, y DOUBLE, site STRING STREAM s TOPIC 't' TIME ts\n"
ALERT = "DO ALERT 'log'"
calls = []


def formula(x, y):
    return (3 * x + y) / 4


@batch
def score(x, y):
    calls.append(len(x))
    return formula(x, y)


@stateful
def total(state, x):
    state["sum"] = state.get("sum", 0) + x
    return state["sum"] % 1


@cache
def catalog(in_batches):
    loaded = load_catalog([score if in_batches else Function("score", lambda _: (Type.DOUBLE, formula)), total])
    # A function's first large batch is followed by a test of single rows, which the tests must not count.
    Driver(DECLARE + "SELECT score(x, y) + score(x, 1) AS v STREAM d FROM s", catalog=loaded).feed(records())
    return loaded


def records(count=600, keys=5):
    """The keys take turns, one a second. A few values are NULL, and a few records are late."""
    rng = random.Random(1)
    value = lambda: rng.random() if rng.random() > 0.03 else None  # noqa: E731
    return [(f"k{n % keys}", n - 7 * (n % 50 == 49), value(), value(), "ab"[n % 2]) for n in range(count)]


def run(plan, rows, in_batches=True, size=None, restart_at=None):
    limits = {"limits": {"k1": ("k1", 0.5), "k2": ("k2", 0.25)}} if "limits" in plan else None
    driver = Driver(plan if "STREAM s, 1" in plan else DECLARE + plan, catalog=catalog(in_batches), lookups=limits)
    calls.clear()
    driver.feed(rows[:restart_at], batch=size)
    if restart_at:
        driver.restart().feed(rows[restart_at:], batch=size)
    driver.finish()
    firings = [(f.id, f.status, f.time, f.record) for f in driver.firings]
    return dict(driver.streams), firings, driver.effects, driver.dumps(), driver.counts


ONCE = {
    "select": "SELECT score(x, y) AS v STREAM d FROM s",
    "where": "SELECT x STREAM d FROM s WHERE score(x, y) > 0.5",
    "after a where": "SELECT score(AVG(x : 3), y) AS v STREAM d FROM s WHERE site = 'a'",
    "rule": f"RULE r ON s WHEN score(x, y) > 0.5 {ALERT}",
    "for and until": f"RULE r ON s WHEN score(x, y) > 0.4 FOR 8s UNTIL score(x, y) < 0.3 {ALERT}",
    "windows": "SELECT score(AVG(x : 1m), QUANTILE(y, 0.5 : 30s) + EWMA(y : 1m) + LAG(y : 2)) AS v STREAM d FROM s",
    "offset": "SELECT score(MAX(x : 20s OFFSET 20s), COUNT(*  : 1m) FILTER (WHERE y > 0.5)) AS v STREAM d FROM s",
    "in a window": f"RULE r ON s WHEN AVG(score(x, y) : 4) > 0.5 {ALERT}",
    "in a group": "SELECT k, MAX(score(x, y)) AS v STREAM d FROM s GROUP BY k EVERY 1m",
    "in a new key": "SELECT site, SUM(score(x, y)) AS v STREAM d FROM s GROUP BY site EVERY 1m",
    "in a session": "SELECT k, SUM(score(x, y)) AS v STREAM d FROM s GROUP BY k SESSION 1m",
    "dump": "SELECT x, score(x, y) AS v STREAM d FROM s RULE r ON d WHEN v > 0.9 DO DUMP -2 TO 2",
    "message": f"SELECT score(x, y) AS v STREAM d FROM s RULE r ON d WHEN v > 0.5 {ALERT} MESSAGE 'it is {{v}}'",
    "label": f"RULE r ON s WHEN score(x, y) > 0.5 {ALERT} LABEL v = score(x, y)",
    "only in a label": f"RULE r ON s WHEN x > 0.5 {ALERT} LABEL v = score(x, y)",
    "forgetting": "SELECT score(EWMA(x : 1m), MAX(y : 2)) AS v STREAM d FROM s WHERE x > 0.2 FORGET AFTER 12s",
    "case": "SELECT CASE WHEN x > 0.5 THEN score(x, y) ELSE score(y, 2 * x) END AS v STREAM d FROM s",
    "and": f"RULE r ON s WHEN site = 'a' AND score(x, y) > 0.5 {ALERT}",
    "twice": "SELECT score(x, y) AS a, score(x, y) + score(y, x) AS b, a * 2 AS c STREAM d FROM s",
    "sweep": " ".join(f"RULE r{n} ON s WHEN score(x, 0.{n}) > 0.{n} {ALERT}" for n in range(5, 9)),
    "key": "SELECT score(x, length(k) * 1.0) AS v STREAM d FROM s",
    "stateful": "SELECT score(total(x), y) AS v STREAM d FROM s",
    "index": "INDEX i ON s TTL 1h SELECT score(x, y) AS v STREAM d FROM i",
    "lookup": "DECLARE k STRING KEY, most DOUBLE TABLE limits FILE 'l.csv'\n"
    "SELECT score(x, most) AS v STREAM d FROM s LOOKUP limits ON k",
    "pair": "SELECT y AS z STREAM b FROM s WHERE site = 'b' SELECT score(x, z) AS v STREAM d FROM s + b",
}
TWICE = {
    "nested": "SELECT score(AVG(score(x, y) : 1m), y) AS v STREAM d FROM s",
    "deciding": "SELECT CASE WHEN score(x, y) > 0.5 THEN score(y, x) END AS v STREAM d FROM s",
    "filtering": "SELECT score(SUM(y : 3), x) AS v STREAM d FROM s WHERE score(x, y) > 0.5",
}
OTHERS = {
    "a window and a for": (f"RULE r ON s WHEN score(AVG(x : 20s), y) > 0.5 FOR 10s {ALERT}", 3),
    "after a group": ("SELECT k, score(AVG(x), MAX(y)) AS v STREAM d FROM s GROUP BY k EVERY 20s", 3),
    "a rule on groups": (
        f"SELECT k, AVG(x) AS a STREAM d FROM s GROUP BY k EVERY 20s RULE r ON d WHEN score(a, a) > 0.5 {ALERT}",
        3,
    ),
    "a variable that seldom changes": (
        "VAR mode = 0.0 RULE set ON s WHEN x > 0.99 DO SET ?mode = x SELECT score(x, ?mode) AS v STREAM d FROM s",
        30,
    ),
}
PLANS = {name: (plan, 1) for name, plan in ONCE.items()} | {name: (plan, 2) for name, plan in TWICE.items()} | OTHERS


@pytest.mark.parametrize("name", PLANS)
def test_a_batch_takes_few_calls_and_results_are_those_of_single_rows(name):
    (plan, most), rows = PLANS[name], records()
    expected = run(plan, rows, in_batches=False)
    assert expected[0].get("d") or expected[1]
    assert run(plan, rows) == expected
    assert 1 <= len(calls) <= most, calls
    assert run(plan, rows, size=37, restart_at=200) == expected


def test_a_rehearsal_has_the_windows_of_one_key_at_a_time():
    taken = []

    @stateful
    def noted(state, key):
        taken.append(key)
        return len(taken)

    plan = DECLARE + "SELECT score(noted(k) * 0, 1.0) AS v STREAM d FROM s"
    Driver(plan, catalog=load_catalog([score, noted])).feed(records(4, keys=2))
    assert taken == ["k0", "k0", "k1", "k1", "k0", "k1", "k0", "k1"]  # The pipeline follows with its own four.


def test_a_skipped_call_is_not_made():
    rows = records()
    run(f"RULE r ON s WHEN site = 'a' AND score(x, y) > 0.5 {ALERT}", rows)
    assert calls[0] == sum(site == "a" and None not in (x, y) for _, _, x, y, site in rows)


FEEDBACK = "VAR last = 0.0 SELECT score(x, ?last) AS v STREAM d FROM s RULE r ON d WHEN v > 0 DO SET ?last = v"


@pytest.mark.parametrize(("keys", "most_calls"), [(1, 610), (100, 16)])
def test_a_result_that_feeds_back_takes_two_calls_for_each_round_of_the_keys(keys, most_calls):
    rows = records(keys=keys)
    expected = run(FEEDBACK, rows, in_batches=False)
    assert run(FEEDBACK, rows) == expected
    assert len(calls) <= most_calls
    assert sum(calls) <= 5 * len(rows)


def test_two_topics_are_one_batch_after_a_union_or_a_join():
    other = DECLARE.replace("STREAM s TOPIC 't'", "STREAM u TOPIC 'u'")
    joined = "SELECT s.x STREAM d FROM s JOIN u ON s.k = u.k WITHIN 1s WHERE score(s.x, u.y) > 0.5"
    for select in ("SELECT score(AVG(x : 1m), y) AS v STREAM d FROM s UNION u", joined):
        found = []
        for in_batches in (False, True):
            driver = Driver(DECLARE + other + select, catalog=catalog(in_batches))
            calls.clear()
            found.append(driver.feed(records(), "s").feed(records(), "u").finish().streams["d"])
        assert found[0] == found[1] != []
        assert len(calls) <= 3, select


def test_a_signal_is_a_batch():
    plan = "DECLARE k STRING KEY, x DOUBLE STREAM s, 1 FILE 'x' SELECT score(AVG(x : 3), x) AS v STREAM d FROM s"
    rows = [(key, x or 0.0) for key, _, x, _, _ in records()]
    expected = run(plan, rows, in_batches=False)
    assert run(plan, rows) == expected
    assert len(calls) == 1


def test_explain_says_which_calls_are_not_batched():
    def lines(plan):
        return [line.strip() for line in explain(Driver(DECLARE + plan, catalog=catalog(True)).engine)]

    assert "call score for a batch" in lines(ONCE["windows"])
    both = "SELECT * STREAM b FROM s WHERE x > 0.5 SELECT score(x, y) AS v STREAM d FROM s UNION b"
    assert "call score for each record" in lines(both)
    assert run(both, records()) == run(both, records(), in_batches=False)


def test_the_windows_of_a_suspended_rule_are_still_a_batch():
    plan = Driver(DECLARE + ONCE["in a window"], catalog=catalog(True)).plan
    [stage], [rule] = plan.stages, plan.rules
    assert list(BatchCalls(stage.suspending([rule.id])).pass_of.values()) == [1]
