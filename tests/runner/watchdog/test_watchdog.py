"""An app tells a sink of its own troubles, and pings a dead man's switch while it judges records."""

import inspect
import time

import pytest

from tests.support import fragile
from tests.support.doctor import findings
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook

PLAN = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN fragile(v) > 0 DO ALERT 'hook'
"""
HASTE = """
from tocsin.runner.watchdog import diagnosis, episodes, heartbeat, watchdog

watchdog.SECONDS_BETWEEN_LOOKS = heartbeat.SECONDS_BETWEEN_PINGS = 0.3
diagnosis.PATIENCE, diagnosis.WINDOW, episodes.QUIET = 3, 6, 6
"""


@pytest.fixture
def oncall(app):
    with Webhook() as oncall:
        app.plan(PLAN, partitions=2)
        app.add_plugin("fragile", inspect.getsource(fragile))
        app.sink("oncall", type="webhook", url=oncall.url)
        app.settings["app"] = {"notify": "oncall", "heartbeat": f"{oncall.url}/s3cret"}
        yield oncall


def told(oncall):
    first = {notice["id"]: notice for notice in oncall.accepted}
    return [(notice["rule"].removeprefix("tocsin_"), notice["status"]) for notice in first.values()]


def test_each_trouble_is_one_episode_for_the_whole_app_across_runs(app, kafka, oncall):
    app.send([("a", {"v": 0})], partition=0)
    app.run_to_end()
    assert (told(oncall), oncall.pings) == ([], ["/hook/s3cret"])

    for partition in (0, 1):
        app.send([("a", {"v": 0})] * 3, partition=partition)
    kafka.expire(app.input)
    for partition in (0, 1):
        app.send([("a", {"v": 13}), ("a", b"{")], partition=partition)
    app.command("silences", "add", "--rule", "tocsin_dead_letters", "--for", "1h", "--reason", "known")
    log = app.run_to_end().log
    starts = {notice["rule"]: notice for notice in oncall.accepted}
    assert sorted(told(oncall)) == [("input_gap", "firing"), ("plugin_failing", "firing")]
    assert "tocsin_dead_letters" in [firing["rule"] for firing in app.stored("firings")]
    assert f"deleted 6 offsets of {app.input}" in starts["tocsin_input_gap"]["message"]
    assert starts["tocsin_input_gap"]["labels"] == {
        "app": app.name,
        "rule": "tocsin_input_gap",
        "severity": "critical",
        "subject": app.input,
    }
    assert "function fragile has failed 2 times" in starts["tocsin_plugin_failing"]["message"]
    assert "s3cret" not in log

    # Nothing is judged in this run, so it ends the episodes and sends no ping.
    pings = len(oncall.pings)
    app.run_to_end()
    ends = {notice["rule"]: (notice["episode"], notice["status"]) for notice in oncall.accepted[2:]}
    assert ends == {rule: (start["episode"], "resolved") for rule, start in starts.items()}
    assert (len(oncall.accepted), len(oncall.pings), app.firings()) == (4, pings, [])


def test_a_mistake_in_either_setting_shows_before_anything_is_created(app, kafka, oncall):
    app.settings["app"]["notify"] = "oncal"
    assert "[app] notify: there is no sink 'oncal'" in app.run_to_end(code=2).log
    assert kafka.partitions(f"{app.name}.state") == 0
    app.settings["app"] = {"heartbeat": "hc-ping.example/s3cret"}
    assert findings(app, code=1)["failed"] == {"watchdog": "[app] heartbeat must be an http:// or https:// address"}


@pytest.mark.long
def test_a_stuck_end_is_told_while_others_pass_and_a_sink_that_rejects_that_stops_the_heartbeat(app, hook, oncall):
    app.add_plugin("haste", HASTE)
    hook.judge = lambda notice: (502, {}) if notice["status"] == "resolved" else None
    app.start().ready()
    app.send([("stuck", {"v": 1}), ("stuck", {"v": 0})])

    def pings_while_alerts_pass():
        before = len(oncall.pings)
        for _ in range(12):
            app.send([(f"k{time.monotonic()}", {"v": 1})])
            time.sleep(0.25)
        return len(oncall.pings) - before

    wait_for(lambda: pings_while_alerts_pass() and oncall.accepted, "the stuck end to be told of")
    assert told(oncall) == [("delivery_failing", "firing")]
    assert "a notice to ALERT hook keeps failing" in oncall.accepted[0]["message"]

    oncall.status = 400
    app.send([("a", {"v": 13})])
    wait_for(lambda: not pings_while_alerts_pass(), "the heartbeat to stop")
    oncall.status = 200
    wait_for(pings_while_alerts_pass, "the heartbeat to come back")


@pytest.mark.long
def test_trouble_on_another_worker_is_told_and_a_stall_stops_the_heartbeat(app, kafka, hook, oncall):
    app.add_plugin("haste", HASTE)
    app.settings["kafka"] = {"session.timeout.ms": 45_000}
    workers = [app.start(), app.start()]
    app.await_shares(workers)
    other = next(worker for worker in workers if worker.partitions == [1])

    hook.status = 503
    app.send([("b", {"v": 1})], partition=1)
    wait_for(lambda: told(oncall) == [("delivery_failing", "firing")], "the failing sink to be told of")
    assert oncall.accepted[0]["labels"]["subject"] == "ALERT hook"
    hook.status = 200
    wait_for(lambda: ("delivery_failing", "resolved") in told(oncall), "that episode's end")

    def pings_while_partition_0_is_busy():
        before = len(oncall.pings)
        for _ in range(12):
            app.send([("a", {"v": 0})], partition=0)
            time.sleep(0.25)
        return len(oncall.pings) - before

    assert pings_while_partition_0_is_busy()
    app.await_commit()
    other.freeze()
    app.send([("b", {"v": 1})], partition=1)
    wait_for(lambda: ("lag", "firing") in told(oncall), "the stall to be told of")
    assert not pings_while_partition_0_is_busy()
    other.thaw()
    wait_for(pings_while_partition_0_is_busy, "the heartbeat to come back")
    wait_for(lambda: len(told(oncall)) == 4, "the stall's end")
    assert told(oncall)[2:] == [("lag", "firing"), ("lag", "resolved")]
