"""Health, metrics, JSON logs and --workers."""

import json
import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest

from tests.support.counting import Counting
from tests.support.waiting import wait_for

PLAN = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 0 DO ALERT 'hook'
"""


def children(process):
    return [int(id) for id in Path(f"/proc/{process.id}/task/{process.id}/children").read_text().split()]


def test_health_metrics_and_json_logs_follow_a_worker_from_its_restore_on(app, kafka, hook):
    app.plan(PLAN, partitions=1)
    kafka.create(f"{app.name}.state", 1, {"cleanup.policy": "compact"})
    blocker = kafka.begin(f"{app.name}.state", [(b"x", b"x")])
    worker = app.start("--log-format", "json")
    worker.await_log("waiting for records of")
    assert worker.get("/healthz") == (200, "restoring\n")
    assert worker.get("/readyz") == (503, "restoring\n")

    hook.status, began = 503, int(time.time())
    app.send([("a", {"v": 1}), ("b", {"v": 1}), ("c", b"\x1b{")])
    upstream = kafka.begin(app.input, [("d", {"v": 0})] * 5)
    blocker.abort_transaction()
    wait_for(lambda: worker.metric("delivery_failures_total", destination="ALERT hook"), "a failed try")
    wait_for(lambda: worker.metric("delivery_backlog", destination="ALERT hook") == 2, "the backlog")
    assert worker.get("/readyz") == (200, "running\n")
    expected = {"records_total": 3, "firings_total": 2, "dead_letters_total": 1, "keys": 2, "lag_records": 5}
    expected |= {"partitions": 1, "delivered_total": 0, "restore_seconds_count": 1, "commit_failures_total": 0}
    assert {name: worker.metric(name, app=app.name) for name in expected} == expected
    assert worker.metric("commit_seconds_bucket", le="+Inf") >= 1
    assert worker.metric("clock_timestamp_seconds", stream="s") >= began

    hook.status = 200
    upstream.commit_transaction()
    wait_for(lambda: worker.metric("delivered_total") == 2, "the deliveries")
    wait_for(lambda: worker.metric("delivery_backlog") == worker.metric("lag_records") == 0, "nothing to be left")
    worker.stop()
    lines = [json.loads(line) for line in worker.log.splitlines()]
    assert {line["app"] for line in lines} == {app.name}
    assert any(line["level"] == "warning" and line["message"].startswith("bad record") for line in lines)
    assert "read 8 records" in lines[-1]["message"]


@pytest.mark.long
def test_a_team_shares_one_port_and_stops_as_one(app, kafka, hook):
    app.settings["kafka"] = {"session.timeout.ms": 3000, "transaction.timeout.ms": 4000}
    counting = Counting(app, hook, partitions=2)
    team = app.start("--workers", "3", "--instance", "a")
    wait_for(lambda: sorted(team.get("/readyz")[1].split()) == ["running", "running", "spare"], "the workers to share")
    assert team.get("/readyz")[0] == 200
    counting.send()
    wait_for(lambda: team.metric("records_total") == 500, "the records")
    assert sorted(team.metric("partitions", worker=number) for number in "012") == [0, 1, 1]

    os.kill(children(team)[1], signal.SIGKILL)
    assert team.wait() == 1
    assert team.log.splitlines()[-1] == "error: worker 1 was ended by SIGKILL"

    counting.send()
    assert re.match(r"read [\d,]+ records", app.run_to_end("--workers", "2", "--instance", "a").log.splitlines()[-1])
    counting.assert_exact()


def test_workers_do_not_outlive_the_process_that_started_them(app, kafka):
    app.plan(PLAN, partitions=2)
    team = app.start("--workers", "2")
    wait_for(lambda: team.get("/readyz") == (200, "running\nrunning\n"), "both to run")
    team.kill()
    wait_for(lambda: team.log.count("has gone") == 2 and not kafka.members(app.name), "both to leave")


def test_an_address_that_was_asked_for_is_not_swapped_for_another(app):
    app.plan(PLAN)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"can't listen on 127.0.0.1 port {port}" in app.run_to_end("--listen", str(port), code=1).log
