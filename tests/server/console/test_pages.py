"""The console in a browser, as somebody on call uses it."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.console import READ_TOKEN, look_again, sign_in
from tests.support.waiting import wait_for
from tocsin.common.clock import wall
from tocsin.plugin import MINUTE

pytestmark = pytest.mark.external

PLAN = """
DECLARE device STRING KEY, temp DOUBLE, allowed INTEGER, rpm INTEGER, running BOOLEAN STREAM readings TOPIC 'in'
SELECT rpm, temp AS smooth, allowed STREAM status FROM readings
INDEX latest ON readings TTL NONE
RULE overheat ON status WHEN smooth > allowed UNTIL smooth < allowed - 10
DO ALERT 'log' MESSAGE '{device} is too hot', DUMP -2 TO 1
"""
MARKUP = "<img src=x onerror=alert(1)>"
RULE = "RULE hot ON readings WHEN temp > 90 DO ALERT 'log'"


def at(device, temp, **others):
    return device, {"temp": temp, "allowed": 90, "rpm": 1500} | others


def rows(page):
    return page.locator("main tbody tr")


def silence(site, device):
    site.post("silences/add", where=f"device = '{device}'", duration="1h", reason=f"repairs of {device}")


def await_muted(site, count):
    wait_for(lambda: len(site.http.get("api/silences/muted").json()) == count, "the server to read the silences")


def test_an_outage_shows_at_once_with_its_true_age_and_leaves_no_error_behind(serve, page, monkeypatch):
    site = serve(PLAN)
    site.send(*(at(f"pump-{n:02}", 95) for n in range(30)))
    silence(site, "pump-29")
    await_muted(site, 1)
    monkeypatch.setattr("tocsin.kafka.client.cluster._RETRY_SECONDS", 0)
    site.kafka.is_down = True
    # Ten minutes pass for the server. The browser's clock, which is now that far behind, must not matter.
    monkeypatch.setattr("tocsin.server.web.app_routes.wall", lambda: wall() + 10 * MINUTE)
    page.goto(site.url)
    expect(rows(page)).to_have_count(30)
    assert page.locator("#freshness").inner_text() in ("Connecting", "Not live")
    bar = page.locator("header .banner")
    expect(bar).to_have_text(re.compile(r"The server gets nothing from Kafka. What you see is 1[01]m old."))
    expect(rows(page).filter(has_text="silenced")).to_contain_text(["pump-29"])
    for size in ({"width": 360, "height": 640}, {"width": 1280, "height": 800}):
        page.set_viewport_size(size)
        rows(page).last.scroll_into_view_if_needed()
        expect(page.locator("h1")).not_to_be_in_viewport()
        expect(bar).to_be_in_viewport()
    rows(page).last.click()
    expect(page.locator("dialog .banner")).to_contain_text("nothing from Kafka")
    expect(page.locator("dialog .chart").first).to_be_visible()

    for name, sign in (("rules", "No mistakes"), ("silences", "repairs of pump-29"), ("partitions", "lag, in offsets")):
        site.kafka.is_down = True
        page.goto(f"{site.url}#{name}")
        expect(page.locator("main .trouble")).to_contain_text("Kafka")
        site.kafka.is_down = False
        look_again(page)
        expect(page.locator("main")).to_contain_text(sign)
        expect(page.locator("main .trouble")).to_have_count(0)


@pytest.mark.long
def test_a_draft_outlives_visits_and_deployments_and_is_saved_on_top_of_a_conflict(serve, page):
    site = serve(PLAN)
    site.post("rules/install", text=RULE, actor="ann")
    mine, theirs = RULE.replace("90", "95"), RULE.replace("90", "80")
    page.goto(f"{site.url}#rules?rule=hot")
    editor = page.get_by_label("Rule", exact=True)
    editor.fill(mine)
    page.get_by_role("link", name="Partitions").click()
    page.go_back()
    expect(editor).to_have_value(mine)
    editor.press("Home")
    site.deploy(PLAN + "SELECT rpm STREAM speeds FROM readings")
    expect(page.locator(".fields").last).to_contain_text("speeds")
    expect(editor).to_have_value(mine)
    expect(editor).to_be_focused()
    assert editor.evaluate("area => area.selectionStart") == 0

    def let_another_be_first(route):
        site.post("rules/update", text=theirs, actor=MARKUP)
        route.continue_()

    page.route("**/api/rules/update", let_another_be_first, times=1)
    page.get_by_role("button", name="Save as v2").click()
    expect(page.locator(".conflict")).to_contain_text(f"{MARKUP} saved hot as v2")
    page.reload()  # The draft must remember that it was made from the first version.
    expect(page.locator(".conflict pre")).to_have_text([theirs, mine])
    expect(page.locator(".conflict mark")).to_have_text(["80", "95"])
    page.get_by_role("button", name="Save mine on top, as v3").click()
    expect(page.locator(".version pre")).to_have_text([mine, theirs, RULE])
    expect(page.locator(".conflict, .trouble")).to_have_count(0)
    expect(page.get_by_text("Not saved")).to_have_count(0)

    # An editor with no edit follows others' changes, and a new rule can clash with a name that is taken.
    site.post("rules/update", text=theirs, actor="bob")
    look_again(page)
    expect(editor).to_have_value(theirs)
    page.get_by_role("link", name="New rule").click()
    expect(page.locator("h2")).to_have_text("New rule")
    editor.fill(mine)
    expect(page.locator(".conflict")).to_contain_text("bob saved hot as v4")
    page.get_by_role("button", name="Discard mine").click()
    expect(editor).to_have_value(re.compile("RULE my_rule"))


def test_a_panel_has_an_address_follows_its_alert_and_draws_what_is_compared(serve, page):
    site = serve(PLAN)
    site.send(*(at(MARKUP, temp) for temp in (70, 80, 95, 97)))
    page.goto(site.url)
    rows(page).press("Enter")
    panel, badges = page.locator("dialog"), page.locator("dialog .title").first.locator(".badge")
    expect(badges).to_have_text(["firing", "critical"])
    expect(panel.locator(".legend").first.locator("span")).to_have_text(["smooth", "allowed", "allowed - 10"])
    expect(panel.locator(".legend")).to_have_text(["smoothallowedallowed - 10", "rpm"])
    panel.locator(".series").first.locator("circle").nth(2).hover(force=True)
    expect(panel.locator(".tooltip b")).to_contain_text(["95", "90", "80"])
    link = page.url
    page.go_back()
    expect(panel).to_have_count(0)
    expect(rows(page)).to_be_focused()
    page.go_forward()
    silence(site, MARKUP)
    await_muted(site, 1)
    look_again(page)
    expect(badges).to_have_text(["firing", "critical", "silenced"])
    site.send(at(MARKUP, 60))
    expect(badges).to_have_text(["resolved", "critical"])
    expect(panel).not_to_contain_text("open for")
    page.keyboard.press("Escape")
    expect(page).to_have_url(site.url)

    page.goto(link)
    page.reload()
    expect(badges).to_have_text(["resolved", "critical"])
    expect(panel).to_contain_text(f"{MARKUP} is too hot")
    panel.get_by_role("button", name="Close").click()
    expect(page).to_have_url(f"{site.url}#alerts")
    page.goto(f"{site.url}#firings?alert=it's unknown")
    expect(panel).to_contain_text("This alert is not open")


@pytest.mark.long
def test_plain_text_searches_and_a_key_has_the_same_name_everywhere(serve, page):
    site = serve("""
        DECLARE id BIGINT KEY, host STRING, load DOUBLE, up BOOLEAN, owner STRING MASK STREAM hosts TOPIC 'in'
        INDEX latest ON hosts TTL NONE
        RULE busy ON hosts WHEN load > 1 DO ALERT 'log' MESSAGE '{host} is busy'""")
    hosts = {1777: "Pump-07", 42: "o'neil 100%", 5: "id = 42"}
    site.send(
        *((str(id), {"host": host, "load": id + 0.5, "up": id == 42, "owner": "x"}) for id, host in hosts.items())
    )
    common = {"pump-07": 1777, "'": 42, "1777": 1777, "id = 42": 42, '"id = 42"': 5, "100% NEIL": 42, "id IN (5)": 5}
    own = {"alerts": {"message LIKE 'id =%'": 5, "key_id = 1777": 1777}, "explore": {"up": 42, "5.5": 5}}
    for name, searches in own.items():
        page.goto(f"{site.url}#{name}")
        expect(rows(page)).to_have_count(3)
        for text, id in (common | searches).items():
            page.get_by_label("Filter").fill(text)
            page.keyboard.press("Enter")
            expect(rows(page)).to_have_text([re.compile(re.escape(hosts[id]))])
    page.get_by_label("Filter").fill("laod > 1")
    expect(page.locator(".trouble")).to_contain_text("did you mean load?")


@pytest.mark.long
def test_a_silence_says_what_it_covers_and_ending_one_leads_to_no_other(serve, page):
    site = serve(PLAN)
    site.send(at("pump-1", 95), at("pump-2", 99), at("fan-1", 95))
    silence(site, "other")
    page.goto(f"{site.url}#alerts?where=fan")
    rows(page).click()
    page.get_by_role("link", name="Silence…").click()
    covered = page.locator(".covered")
    expect(covered).to_have_text("It covers 1 of 3 open alerts: overheat devicefan-1")
    page.get_by_label("Only where").fill("devise = 'a'")
    expect(page.locator(".trouble")).to_contain_text("did you mean device?")
    page.get_by_label("Only where").fill("device LIKE 'pump%'")
    expect(covered).to_contain_text("It covers 2 of 3 open alerts")
    page.get_by_label("Reason").fill(MARKUP)
    page.reload()
    expect(page.get_by_label("Reason")).to_have_value(MARKUP)
    page.get_by_label("Reason").press("Enter")
    expect(rows(page)).to_contain_text([MARKUP, "repairs of other"])
    await_muted(site, 2)

    mine = rows(page).filter(has_text=MARKUP)
    mine.get_by_role("button").focus()
    silence(site, "third")
    look_again(page)
    expect(rows(page)).to_have_count(3)
    expect(mine.get_by_role("button")).to_be_focused()
    page.keyboard.press("Enter")
    expect(mine).to_contain_text("ended")
    expect(mine).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("tbody button:focus")).to_have_count(0)

    page.get_by_label("Only where").fill("TRUE")
    page.locator("[name=length]").select_option("Recurring…")
    for label, text in {"Every": "Sun 02:00-06:00", "Time zone": "Europe/Berlin", "Reason": "backups"}.items():
        page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")
    expect(rows(page).first).to_contain_text("every Sun 02:00-06:00 Europe/Berlin")


@pytest.mark.long
def test_a_link_and_its_sort_come_through_signing_in_and_out(serve, page):
    site = serve(PLAN, token=None)
    site.send(at("a", 10), at("b", 30), at("c", 20))
    devices = rows(page).locator("td:first-child")
    page.goto(f"{site.url}#explore?sort=temp&order=down")
    sign_in(page, READ_TOKEN)
    expect(devices).to_have_text(["b", "c", "a"])
    page.get_by_role("button", name="temp").press("Enter")
    expect(devices).to_have_text(["a", "c", "b"])
    expect(page.get_by_role("button", name="temp")).to_be_focused()
    link = page.url
    page.get_by_role("link", name="Sign in").click()
    sign_in(page, "a wrong one")
    sign_in(page)
    expect(devices).to_have_text(["a", "c", "b"])
    expect(page.locator("#account")).to_have_text("Sign out")
    assert page.url == link
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []


OFF_SCREEN = """() => [...document.querySelectorAll("a, button, input, select, textarea, td")]
  .filter((node) => node.checkVisibility() && node.getBoundingClientRect().right > innerWidth)
  .map((node) => node.outerHTML)"""


@pytest.mark.long
def test_a_trial_shows_keys_and_times_and_nothing_lies_off_a_phones_screen(serve, page):
    site = serve(PLAN)
    long = "a-device-whose-name-goes-on-" * 3
    site.send(at(long, 95), at("pump-1", 95), at("pump-1", 50), at("cool", 50))
    site.worker.clock.sleep(600)
    site.send(at("pump-1", 99))
    silence(site, long)
    site.post("rules/install", text=RULE)
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(f"{site.url}#rules?rule=hot")
    page.get_by_role("button", name="Try on the last day").click()
    stamps = [message.timestamp()[1] / 1000 for message in site.kafka.logs["in", 0]]
    when = [time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(stamp)) for stamp in stamps]
    expected = ["devicepump-1", "2", when[1], when[4], f"device{long}", "1", when[0], when[0]]
    expect(page.locator(".trial td")).to_have_text(expected)
    counts = []
    for bar in page.locator(".trial .bars .mark").all():
        bar.hover()
        counts.append(int(page.locator(".trial .tooltip b").inner_text()))
    assert sum(counts) == 3
    assert page.evaluate(OFF_SCREEN) == []
    for name in ("silences", "explore", "partitions", "firings", "alerts"):
        page.goto(f"{site.url}#{name}")
        expect(page.locator("h1")).to_contain_text(name, ignore_case=True)
        expect(rows(page).first).to_be_visible()
        assert page.evaluate(OFF_SCREEN) == []
    rows(page).first.click()
    expect(page.locator("dialog .chart").first).to_be_visible()
    assert page.evaluate(OFF_SCREEN) == []


def test_an_app_that_began_at_the_end_says_why_it_is_empty(serve, page):
    site = serve(PLAN, skipped=3)
    page.goto(site.url)
    note = page.locator("main .notice")
    expect(note).to_contain_text(re.compile("No record of in has been judged yet. The app skipped .* --from start"))
    site.send(at("pump-1", 95))
    expect(rows(page)).to_have_count(1)
    look_again(page)
    expect(note).to_have_count(0)
