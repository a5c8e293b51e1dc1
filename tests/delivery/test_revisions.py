"""Undelivered effects, as a later version of their rule has them."""

import pytest

from tests.support.delivery import HIGH, Rig
from tests.support.driver import READINGS, built_in
from tocsin.delivery.policy.revisions import revise, successors
from tocsin.language.check.plan import check
from tocsin.plugin import Firing, Retry


def rule(actions):
    return check(f"{READINGS} RULE high ON s WHEN v > 0 DO {actions}", built_in()).rules[0]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ab", "b", {"a0": None, "b0": "b"}),
        ("ab", "bc", {"a0": "c", "b0": "b"}),
        ("aa", "ca", {"a0": "a", "a1": "c"}),
        ("a", "", {"a0": None}),
    ],
)
def test_an_action_that_keeps_its_sink_keeps_its_effects(old, new, expected):
    versions = (rule(", ".join(["SYSTEM 'true'", *(f"ALERT '{sink}'" for sink in sinks)])) for sinks in (old, new))
    found = {f"{a.target}{place}": step and step.needs.target for (a, place), step in successors(*versions).items()}
    assert found == expected | {"s.high0": "s.high"}


def test_an_action_that_needs_more_than_the_firing_revises_nothing():
    firing = Firing("1", "1", "high", "s", {"k": "a"}, 0, 0, "fired", {})
    assert revise(rule("ALERT 'a' LABEL v").steps[0], firing, 2) is None
    assert revise(rule("DUMP -1 TO 1").steps[0], firing, 2) is None


@pytest.mark.parametrize(("refused", "ends"), [(True, ["info"]), (False, ["critical", "info"])])
def test_a_receiver_that_goes_by_labels_gets_an_end_for_each_form_that_it_may_have(refused, ends):
    def away():
        rig.before_send = lambda: None
        rig.revise = lambda address, firing, place: None if firing.rule_version else revise(step, firing, 2)
        raise Retry("away", refused=refused)

    step, rig = rule("ALERT 'pager' SEVERITY 'info'").steps[0], Rig(HIGH, refresh_seconds=60)
    rig.before_send = away
    rig.feed(a=1).wait(1).commit()
    rig.crash()
    sent = [(notice.firing.status, notice.labels["severity"]) for _, notice in rig.feed(a=0).wait(1).sent]
    assert sorted(sent) == [("firing", "info"), *(("resolved", severity) for severity in ends)]


def test_an_alert_keeps_its_computed_severity_when_it_gets_another_sink():
    firing = Firing("1", "1", "high", "s", {"k": "a"}, 0, 0, "firing", {}, {"severity": "error"})
    revision = revise(rule("ALERT 'b' SEVERITY k").steps[0], firing, 2)
    assert (revision.target, revision.payload["severity"]) == ("b", "error")
    assert revise(rule("ALERT 'b' LABEL team = k").steps[0], firing, 2) is None
