"""An engine changes over to other stored rules while it runs."""

import gc
import weakref

import pytest

from tests.support.driver import READINGS, Driver, built_in, readings
from tocsin.language.check.plan import check
from tocsin.language.check.stored_rules import check_stored, with_rules
from tocsin.language.errors import PlanError

ALLOWED = ["ALERT", "DUMP", "SET"]
PLAN = READINGS + "SELECT SUM(v : 2) AS two STREAM d FROM s"


def store(driver, *rules, origin="s"):
    """Each rule is its text, its generation and the version at which it was installed."""
    plan = with_rules(driver.plan, [check_stored(driver.plan, text, ALLOWED, *rest) for text, *rest in rules])
    driver.engine.take_rules(origin, driver.engine.epochs.get(origin, 0) + 1, plan)
    return driver.feed([])


def test_the_plans_state_goes_on_and_a_new_rule_starts_its_own_windows():
    driver = Driver(PLAN).feed(readings([1, 2]))
    store(driver, ("RULE r ON s WHEN SUM(v : 2) > 0 EACH DO ALERT 'log'",)).feed(readings([3, 4], start=2))
    assert driver.column("d", "two") == [None, 3, 5, 7]
    assert driver.events("index") == [("fired", 3, 3)]


@pytest.mark.parametrize(("generation", "expected"), [(0, [("firing", 2)]), (1, [("firing", 4)])])
def test_only_a_new_generation_resets_windows_and_for(generation, expected):
    text = "RULE r ON s WHEN AVG(v : 2) > 0 FOR 1s DO ALERT 'log' MESSAGE '{}'"
    driver = store(Driver(PLAN), (text.format("old"),)).feed(readings([1, 1]))
    store(driver, (text.format("new"), generation)).feed(readings([1, 1, 1], start=2))
    assert driver.events() == expected
    assert driver.firings[0].annotations["message"] == "new"


def test_an_open_episode_outlasts_a_change_but_not_an_archive():
    driver = store(Driver(PLAN), ("RULE r ON s WHEN v > 1 DO ALERT 'log', DUMP -1 TO 5",)).feed(readings([5]))
    store(driver, ("RULE r ON s WHEN v > 2 DO ALERT 'log', DUMP -1 TO 5", 1)).feed(readings([5], start=1))
    # Archived and installed again, both before the engine hears of either.
    store(driver, ("RULE r ON s WHEN v > 2 DO ALERT 'log'", 2, 4)).feed(readings([5], start=1))
    store(driver).feed(readings([5], start=2))
    assert [(f.status, f.reason) for f in driver.firings] == [
        ("firing", None),
        ("resolved", "the rule was changed"),
        ("firing", None),
        ("resolved", "the rule was archived"),
    ]
    assert len({firing.id for firing in driver.firings}) == 4
    assert list(driver.dumps().values()) == [([0, 1], False)]


def test_archiving_leaves_nothing_in_the_state():
    plain, driver = Driver(PLAN), Driver(PLAN)
    store(driver, ("RULE r ON s WHEN MAX(v : 1h) > 0 DO ALERT 'log', DUMP -500 TO 0",))
    for each in (plain, driver):
        each.feed(readings([1] * 600), batch=100, commit=True)
    assert len(driver.store) > len(plain.store)
    store(driver).checkpoint()
    assert len(driver.store) == len(plain.store)
    assert not any(b"episode" in value or b"window" in value or b"history" in value for value in driver.store.values())


def test_a_rule_that_needs_no_state_has_no_key_written_again():
    driver = Driver(READINGS).feed(readings([1]), commit=True)
    assert store(driver, ("RULE r ON s WHEN v > 0 EACH DO ALERT 'log'",)).checkpoint() == {}


def test_wide_reductions_keep_to_their_own_values():
    driver = Driver(
        """DECLARE v INTEGER STREAM s, 1 TOPIC 't'
        SELECT * STREAM low FROM MIN(s@(1,100)) SELECT * STREAM high FROM MAX(s@(1,100))
        VAR a = 0 VAR b = 0 VAR c = 0"""
    ).feed([(n,) for n in range(150)])
    for count in (1, 2, 3):  # Each variable that comes into use moves the other state columns on by one.
        sets = ", ".join(f"SET ?{name} = 1" for name in "abc"[:count])
        store(driver, (f"RULE r ON s WHEN v < 0 DO {sets}",)).feed([(149 + count,)])
        low, high = (list(driver.streams[name][-1][1].values()) for name in ("low", "high"))
        assert (low, high) == ([(50 + count, 1)], [(149 + count, 1)])


def test_the_state_from_before_a_change_is_freed():
    driver = Driver(READINGS + "INDEX i ON s RULE own ON s WHEN MAX(v : 1m) > 0 DO ALERT 'log'").feed(readings([1]))
    table = weakref.ref(driver.engine.tasks[0].table)
    store(driver, ("RULE r ON s WHEN v > 0 DO ALERT 'log'",))
    gc.collect()
    assert table() is None


def test_a_dump_with_too_little_history_is_incomplete():
    driver = store(Driver(PLAN).feed(readings([0] * 5)), ("RULE r ON s WHEN v > 0 DO DUMP -3 TO 1",))
    assert driver.feed(readings([0, 1], start=5)).dumps() == {"a/s_r_dump.avro": ([5, 6], False)}


def test_a_shuffled_stream_takes_a_rule_only_once_the_backlog_is_through():
    text = READINGS + READINGS.replace("STREAM s", "STREAM t") + "SELECT v STREAM u FROM s UNION t"
    driver, rule = Driver(text), ("RULE r ON u WHEN TRUE EACH DO ALERT 'log'",)
    [(task, merge)] = driver.engine.shuffle.merges.items()
    store(driver.feed([("a", 1, 0)], "s"), rule, origin="s").feed([("a", 5, 1)], "s")
    driver.feed([("a", 2, 0), ("a", 6, 0)], "t")
    assert merge.next_epoch == 0
    store(driver, rule, origin="t").feed([("a", 7, 1)], "t")
    assert merge.next_epoch == 1
    store(driver, rule, origin=task).finish()
    assert driver.events("record") == [("fired", 5, {"v": 1}), ("fired", 7, {"v": 1})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RULE r ON s WHEN v DO SYSTEM 'true'", "may not use SYSTEM"),
        ("RULE own ON s WHEN v DO ALERT 'log'", "has a rule own already"),
        ("RULE r ON z WHEN v DO ALERT 'log'", "no stream z"),
        ("RULE r ON s WHEN w DO ALERT 'log'", "rule:1:18: s has no field w"),
        ("RULE r ON s WHEN v DO ALERT 'log' LET x = 1", "one RULE and nothing else"),
        ("RULE r ON s WHEN v > ?LIMIT DO SET ?n = 1", "is kept with by_site"),
    ],
)
def test_a_rule_that_does_not_suit_the_plan_is_refused(text, message):
    plan = check(
        """LET LIMIT = 1 VAR n = 0 DECLARE k STRING KEY, site STRING, v DOUBLE STREAM s TOPIC 't'
        SELECT v STREAM by_site FROM s PARTITION BY site RULE own ON by_site WHEN v DO SET ?n = ?n + 1""",
        built_in(),
    )
    with pytest.raises(PlanError, match=message):
        check_stored(plan, text, ALLOWED)


def test_another_stages_stored_rule_leaves_a_keys_lifetime_alone():
    """Or an engine that is restored, and so compiles all anew, would forget keys at other times."""
    text = READINGS + READINGS.replace("STREAM s", "STREAM t")
    rules = ("RULE r ON s WHEN v > 0 EACH DO ALERT 'log'",), ("RULE slow ON t WHEN SUM(v : 7d) > 0 DO ALERT 'log'",)
    for driver in (store(store(Driver(text), rules[0]), *rules), store(Driver(text), *rules)):
        assert [firing.index for firing in driver.feed(readings([1, 1], step=2 * 86_400), "s").firings] == [0, 0]
