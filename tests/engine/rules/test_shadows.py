"""SHADOW rules, and edits that add or remove the word."""

import pytest

from tests.engine.rules.test_stored_rules import store
from tests.support.driver import READINGS, Driver, built_in, readings
from tocsin.delivery.policy.revisions import successors
from tocsin.language.check.plan import check
from tocsin.operations.plan_edit import Edit

LEVEL = "SEVERITY CASE WHEN v > 5 THEN 'error' ELSE 'warning' END"
HIGH = f"RULE high ON s WHEN v > 1 {{}} DO ALERT 'log' {LEVEL} LABEL twice = v * 2 MESSAGE 'at {{{{v}}}}'"
ADDED, REMOVED = "SHADOW was added to the rule", "SHADOW was removed from the rule"


def sent(driver):
    statuses = {firing.id: firing.status for firing in driver.firings}
    return [(statuses[id], payload["severity"], payload["labels"]["twice"]) for id, _, _, payload in driver.effects]


def test_it_has_the_firings_of_the_real_rule_and_nothing_else():
    plan = f"""{READINGS} VAR n = 0 SELECT ?n AS n STREAM seen FROM s
        {HIGH}, DUMP -1 TO 1, SYSTEM 'true', SET ?n = ?n + 1"""
    real, shadow = (Driver(plan.format(word)).feed(readings([2, 9, 0, 0])).finish() for word in ("", "SHADOW"))
    assert (len(real.effects), len(real.files), real.column("seen", "n")) == (4, 1, [0, 1, 1, 1])
    assert (shadow.effects, shadow.files, shadow.column("seen", "n")) == ([], {}, [0, 0, 0, 0])
    assert shadow.events("is_shadow") == [("firing", 0, True), ("updated", 1, True), ("resolved", 2, True)]
    assert [firing.annotations["message"] for firing in shadow.firings] == ["at 2.0", "at 9.0", "at 0.0"]
    assert [driver.firings[0].to_json().get("shadow") for driver in (real, shadow)] == [None, True]
    assert "dump" not in shadow.firings[0].annotations


def test_one_that_would_only_set_a_variable_records_its_firings():
    plan = f"{READINGS} VAR n = 0 SELECT ?n AS n STREAM seen FROM s RULE r ON s WHEN v > 1 SHADOW DO SET ?n = 1"
    driver = Driver(plan).feed(readings([2, 0, 3]))
    assert (driver.events("is_shadow"), driver.column("seen", "n")) == (
        [("fired", 0, True), ("fired", 2, True)],
        [0] * 3,
    )


def test_the_word_is_not_reserved():
    plan = """DECLARE shadow BOOLEAN STREAM shadow TOPIC 't'
        RULE shadow ON shadow WHEN shadow shadow DO ALERT 'log' LABEL shadow"""
    assert check(plan, built_in()).rules[0].shadow


@pytest.fixture(params=["in the plan", "stored"])
def edit(request):
    if request.param == "stored":
        return lambda driver, rule: store(driver, (rule,)).finish()
    return lambda driver, rule: driver.restart(READINGS + rule).restart()


def test_adding_it_ends_an_open_alert_and_removing_it_pages_again_with_no_record(edit):
    driver = edit(Driver(READINGS), HIGH.format("THROTTLE 1h")).feed(readings([2]))
    edit(driver, HIGH.format("THROTTLE 1h SHADOW"))
    assert sent(driver) == [("firing", "warning", "4.0"), ("resolved", "warning", "4.0")]
    edit(driver, HIGH.format("THROTTLE 1h"))
    assert sent(driver)[2:] == [("firing", "warning", "4.0")]
    driver.feed(readings([0], start=5))
    assert sent(driver)[3:] == [("resolved", "warning", "4.0")]
    assert [(f.status, f.is_shadow, f.reason) for f in driver.firings] == [
        ("firing", False, None),
        ("resolved", False, ADDED),
        ("firing", True, None),
        ("resolved", True, REMOVED),
        ("firing", False, None),
        ("resolved", False, None),
    ]
    assert len({firing.id for firing in driver.firings}) == 6


def test_removing_it_pages_only_for_what_is_open_and_at_its_highest_severity(edit):
    driver = edit(Driver(READINGS), HIGH.format("UNTIL v < 0 SHADOW"))
    driver.feed(readings([2, 9, 0]) + readings([2, -1], start=3, key="b"))
    assert sent(edit(driver, HIGH.format("UNTIL v < 0"))) == [("firing", "error", "18.0")]


@pytest.mark.parametrize("mode", ["", "EACH", "FOR 1s", "FOR 1s EACH"])
def test_shadow_firings_throttle_each_other_and_no_real_one(edit, mode):
    rule = f"RULE high ON s WHEN v > 1 {mode} THROTTLE 1h {{}} DO ALERT 'log'"
    driver = edit(Driver(READINGS), rule.format("SHADOW")).feed(readings([2, 2, 0, 2, 2, 0]))
    edit(driver, rule.format("")).feed(readings([2, 2, 0, 2, 2, 0], start=10))
    assert [firing.is_shadow for firing in driver.firings if firing.status != "resolved"] == [True, False]


def test_a_real_firing_still_throttles_after_a_time_in_shadow(edit):
    rule = "RULE high ON s WHEN v > 1 EACH THROTTLE {} DO ALERT 'log'"
    driver = edit(Driver(READINGS), rule.format("60s")).feed(readings([2]))
    edit(driver, rule.format("1s SHADOW")).feed(readings([2, 2], start=30))
    edit(driver, rule.format("60s")).feed(readings([2, 2], start=59))
    assert driver.events("is_shadow") == [("fired", t, t in (30, 31)) for t in (0, 30, 31, 60)]


def test_a_dead_key_that_a_shadow_firing_has_throttled_pages_when_it_is_removed():
    plan = READINGS + "INDEX alive ON s TTL 1m RULE gone ON alive WHEN expired THROTTLE 1d {} DO ALERT 'log'"
    driver = Driver(plan.format("SHADOW")).feed(readings([1])).advance(100).feed(readings([1], start=100)).advance(200)
    assert driver.events("is_shadow") == [("firing", 60, True), ("resolved", 100, True)]
    driver.restart(plan.format("")).advance(201)
    assert [(firing.status, firing.is_shadow) for firing in driver.firings[2:]] == [("firing", False)]


def test_an_until_that_has_begun_to_hold_goes_on(edit):
    driver = edit(Driver(READINGS), HIGH.format("UNTIL v < 1 FOR 10s SHADOW")).feed(readings([2, 0]))
    edit(driver, HIGH.format("UNTIL v < 1 FOR 10s")).feed(readings([0], start=11))
    assert [status for status, *_ in sent(driver)] == ["firing", "resolved"]


def test_a_dead_key_pages_with_its_dump_when_the_same_edit_changes_the_actions_and_masks_a_field():
    plan = """DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE {} STREAM s TOPIC 't' TIME ts VAR n = 7
        INDEX alive ON s TTL 1m SELECT ?n AS n STREAM seen FROM s RULE gone ON alive WHEN expired {}"""
    driver = Driver(plan.format("", "SHADOW DO ALERT 'log', DUMP -2 TO 0")).feed(readings([42])).advance(100)
    assert driver.events("is_shadow") == [("firing", 60, True)]
    actions = "ALERT 'pager' MESSAGE '{v}' LABEL new = k + '!', DUMP -2 TO 0, SET ?n = ?n + 1"
    driver.restart(plan.format("MASK", f"DO {actions}")).feed(readings([1], start=200))
    (_, _, sink, start), (_, _, _, end) = driver.effects
    assert (sink, start["message"][:7], start["labels"]) == ("pager", "masked-", end["labels"])
    assert (len(driver.files), driver.column("seen", "n")) == (1, [7, 7])


def test_an_update_that_adds_it_cancels_the_effects_that_wait():
    real, shadow = (check(READINGS + HIGH.format(word), built_in()) for word in ("", "SHADOW"))
    assert list(successors(real.rules[0], shadow.rules[0]).values()) == [None]
    told = "the episodes of rule high on s in SHADOW, which resolves 2 open alerts"
    assert ("reopens", told) in Edit(real, shadow, None).describe({("s", "high"): 2})


def test_labels_of_every_type_survive_until_it_is_removed():
    labels = {"d": "to_decimal('0.10')", "t": "ts", "b": "v > 1", "n": "NULLIF(v, v)", "l": "split('a,b', ',')"}
    plan = f"{READINGS} RULE r ON s WHEN v > 1 {{}} DO ALERT 'log' " + " ".join(
        f"LABEL {n} = {e}" for n, e in labels.items()
    )
    shadow = Driver(plan.format("SHADOW")).feed(readings([2])).restart(plan.format(""))
    assert shadow.effects[0][-1]["labels"] == Driver(plan.format("")).feed(readings([2])).effects[0][-1]["labels"]
