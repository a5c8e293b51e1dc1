"""RULE b RENAMED FROM a."""

import pytest

from tests.support.driver import READINGS, Driver, built_in, readings
from tocsin.delivery.policy.silences import Silences
from tocsin.kafka.logs.silences import Silence
from tocsin.language.check.plan import check
from tocsin.language.check.stored_rules import check_stored
from tocsin.language.errors import PlanError

RULE = READINGS + "RULE {} ON s WHEN v > 5 FOR 10s DO ALERT 'log'"


@pytest.mark.parametrize("clause_stays", [True, False])
def test_an_open_episode_and_a_pending_one_go_on_under_the_new_name(clause_stays):
    driver = Driver(RULE.format("a")).feed(readings([9, 9], step=10)).feed(readings([9], start=10, key="b"))
    driver.restart(RULE.format("b RENAMED FROM a"))
    driver.restart(RULE.format("b RENAMED FROM a" if clause_stays else "b"))
    driver.feed([("a", 15, 9), ("b", 20, 9), ("a", 20, 0)])
    assert driver.events("rule", "key", "reason") == [
        ("firing", 10, "a", {"k": "a"}, None),
        ("firing", 20, "b", {"k": "b"}, None),
        ("resolved", 20, "a", {"k": "a"}, None),
    ]


@pytest.mark.parametrize(("silenced", "mutes"), [("a", True), ("b", True), ("c", False)])
def test_a_silence_of_either_name_mutes_the_firings_of_both(silenced, mutes):
    driver = Driver(RULE.format("a")).feed(readings([9, 9], step=10))
    driver.restart(RULE.format("b RENAMED FROM a")).feed(readings([9, 9], start=10, step=10, key="b"))
    silences = Silences(driver.plan, [Silence("1", silenced, None, 0, None, 1, "", "")])
    assert [(firing.rule, silences.mute(firing)) for firing in driver.firings] == [("a", mutes), ("b", mutes)]


def test_renamed_is_no_reserved_word():
    text = "DECLARE renamed DOUBLE STREAM s TOPIC 't' RULE renamed RENAMED FROM a ON s WHEN renamed > 1 DO ALERT 'log'"
    assert [(rule.name, rule.renamed_from) for rule in check(text, built_in()).rules] == [("renamed", "a")]


def test_a_stored_rule_is_not_renamed_and_takes_no_former_name():
    plan = check(RULE.format("b RENAMED FROM a"), built_in())
    with pytest.raises(PlanError, match="only for the rules of a plan"):
        check_stored(plan, "RULE d RENAMED FROM c ON s WHEN v > 1 DO ALERT 'log'", ["ALERT"])
    with pytest.raises(PlanError, match="is RENAMED FROM a"):
        check_stored(plan, "RULE a ON s WHEN v > 1 DO ALERT 'log'", ["ALERT"])


@pytest.mark.parametrize("names", [("a", "b RENAMED FROM a"), ("b RENAMED FROM a", "a"), ("a RENAMED FROM a", "c")])
def test_one_rules_state_is_not_claimed_twice(names):
    with pytest.raises(PlanError, match="two rules that are or were called a"):
        check(READINGS + " ".join(f"RULE {name} ON s WHEN v > 5 DO ALERT 'log'" for name in names), built_in())
