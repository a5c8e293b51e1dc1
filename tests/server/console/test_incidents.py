"""Working an incident in the console: groups, acknowledging, timelines and explanations."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.console import READ_TOKEN, look_again
from tests.support.reports import printed
from tests.support.waiting import wait_for

pytestmark = pytest.mark.external

PLAN = """
DECLARE host STRING KEY, site STRING, load BIGINT STREAM hosts TOPIC 'in'
RULE gateway_down ON hosts WHEN load = -1 DO ALERT 'log'
RULE busy ON hosts WHEN load > 5 AND site != 'lab' DO ALERT 'log' GROUP BY site WAIT 1s UNLESS gateway_down ON site
"""
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr("tocsin.control.alerts.await_readers", lambda: None)


def hosts(site, count, load=9):
    return [(f"{site}-{n}", {"site": site, "load": load}) for n in range(count)]


def start_outage(site):
    site.send(("gateway", {"site": "south", "load": -1}), *hosts(MARKUP, 3), *hosts("south", 2))
    site.worker.run(5)


def test_a_group_unfolds_is_acknowledged_and_is_resolved_with_its_timeline(serve, page):
    site = serve(PLAN)
    start_outage(site)
    page.goto(site.url)
    group, held = (page.locator(".group", has_text=name) for name in (MARKUP, "south"))
    expect(group).to_contain_text("3 alerts")
    expect(held).to_contain_text("2 alertsinhibited by gateway_down")
    expect(page.locator("main tbody tr")).to_contain_text(["gateway_down"])

    group.get_by_role("button", expanded=False).first.press("Enter")
    expect(group.locator("tbody tr")).to_have_count(3)
    site.send(*hosts(MARKUP, 4))
    site.worker.run(5)
    expect(group.get_by_role("button", name="4 alerts")).to_be_focused()
    expect(group.locator("tbody tr")).to_have_count(4)

    group.get_by_role("button", name="Acknowledge…").click()
    expect(page.locator("dialog tbody tr")).to_have_count(4)
    page.get_by_label("Your name").fill("ann")
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_label("Note").press("Enter")
    timeline = page.get_by_role("list", name="Timeline").get_by_role("listitem")
    expect(timeline).to_contain_text(["Opened as critical, with 3 alerts", f"Acknowledged by ann: {MARKUP}"])
    expect(group.locator("tbody tr", has_text="acknowledged by ann")).to_have_count(4)

    page.get_by_role("button", name="Resolve…").click()
    expect(page.get_by_role("button", name="Keep it open")).to_be_focused()
    page.get_by_role("button", name="Resolve it").click()
    expect(page.get_by_text("The workers have been asked")).to_be_visible()
    site.worker.run(10)
    look_again(page)
    expect(timeline.last).to_contain_text("Ended: resolved by ann")
    expect(page.locator("dialog .title .badge")).to_have_text(["resolved"])
    expect(group).to_have_count(0)


def test_a_reader_on_a_phone_finds_a_member_and_why_it_is_held_and_can_change_nothing(serve, page):
    site = serve(PLAN, token=READ_TOKEN)
    start_outage(site)
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(site.url)
    expect(page.locator(".group")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Filter").fill("south-1")
    expect(page.locator(".groups")).to_be_hidden()
    page.locator("main tbody tr", has_text="south-1").click()
    expect(page.locator(".timeline li")).to_contain_text(["Opened", "Held back from log: inhibited by gateway_down"])
    expect(page.locator("dialog")).to_contain_text("Sign in with the write token to acknowledge")
    expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
    assert page.locator("dialog").evaluate("node => node.scrollWidth <= node.clientWidth")


def test_why_shows_the_part_that_was_false_and_leads_from_a_firing_to_its_timeline(serve, page):
    site = serve(PLAN)
    site.send(*hosts("lab", 1), *hosts("north", 1))
    page.goto(f"{site.url}#why")
    page.get_by_label("Rule").select_option("busy")
    page.get_by_label("host").fill("lab-0")
    page.get_by_label("At (UTC)").fill("soon")
    page.get_by_role("button", name="Explain").click()
    expect(page.get_by_role("alert").filter(has_text="takes a time")).to_be_visible()
    page.get_by_label("At (UTC)").fill("")
    page.get_by_role("button", name="Explain").click()
    expect(page.locator(".verdict-box")).to_contain_text("Did not fire")
    parts = page.locator(".explanation table").first.locator("tbody tr")
    expect(parts).to_have_text(
        [re.compile("^false", re.I), re.compile("^true.*load9$", re.I), re.compile("^false.*sitelab$", re.I)]
    )

    page.goto(page.url.replace("lab-0", "north-0"))
    page.get_by_role("button", name="Who was told?").click()
    expect(page.locator(".timeline li").first).to_contain_text("Opened as critical")


WORSENING = """
DECLARE host STRING KEY, load DOUBLE, line STRING STREAM hosts TOPIC 'in'
RULE melting ON hosts WHEN load > 90
DO ALERT 'log' MESSAGE '{line}' SEVERITY CASE WHEN load > 99 THEN 'critical' ELSE 'warning' END, DUMP -1 TO 2
"""
TRACE = "\n".join(f"at com.example.Frame{n}.borrow" for n in range(60))


def test_an_alert_with_a_long_message_is_taken_on_a_phone_gets_worse_and_is_printed(serve, page):
    site = serve(WORSENING)
    site.send(("db", {"load": 90.00000000000001, "line": TRACE}))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(site.url)
    row, panel = page.locator("main tbody tr"), page.locator("dialog")
    assert row.bounding_box()["height"] < 200
    row.click()
    expect(page.get_by_role("button", name="Acknowledge")).to_be_in_viewport()
    expect(panel.locator(".record")).to_contain_text("load90.00000000000001")
    page.get_by_role("button", name="Acknowledge").click()
    expect(panel.locator(".title .badge").last).to_contain_text("acknowledged")

    site.send(("db", {"load": 100, "line": "worse"}))
    expect(panel.locator(".handling")).to_contain_text("It has got worse since it was acknowledged")
    expect(panel).not_to_contain_text("It is yours")
    site.send(("db", {"load": 1, "line": "better"}))
    page.reload()
    expect(panel.locator(".title .badge")).to_have_text(["resolved", "critical"])
    expect(panel.locator(".record h3")).to_have_text(["When it opened", "When it rose to critical", "When it ended"])
    expect(panel.locator(".record").nth(1)).to_contain_text("load100lineworse")
    expect(panel.locator(".dump tr.fired")).to_be_attached()
    paper = printed(page)
    assert ("WHEN load > 90" in paper, "Frame59" in paper, "Open alerts" in paper) == (True, True, False)


@pytest.mark.long
def test_the_start_of_a_notices_id_opens_its_alert_or_its_group(serve, page):
    site = serve(PLAN)
    start_outage(site)
    query = {"q": "SELECT id, in_group FROM alerts WHERE in_group IS NOT NULL LIMIT 1"}
    [member] = wait_for(lambda: site.http.get("api/query", params=query).json()["rows"], "the group")
    page.goto(site.url)
    for panel, id in (("alert", member["id"]), ("group", member["in_group"])):
        page.get_by_label("Filter").fill(id[:8])
        page.get_by_label("Filter").press("Enter")
        page.get_by_role("button", name="Open the alert with this id").click()
        expect(page).to_have_url(re.compile(f"{panel}={id}$"))
        expect(page.locator("dialog .title .badge").first).to_have_text("firing")
        page.get_by_role("button", name="Close").click()
        expect(page.locator("dialog")).to_have_count(0)


@pytest.mark.long
def test_an_incomplete_dump_is_replaced_when_its_key_comes_back(serve, page):
    site = serve(WORSENING)
    site.send(("db", {"load": 95}))
    site.worker.run(700)
    site.send(("other", {"load": 1}))
    page.goto(site.url)
    page.locator("main tbody tr").click()
    expect(page.locator("dialog")).to_contain_text("1 record of hostsincomplete")
    site.send(("db", {"load": 96}))
    look_again(page)
    expect(page.locator("dialog")).to_contain_text("2 records of hostsDownload")
