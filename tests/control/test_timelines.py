"""Reading an alert's timeline, with a real worker on a Kafka in memory."""

import pytest

from tests.control.test_alerts import no_waits, started  # noqa: F401
from tocsin.common.errors import UsageError
from tocsin.control.timelines import NoTimeline, Timelines, timeline_of
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.records.timeline import Event, encode_events
from tocsin.kafka.topics.app_topics import Names


def reading(worker):
    return Timelines(Cluster(worker.kafka), Names("app"))


def texts(timeline):
    return [event["text"] for event in timeline["events"]]


def test_an_alert_is_found_by_any_of_its_ids_while_it_is_open_and_afterwards():
    worker, alerts = started()
    timelines, id = reading(worker), next(firing.id for firing in worker.firings() if firing.key == {"k": "b"})
    found = timelines.of(id[:6])
    assert (found["episode"], found["rule"], found["key"], found["open"]) == (id, "high", {"k": "b"}, True)
    alerts.acknowledge(id, "ann", "on it")
    alerts.resolve(id, "bob")
    worker.run(3)
    story = ["opened as error", "acknowledged by ann: on it", "resolved by bob", "ended: resolved by bob"]
    [end] = [firing.id for firing in worker.firings() if firing.status == "resolved"]
    for found in (timelines.of(id[:6]), reading(worker).of(f"app/{end}")):
        assert (texts(found), found["open"]) == (story, False)


def test_a_commit_that_fails_leaves_no_event():
    worker, _ = started()
    worker.kafka.next_commit = "aborts"
    worker.send("c", site="north", v=1)
    worker.run(10)
    [id] = [firing.id for firing in worker.firings() if firing.key == {"k": "c"}]
    assert sum(value.count(id.encode()) for value in worker.kafka.values("app.timeline")) == 1


def test_a_long_timeline_keeps_its_start_and_its_latest_events():
    worker, _ = started()
    id, late = worker.firings()[0].id, 2**61 // 1000
    sent = [Event(late + n, id, "sent", "log", {"notice": "reminder", "number": n}) for n in range(1, 1000)]
    for message in encode_events(sent, 10**6):
        worker.kafka.append("app.timeline", 1, None, message)
    found = reading(worker).of(id)
    assert (len(found["events"]), found["left_out"]) == (500, 500)
    assert (texts(found)[0], texts(found)[-1]) == ("opened as error", "its reminder 999 was sent to log")


def test_what_names_no_one_alert_is_refused_with_the_cause():
    worker, _ = started()
    twins = [Event(0, f"abcdef{n:026}", "opened", None, {}) for n in range(2)]
    worker.kafka.append("app.timeline", 0, None, next(encode_events(twins, 10**6)))
    with pytest.raises(UsageError, match="several alerts start with abcdef"):
        reading(worker).of("abcdef")
    with pytest.raises(NoTimeline, match="kept for 30 days"):
        reading(worker).of("0" * 32)
    del worker.kafka.partitions["app.timeline"]
    with pytest.raises(NoTimeline, match=r"no topic app\.timeline"):
        reading(worker).of("abcdef")


def test_a_member_has_its_groups_events_up_to_its_own_end_and_a_new_owner_repeats_none():
    events = [
        Event(1, "member", "opened", None, {"severity": "warning"}),
        Event(2, "member", "held", "pager", {"why": "inhibited", "rule": "gateway_down"}),
        Event(3, "member", "held", "pager", {"why": "inhibited", "rule": "gateway_down"}),
        Event(4, "member", "grouped", "pager", {"group": "group"}),
        Event(5, "group", "opened", None, {"severity": "critical", "members": 1200}),
        Event(6, "group", "sent", "pager", {"notice": "start"}),
        Event(7, "member", "ended", None, {}),
        Event(8, "group", "sent", "pager", {"notice": "end"}),
    ]
    assert texts(timeline_of("member", events, {})) == [
        "opened as warning",
        "held back from pager: inhibited by gateway_down",
        "joined a group for pager",
        "its group opened as critical, with 1,200 alerts",
        "its group's start was sent to pager",
        "ended",
    ]
