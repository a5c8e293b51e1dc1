"""Many notices at once, notices that are refused, and ends that are held."""

import random
from asyncio import CancelledError
from itertools import pairwise

import pytest

from tests.support.delivery import HIGH, MILD_AND_GRAVE, Rig, everyone
from tocsin.plugin import Reject, Retry

FORBIDDEN = Retry("403", refused=True)


def refusing(*keys, error=FORBIDDEN):
    return lambda notice: error if notice.firing.key["k"] in keys else None


def trickle(rig, seconds, every=1):
    """Opens the alert of a new key now and then."""
    for _ in range(seconds // every):
        rig.feed(**{f"at{rig.now}": 1}).wait(every, 0.25)
    return rig


@pytest.mark.parametrize("limit", [None, 100_000])
def test_a_storm_goes_out_several_at_once_and_a_critical_alert_goes_first(limit):
    rig = Rig(MILD_AND_GRAVE, limit, concurrency=20, latency=1).feed(**everyone(400, 1)).wait(3).feed(x=2).wait(18)
    assert rig.keys("firing").index("x") == 80  # Behind the three rounds that were over, and the one under way.
    assert (len(rig.sent), rig.most_at_once) == (401, 20)


def test_a_critical_alert_takes_a_few_notices_of_its_key_along_but_overtakes_many():
    rules = MILD_AND_GRAVE.replace("v = 1", "v = 1 EACH")
    rig = Rig(rules, latency=1).feed(**everyone(50, 1))
    for _ in range(50):
        rig.feed(many=1)
    rig.feed(few=1).feed(few=1).feed(few=2, many=2).wait(5)
    found = [(notice.firing.key["k"], notice.severity) for _, notice in rig.sent[1:]]
    assert found == [("few", "info"), ("few", "info"), ("few", "critical"), ("many", "critical")]


@pytest.mark.parametrize("seed", range(6))
def test_each_key_keeps_its_order_through_failures_and_crashes_and_nothing_is_set_aside(seed):
    chance = random.Random(seed)
    rig = Rig("RULE odd ON s WHEN v = 1 DO ALERT 'pager' " + HIGH, concurrency=4, latency=0.25)
    rig.judge = lambda notice: Retry("500") if chance.random() < 0.4 else None
    for _ in range(120):
        rig.feed(**{key: chance.randint(0, 2) for key in chance.sample("abcdefgh", 2)}).wait(1, 0.25)
        chance.choices([rig.commit, rig.crash, lambda: None], [5, 1, 4])[0]()
    rig.wait(600)
    firsts = list({notice.id: notice.firing for _, notice in rig.sent}.values())
    for key in "abcdefgh":
        fired = [firing.id for firing in rig.firings if firing.key["k"] == key]
        assert [firing.id for firing in firsts if firing.key["k"] == key] == fired
    assert rig.set_aside == []


@pytest.mark.parametrize(("limit", "concurrency"), [(None, 1), (None, 8), (1000, 8)])
def test_a_refused_notice_lets_others_pass_and_is_set_aside_and_so_is_its_end(limit, concurrency):
    rig = Rig(limit=limit, concurrency=concurrency)
    rig.judge = refusing("bad")
    assert rig.feed(bad=1).wait(100).feed(good=1).keys("firing") == ["good"]
    assert rig.set_aside == []
    assert trickle(rig, 20).set_aside == [("bad", "firing")]
    assert trickle(rig.feed(bad=0), 20).set_aside == [("bad", "firing"), ("bad", "resolved")]
    assert len(rig.keys("firing")) == 41
    assert rig.scheduler.health.failing_since is None


@pytest.mark.parametrize("concurrency", [1, 8])
def test_on_a_quiet_sink_one_notice_that_passes_is_enough_to_set_a_refused_end_aside(concurrency):
    rig = Rig(concurrency=concurrency, latency=0.25).feed(a=1).wait(1)
    rig.judge = lambda notice: FORBIDDEN if notice.firing.status == "resolved" else None
    assert rig.feed(a=0).feed(a=1).wait(600).set_aside == []
    assert rig.feed(b=1).wait(20).set_aside == []
    assert rig.wait(50).set_aside == [("a", "resolved")]
    assert rig.keys("firing") == ["a", "b", "a"]


def test_a_request_that_began_before_a_token_was_revoked_proves_nothing():
    rig = Rig(concurrency=8, latency=1)
    rig.judge = refusing("a", "b")
    rig.feed(a=1, b=1, slow=1).wait(600)
    assert (rig.keys("firing"), rig.set_aside) == (["slow"], [])


@pytest.mark.parametrize("error", [Retry("500"), Retry("503", refused=True, away=True)])
def test_one_notice_that_passes_doesnt_tell_a_refusal_from_a_fault_of_the_sink(error):
    rig = Rig()
    rig.judge = refusing("bad", error=error)
    assert rig.feed(bad=1).wait(5).feed(good=1).wait(600).set_aside == []


def test_a_refused_notice_doesnt_hold_up_the_other_rules_of_its_key_for_good():
    rig = Rig(HIGH + " RULE higher ON s WHEN v > 1 DO ALERT 'pager' SEVERITY 'error'")
    rig.judge = lambda notice: FORBIDDEN if notice.firing.rule == "high" else None
    assert [notice.firing.rule for _, notice in rig.feed(a=1).feed(a=2).wait(70).sent] == ["higher"]
    assert rig.wait(70).set_aside == [("a", "firing")]


@pytest.mark.parametrize("mended_early", [False, True])
def test_a_key_keeps_its_order_across_rules_through_a_long_refusal_of_everything(mended_early):
    rig = Rig(HIGH + " RULE higher ON s WHEN v > 1 DO ALERT 'pager'")
    rig.judge = refusing("a")
    rig.feed(a=1).wait(310)
    if mended_early:
        rig.judge = refusing()
    rig.feed(a=2).feed(a=0).wait(300).judge = refusing()
    assert [notice.id for _, notice in rig.wait(70).sent] == [firing.id for firing in rig.firings]


def test_the_notices_of_a_busy_key_that_is_refused_dont_pile_up():
    rig = Rig("RULE each ON s WHEN v > 0 EACH DO ALERT 'pager'")
    rig.judge = refusing("bad")
    for second in range(300):
        rig.feed(bad=1, **({} if second % 3 else {"good": 1})).wait(1)
        assert rig.scheduler.pending.size < 50
    rig.judge = refusing()
    rig.wait(60)
    assert (len(rig.set_aside) + rig.keys("fired").count("bad"), rig.keys("fired").count("good")) == (300, 100)


def test_a_few_refused_notices_dont_stop_the_reminders_of_a_quiet_sink():
    rig = Rig(HIGH + " REPEAT 1m").feed(good=1)
    rig.judge = refusing("x", "y", "z")
    assert [notice.reminder for _, notice in rig.feed(x=1, y=1, z=1).wait(130).sent] == [0, 1, 2]


def test_a_refused_notice_doesnt_keep_the_whole_allowance():
    rig = Rig(limit=1)
    rig.judge = refusing("bad")
    assert rig.feed(bad=1).wait(5).feed(good=1).wait(2).keys("firing") == ["good"]


def test_a_start_that_has_lost_its_room_under_a_limit_goes_before_reminders():
    rig = Rig(HIGH + " REPEAT 10s", limit=1).feed(a=1).wait(55)
    rig.judge = refusing("b")
    rig.feed(b=1).wait(10).judge = refusing()
    assert rig.wait(200).keys("firing") == ["a", "b"]


def test_a_start_that_is_held_after_a_refusal_is_in_the_summary():
    rig = Rig(limit=1)
    rig.judge = lambda notice: FORBIDDEN if notice.firing.key == {"k": "a"} else None
    [summary] = rig.feed(a=1).feed(b=1).wait(20).summaries
    assert summary.message.startswith("1 more alert is over")


def test_a_lesser_start_that_has_lost_its_room_doesnt_hold_up_a_critical_one_of_its_key():
    rig = Rig(MILD_AND_GRAVE, limit=2)
    rig.judge = refusing("a")
    rig.feed(a=1).feed(b=1).feed(c=1).wait(1).commit()
    rig.judge = refusing()
    rig.crash()
    assert [(n.firing.key["k"], n.severity) for _, n in rig.feed(a=2).wait(2).sent[2:]] == [("a", "critical")]


def test_a_refused_notice_doesnt_hold_up_a_graver_one_of_its_key():
    rig = Rig(MILD_AND_GRAVE)
    rig.judge = lambda notice: FORBIDDEN if notice.severity == "info" else None
    assert [notice.severity for _, notice in rig.feed(a=1).wait(5).feed(a=2).sent] == ["critical"]


def test_an_alert_that_was_set_aside_has_its_reminders_and_a_refused_reminder_stops_no_other():
    rig = Rig(HIGH + " REPEAT 1m")
    rig.judge = refusing("bad")
    trickle(rig.feed(bad=1, good=1), 100, every=2)
    assert rig.set_aside == [("bad", "firing")]
    assert [n.reminder for _, n in rig.sent if n.firing.key["k"] == "good"] == [0, 1]
    rig.judge = refusing()
    assert [n.reminder for _, n in rig.wait(70).sent if n.firing.key["k"] == "bad"] == [2]


def test_a_good_notice_gets_past_a_long_run_of_refused_ones():
    rig = Rig(concurrency=4)
    rig.judge = refusing(*everyone(500, 1))
    assert rig.feed(**everyone(500, 1)).wait(60, 0.25).feed(good=1).wait(4, 0.25).keys("firing") == ["good"]


@pytest.mark.parametrize(("error", "most"), [(FORBIDDEN, 400), (Retry("503", away=True), 100)])
def test_a_sink_that_refuses_everything_is_tried_slowly_and_gets_all_in_the_end(error, most):
    rig = Rig(concurrency=32)
    rig.judge, began = lambda notice: error, rig.now
    rig.feed(**everyone(1000, 1)).wait(600, 0.25)
    assert len(rig.tried) < most
    assert rig.now - rig.tried[-1][0] <= 30
    assert rig.scheduler.health.failing_since == began
    rig.judge = refusing()
    assert sorted(rig.wait(40).keys("firing")) == sorted(everyone(1000, 1))
    assert rig.set_aside == []


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize(("up", "down"), [(0.5, 0.5), (1, 1), (1, 7), (2, 2), (5, 20), (0.25, 2)])
def test_a_sink_that_flaps_has_nothing_set_aside(up, down, every):
    rig = Rig(concurrency=8)
    rig.judge = lambda notice: FORBIDDEN if rig.now % (up + down) >= up else None
    trickle(rig, 120, every).judge = refusing()
    assert len(rig.wait(70).keys("firing")) == 120 // every


def test_notices_that_are_rejected_after_an_outage_dont_slow_the_others():
    rig = Rig()
    rig.judge = lambda notice: Retry("503", away=True)
    rig.feed(**everyone(40, 1)).wait(300).judge = lambda notice: Reject("400")
    assert len(rig.wait(31).set_aside) > 20


def test_a_notice_that_meets_only_signs_of_overload_is_never_set_aside_but_shows_as_stuck():
    rig = Rig()
    rig.judge, began = refusing("bad", error=Retry("429", away=True)), rig.now
    assert trickle(rig.feed(bad=1), 120).set_aside == []
    assert (len(rig.keys("firing")), rig.scheduler.stuck_since) == (120, began)
    rig.muted = {"bad"}
    assert rig.wait(2).scheduler.stuck_since is None


def test_a_plugin_that_raises_what_is_no_exception_doesnt_keep_its_thread():
    rig = Rig()
    rig.judge = refusing("bad", error=CancelledError())
    assert rig.feed(bad=1, good=1).wait(30).keys("firing") == ["good"]
    assert rig.set_aside == [("bad", "firing")]


def test_a_wait_that_the_sink_asks_for_holds_for_every_key():
    rig, errors = Rig(concurrency=8), [Retry("429", after=20)]
    rig.judge = lambda notice: errors.pop() if errors else None
    assert rig.feed(a=1).feed(b=1).wait(19).sent == []
    assert sorted(rig.wait(2).keys("firing")) == ["a", "b"]


def test_a_refused_alert_doesnt_keep_the_others_from_being_refreshed():
    rig = Rig(refresh_seconds=60).feed(**everyone(8, 1)).wait(1)
    rig.judge = refusing("k5")
    refreshed = {key for keys in rig.wait(90).refreshed for key in keys}
    assert refreshed == set(everyone(8, 1)) - {"k5"}


def forgetful(rules=HIGH):
    return Rig(rules, refresh_seconds=60, hold_end_seconds=100, resend_end_seconds=300)


def test_an_end_is_held_and_then_resent_through_crashes():
    rig = forgetful()
    began = rig.now
    rig.feed(a=1).feed(a=0).wait(70).commit()
    rig.crash()
    rig.wait(100).commit()
    rig.crash()
    rig.wait(600)
    assert [(time - began, n.firing.status) for time, n in rig.sent] == [(0, "firing"), (100, "resolved")]
    assert rig.refreshed == [["a"]] * 2 + [["a ended"]] * 6
    assert not any(rig.state.by_phase.values())


def test_the_end_of_a_start_that_may_have_arrived_is_held_too():
    rig = forgetful()
    rig.judge = refusing("a", error=Retry("no answer"))
    rig.feed(a=1).wait(200).muted = {"a"}
    rig.wait(1).judge = refusing()
    assert rig.feed(a=0).wait(60).keys("resolved") == []
    assert rig.wait(60).keys("resolved") == ["a"]


def test_reminders_dont_prolong_the_hold():
    assert forgetful(HIGH + " REPEAT 10s").feed(a=1).wait(101).feed(a=0).keys("resolved") == ["a"]


@pytest.mark.parametrize("pause", [0, 120])
def test_an_old_end_never_follows_the_next_start_with_the_same_labels(pause):
    rig = forgetful().feed(a=1).feed(a=0).wait(pause).feed(a=1)
    del rig.refreshed[:]
    assert rig.wait(400).sent[-1][1].firing.status == "firing"
    assert all(earlier == later == ["a"] for earlier, later in pairwise(rig.refreshed))


def test_a_held_end_stays_if_the_next_start_has_other_labels_and_doesnt_delay_that():
    rig = forgetful(HIGH + " LABEL v").feed(a=1).feed(a=0).feed(a=2)
    assert [(n.firing.status, n.labels["v"]) for _, n in rig.sent] == [("firing", "1.0"), ("firing", "2.0")]
    assert [(n.firing.status, n.labels["v"]) for _, n in rig.wait(200).sent[2:]] == [("resolved", "1.0")]
