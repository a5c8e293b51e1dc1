"""A sink's open alerts get their ends after it is renamed, and before the app is reset."""

import pytest

from tests.support.doctor import findings
from tests.support.driver import built_in
from tests.support.servers import Alertmanager
from tests.support.waiting import wait_for
from tocsin.control.rules import RuleCommands

PLAN = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' RULE high ON s WHEN v > 0 DO ALERT '{}' LABEL v"

RESET = ("reset", "all", "--yes")


def notices(hook):
    return [(notice["key"]["k"], notice["status"]) for notice in hook.accepted if notice["key"]]


def doctor(app, code):
    found = findings(app, code=code)
    return [(level, texts["earlier sinks"]) for level, texts in found.items() if "earlier sinks" in texts]


@pytest.mark.long
def test_a_renamed_sink_is_refused_until_it_is_mapped_and_then_gets_all_that_was_left(app, hook):
    app.plan(PLAN.format("hook"), partitions=2)
    app.send([("a", {"v": 1})])
    worker = app.start("--instance", "a")
    wait_for(lambda: hook.accepted, "the first alert")
    app.await_deliveries()
    hook.status = 503
    app.send([("b", {"v": 1})])
    wait_for(lambda: hook.requests[-1].status == 503, "the second alert to wait")
    worker.kill()
    hook.status = 200

    app.settings["sinks.pager"] = app.settings.pop("sinks.hook")
    app.plan(PLAN.format("pager"))
    refusal = app.run_to_end("--instance", "a", code=2).log
    assert "no sink 'hook', but the app still needs it (open alerts: 1; waiting notices: 1)" in refusal
    assert len(app.stored("plans")) == 1  # So any workers of the old plan would have gone on.
    [(level, text)] = doctor(app, code=1)
    assert (level, text in refusal) == ("failed", True)

    app.settings["sinks.pager"]["renamed_from"] = "hook"
    app.send((key, {"v": 0}) for key in "ab")
    app.run_to_end("--instance", "a")
    for key in "ab":
        assert [status for each, status in notices(hook) if each == key] == ["firing", "resolved"]
    assert app.stored("failed") == []


@pytest.mark.long
def test_a_sink_is_retired_to_the_log_and_can_go_once_nothing_needs_it(app, hook):
    app.plan(PLAN.format("hook"), partitions=1)
    app.send([("a", {"v": 1})])
    app.run_to_end()
    rules = RuleCommands(*app.opened(), built_in())
    rules.install("RULE stored ON s WHEN v > 9 DO ALERT 'hook'", "tests", None)
    app.plan(PLAN.format("log"))
    app.sink("hook", type="log")
    assert doctor(app, code=0) == [("ok", "hook is still needed (open alerts: 1; stored rules: stored)")]
    app.send([("a", {"v": 0})])
    assert "RESOLVED high" in app.run_to_end().log

    del app.settings["sinks.hook"]
    assert "(stored rules: stored)" in app.run_to_end(code=2).log
    rules.archive("stored", None, "tests", None)
    app.run_to_end()
    assert doctor(app, code=0) == []
    assert notices(hook) == [("a", "firing")]


def test_a_reset_resolves_the_alerts_that_were_delivered_and_deletes_nothing_until_it_has(app, hook, kafka):
    app.plan(PLAN.format("hook"), partitions=1)
    app.sink("hook", type="webhook", url=hook.url, limit="3/h", concurrency=1)
    app.send([("over", {"v": 1}), ("a", {"v": 2}), ("b", {"v": 3}), ("over", {"v": 0}), ("held", {"v": 4})])
    app.run_to_end()
    before = notices(hook)
    assert {key for key, status in before if status == "firing"} - {"over"} == {"a", "b"}

    hook.answers = [(403, {})] * 3  # All tries at the first end.
    assert "ends of 1 of its alerts (the webhook answered 403), so nothing" in app.command(*RESET, code=1).log
    assert len(notices(hook)) == len(before) + 1
    before = notices(hook)
    assert "open at the sink hook: 2" in app.command(*RESET).output
    assert sorted(notices(hook)[len(before) :]) == [("a", "resolved"), ("b", "resolved")]
    for end in hook.accepted[-2:]:
        start = next(notice for notice in hook.accepted if notice["id"] == end["episode"])
        assert (end["labels"], end["reason"]) == (start["labels"], "the app was reset")
    assert not kafka.partitions(f"{app.name}.state")


@pytest.mark.long
def test_a_reset_finds_the_open_alerts_without_the_state_and_can_leave_them_open(app, hook, kafka):
    app.plan(PLAN.format("hook"), partitions=2)
    app.send([("over", {"v": 1}), ("over", {"v": 0}), ("a", {"v": 1})])
    app.run_to_end()
    kafka.delete(f"{app.name}.state")
    hook.requests.clear()
    assert "open at the sink hook: 1" in app.command("reset", "all").output
    assert notices(hook) == []
    app.command("reset", "all", "--yes")
    assert notices(hook) == [("a", "resolved")]

    app.run_to_end()
    hook.requests.clear()
    del app.settings["sinks.hook"]
    assert "--no-resolve" in app.command("reset", "all", "--yes", code=2).log
    assert "get no end" in app.command("reset", "all", "--yes", "--no-resolve").output
    assert (notices(hook), kafka.partitions(f"{app.name}.state")) == ([], 0)


@pytest.mark.long
@pytest.mark.external
def test_alertmanager_keeps_an_alert_that_reopens_after_a_rename_until_a_reset_resolves_it(app, hook, tmp_path):
    app.plan(PLAN.format("old"), partitions=1)
    with Alertmanager(tmp_path / "manager", hook.url) as manager:
        manager.start()
        app.sink("old", type="alertmanager", url=manager.url, resend=1, hold=0)
        app.send([("a", {"v": 1})])
        app.run_to_end()
        [first] = manager.firing()
        app.settings["sinks.new"] = app.settings.pop("sinks.old") | {"renamed_from": "old"}
        app.plan(PLAN.format("new"))
        worker = app.start().ready()
        app.send([("a", {"v": 0})])
        wait_for(lambda: not manager.firing(), "the end")

        # The old name's queue goes on resending that end, under the same labels.
        app.send([("a", {"v": 1})])
        [second] = wait_for(manager.firing, "the next episode")
        assert (second["labels"], second["annotations"] != first["annotations"]) == (first["labels"], True)
        resends = set()
        while len(resends) < 4:
            [still] = manager.firing()
            resends.add(still["updatedAt"])
        worker.stop()
        app.command("reset", "all", "--yes")
        assert manager.firing() == []
