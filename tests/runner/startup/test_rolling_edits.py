"""Workers that are restarted one by one onto another plan."""

import re

import pytest

from tests.support.counting import by_key
from tests.support.waiting import wait_for

OLD = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 0 DO ALERT 'hook'
"""
NEW = f"""{OLD}
DECLARE k STRING KEY, v BIGINT STREAM more TOPIC '$APP.more'
RULE also ON more WHEN v > 0 DO ALERT 'hook'
"""
KEYS = [f"key{n}" for n in range(20)]


def pages(hook):
    return sorted((n["rule"], n["key"]["k"], n["status"]) for n in hook.accepted)


def each(rule, status):
    return [(rule, key, status) for key in KEYS]


def await_pages(hook, expected):
    wait_for(lambda: len(hook.accepted) >= len(expected), "the alerts")
    assert pages(hook) == sorted(expected)


def plans_by_partition(app):
    entries = zip(app.kafka.read(f"{app.name}.journal"), app.stored("journal"), strict=True)
    return by_key((m.partition(), "also" in e["choice"]["text"]) for m, e in entries if "text" in e["choice"])


@pytest.mark.long
def test_o6_a_roll_onto_a_plan_with_one_more_topic(app, kafka, hook):
    more = f"{app.name}.more"
    kafka.create(more, 4)
    app.plan(OLD, partitions=4)
    a, b = (app.start("--instance", name) for name in "ab")
    app.await_shares([a, b])
    app.send((key, {"v": 1}) for key in KEYS)
    await_pages(hook, each("high", "firing"))

    a.stop()
    app.plan(NEW)
    a = app.start("--instance", "a")
    b.await_log("has replaced this worker's")
    [fingerprint] = re.findall(r"with the plan (\w+)", a.log)
    assert f"the plan {fingerprint} has replaced" in b.log
    wait_for(lambda: b.get("/readyz") == (200, "outdated\n"), "b to stand by")
    for topic in (app.input, more):
        kafka.send(topic, ((key, {"v": 1}) for key in KEYS))
    await_pages(hook, opened := each("high", "firing") + each("also", "firing"))

    # A crash of a worker that the roll has yet to reach is no rollback.
    b.kill()
    app.plan(OLD)
    b = app.start("--instance", "b")
    b.await_log("has replaced this worker's")
    b.stop()

    app.plan(NEW)
    b = app.start("--instance", "b")
    app.await_shares([a, b])
    for topic in (app.input, more):
        kafka.send(topic, ((key, {"v": 0}) for key in KEYS))
    await_pages(hook, opened + each("high", "resolved") + each("also", "resolved"))
    a.stop()
    b.stop()
    assert plans_by_partition(app) == {number: [False, True] for number in range(4)}


@pytest.mark.long
def test_a_rollback_puts_the_workers_that_stood_by_back_to_work(app, kafka, hook):
    kafka.create(f"{app.name}.more", 2)
    app.plan(OLD, partitions=2)
    a = app.start("--instance", "a").ready()
    app.plan(NEW)
    b = app.start("--instance", "b")
    a.await_log("has replaced this worker's")
    wait_for(lambda: b.partitions == [0, 1], "b to have it all")

    b.stop()
    app.plan(OLD)
    b = app.start("--instance", "b")
    a.await_log("the latest again")
    wait_for(lambda: a.metric("partitions") == b.metric("partitions") == 1, "both to run")
    app.send((key, {"v": 1}) for key in KEYS)
    await_pages(hook, each("high", "firing"))
