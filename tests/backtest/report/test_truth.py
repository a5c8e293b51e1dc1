"""A report leaves nothing out without saying so, and what it says is right. Each figure is worked out from the data."""

import re
from collections import Counter

import pytest

from tests.support.command import objects, write
from tests.support.reports import assert_printed_whole, cards, content, table
from tocsin.backtest.report import sections, selection

pytestmark = pytest.mark.external

DECLARE = "LET HOT = 80 DECLARE device STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s FILE 's.csv' TIME ts\n"
PLAN = DECLARE + "RULE hot ON s WHEN v > ?HOT DO ALERT 'log'"


def at(minute):
    return f"2024-01-01 {minute // 60:02}:{minute % 60:02}:00"


def csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


@pytest.fixture
def report(run, tmp_path, page):
    """Runs a backtest, opens its report, and returns the lines that the command has printed."""

    def report(plan, records, *options, incidents=()):
        write(tmp_path, plan_rql=plan, s_csv=csv("device,ts,v", records), i_csv=csv("key,start,end", incidents))
        options += ("--incidents=i.csv",) * bool(incidents)
        printed = run("backtest", "plan.rql", "--json", "--report=report.html", *options)
        page.goto((tmp_path / "report.html").as_uri())
        return objects(printed)

    return report


def fleet(devices):
    """Every device is hot for ten minutes of each hour, for 12 hours."""
    return [(f"d{n}", at(m), 90 if m % 60 == n % 6 * 10 else 50) for m in range(0, 720, 10) for n in range(devices)]


def heading(page):
    return " ".join(page.locator(".stage .heading").inner_text().split())


def test_a_fleets_charts_are_spread_over_time_and_keys_and_each_cut_is_told(report, page, monkeypatch):
    monkeypatch.setattr(sections, "MOST_ROWS", 300)
    report(PLAN, fleet(120))
    drawn = re.findall(r"2024-01-01 (\d\d):\d\d:00\s+device=(\w+)", page.locator("nav").inner_text())
    hours = Counter(hour for hour, _ in drawn)
    assert len(drawn) == len({key for _, key in drawn}) == 57
    assert len(hours) == 12
    assert 3 <= min(hours.values()) <= max(hours.values()) <= 6
    text = page.locator("main").inner_text()
    assert "There are charts of 57 of 1,440 firings. For any other, use a narrower --from and --to" in text
    assert "the first 100 of 120; a backtest with --out writes every firing" in text
    assert table(page, "Noisiest keys")[0][2:] == ["12", "≈0.83%", "2h"]
    assert "≈ marks a rounded figure" in text

    report(PLAN, fleet(30), "--against=plan.rql", "--set=HOT=95")
    assert "the first 300 of 360; tocsin backtest prints them all" in page.locator("main").inner_text()
    assert len(table(page, "Changes")) == 200
    page.get_by_role("button", name="Show all 300 rows").click()
    assert len({tuple(row) for row in table(page, "Changes")}) == 300


def test_a_print_has_every_row_and_chart_within_the_sheet(report, page, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "USUAL_CHARTS", 8)
    long_key, long_name = "k" * 300 + "end", "a_rule_whose_name_goes_on_and_on_and_on"
    plan = f"{PLAN} RULE {long_name} ON s WHEN v > ?HOT + 1 DO ALERT 'log' MESSAGE '{'long words ' * 30}'"
    records = [*fleet(9), (long_key, at(719), 99)]
    incidents = [(f"d{n}", at(60 * n), at(60 * n + 30)) for n in range(9)]
    report(plan, records, "--against=plan.rql", "--set=HOT=95", incidents=incidents)
    [changes] = [each for each in content(tmp_path / "report.html")["tables"] if each["title"] == "Changes"]
    assert len(changes["rows"]) == 2 * 9 * 12
    assert table(page, "Noisiest keys")[0][0] == f"device={long_key}"
    assert page.locator(".scrolls:has(table)").evaluate_all("all => all.every(n => n.scrollWidth <= n.clientWidth)")
    assert_printed_whole(page, tmp_path / "report.html")
    assert page.locator(".stage .plots").is_visible()
    assert page.locator(".all-charts").count() == 0


def test_a_print_of_a_sweep_has_the_rows_of_every_rule(report, page, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "USUAL_CHARTS", 2)
    plan = f"{PLAN} RULE cold ON s WHEN v < ?HOT DO ALERT 'log' RULE never ON s WHEN v > ?HOT + 100 DO ALERT 'log'"
    report(plan, fleet(3), "--sweep=HOT=40,80,95", incidents=[("d0", at(60), at(70))])
    assert len(content(tmp_path / "report.html")["sweep"]["tabs"]) == 4
    assert_printed_whole(page, tmp_path / "report.html")
    assert len(table(page, "Sweep")) == 3


def test_every_rule_has_its_row_its_bars_and_a_chart(report, page, monkeypatch):
    plan = DECLARE + "\n".join(f"RULE r{n} ON s WHEN v > {n} DO ALERT 'log'" for n in range(70))
    names, records = {f"r{n}" for n in range(70)}, [("a", at(0), 0), ("a", at(1), 99)]
    report(plan, records)
    assert {row[0] for row in table(page, "Rules")} == {*names, "(all)"}
    assert set(page.locator("#timeline .name").all_text_contents()) == names
    assert Counter(re.findall(r"r\d+", page.locator("nav").inner_text())) == dict.fromkeys(names, 2)

    monkeypatch.setattr(selection, "MOST_CHARTS", 65)
    report(plan, records)
    assert "There is none for 5 rules that fired" in page.locator("main").inner_text()


def test_firings_that_share_a_time_and_key_each_have_their_own_chart(report, page):
    plan = DECLARE + "RULE hot ON s WHEN v > ?HOT EACH DO SYSTEM 'true'"
    records = [("a", at(0), 50), ("a", at(1), 91), ("a", at(1), 75), ("a", at(1), 93), ("a", at(2), 50)]
    report(plan, records, "--against=plan.rql", "--set=HOT=70")
    shown = []
    for button in page.locator("nav button", has_text=at(1)).all():
        button.click()
        shown.append((heading(page).partition(" · ")[2], page.locator(".stage dd").last.inner_text()))
    assert [(about, float(value)) for about, value in shown] == [
        *(("1 of 3 at this time", 91), ("2 of 3 at this time added", 75), ("3 of 3 at this time", 93)),
    ]
    page.locator("table[aria-label=Changes] tbody tr").click()
    assert "2 of 3 at this time" in heading(page)


def test_an_incidents_row_opens_the_chart_of_its_own_key(report, page):
    hot = {"a": [30], "b": [30], "c": [30], "d": range(5, 60), "e": [], "f": []}
    records = [(key, at(m), 90 if m in minutes else 50) for m in range(60) for key, minutes in hot.items()]
    report(PLAN, records, incidents=[(key, at(29), at(35)) for key in hot])
    opened = []
    for row in page.locator("table[aria-label=Incidents] tbody tr").all():
        row.click()
        opened.append(heading(page).partition(" 2024")[0])
    assert opened == [
        *(f"hot device={key} fired at" for key in "abc"),
        "hot device=d was already firing when an incident began at",
        *(f"hot device={key} missed an incident that began at" for key in "ef"),
    ]
    assert table(page, "Incidents")[3][3:] == ["caught", "hot", "", f"standing alert since {at(5)}"]
    assert cards(page)["incidents caught"] == ("4 of 6", "1 by a standing alert; 2 missed")


def test_each_incident_has_a_chart_though_many_rules_miss_one(report, page, monkeypatch):
    monkeypatch.setattr(selection, "USUAL_CHARTS", 9)
    plan = DECLARE + "\n".join(f"RULE r{n} ON s WHEN v > {80 + n} DO ALERT 'log'" for n in range(3))
    report(plan, fleet(2), incidents=[("d0", at(20), at(30)), ("d0", at(180), at(185)), ("d1", at(310), at(315))])
    assert [row[3] for row in table(page, "Incidents")] == ["missed", "caught", "caught"]
    assert page.locator("table[aria-label=Incidents] tr.linked").count() == 3


def test_cards_and_charts_keep_to_the_range_as_the_command_does(report, page, tmp_path, capsys):
    hot = {"a": [*range(10, 90), 100, 170], "b": [55, 70, 119, 120]}
    records = [(key, at(m), 90 if m in minutes else 50) for m in range(180) for key, minutes in hot.items()]
    incidents = [("b", at(50), at(65)), ("a", at(70), at(80)), ("a", at(120), at(130))]
    *_, totals = report(PLAN, records, "--from", at(60), "--to", at(120), incidents=incidents)
    assert totals == totals | {"firings": 3, "pages": 3, "caught": 2, "standing": 1, "false_alarms": 3}
    assert {name: value for name, (value, _) in cards(page).items()} == {
        "records": "120",
        "firings": "3",
        "pages": "3",
        "incidents caught": "2 of 2",
        "false alarms": "3",
        "time to detect": "5m",
    }
    assert cards(page)["records"][1] == "over 1h, of 360 read"
    assert page.locator("#timeline rect.mark").count() == 3

    whole = next(chart for chart in content(tmp_path / "report.html")["charts"] if chart["key"] == "device=a")
    assert [[(time - whole["start"]) / 60_000 for time in span] for span in whole["lanes"][0]["spans"]] == [
        *([0, 30], [40, 41]),  # The alert that was open at the start is drawn too.
    ]
    page.locator("table[aria-label=Incidents] tbody tr").first.click()
    assert heading(page).startswith(f"hot device=b fired at {at(55)}")
    assert float(page.locator(".stage dd").last.inner_text()) == 90
