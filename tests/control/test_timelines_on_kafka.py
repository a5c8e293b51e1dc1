"""Timelines, the columns of `alerts` and explanations, through every door and on real workers."""

import asyncio

import pytest

from tests.control.test_alerts_on_kafka import SOURCE, through_mcp
from tests.support.serving import Server
from tests.support.waiting import wait_for
from tocsin import App

pytestmark = pytest.mark.long

RULES = """
RULE high ON s WHEN v IN (1, 2) DO ALERT 'oncall' SEVERITY CASE WHEN v = 2 THEN 'critical' ELSE 'warning' END
RULE dark ON s WHEN v = 3 DO ALERT 'oncall' GROUP BY site WAIT 1s
"""


@pytest.mark.timeout(400)
def test_a_timeline_tells_the_whole_story_once_through_a_kill(app, hook):
    app.sink("oncall", type="route", default="hook")
    app.plan(SOURCE + RULES, partitions=2)
    worker, server = app.start("--instance", "a").ready(), Server(app)
    reason = "--reason", "repairs", "--actor", "bob", "--json"
    [silence] = app.command("silences", "add", "--where", "k = 'a'", "--for", "1h", *reason).objects
    app.send([("a", {"v": 1}), ("b", {"site": "north", "v": 3}), ("c", {"site": "north", "v": 3})])
    wait_for(lambda: hook.accepted, "the group's page")
    app.await_deliveries()
    rows = {row["k"]: row for row in app.command("alerts", "--json").objects}
    assert (rows["a"]["handling"], rows["b"]["grouped_by"]) == ("silenced", '{"site":"north"}')
    id = rows["a"]["id"]

    def story(id=id):
        return [event["text"] for event in server.http.get("/api/alerts/timeline", params={"id": id}).json()["events"]]

    def await_event(text):
        wait_for(lambda: text in story(), text)

    server.ready()
    await_event("held back from oncall: silenced by bob (repairs)")
    worker.kill()
    app.start("--instance", "a").ready()
    hook.answers.append((503, {}))
    app.command("silences", "end", silence["id"])
    await_event("its start was sent to hook")
    alerts = App(app.kafka.address, app.name, actor="ann").alerts
    alerts.acknowledge(id)
    handling = "SELECT handling FROM alerts WHERE k = 'a'"
    wait_for(lambda: server.rows(handling) == [("acknowledged by ann",)], "the acknowledgement")
    app.send([("a", {"v": 2})])
    await_event("its update was sent to hook")
    assert server.rows(handling) == [(None,)]
    app.send([("a", {"v": 0})])
    await_event("its end was sent to hook")

    told = story()
    assert told.pop(3).startswith("its start didn't get through to hook, and is tried again: ")
    assert told == [
        "opened as warning",
        "held back from oncall: silenced by bob (repairs)",
        "passed on from oncall to hook",
        "its start was sent to hook",
        "acknowledged by ann",
        "rose to critical",
        "its update was sent to hook",
        "ended",
        "its end was sent to hook",
    ]
    assert story(rows["b"]["id"])[-1] == "its group's start was sent to hook"
    printed = app.command("alerts", "timeline", id[:8]).output.splitlines()
    assert (printed[0], len(printed)) == (f"high for k=a, episode {id}", 11)
    assert asyncio.run(through_mcp(app, "--read-only", "alert_timeline", id=id)) == alerts.timeline(id).json
    assert server.http.get("/api/alerts/timeline", params={"id": "0" * 32}).status_code == 404
    why = asyncio.run(through_mcp(app, "--read-only", "explain_rule", rule="high", key={"k": "b"}))
    assert (why["outcome"], why["exact"], why["when"][0]["values"]) == ("did not fire", True, {"v": 3})
