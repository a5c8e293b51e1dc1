"""The remedies for lost ground, and the commands that show the need for them."""

import pytest

from tests.support.waiting import wait_for

PLAN = """
VAR N = 0
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
SELECT v, ?N + 1 AS n STREAM counted FROM s
RULE count ON s WHEN v >= 0 DO SET ?N = ?N + 1
RULE tell ON counted WHEN v > 0 EACH DO ALERT 'hook' MESSAGE '{k} {n}'
"""


@pytest.fixture(autouse=True)
def _two_records_each(app):
    app.plan(PLAN, partitions=2)
    send(app, 0, 0)


def send(app, *values):
    for partition, key in enumerate("ab"):
        app.send(((key, {"v": v}) for v in values), partition=partition)


def told(hook):
    return sorted(notice["message"] for notice in hook.accepted)


@pytest.mark.long
def test_s7_going_on_past_aged_out_records_then_on_a_re_created_topic(app, kafka, hook):
    app.run_to_end()
    send(app, 0, 0, 0, 1)
    kafka.expire(app.input, {0: 4})
    [status] = app.command("status", "--json").objects
    assert [p["lag"] for p in status["partitions"]] == [{app.input: 2}, {app.input: 4}]
    assert ["deleted 2 offsets" in trouble for trouble in status["troubles"]] == [True]

    before = kafka.ends(f"{app.name}.state")
    assert app.command("reset", "offsets").output.startswith(f"{app.input} partition 0: from offset 2 to 4")
    assert kafka.ends(f"{app.name}.state") == before
    assert len(app.command("reset", "offsets", "--yes").output.splitlines()) == 1
    app.run_to_end()
    assert told(hook) == ["a 4", "b 6"]

    kafka.delete(app.input)
    kafka.create(app.input, 2)
    send(app, 1)
    assert "deleted and re-created" in app.command("status").output
    app.command("reset", "offsets", "--yes")
    app.run_to_end()
    assert told(hook) == ["a 4", "a 5", "b 6", "b 7"]


@pytest.mark.long
def test_status_a_skipped_backlog_and_a_fresh_start(app, kafka, hook):
    app.settings["kafka"] = {"session.timeout.ms": 3000}
    hook.status = 503
    worker = app.start("--instance", "one")
    send(app, 1)
    wait_for(lambda: hook.requests, "an attempt")
    app.await_commit()
    refused = app.spawn("reset", "all", "--yes")
    _, header, *rows = (line.split() for line in app.command("status").output.splitlines())
    assert header[:5] == ["partition", "owner", "host", "plan", "lag"]
    assert [[*row[:2], *row[4:]] for row in rows] == [[n, "one", "0", "ALERT", "hook:", "1"] for n in "01"]
    assert refused.wait() == 1
    assert "stop the workers" in refused.log

    hook.status = 200
    wait_for(lambda: len(hook.accepted) == 2, "the alerts")
    worker.stop()
    send(app, 1, 1)
    assert "skips 2 offsets" in app.command("reset", "offsets", "--topic", app.input, "--from", "end", "--yes").output
    assert "nothing to change" in app.command("reset", "offsets", "--topic", app.input, "--from", "start").log
    send(app, 1)
    app.run_to_end()
    assert told(hook) == ["a 3", "a 4", "b 3", "b 4"]
    assert "all 4 firings" in app.command("verify").output

    app.command("reset", "all", "--yes")
    wait_for(lambda: not kafka.partitions(f"{app.name}.state"), "the state to go")
    hook.requests.clear()
    app.run_to_end()
    assert told(hook) == [f"{key} {n}" for key in "ab" for n in (3, 4, 5, 6)]
