"""The events that one sink's scheduler adds to alerts' timelines, on a clock of the test's."""

from tests.delivery.test_escalations import ESCALATES, Acknowledging
from tests.support.delivery import HIGH, Rig, everyone
from tocsin.kafka.records.timeline import Event, decode_events, encode_events
from tocsin.plugin import Reject, Retry


def story(rig, key):
    rig.commit()
    episodes = {firing.episode for firing in rig.firings if firing.key["k"] == key}
    return [(event.kind, *event.details.values()) for event in rig.events if event.episode in episodes]


def test_each_notice_that_goes_out_is_an_event():
    rig = Rig(HIGH + " REPEAT 10s").feed(a=1).wait(25).feed(a=0).wait(1)
    assert story(rig, "a") == [("sent", "start"), ("sent", "reminder", 1), ("sent", "reminder", 2), ("sent", "end")]
    assert {event.sink for event in rig.events} == {"pager"}


def test_a_hold_is_told_once_for_each_reason():
    rig = Rig(limit=1)
    rig.muted = {"b", "c"}
    rig.feed(a=1, b=1, c=1, d=1).wait(2)
    rig.muted = {"b", "c", "other"}
    rig.wait(2).feed(c=0, d=0)
    rig.muted = set()
    rig.wait(70)
    assert story(rig, "b") == [("held", "silenced"), ("held", "limited"), ("sent", "start")]
    assert story(rig, "c") == [("held", "silenced"), ("dropped",)]
    assert story(rig, "d") == [("held", "limited"), ("dropped",)]


def test_a_sink_that_is_down_adds_one_event_however_often_it_is_tried():
    rig = Rig()
    rig.judge = lambda notice: Retry("no connection", away=True)
    rig.feed(a=1).wait(60)
    assert len(rig.tried) > 3
    rig.judge = lambda notice: Reject("x" * 1000) if notice.firing.status == "resolved" else None
    rig.wait(60).feed(a=0).wait(1)
    assert story(rig, "a") == [("retrying", "start", "no connection"), ("sent", "start"), ("failed", "end", "x" * 300)]


def test_the_text_of_a_plugins_exception_is_left_out():
    rig = Rig()
    rig.judge = lambda notice: ValueError("https://hooks.example/secret")
    crashed = "start", "its plugin raised ValueError"
    assert story(rig.feed(a=1).wait(120), "a") == [("retrying", *crashed), ("failed", *crashed)]


def test_an_error_that_is_not_valid_unicode_can_be_committed():
    rig = Rig()
    rig.judge = lambda notice: Retry("cut at \ud83d", away=True)
    rig.feed(a=1).wait(5)
    rig.judge = lambda notice: Reject("no file \udcff")
    assert story(rig.wait(60), "a") == [("retrying", "start", r"cut at \ud83d"), ("failed", "start", r"no file \udcff")]
    assert [decode_events(message) for message in encode_events(rig.events, 10**6)] == [rig.events]


def test_an_escalation_tells_when_it_is_due_and_what_stopped_it():
    rig = Acknowledging(ESCALATES).feed(a=1, b=1).minutes(1).acknowledge("b").minutes(15)
    waits = "held", "escalation", round((rig.began + 900) * 10**6)
    assert story(rig, "a") == [waits, ("sent", "start")]
    assert story(rig, "b") == [waits, ("held", "acknowledged")]


def test_a_rule_with_no_episodes_has_no_events():
    rig = Rig("RULE high ON s WHEN v > 0 EACH DO ALERT 'pager'").feed(**everyone(3, 1)).wait(1)
    rig.commit()
    assert (len(rig.sent), rig.events) == (3, [])


def test_a_storm_makes_few_messages_and_each_fits():
    events = [Event(n, f"{n:032x}", "sent", "pager", {"notice": "start"}) for n in range(5000)]
    assert len(list(encode_events(events, 10**6))) == 10
    huge = Event(0, "0" * 32, "opened", None, {"rule": "high", "key": {"k": "x" * 50_000}})
    messages = list(encode_events([*events, huge], 32_000))
    assert max(map(len, messages)) <= 32_000
    without_key = Event(0, "0" * 32, "opened", None, {"rule": "high"})
    assert [event for message in messages for event in decode_events(message)] == [*events, without_key]
