"""Runs of another plan under the name of an app that is live."""

import pytest

from tests.support.waiting import wait_for

OLD = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 0 DO ALERT 'hook'
"""
NEW = f"""{OLD}
SELECT v STREAM copy FROM s INTO TOPIC '$APP.out'
"""


def test_a_run_to_the_end_of_an_edited_plan_is_refused_before_it_changes_anything(app, kafka, hook):
    app.settings["kafka"]["session.timeout.ms"] = 3000
    app.plan(OLD, partitions=1)
    live = app.start().ready()
    app.plan(NEW)
    error = app.run_to_end(code=2).log.splitlines()[-1]
    assert "is live on another plan" in error
    assert (len(app.stored("plans")), kafka.partitions(app.output)) == (1, 0)
    app.send([("a", {"v": 1})])
    wait_for(lambda: hook.accepted, "the alert")
    assert "has replaced" not in live.log


@pytest.mark.long
def test_outdated_workers_take_over_until_the_newest_plan_is_back(app, kafka, hook):
    app.settings["kafka"]["session.timeout.ms"] = 3000
    app.plan(OLD, partitions=1)
    old = app.start("--instance", "old").ready()
    app.plan(NEW)
    new = app.start("--instance", "new")
    wait_for(lambda: new.partitions == [0] and old.get("/readyz") == (200, "outdated\n"), "the roll")

    new.kill()
    wait_for(lambda: old.get("/readyz") == (503, "unattended\n"), "word that nobody runs the app")
    app.send([("a", {"v": 1})])
    wait_for(lambda: hook.accepted, "the alert")
    assert old.get("/readyz") == (200, "running\n")

    # After a rollback, a worker that came back with the plan that it had would stand by. After a takeover it doesn't.
    new = app.start("--instance", "new")
    old.await_log("has replaced this worker's", times=2)
    app.send([("a", {"v": 0})])
    wait_for(lambda: len(hook.accepted) == 2, "the alert's end")
    assert [notice["status"] for notice in hook.accepted] == ["firing", "resolved"]
    assert app.outputs() == [("a", {"v": 0})]
    assert old.log.count("taking over") == 1


def test_a_plan_that_only_a_deployed_app_may_keep_is_refused_before_it_changes_anything(app, kafka, hook):
    app.plan(NEW + "SELECT RATE(v) STREAM mixed FROM s GROUP BY v EVERY 1m", partitions=1)
    assert "as one counter" in app.run_to_end("--workers", "2", code=2).log
    assert kafka.partitions(app.output) == 0
