"""Effects leave the outbox at least once, and one destination's trouble is its own."""

import json
import subprocess
from pathlib import Path

from tests.support.counting import by_key
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook

DECLARE = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'\n"


def values(notices):
    """Of the first deliveries."""
    return by_key((n["key"]["k"], n["record"]["v"]) for n in {notice["id"]: notice for notice in notices}.values())


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_a5_a_slow_command_and_broken_plugins_hold_up_nothing(app, kafka, hook):
    app.plan(
        DECLARE
        + """
        RULE slow ON s WHEN v = 0 DO SYSTEM 'sleep 60 & echo $$ $! > pids; wait' TIMEOUT 8s
        RULE broken ON s WHEN v = 0 EACH DO ALERT 'hangs'
        RULE buggy ON s WHEN v = 0 EACH DO ALERT 'raises'
        RULE fine ON s WHEN TRUE EACH DO ALERT 'hook'""",
        partitions=1,
    )
    app.sink("hangs", type="hangs")
    app.sink("raises", type="raises")
    app.settings["kafka"] = {"session.timeout.ms": 6000, "max.poll.interval.ms": 6000}
    worker = app.start().ready()
    members = kafka.members(app.name)
    app.send([("a", {"v": 0})])
    wait_for((app.folder / "hanging").exists, "the plugin to hang")
    app.send([("a", {"v": 1})])
    wait_for(lambda: values(hook.accepted) == {"a": [0, 1]}, "the alerts")

    wait_for(lambda: len(app.stored("failed")) == 2, "two effects to be set aside")
    reasons = {failure["target"]: failure["reason"] for failure in app.stored("failed")}
    assert "time-out" in reasons["s.slow"]
    assert "a bug in the plugin" in reasons["raises"]
    shell, child = (app.folder / "pids").read_text().split()
    assert not alive(shell)
    assert not alive(child)
    assert kafka.members(app.name) == members
    worker.stop()
    assert "effects set aside: 2" in worker.log


def test_a6_keys_stay_text(app, hook):
    keys = ["../../x", "a; touch injected", "$(touch injected)", "{0.__class__}", "{v}", "<script>"]
    app.plan(
        DECLARE
        + """RULE r ON s WHEN v = 1 DO ALERT 'hook' MESSAGE '{k} is at {v}', DUMP 0 TO 1,
        SYSTEM 'printf "%s\\n" "$TOCSIN_FIRING_KEY" >> variables; cat >> firings'""",
        partitions=2,
    )
    app.send((key, {"v": 1}) for key in keys)
    app.run_to_end()

    assert sorted(notice["message"] for notice in hook.accepted) == sorted(f"{key} is at 1" for key in keys)
    assert sorted((app.folder / "variables").read_text().splitlines()) == sorted(keys)
    lines = (app.folder / "firings").read_text().splitlines()
    assert sorted(json.loads(line)["key"]["k"] for line in lines) == sorted(keys)
    assert not (app.folder / "injected").exists()
    dumps = {Path(notice["dump"]).resolve() for notice in hook.accepted}
    assert dumps == {path.resolve() for path in app.folder.rglob("*.avro")}
    assert {dump.parent.parent for dump in dumps} == {(app.folder / "dumps" / app.name).resolve()}
    assert len({dump.parent for dump in dumps}) == len(keys)


def test_a_dead_sink_delays_nothing_and_gets_all_from_the_next_worker(app, hook):
    app.plan(DECLARE + "RULE r ON s WHEN TRUE EACH DO ALERT 'dead', ALERT 'hook'", partitions=3)
    expected = {key: list(range(30)) for key in "abcdef"}
    with Webhook() as dead:
        dead.answers, dead.status = [(200, {})] * 7, 503
        app.sink("dead", type="webhook", url=dead.url)
        worker = app.start("--instance", "a")
        app.send((key, {"v": v}) for v in range(30) for key in expected)
        wait_for(lambda: values(hook.accepted) == expected and len(dead.requests) > 7, "the live sink's alerts")
        worker.kill()

        dead.status = 200
        app.run_to_end("--instance", "a")
        assert values(dead.accepted) == expected


def test_a_refusal_is_set_aside_once_and_a_wait_is_honoured(app, hook):
    app.plan(DECLARE + "RULE r ON s WHEN TRUE EACH DO ALERT 'hook'", partitions=1)
    hook.answers = [(400, {}), (429, {"Retry-After": "1"})]
    app.send(("a", {"v": v}) for v in range(3))
    app.run_to_end()
    app.run_to_end()

    refused, postponed, repeated, _ = hook.requests
    assert values(hook.accepted) == {"a": [1, 2]}
    assert repeated.time - postponed.time >= 1
    assert [failure["subject"] for failure in app.stored("failed")] == [refused.json["id"]]


def test_effects_that_aged_out_are_counted_and_stop_nothing(app, kafka, hook):
    app.plan(DECLARE + "RULE r ON s WHEN TRUE EACH DO ALERT 'hook'", partitions=2)
    hook.status = 503
    worker = app.start("--instance", "a")
    app.send((("a", {"v": v}) for v in range(3)), partition=0)
    app.send((("b", {"v": v}) for v in range(4)), partition=1)
    app.await_commit()
    worker.kill()
    kafka.expire(f"{app.name}.firings")

    # One partition's gap is followed by an effect, and the other's by nothing.
    hook.status = 200
    app.send([("a", {"v": 3})], partition=0)
    assert "aged out of the outbox: 7" in app.run_to_end("--instance", "a").log
    assert values(hook.accepted) == {"a": [3]}


def test_a_dump_store_that_is_away_gets_the_dump_later(app, hook):
    app.plan(DECLARE + "RULE r ON s WHEN v = 1 DO ALERT 'hook', DUMP 0 TO 1", partitions=1)
    app.settings["dumps"] = {"url": "store"}
    (app.folder / "store").write_text("a file where the folder should be")
    app.send([("a", {"v": 1})])
    worker = app.start("--until-end")
    worker.await_log("dump store")
    [notice] = wait_for(lambda: hook.accepted, "the alert")

    (app.folder / "store").unlink()
    assert worker.wait() == 0
    [shown] = app.command("dump", "show", notice["dump"], "--json").objects
    assert (shown["k"], shown["v"]) == ("a", 1)
