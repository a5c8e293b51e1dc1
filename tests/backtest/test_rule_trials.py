"""Dry runs and replays of stored rules."""

import pytest

from tests.support.waiting import wait_for
from tocsin.rules import Conflict, Rules, UsageError

PLAN = """DECLARE k STRING KEY, site STRING, v DOUBLE STREAM s TOPIC '$APP.in'
SELECT k, v STREAM sites FROM s PARTITION BY site
"""
SUM = "RULE sum ON s WHEN SUM(v : 4) > {} EACH DO ALERT 'hook'"
KEYS = "abcdef"


def send(app, *values):
    app.send((key, {"site": "x", "v": v}) for v in values for key in KEYS)


@pytest.mark.long
def test_a_dry_run_stores_nothing_and_a_replay_warms_windows_again(app, kafka, hook):
    app.plan(PLAN, partitions=2)
    send(app, 100, 1, 2)
    workers = [app.spawn("run", "plan.rql", "--instance", name) for name in "ab"]  # From the end.
    app.await_shares(workers)
    send(app, 3, 4)
    rules = Rules(kafka.address, app.name, actor="tests")

    trial = app.command("rules", "install", SUM.format(9), "--dry-run", "--json")
    assert sorted((f["key"]["k"], f["record"]["v"]) for f in trial.objects) == [(k, v) for k in KEYS for v in (3, 4)]
    assert "sum would have fired 12 times for 6 keys since" in trial.log
    assert rules.current() == []

    app.command("rules", "install", SUM.format(19), "--warm-up", "0")
    rules.install("RULE all ON sites WHEN COUNT(v : 1h) = 6 * 8 EACH DO ALERT 'hook'")
    send(app, 5)
    assert "the workers will warm the windows of sum" in app.command("rules", "replay", "sum").output
    assert [rules.replay(name).duplicate for name in ("sum", "all")] == [True, True]
    workers[0].kill()
    workers[0] = app.start("--instance", "a")
    send(app, 8, 0)
    wait_for(lambda: len({notice["id"] for notice in hook.accepted}) >= 7, "the alerts")
    for worker in workers:
        worker.stop()
    app.run_to_end()
    firings = app.firings()
    assert [f["record"]["v"] for f in firings if f["rule"] == "sum"] == [8] * 6
    assert [f["index"] for f in firings if f["rule"] == "all"] == [6 * 3 - 1]
    assert f"all {len(firings)} firings" in app.command("verify").output

    assert [(c["change"], c["version"]) for c in rules.history("sum")] == [("install", 1), ("replay", 1)]
    assert len(rules.dry_run(SUM.format(100))) == 6
    assert rules.update("RULE sum ON s WHEN v > 1 DO ALERT 'hook'", expected_version=1).version == 2
    with pytest.raises(UsageError, match="no window that can be warmed"):
        rules.replay("sum")
    rules.archive("sum")
    with pytest.raises(Conflict, match="is archived"):
        rules.replay("sum")
