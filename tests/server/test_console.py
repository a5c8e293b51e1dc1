"""Rules and silences through the console, HTTP and MCP, on a running app."""

import asyncio
import json
import sys
import time

import httpx
import pytest
from mcp import Client, StdioServerParameters
from playwright.sync_api import expect

from tests.support.browser import browser_tab
from tests.support.command import clean_environment
from tests.support.serving import Server
from tests.support.waiting import PATIENCE

PLAN = """
DECLARE device STRING KEY, temp DOUBLE, serial BIGINT STREAM readings TOPIC '$APP.in'
INDEX latest ON readings TTL NONE
"""
RULE = "RULE hot ON readings WHEN temp > 90 DO ALERT 'log' MESSAGE '{device} is at {temp}', DUMP -3 TO 2"
MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"
MEAN = "RULE mean ON readings WHEN AVG(temp : 1h) > 4 DO ALERT 'log'"
TOKEN = "a-token-for-the-test"

expect.set_options(timeout=PATIENCE * 1000)


@pytest.mark.external
def test_a6_a_browser_installs_a_rule_sees_it_fire_opens_the_dump_and_archives_it(app):
    app.plan(PLAN, partitions=2)
    app.settings["server"] = {"write_token": TOKEN}
    app.start().ready()
    server = Server(app).ready()
    with browser_tab() as tab:
        page = tab.page
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(server.url)
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text("No open alerts")).to_be_visible()

        page.get_by_role("link", name="Rules").click()
        page.get_by_label("Rule", exact=True).fill(RULE.replace("temp >", "tmep >"))
        expect(page.locator("mark")).to_have_text("tmep")
        expect(page.get_by_text("Did you mean temp?")).to_be_visible()
        expect(page.get_by_role("button", name="Install")).to_be_disabled()
        page.get_by_label("Rule", exact=True).fill(RULE)
        page.get_by_label("Your name").fill("on call")
        page.get_by_role("button", name="Install").click()
        expect(page.locator(".version")).to_contain_text(["by on call"])

        page.get_by_role("link", name="Alerts").click()
        readings = [(MARKUP, {"temp": temp, "serial": 2**53 + 1}) for temp in (70, 80, 85, 95, 97)]
        app.send(readings, timestamp=int(time.time()) * 1000)  # One time for all, yet each has its point.
        app.send([("cool", {"temp": 20})])
        page.get_by_text(f"{MARKUP} is at 95.0").click()
        expect(page.locator("dialog")).to_contain_text("5 records of readings")
        expect(page.locator("dialog .panel").first.locator("circle")).to_have_count(5)
        expect(page.locator("dialog .legend").first).to_contain_text("WHEN temp > 90")
        expect(page.locator("dialog .tick.middle")).to_contain_text(["#0", "#1", "#2", "#3"])
        page.get_by_role("link", name="Silence…").click()
        page.get_by_label("Reason").fill(MARKUP)
        page.get_by_role("button", name="Silence").click()
        expect(page.locator("tbody tr")).to_contain_text([f"activehotdevice = '{MARKUP}'{MARKUP}on call"])
        page.get_by_role("link", name="Alerts").click()
        expect(page.locator("tbody .badge")).to_have_text(["critical", "silenced"])
        page.get_by_role("link", name="Silences").click()
        page.get_by_role("button", name="End now").click()
        expect(page.locator("tbody .badge")).to_have_text(["ended"])

        page.get_by_role("link", name="Explore").click()
        expect(page.locator("tbody tr")).to_have_count(2)
        page.get_by_label("Filter").fill("temp > 50")
        expect(page.locator("tbody td")).to_have_text([MARKUP, "97", "9007199254740993"])
        app.send([("cool", {"temp": 60})])
        expect(page.locator("tbody tr")).to_have_count(2)
        page.get_by_role("link", name="Partitions").click()
        expect(page.locator("tbody tr")).to_have_count(2)

        page.goto(f"{server.url}/#rules?rule=hot")
        page.get_by_role("button", name="Try on the last day").click()
        expect(page.get_by_text("hot would have fired 1 time for 1 key")).to_be_visible()
        page.get_by_role("button", name="Archive…").click()
        page.get_by_label("Reason").fill("too noisy")
        page.get_by_role("button", name="Archive hot").click()
        expect(page.locator(".version").first).to_contain_text("too noisy")
        page.get_by_role("link", name="Firings").click()
        expect(page.locator("tbody .badge")).to_have_text(["resolved", "firing"])
        page.get_by_role("link", name="Alerts").click()
        expect(page.get_by_text("No open alerts")).to_be_visible()

        # The sign-in page and a wrong rule, or a dump not yet written, have statuses that the browser logs.
        assert [error for error in tab.errors if "the server responded with a status of 40" not in error] == []
        assert [url for url in tab.requests if not url.startswith(server.url) or url.endswith("/x")] == []
        server.process.stop()
        expect(page.get_by_text("No connection to the server")).to_be_visible()
    assert TOKEN not in server.process.log


@pytest.mark.long
@pytest.mark.external
def test_with_no_token_set_only_the_printed_link_lets_a_browser_silence(app):
    app.plan(PLAN, partitions=1)
    app.run_to_end()
    server = Server(app).ready()
    everything = {"where": "TRUE", "duration": "365d", "reason": "quiet"}
    assert httpx.post(f"{server.url}/api/silences/add", json=everything, trust_env=False).status_code == 403
    assert server.link_file.stat().st_mode & 0o077 == 0
    with browser_tab() as tab:
        page = tab.page
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"{server.url}/#silences")
        expect(page.get_by_text("Sign in with the write token")).to_be_visible()
        page.goto(server.link)
        assert page.url == f"{server.url}/"
        page.goto(f"{server.url}/#silences?where=1777")
        page.get_by_label("Reason").fill("repairs")
        page.get_by_role("button", name="Silence").click()
        expect(page.get_by_text("needs a BOOLEAN condition")).to_be_visible()
        page.get_by_label("Only where").fill("serial = 1777")
        page.get_by_role("button", name="Silence").click()
        expect(page.locator("tbody .badge")).to_have_text(["active"])
    server.process.stop()
    assert server.token not in server.process.log + server.process.output
    assert not server.link_file.exists()


@pytest.mark.long
@pytest.mark.external
def test_a_notice_links_to_its_dump_in_the_console_through_the_sign_in(app, hook):
    app.plan(PLAN + RULE.replace("'log'", "'hook'"), partitions=1)
    app.settings["server"] = {"token": TOKEN}
    server = Server(app)
    app.settings["server"]["url"] = server.url
    app.send((MARKUP, {"temp": temp}) for temp in (70, 80, 85, 95, 97, 98))
    app.run_to_end()
    server.ready()
    with browser_tab() as tab:
        page = tab.page
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(hook.accepted[0]["link"])
        for token in ("a wrong one", TOKEN):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
        expect(page.locator("main")).to_contain_text("5 records of readings")
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator(".panel").first.locator("circle")).to_have_count(5)
        assert [error for error in tab.errors if "the server responded with a status of 401" not in error] == []


def test_http_and_mcp_change_the_same_rules(app):
    app.plan(PLAN, partitions=1)
    app.send([("a", {"temp": 5})])
    app.run_to_end()
    http, hotter = Server(app).ready().http, RULE.replace("90", "95")

    def post(command, **body):
        response = http.post(f"/api/rules/{command}", json=body)
        return response.status_code, response.json()

    status, trial = post("dry-run", text=MEAN, since="start")
    assert (status, trial["firings"], [firing["record"]["temp"] for firing in trial["latest"]]) == (200, 1, [5])
    assert post("dry-run", text=MEAN, since="lately")[0] == 400
    assert post("install", text=RULE, actor="web") == (200, {"rule": "hot", "version": 1, "seq": 1, "duplicate": False})
    assert post("install", text=hotter)[0] == 409
    assert post("update", text=hotter, expected_version=7)[0] == 409
    assert post("update", text=hotter, expectedVersion=7)[0] == 422
    assert "SYSTEM" in post("install", text="RULE run ON readings WHEN TRUE DO SYSTEM 'true'")[1]["error"]
    odd = json.dumps({"text": hotter, "provenance": {"a": "\ud800"}})
    assert http.post("/api/rules/update", content=odd, headers={"content-type": "application/json"}).status_code == 422

    async def through_mcp():
        command = ["-m", "tocsin", "mcp", "--actor", "agent"]
        server = StdioServerParameters(command=sys.executable, args=command, cwd=app.folder, env=clean_environment())
        async with Client(server) as client:

            async def use(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            assert [rule["rule"] for rule in (await use("describe_app"))["rules"]] == ["hot"]
            assert (await use("query", text="SELECT temp FROM latest"))["rows"] == [{"temp": 5}]
            assert "did you mean temp?" in await use("check_rule", text=RULE.replace("temp >", "tmep >"))
            assert (await use("update_rule", text=hotter, expected_version=1, provenance={"ticket": 7}))["version"] == 2
            assert "takes a duration" in await use("add_silence", rule="hot", duration="soon", reason="repairs")
            silence = await use("add_silence", where="device = 'a'", duration="2h", reason="repairs")
            assert http.get("/api/silences").json() == [silence]
            assert (await use("end_silence", id=silence["id"]))["ended_by"] == "agent"
            weekly = await use(
                "add_silence", rule="hot", every="Sun 02:00-06:00", zone="Europe/Berlin", reason="backup"
            )
            assert (weekly["every"], weekly["zone"], weekly["until"]) == ("Sun 02:00-06:00", "Europe/Berlin", None)
            await use("end_silence", id=weekly["id"])
            assert await use("list_silences") == {"silences": []}
            assert "is at version 2" in await use("archive_rule", rule="hot", expected_version=1)
            assert (await use("archive_rule", rule="hot", reason="done"))["version"] == 3
            assert (await use("dry_run_rule", text=MEAN, since="1h"))["firings"] == 1
            await use("install_rule", text=MEAN)
            assert (await use("replay_rule", rule="mean", since="1h"))["duplicate"] is False
            assert (await use("rollback_rule", rule="mean", to=1))["duplicate"]

    asyncio.run(through_mcp())
    assert post("replay", rule="mean")[1]["duplicate"]
    assert post("rollback", rule="mean", to=2)[0] == 400
    history = http.get("/api/rules/history", params={"rule": "hot"}).json()
    assert [(change["actor"], change["provenance"]) for change in history] == [
        ("web", None),
        ("agent", {"ticket": 7}),
        ("agent", None),
    ]
