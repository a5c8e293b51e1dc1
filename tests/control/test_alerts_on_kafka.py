"""Acknowledging, escalating and resolving, through every door and on real workers."""

import asyncio
import sys
import time

import httpx
import pytest
from mcp import Client, StdioServerParameters

from tests.support.command import clean_environment
from tests.support.serving import Server
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook
from tocsin import App

pytestmark = pytest.mark.long

SOURCE = "DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'\n"
READ, WRITE = "r" * 16, "w" * 16


def starts(hook):
    return {notice["key"]["k"]: notice["id"] for notice in hook.accepted if notice["status"] == "firing"}


def story(hook):
    return {(notice["key"]["k"], notice["status"]) for notice in hook.accepted}


async def through_mcp(app, option, tool, **arguments):
    command = ["-m", "tocsin", "mcp", option]
    server = StdioServerParameters(command=sys.executable, args=command, cwd=app.folder, env=clean_environment())
    async with Client(server) as client:
        result = await client.call_tool(tool, arguments)
        return result.content[0].text if result.is_error else result.structured_content


@pytest.mark.timeout(300)
def test_only_the_neglected_alert_reaches_the_manager_through_a_kill(app, hook):
    with Webhook() as manager:
        app.sink("manager", type="webhook", url=manager.url)
        app.settings["server"] = {"token": READ, "write_token": WRITE}
        rule = "RULE high ON s WHEN v = 1 DO ALERT 'hook' REPEAT 2s ESCALATE TO 'manager' AFTER 45s"
        app.plan(SOURCE + rule, partitions=2)
        workers = [app.start("--instance", name) for name in "ab"]
        server = Server(app)
        app.await_shares(workers)
        app.command("silences", "add", "--where", "k = 'muted'", "--for", "1h", "--reason", "repairs")
        keys = ["shell", "http", "mcp", "python", "ended", "neglected"]
        app.send((key, {"v": 1}) for key in [*keys, "muted"])
        wait_for(lambda: len(starts(hook)) == len(keys), "the pages")
        ids, due = starts(hook), time.time() + 45

        said = app.command("alerts", "ack", ids["shell"][:8], "--actor", "ann", "--note", "on it").output
        assert said == "high for k=shell is acknowledged by ann (on it)\n"
        for path in ("ack", "resolve"):
            body, reader = {"id": ids["http"]}, {"authorization": f"Bearer {READ}"}
            assert (
                httpx.post(f"{server.url}/api/alerts/{path}", json=body, headers=reader, trust_env=False).status_code
                == 403
            )
        server.http.headers["authorization"] = f"Bearer {WRITE}"
        assert server.http.post("/api/alerts/ack", json={"id": ids["http"], "actor": "bob"}).json()["actor"] == "bob"
        assert asyncio.run(through_mcp(app, "--actor=cy", "acknowledge_alert", id=ids["mcp"]))["actor"] == "cy"
        alerts = App(app.kafka.address, app.name, actor="di").alerts
        assert not alerts.acknowledge(f"{app.name}/{ids['python']}").duplicate
        app.send([("ended", {"v": 0})])
        wait_for(lambda: ("ended", "resolved") in story(hook), "the end")
        app.await_deliveries()
        assert time.time() < due, "the machine is too slow for this test"
        reminded = len(hook.accepted)

        workers[0].kill()
        workers[0] = app.start("--instance", "a")
        assert "Unknown tool" in asyncio.run(through_mcp(app, "--read-only", "resolve_alert", id=ids["mcp"]))
        assert server.http.post("/api/alerts/ack", json={"id": ids["ended"]}).status_code == 409
        assert {each["actor"] for each in server.http.get("/api/alerts/acknowledgements").json().values()} == {
            "ann", "bob", "cy", "di"
        }  # fmt: skip
        assert {row["k"] for row in app.command("alerts", "--json").objects} == {*keys, "muted"} - {"ended"}
        time.sleep(max(due - time.time(), 0) + 3)
        wait_for(lambda: manager.accepted, "the escalation")
        assert {notice["key"]["k"] for notice in hook.accepted[reminded:]} == {"neglected"}
        app.send((key, {"v": 0}) for key in keys)
        wait_for(lambda: all((key, "resolved") in story(hook) for key in keys), "the ends")
        app.await_deliveries()
        assert story(manager) == {("neglected", "firing"), ("neglected", "resolved")}
        assert alerts.list()[0]["k"] == "muted"


@pytest.mark.timeout(300)
def test_replays_repeat_what_was_resolved_by_hand_in_each_stage(app, hook):
    rules = """SELECT v STREAM moved FROM s PARTITION BY site
    RULE high ON s WHEN v = 1 DO ALERT 'hook'
    RULE far ON moved WHEN v = 1 DO ALERT 'hook'"""
    app.plan(SOURCE + rules, partitions=3)
    worker = app.start("--instance", "a").ready()
    app.send((key, {"site": key.upper(), "v": 1}) for key in "abc")
    wait_for(lambda: len(hook.accepted) == 6, "the pages")
    ids, alerts = [notice["id"] for notice in hook.accepted], App(app.kafka.address, app.name, actor="ann").alerts
    for id in ids[1:]:
        alerts.resolve(id)
    wait_for(lambda: len(hook.accepted) == 11, "the ends")
    app.await_deliveries()
    worker.kill()
    app.command("alerts", "resolve", ids[0], "--actor", "ann")
    app.send((key, {"site": key.upper(), "v": 1}) for key in "abc")
    app.run_to_end("--instance", "a")

    firings = app.firings()
    ends = [(firing["episode"], firing["reason"]) for firing in firings if firing["status"] == "resolved"]
    assert sorted(ends) == [(id, "resolved by ann") for id in sorted(ids)]
    assert len({firing["id"] for firing in firings if firing["status"] == "firing"}) == 12
    app.command("verify")
    assert "resolved by ann" in app.command("alerts", "ack", ids[0], code=1).log
    end = next(firing for firing in firings if (firing["rule"], firing["status"]) == ("high", "resolved"))
    question = "--rule", "high", "--key", end["key"]["k"], "--at", end["time"], "--app", app.name
    told = app.command("explain", *question)
    assert "resolved by ann" in told.output


@pytest.mark.timeout(300)
def test_a_routed_group_escalates_unless_it_is_acknowledged_resolved_or_inhibited(app, hook):
    def sites(sink, status):
        return {notice["key"]["site"]: notice for notice in sink.accepted if notice["status"] == status}

    with Webhook() as manager:
        app.sink("manager", type="webhook", url=manager.url)
        app.sink("oncall", type="route", default="hook")
        app.sink("bosses", type="route", default="manager")
        rules = """RULE dark ON s WHEN v = 2 DO ALERT 'log'
        RULE high ON s WHEN v = 1
        DO ALERT 'oncall' GROUP BY site WAIT 3s UNLESS dark ON site ESCALATE TO 'bosses' AFTER 15s"""
        app.plan(SOURCE + rules, partitions=2)
        app.start().ready()
        app.send([("switch", {"site": "inhibited", "v": 2})])
        names = "acknowledged", "resolved", "inhibited", "neglected"
        app.send((f"{site}-{n}", {"site": site, "v": 1}) for site in names for n in range(4))
        wait_for(lambda: len(sites(hook, "firing")) == 3, "the pages")
        paged, alerts = sites(hook, "firing"), App(app.kafka.address, app.name, actor="ann").alerts
        alerts.acknowledge(paged["acknowledged"]["id"])
        alerts.resolve(paged["resolved"]["id"])
        wait_for(lambda: manager.accepted and sites(hook, "resolved"), "the escalation")
        assert sites(hook, "resolved")["resolved"]["reason"] == "resolved by ann"
        alerts.resolve(manager.accepted[0]["id"])
        wait_for(lambda: sites(manager, "resolved"), "the manager's end")
        assert {(notice["episode"], notice["status"]) for notice in manager.accepted} == {
            (paged["neglected"]["id"], status) for status in ("firing", "resolved")
        }
