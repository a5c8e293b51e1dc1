import pytest

from tests.support.driver import built_in
from tocsin.language.analysis.inhibitors import inhibitors_by_rule
from tocsin.language.check.plan import check
from tocsin.language.check.stored_rules import check_among_others, check_stored
from tocsin.language.errors import PlanError

STREAMS = """
DECLARE host STRING KEY, site STRING, gateway STRING, rack INTEGER, user STRING MASK, tags MAP, up BOOLEAN
    STREAM hosts TOPIC 'hosts'
DECLARE gateway STRING KEY, site INTEGER, rack DOUBLE, user STRING, up BOOLEAN STREAM gateways TOPIC 'gateways'
"""
GATEWAY = "RULE gateway_down ON gateways WHEN NOT up DO ALERT 'log'"


def rule(name, options):
    return f"RULE {name} ON hosts WHEN NOT up DO ALERT 'log' {options}\n"


@pytest.mark.parametrize(
    ("rules", "error"),
    [
        (rule("a", "WAIT 5s"), "WAIT goes with GROUP BY or UNLESS"),
        (rule("a", "GROUP BY site WAIT 2h"), "WAIT is at most 1h"),
        (rule("a", "GROUP BY site, site"), "GROUP BY has site twice"),
        (rule("a", "GROUP BY tags"), "tags is none"),
        (rule("a", "GROUP BY site, ALERT 'log'"), "can alert 'log' only once"),
        (rule("a", "UNLESS gateway_dwon") + GATEWAY, "did you mean gateway_down"),
        (rule("a", "UNLESS old") + rule("b RENAMED FROM old", ""), "it is called b now"),
        (rule("a", "UNLESS a"), "a would hold back its own alerts"),
        (rule("a", "UNLESS b") + rule("b", "UNLESS c") + rule("c", "UNLESS a"), "a UNLESS b UNLESS c UNLESS a"),
        (rule("a", "UNLESS b") + "RULE b ON hosts WHEN up ONCE DO DUMP -1 TO 1", "b has no ALERT"),
        (rule("a", "UNLESS b") + "RULE b ON hosts WHEN up EACH DO ALERT 'log'", "b fires on EACH record"),
        (rule("a", "UNLESS gateway_down ON host") + GATEWAY, "gateways, which has no field host"),
        (rule("a", "UNLESS gateway_down ON site") + GATEWAY, "STRING here and INTEGER in"),
        (rule("a", "UNLESS gateway_down ON user") + GATEWAY, "masked in only one"),
    ],
)
def test_a_wrong_option_is_refused(rules, error):
    with pytest.raises(PlanError, match=error):
        check(STREAMS + rules, built_in())


def test_an_inhibitor_may_come_later_in_the_plan_and_have_an_inhibitor_itself():
    rules = rule("a", "GROUP BY site, rack UNLESS b ON host UNLESS gateway_down ON gateway, rack WAIT 5s")
    plan = check(STREAMS + rules + rule("b", "UNLESS gateway_down") + GATEWAY, built_in())
    assert inhibitors_by_rule(plan.rules) == {"a": {"b", "gateway_down"}, "b": {"gateway_down"}}


def test_a_stored_rule_needs_its_inhibitor_only_when_it_is_stored():
    plan, text = check(STREAMS, built_in()), rule("a", "UNLESS archived")
    stored = check_stored(plan, text, {"ALERT"})
    assert inhibitors_by_rule([stored]) == {}
    with pytest.raises(PlanError, match="there is none called archived"):
        check_among_others(plan, stored, text)


def test_stored_rules_in_a_cycle_hold_each_other_back_no_longer():
    plan = check(STREAMS + GATEWAY, built_in())
    texts = [rule("a", "UNLESS b UNLESS gateway_down"), rule("b", "UNLESS a"), rule("c", "UNLESS c UNLESS a")]
    stored = [check_stored(plan, text, {"ALERT"}) for text in texts]
    assert inhibitors_by_rule([*plan.rules, *stored]) == {"a": {"gateway_down"}, "c": {"a"}}


def test_a_shadow_rule_is_no_inhibitor_and_check_says_so():
    plan = check(STREAMS + rule("a", "UNLESS gateway_down") + GATEWAY.replace(" DO", " SHADOW DO"), built_in())
    assert inhibitors_by_rule(plan.rules) == {}
    assert "gateway_down is a SHADOW rule, so it holds back no alert of a" in plan.notes
