"""The console as it is deployed: behind nginx with TLS and a path, with dumps in an S3 server, and in an outage."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.broker import MavenBroker
from tests.support.browser import browser_tab
from tests.support.console import WRITE_TOKEN, sign_in
from tests.support.servers import Nginx, SeaweedFS
from tests.support.serving import Server
from tests.support.topics import Kafka
from tests.support.waiting import PATIENCE, wait_for
from tests.support.workers import App

pytestmark = [pytest.mark.long, pytest.mark.external]

PLAN = """
DECLARE device STRING KEY, temp DOUBLE STREAM readings TOPIC '$APP.in'
RULE hot ON readings WHEN temp > 90 DO ALERT 'hook', DUMP -2 TO 2
"""
MANUAL = Path(__file__).parents[2] / "docs/how-to/console.md"

expect.set_options(timeout=PATIENCE * 1000)


def test_an_alert_is_worked_from_its_notice_through_the_manuals_proxy(app, hook, tmp_path):
    app.plan(PLAN, partitions=1)
    with (
        SeaweedFS(tmp_path / "weed") as store,
        Nginx(tmp_path / "nginx") as proxy,
        browser_tab(ignore_https_errors=True) as tab,
    ):
        store.start()
        public = f"{proxy.url}/tocsin"
        app.settings |= {"dumps": {"url": f"s3://{store.BUCKET}/plant"}, "dumps.options": store.options}
        app.settings["server"] = {"write_token": WRITE_TOKEN, "url": public}
        app.send(("Pump 7/é", {"temp": temp}) for temp in (70, 80, 95, 97))
        app.start()
        server = Server(app).ready()
        [location] = re.findall(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        proxy.start(location.replace("8460", str(server.port)))

        page = tab.page
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(wait_for(lambda: hook.accepted, "the notice")[0]["link"])
        sign_in(page)
        expect(page.locator("main .panel circle")).to_have_count(4)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        records = app.command("dump", "show", str(download.value.path()), "--json").objects
        assert [record["temp"] for record in records] == [70, 80, 95, 97]
        assert not list(app.folder.glob("dumps/**/*.avro"))
        assert [(cookie["path"], cookie["secure"]) for cookie in page.context.cookies()] == [("/tocsin", True)]

        page.goto(public)  # As it is typed, with no slash at its end.
        expect(page.locator("#freshness")).to_contain_text("Live")
        page.locator("tbody tr").click()
        page.get_by_role("link", name="Silence…").click()
        expect(page.locator(".covered")).to_contain_text("It covers 1 of 1 open alert")
        page.get_by_label("Reason").fill("repairs")
        page.get_by_role("button", name="Silence").click()
        expect(page.locator("tbody .badge")).to_have_text(["active"])
        page.get_by_role("link", name="Alerts").click()
        page.locator("tbody tr").filter(has_text="silenced").click()
        app.send([("Pump 7/é", {"temp": 20})])
        expect(page.locator("dialog")).to_contain_text("Resolved at")
        page.go_back()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.context.cookies() == []
        assert [url for url in tab.requests if not url.startswith(public)] == []
        assert [error for error in tab.errors if "the server responded with a status of 40" not in error] == []


def test_a_first_run_on_a_topic_with_history_says_why_it_shows_nothing(app):
    app.plan(PLAN, partitions=2)
    app.send(("pump", {"temp": temp}) for temp in (70, 95, 60))
    app.start("--from", "end").ready()
    with browser_tab() as tab:
        tab.page.goto(Server(app).ready().link)
        note = tab.page.locator("main .notice")
        expect(note).to_contain_text("tocsin run --from start")
        app.send([("pump", {"temp": 95})])
        expect(tab.page.locator("tbody tr")).to_have_count(1)
        expect(note).to_have_count(0)


def test_opened_while_the_worker_and_the_broker_are_down_it_is_never_live_and_then_recovers(tmp_path):
    with MavenBroker() as broker, App(Kafka(broker.address), tmp_path) as app, browser_tab() as tab:
        app.plan(PLAN.replace("'hook'", "'log'"), partitions=1)
        app.send(("pump", {"temp": temp}) for temp in (70, 80, 95, 97))
        app.run_to_end()
        server, page = Server(app).ready(), tab.page
        server.http.post("/api/silences/add", json={"rule": "hot", "duration": "1h", "reason": "repairs"})
        wait_for(lambda: server.http.get("/api/silences/muted").json(), "the silence to be read")
        broker.stop()
        wait_for(lambda: server.metric("age_seconds") > 20, "the answers to be old")

        page.goto(server.link)
        expect(page.locator("tbody .badge")).to_have_text(["critical", "silenced"])
        assert page.locator("#freshness").inner_text() in ("Connecting", "Not live")
        expect(page.locator(".banner")).to_contain_text("The server gets nothing from Kafka")
        assert re.fullmatch(r"[2-5]\ds|\d+m", page.locator(".banner time").inner_text())
        page.get_by_role("link", name="Rules").click()
        expect(page.locator(".trouble")).to_contain_text("Kafka")
        broker.start()
        expect(page.get_by_text("No mistakes")).to_be_visible()
        expect(page.locator(".trouble")).to_have_count(0)
        expect(page.locator(".banner")).to_contain_text("No worker runs one partition")
