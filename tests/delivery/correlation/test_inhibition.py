import pytest

from tests.support.correlation import GATEWAY_DOWN, SEVERITY, Correlated, plan_of
from tocsin.engine.outputs import Fired

UNLESS = "UNLESS gateway_down ON gateway"


def inhibited(options="", clauses=""):
    return Correlated(plan_of(f"{UNLESS} {options}", clauses))


def test_an_inhibitor_that_opens_a_little_later_holds_only_its_own_alerts():
    app = inhibited().host("a", 6).host("b", 6, gateway="other").host("c", 6, gateway=None).until(10).gateway(False)
    assert app.until(100).told() == [(15, "firing", "b"), (15, "firing", "c")]
    assert [status[:2] for status in app.statuses().values()] == [("inhibited", "gateway_down")]


def test_what_is_still_open_a_little_after_the_inhibitor_goes_out_as_it_is_then():
    app = inhibited(SEVERITY).gateway(False).host("a", 6).host("b", 6).until(50).host("b", 9).until(100).gateway(True)
    app.until(110).host("a", 1).until(200).host("b", 1).poll()
    assert app.told() == [(115, "firing", "b"), (200, "resolved", "b")]
    (_, _, start, payload), _ = app.sent
    assert (start.id, payload["severity"], "correlate" in payload) == (start.episode, "critical", False)


def test_an_alert_that_has_gone_out_is_followed_up_whatever_opens_later():
    app = inhibited(SEVERITY).host("a", 6).until(20).gateway(False).host("a", 9).until(30).host("a", 1).poll()
    assert app.told() == [(15, "firing", "a"), (20, "updated", "a"), (30, "resolved", "a")]


@pytest.mark.parametrize("gateway_first", [True, False])
@pytest.mark.parametrize(
    ("start", "end", "is_told"),
    [(100, 200, True), (500, 1500, True), (990, 2010, False), (1500, 2500, True), (3000, 3100, True)],
)
def test_a_backlog_is_judged_by_event_time_whichever_partition_comes_first(gateway_first, start, end, is_told):
    app = inhibited()
    steps = [
        lambda: app.gateway(False, at=1000).gateway(True, at=2000),
        lambda: app.host("a", 6, at=start).host("a", 1, at=end),
    ]
    for step in steps if gateway_first else reversed(steps):
        step().until(app.now + 5).restart()
    assert [status for _, status, _ in app.until(60).told()] == ["firing", "resolved"] * is_told


def test_a_held_alert_that_turns_out_to_have_ended_before_its_inhibitor_began_is_told():
    app = inhibited().gateway(False, at=5000).host("a", 6, at=100).until(30).host("a", 1, at=200).poll()
    assert app.told() == [(30, "firing", "a"), (30, "resolved", "a")]


def test_an_alert_waits_longer_while_input_is_behind_but_not_for_ever():
    app = inhibited().host("a", 6).host("b", 6, gateway="other")
    app.behind = True
    assert app.until(60).gateway(False, at=5).until(200).told() == [(135, "firing", "b")]


def test_an_each_rule_is_dropped_while_its_inhibitor_is_open():
    app = inhibited(clauses="EACH").host("a", 6).until(30).host("b", 6).until(35).gateway(False).until(100)
    assert app.told() == [(15, "fired", "a")]


def test_with_both_options_the_waits_run_together_and_held_members_follow():
    app = inhibited("GROUP BY site").host("a", 6).until(5).host("b", 6, gateway="other").gateway(False).until(34)
    app.host("c", 6, gateway="other").until(100).gateway(True).until(200)
    assert app.told() == [(35, "firing", 2), (145, "updated", 3)]


def test_an_inhibitor_that_was_open_before_the_edit_holds_once_it_is_announced():
    app = Correlated(plan_of("")).gateway(False)
    [opening] = app.taken
    for _ in range(2):
        app.restart(plan_of(UNLESS)).correlator.take(Fired(opening, [], listed=False), 0)
    assert app.host("a", 6).until(50).gateway(True).until(100).told() == [(65, "firing", "a")]


def test_both_rules_may_be_renamed():
    app = inhibited().gateway(False).host("a", 6).until(20)
    renamed = plan_of("UNLESS gone ON gateway", others=GATEWAY_DOWN.replace("RULE", "RULE gone RENAMED FROM"))
    app.restart(renamed.replace("RULE busy", "RULE hot RENAMED FROM busy")).host("b", 6).until(50).gateway(True)
    assert sorted(app.until(100).told()) == [(65, "firing", "a"), (65, "firing", "b")]


@pytest.mark.parametrize("others", [GATEWAY_DOWN, ""])
def test_held_alerts_go_out_once_their_rule_has_lost_its_unless(others):
    app = inhibited().gateway(False).host("a", 6).until(20).restart(plan_of("", others=others))
    assert app.until(50).host("a", 1).poll().told() == [(20, "firing", "a"), (50, "resolved", "a")]
    assert app.store == {}


def test_nothing_is_held_after_firings_were_lost():
    app = inhibited().gateway(False).host("a", 6).until(20)
    app.correlator.lose_track(app.now)
    assert app.poll().told() == [(20, "firing", "a")]


def test_held_alerts_go_out_once_their_inhibitor_is_a_shadow():
    shadow = plan_of(UNLESS, others=GATEWAY_DOWN.replace(" DO", " SHADOW DO"))
    app = inhibited().gateway(False).host("a", 6).until(20).restart(shadow).gateway(False).host("b", 6)
    assert app.until(50).told() == [(20, "firing", "a"), (35, "firing", "b")]
