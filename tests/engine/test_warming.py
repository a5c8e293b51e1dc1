"""A stored rule that is warmed from history goes on as one that had been there all along."""

import random

import pytest

from tests.engine.test_stored_rules import store
from tests.support.driver import READINGS, Driver, readings
from tocsin.engine.warming import gather, warm

ALERT = "EACH DO ALERT 'log'"


def windows_of(driver, by_timers=False):
    names = [name for space in driver.engine.spaces for name in space.flow.windows]
    return gather(driver.engine.spaces, names, by_timers)[1]


def fired(driver, since):
    return [event for event in driver.events("key") if event[1] >= since]


@pytest.mark.parametrize(
    "window",
    [
        "AVG(v : 6)",
        "SUM(v : 60)",
        "MAX(v : 3) - 3",
        "COUNT(DISTINCT v : 7) + 1",
        "LAG(v : 4)",
        "AVG(v : 30s)",
        "COUNT(DISTINCT v : 20s) + 1",
    ],
)
@pytest.mark.parametrize("gap", [0, 9, 300])
def test_warmed_windows_judge_as_those_that_saw_everything(window, gap):
    chance = random.Random(f"{window}{gap}")
    records = [(chance.choice("abc"), n, chance.choice([None, *range(11)])) for n in range(300 + gap + 90)]
    before, between, after = records[:300], records[300 : 300 + gap], records[300 + gap :]
    rule = (f"RULE r ON s WHEN {window} > {275 if '60' in window else 5} {ALERT}",)
    all_along = store(Driver(READINGS), rule).feed(before)
    data = windows_of(all_along)
    all_along.feed(between + after)

    # The app has seen only one of the keys before.
    late = store(Driver(READINGS).feed([record for record in before if record[0] == "a"]), rule).feed(
        between, commit=True
    )
    warm(late.engine.spaces, data)
    store_after_restart(late, rule).feed(after)
    assert fired(late, 300 + gap) == fired(all_along, 300 + gap)
    assert 0 < len(fired(late, 300 + gap)) < len(after)


def store_after_restart(driver, rule):
    driver.checkpoint()
    restored = store(Driver(READINGS), rule)
    list(restored.engine.restore(driver.store))
    driver.engine = restored.engine
    return driver


def test_a_key_that_may_have_been_forgotten_meanwhile_is_not_brought_back():
    plan, rule = READINGS + "FORGET AFTER 1m", (f"RULE r ON s WHEN SUM(v : 2) > 0 {ALERT}",)
    before = [("gone", 0, 1), ("kept", 50, 1)]
    data = windows_of(store(Driver(plan), rule).feed(before))
    late = store(Driver(plan).feed(before), rule).advance(100)
    warm(late.engine.spaces, data)
    assert late.feed([("gone", 101, 1), ("kept", 101, 1)]).events("key") == [("fired", 101, {"k": "kept"})]
    assert late.advance(200).engine.keys == 0


@pytest.mark.parametrize("warmed_after", [25, 35])
def test_a_group_that_was_open_when_the_rule_began_counts_once(warmed_after):
    plan = READINGS + "SELECT COUNT(*) AS n STREAM g FROM s GROUP BY k EVERY 10s GRACE 0s"
    rule, records = (f"RULE r ON g WHEN SUM(n : 1h) = 40 {ALERT}",), readings([1] * 45)
    data = windows_of(store(Driver(plan), rule).feed(records[:25]).finish(), by_timers=True)
    late = store(Driver(plan).feed(records[:25]), rule).feed(records[25:warmed_after])
    warm(late.engine.spaces, data)
    assert late.feed(records[warmed_after:]).events() == [("fired", 30)]
