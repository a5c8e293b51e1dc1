"""Tests how a scheduler delivers the updates of an open alert."""

import pytest

from tests.support.delivery import Rig, everyone
from tocsin.delivery.scheduling.effects import QueuedEffect
from tocsin.plugin import Reject, Retry

RISING = (
    "RULE high ON s WHEN v > 0 DO ALERT 'pager' SEVERITY CASE v WHEN 1 THEN 'warning' WHEN 2 THEN 'error' "
    "ELSE 'critical' END"
)
FORGETFUL = {"refresh_seconds": 60, "resend_end_seconds": 300}


def told(rig, key="a"):
    return [f"{n.heading.lower()} {n.severity}" for _, n in rig.sent if n.firing.key.get("k") == key]


def test_an_update_is_a_firing_notice_of_the_same_episode_with_an_id_of_its_own():
    rig = Rig(RISING).feed(a=1).feed(a=3).feed(a=0)
    notices = [notice.to_json() for _, notice in rig.sent]
    assert [(n["status"], n.get("update", 0), n["labels"]["severity"]) for n in notices] == [
        ("firing", 0, "warning"),
        ("firing", 1, "critical"),
        ("resolved", 0, "critical"),
    ]
    assert len({n["episode"] for n in notices}) == 1
    assert len({notice.id for _, notice in rig.sent}) == 3
    assert not any(rig.state.by_phase.values())


def test_a_held_start_goes_out_once_in_its_latest_form():
    rig = Rig(RISING, muted={"a"}).feed(a=1).feed(a=3)
    rig.muted = set()
    assert told(rig.wait(3)) == ["firing critical"]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_silence_holds_updates_and_the_last_goes_out_afterwards(crashes):
    rig = Rig(RISING + " REPEAT 1m").feed(a=1)
    rig.muted = {"a"}
    rig.feed(a=2).feed(a=3).wait(100)
    if crashes:
        rig.commit()
        rig.crash()
    rig.muted = set()
    assert told(rig.wait(3)) == ["firing warning", "updated critical"]
    assert told(rig.wait(60))[2:] == ["still firing critical"]


def test_an_owed_update_never_follows_the_end():
    rig = Rig(RISING).feed(a=1)
    rig.muted = {"a"}
    rig.feed(a=3).feed(a=0)
    rig.muted = set()
    assert told(rig.wait(3)) == ["firing warning", "resolved critical"]


def test_the_limit_holds_an_update_unless_it_is_critical():
    rig = Rig(RISING, limit=2).feed(a=1, b=1, c=1).wait(2).feed(a=2, b=3, c=3).wait(2)
    assert [told(rig, key) for key in "abc"] == [
        ["firing warning"],
        ["firing warning", "updated critical"],
        ["firing critical"],
    ]
    assert told(rig.wait(70)) == ["firing warning", "updated error"]


def test_a_critical_rise_takes_its_start_past_a_storm():
    rig = Rig(RISING, latency=1).feed(**everyone(50, 1), a=1).feed(a=3).wait(4)
    assert told(rig) == ["firing warning", "updated critical"]


def test_an_update_that_overtakes_its_start_opens_the_alert():
    source = Rig(RISING).feed(a=1).feed(a=2).feed(a=3).feed(a=0)
    start, lesser, greater, end = source._outbox
    rig = Rig(RISING)
    for effect in (greater, start, lesser, end):
        rig.scheduler.take(rig, QueuedEffect(*effect))
        rig.work()
    assert told(rig) == ["firing critical", "resolved critical"]


def test_a_crash_repeats_an_update_with_the_same_id():
    rig = Rig(RISING).feed(a=1)
    rig.commit()
    rig.feed(a=3).crash()
    assert told(rig.work()) == ["firing warning", "updated critical", "updated critical"]
    assert rig.sent[1][1].id == rig.sent[2][1].id


def test_an_update_waits_behind_a_start_that_fails_and_one_that_is_refused_is_set_aside():
    rig = Rig(RISING, judge=lambda notice: Retry("down", away=True)).feed(a=1).feed(a=3).wait(5)
    rig.judge = lambda notice: Reject("no") if notice.update else None
    assert told(rig.wait(40).feed(a=0)) == ["firing warning", "resolved critical"]
    assert rig.set_aside == [("a", "updated")]


def test_a_receiver_that_goes_by_labels_gets_an_end_for_each_old_form():
    rig = Rig(RISING, **FORGETFUL).feed(a=1).feed(a=2).wait(1).feed(a=3).wait(1).feed(a=0)
    assert told(rig) == [
        "firing warning",
        "updated error",
        "resolved warning",
        "updated critical",
        "resolved error",
        "resolved critical",
    ]
    assert not any(rig.wait(420, step=10).state.by_phase.values())


def test_such_a_receiver_keeps_the_old_form_while_the_update_is_owed_and_gets_its_end():
    refreshed = []
    rig = Rig(RISING, **FORGETFUL, refresh=lambda notices: refreshed.extend(n.severity for n in notices)).feed(a=1)
    rig.muted = {"a"}
    rig.feed(a=3).wait(130, step=10)
    assert set(refreshed) == {"warning"}
    assert sorted(told(rig.feed(a=0).wait(2))) == ["firing warning", "resolved critical", "resolved warning"]
