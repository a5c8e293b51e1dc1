"""Limits, reminders and the delivery policy."""

import json
import random
from io import BytesIO

import fastavro
import pytest

from tests.support.delivery import HIGH, MILD_AND_GRAVE, Rig, everyone
from tests.support.driver import READINGS, Driver
from tocsin.language.errors import PlanError
from tocsin.plugin import Retry
from tocsin.schemas import avro


def test_a3_held_alerts_follow_as_the_limit_allows_and_each_that_was_sent_is_resolved():
    rig = Rig(limit=20).feed(**everyone(5000, 1)).wait(59)
    assert rig.keys("firing") == list(everyone(20, 1))
    [summary] = rig.summaries
    assert summary.message.startswith("4,980 more alerts are over the rate limit of pager (high: 4,980)")

    rig.commit()
    rig.crash()
    assert len(rig.work().keys("firing")) == 20
    rig.feed(**everyone(30, 0)).wait(3)
    assert rig.keys("resolved") == list(everyone(20, 0))
    assert len(set(rig.keys("firing")) - set(everyone(30, 0))) == 20
    assert len(rig.commit()) <= 21  # What changed, and not the thousands that are open.

    rig.feed(**everyone(5000, 0)).wait(120)
    assert sorted(rig.keys("resolved")) == sorted(rig.keys("firing"))
    assert len(rig.sent) == 40 + 40 + 1
    assert not any(rig.state.by_phase.values())


@pytest.mark.parametrize("seed", range(8))
def test_whenever_it_crashes_no_end_of_a_sent_alert_is_lost_and_no_open_alert_either(seed):
    chance = random.Random(seed)
    rig = Rig(limit=3)

    def maybe_crash():
        if chance.random() < 0.15:
            rig.is_killed = True
            raise SystemExit

    rig.before_send = rig.after_send = maybe_crash
    last = {}
    for _ in range(150):
        values = {key: chance.randint(0, 1) for key in chance.sample("abcdefgh", 3)}
        last |= values
        rig.feed(**values).wait(chance.choice([1, 5, 30]))
        chance.choice([rig.commit, rig.crash, rig.commit])()
    rig.before_send = rig.after_send = lambda: None
    rig.wait(300)

    firsts = {notice.id: notice.firing for _, notice in rig.sent if notice.firing.key}
    ended = {firing.episode for firing in firsts.values() if firing.status == "resolved"}
    assert ended <= set(firsts)
    shown_open = [firing.key["k"] for firing in firsts.values() if firing.episode not in ended]
    assert sorted(shown_open) == sorted(key for key, value in last.items() if value)
    for key in last:
        statuses = [firing.status for firing in firsts.values() if firing.key["k"] == key]
        assert set(statuses[::2]) <= {"firing"}
        assert set(statuses[1::2]) <= {"resolved"}


@pytest.mark.parametrize(("limit", "part", "count", "period"), [(6, 1, 6, 60), (6, 0.5, 3, 60), (1, 0.25, 1, 240)])
def test_no_period_has_more_than_the_workers_share(limit, part, count, period):
    rig = Rig(limit=limit, part=part).feed(**everyone(50, 1)).wait(period * 3 + 30)
    times = [time for time, notice in rig.sent if notice.firing.status == "firing"]
    assert len(times) == 4 * count
    assert all(later - earlier >= period for earlier, later in zip(times, times[count:], strict=False))


def test_the_most_severe_of_the_held_goes_first():
    rules = MILD_AND_GRAVE + " SEVERITY 'error'"
    rig = Rig(rules, limit=1).feed(a=1, b=1).wait(1).feed(c=1).wait(1).feed(d=2).wait(190)
    assert rig.keys("firing") == ["a", "d", "b", "c"]


def test_an_alert_with_no_episode_goes_to_the_failed_list_and_the_summary():
    rig = Rig("RULE r ON s WHEN v > 0 EACH DO ALERT 'pager'", limit=2).feed(a=1, b=1, c=1).wait(100)
    rig.commit()
    assert [notice.firing.key for _, notice in rig.sent] == [{"k": "a"}, {"k": "b"}, {}]
    assert [failure.firing.key for failure in rig.failures] == [{"k": "c"}]


def test_reminders_keep_their_time_and_number_through_a_crash_and_stop_at_the_end():
    rig = Rig(HIGH + " REPEAT 1m")
    began = rig.now
    rig.feed(a=1).wait(90).commit()
    rig.crash()
    rig.wait(40).feed(a=0).wait(200)
    assert [(time - began, n.firing.status, n.reminder) for time, n in rig.sent] == [
        (0, "firing", 0),
        (60, "firing", 1),
        (120, "firing", 2),
        (130, "resolved", 0),
    ]
    assert len({notice.id for _, notice in rig.sent}) == 4


def test_a_reminder_that_fails_is_not_sent_after_the_end():
    rig = Rig(HIGH + " REPEAT 1m").feed(a=1)
    rig.judge = lambda notice: Retry("away")
    rig.wait(70).judge = lambda notice: None
    rig.feed(a=0).wait(70)
    assert [(n.firing.status, n.reminder) for _, n in rig.sent] == [("firing", 0), ("resolved", 0)]


@pytest.mark.parametrize(
    ("rule", "message"), [("EACH DO ALERT 'a' REPEAT 1m", "EACH"), ("DO ALERT 'a' REPEAT 1ms", "1s")]
)
def test_a_repeat_that_makes_no_sense_is_refused(rule, message):
    with pytest.raises(PlanError, match=message):
        Driver(f"{READINGS} RULE r ON s WHEN v > 0 {rule}")


def test_only_sent_and_open_alerts_are_refreshed_and_that_writes_nothing():
    rig = Rig(limit=2, refresh_seconds=10).feed(a=1, b=1, c=1).wait(15).feed(a=0)
    rig.commit()
    assert rig.wait(20).commit() == {}
    rig.crash()
    assert rig.work().refreshed == [["a", "b"], ["b"], ["b"], ["b"]]


def test_the_policy_holds_starts_and_reminders_but_never_the_end_of_a_sent_alert():
    rig = Rig(HIGH + " REPEAT 1m").feed(a=1)
    rig.muted = {"a", "b", "c"}
    rig.feed(b=1, c=1).wait(100).feed(a=0, b=0)
    rig.muted = set()
    assert [(n.firing.key["k"], n.firing.status) for _, n in rig.wait(1).sent] == [
        ("a", "firing"),
        ("a", "resolved"),
        ("c", "firing"),
    ]


def test_an_alert_that_was_sent_just_before_a_crash_and_then_muted_is_still_resolved():
    rig = Rig().feed(a=1)
    rig.muted = {"a"}
    rig.crash()
    assert rig.feed(a=0).keys("resolved") == ["a"]


@pytest.mark.parametrize(("refused", "expected"), [(True, []), (False, ["a"])])
def test_an_alert_that_is_muted_between_tries_gets_its_end_only_if_it_may_have_arrived(refused, expected):
    def away():
        rig.before_send, rig.muted = lambda: None, {"a"}
        raise Retry("away", refused=refused)

    rig = Rig()
    rig.before_send = away
    rig.feed(a=1).feed(a=0)
    assert (rig.keys("firing"), rig.keys("resolved")) == ([], expected)


def test_a_muted_alert_is_still_refreshed_and_its_reminders_go_on_afterwards():
    rig = Rig(HIGH + " REPEAT 1m", refresh_seconds=50).feed(a=1)
    rig.muted = {"a", "b"}
    rig.feed(b=1).wait(130)
    assert (rig.refreshed, len(rig.sent)) == ([["a"]] * 2, 1)
    rig.muted = set()
    assert [(n.firing.key["k"], n.reminder) for _, n in rig.wait(1).sent] == [("a", 0), ("b", 0), ("a", 1)]


def test_nothing_under_a_limit_is_sent_before_its_commit():
    rig = Rig(limit=5)
    rig.commits_work = False
    assert rig.feed(a=1).wait(5).sent == []
    rig.commits_work = True
    assert rig.wait(1).keys("firing") == ["a"]


def test_lesser_alerts_cant_use_up_the_allowance_of_critical_ones_even_through_a_crash():
    rig = Rig(MILD_AND_GRAVE, limit=2).feed(a=1, b=1, c=1).wait(1).feed(x=2).wait(1)
    assert rig.keys("firing") == ["a", "b", "x"]
    rig.commit()
    rig.crash()
    assert rig.feed(y=2, z=2).wait(1).keys("firing") == ["a", "b", "x", "y"]
    assert rig.wait(130).keys("firing") == ["a", "b", "x", "y", "z", "c"]


def test_alerts_and_a_meter_of_version_1_are_taken_up():
    rig = Rig(MILD_AND_GRAVE, limit=2).feed(a=1, b=1, c=1)
    rig.commit()
    for key, value in rig.records.items():
        name, buffer = "alert" if json.loads(key)[3:] else "meter", BytesIO()
        fastavro.schemaless_writer(buffer, avro.schema_json(f"v1/{name}"), avro.decode(name, value) | {"version": 1})
        rig.records[key] = buffer.getvalue()
    rig.crash()
    assert (rig.feed(a=0).wait(30).keys("firing"), rig.keys("resolved")) == (["a", "b"], ["a"])
    assert rig.wait(40).keys("firing") == ["a", "b", "c"]


def test_critical_alerts_use_up_the_allowance_of_lesser_ones():
    assert Rig(MILD_AND_GRAVE, limit=2).feed(x=2, y=2, a=1).wait(30).keys("firing") == ["x", "y"]
