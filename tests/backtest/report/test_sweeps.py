"""The reports of sweeps and comparisons. Each expected figure is worked out from SPIKES."""

import re

import pytest

from tests.support.command import write
from tests.support.reports import content, table
from tocsin.backtest.report import sweep

START = 1_704_067_200
PLAN = """LET HOT = 80  LET WIDTH = 1
DECLARE device STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s FILE 's.csv' TIME ts
SELECT v, AVG(v : ?WIDTH) AS smooth STREAM t FROM s
RULE hot ON t WHEN smooth > ?HOT DO ALERT 'log'
RULE cold ON s WHEN v < 30 DO ALERT 'log'
"""
# By device and minute. Any other value is 40.
SPIKES = {("a", 5): 100, ("b", 10): 70, ("b", 20): 85, ("b", 30): 90, ("c", 40): 20}
INCIDENTS = "key,start,end\na,2024-01-01 00:05,2024-01-01 00:07"


@pytest.fixture
def report(run, tmp_path):
    rows = [f"{device},{START + 60 * m},{SPIKES.get((device, m), 40)}" for m in range(60) for device in "abc"]
    write(tmp_path, plan_rql=PLAN, s_csv="\n".join(["device,ts,v", *rows]), incidents_csv=INCIDENTS)

    def report(*options):
        run("backtest", "plan.rql", "--report=report.html", *options)
        return tmp_path / "report.html"

    return report


def drawn(page, stage=".sweep-stage"):
    """Returns the thresholds, and the minutes at which the marks of the chart's own episodes start."""
    minutes = page.locator(stage).evaluate("""stage => {
        const lane = stage.querySelector(".lane").getBBox();
        return [...stage.querySelectorAll(".mark.firing")].map(mark => (mark.getBBox().x - lane.x) / lane.width * 59);
    }""")
    return page.locator(f"{stage} .legend span:has(.when)").all_inner_texts(), list(map(round, minutes))


def reading(page, minute, stage=".sweep-stage"):
    page.locator(f"{stage} .plots").scroll_into_view_if_needed()
    lane = page.locator(f"{stage} .lane").first.bounding_box()
    page.mouse.move(lane["x"] + lane["width"] * minute / 59, lane["y"] - 40)
    return dict(
        page.locator(f"{stage} .tooltip div").evaluate_all(
            "rows => rows.map(r => [...r.children].map(c => c.textContent))"
        )
    )


@pytest.mark.external
def test_a_sweep_leads_marks_its_rows_and_draws_the_one_that_is_chosen(report, page):
    page.goto(report("--sweep=HOT=60,95,110", "--incidents=incidents.csv").as_uri())
    assert page.locator("main > section").first.get_attribute("id") == "sweep"
    assert [row[:2] for row in table(page, "Sweep")] == [
        ["60", "4"],
        ["80 current", "3"],
        ["95 best", "1"],
        ["110", "0"],
    ]
    assert "changes nothing for 1 rule: cold" in page.locator(".verdict").inner_text()
    heading, rows = page.locator(".sweep-stage .key"), page.locator("#sweep tbody tr")
    assert heading.inner_text() == "hot · device=b"
    assert drawn(page) == (["WHEN smooth > ?HOT (80)"], [20, 30])

    current = "current: WHEN smooth > ?HOT (80)"
    rows.nth(0).click()
    assert drawn(page) == (["WHEN smooth > ?HOT (60)", current], [10, 20, 30])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    assert heading.inner_text() == "hot · device=a"  # This row has no firing for b.
    assert drawn(page) == (["WHEN smooth > ?HOT (95)", current], [5])
    page.get_by_role("button", name="device=b 0").click()
    assert (heading.inner_text(), drawn(page)[1]) == ("hot · device=b", [])

    page.get_by_role("button", name="all rules").click()
    assert [row[1] for row in table(page, "Sweep")] == ["5", "4", "2", "1"]
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_selector(".sweep-stage svg[width^='3']")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.external
def test_each_of_a_hundred_rows_has_its_own_curve(report, page):
    widths, limits = range(1, 6), range(61, 81)
    page.goto(
        report(f"--sweep=WIDTH={','.join(map(str, widths))}", f"--sweep=HOT={','.join(map(str, limits))}").as_uri()
    )
    page.get_by_role("button", name="device=b").first.click()
    rows = page.locator("#sweep tbody tr")
    assert rows.count() == 100
    rows.nth(20).click()  # The averages of two reach 55, 62.5 and 65.
    assert drawn(page) == (["WHEN smooth > ?HOT (61)", "current: WHEN smooth > ?HOT (80)"], [20, 30])
    rows.last.click()
    assert reading(page, 30) == {"v": "90", "smooth": "50", "current: smooth": "90"}


@pytest.mark.external
def test_a_row_whose_curves_pass_the_limit_says_so(report, page, monkeypatch):
    monkeypatch.setattr(sweep, "MOST_VALUES", 2 * 2 * 61)  # Two rows of two lines, for one key.
    page.goto(report("--sweep=WIDTH=1,2,3", "--set=HOT=55").as_uri())
    remark, rows = page.locator(".sweep-stage .remark"), page.locator("#sweep tbody tr")
    rows.nth(1).click()
    assert reading(page, 30)["smooth"] == "65"
    assert remark.inner_text().startswith("1 firing of this row is for a key that has no chart here.")
    rows.nth(2).click()
    assert "curves are left out" in remark.inner_text()
    assert drawn(page) == (["WHEN smooth > ?HOT (55)"], [30])
    assert "smooth" not in reading(page, 30)


@pytest.mark.external
def test_a_comparison_has_both_plans_thresholds_and_opens_on_the_noisiest_key(report, page, tmp_path):
    write(tmp_path, old_rql=PLAN.replace("HOT = 80  LET WIDTH = 1", "HOT = 60.123456789012  LET WIDTH = 2"))
    page.goto(report("--against=old.rql").as_uri())
    assert page.locator(".stage .heading").inner_text().split() == ["hot", "device=b", "2", "firings"]
    limits = ["WHEN smooth > ?HOT (80)", "other plan: WHEN smooth > ?HOT (60.123456789012)"]
    assert drawn(page, ".stage") == (limits, [20, 30])
    assert sorted(page.locator(".stage .tag").all_text_contents()) == ["60.123456789012", "80"]
    assert reading(page, 20, ".stage") == {"v": "85", "smooth": "85", "other plan: smooth": "62.5"}
    page.locator("nav button", has_text="cold").first.click()
    assert drawn(page, ".stage")[0] == ["both plans: WHEN v < 30"]


def test_a_plan_that_compares_something_else_has_a_panel_of_its_own(report, tmp_path):
    write(tmp_path, old_rql=PLAN.replace("smooth > ?HOT", "SUM(v : 10) > 440"))
    page = content(report("--against=old.rql"))
    panels = page["charts"][page["opens_on"]]["panels"]
    assert [[limit["value"] for limit in panel["limits"]] for panel in panels] == [[80], [440]]


def test_a_rule_that_only_the_other_plan_has_is_drawn_from_that_plan(report, tmp_path):
    write(tmp_path, old_rql=PLAN + "RULE odd ON s WHEN NOT v < 95 DO ALERT 'log'")
    page = content(report("--against=old.rql"))
    (link,) = next(each for each in page["tables"] if each["title"] == "Changes")["links"]
    chart = page["charts"][link]
    assert (chart["kind"], chart["rule"], chart["key"]) == ("removed", "odd", "device=a")
    assert chart["finding"].startswith("Only the other plan has this rule")
    (panel,) = chart["panels"]
    assert [limit["label"] for limit in panel["limits"]] == ["WHEN NOT (v < 95)"]
    assert max(panel["lines"][0]["points"][1::2]) == 100


def test_a_plan_from_before_a_mask_gives_no_key_away_and_matches(report, tmp_path):
    masked = PLAN.replace("STRING KEY", "STRING KEY MASK")
    write(tmp_path, plan_rql=masked, old_rql=PLAN + "RULE odd ON s WHEN v > 95 DO ALERT 'log'")
    path = report("--against=old.rql", "--incidents=incidents.csv")
    page = content(path)
    assert page["cards"][-1] == {"name": "changes", "value": "1", "detail": "1 removed"}
    assert "device=masked-" in path.read_text()
    assert not re.search("device=[abc]", path.read_text())
    assert "since this plan masks more" in page["drawn"]
    totals = page["totals"]
    assert [row[totals["header"].index("caught")] for row in totals["rows"] if row[0] == "hot"] == ["1", "1"]

    write(tmp_path, plan_rql=PLAN, old_rql=masked)
    assert any("only the other plan masks device" in note for note in content(report("--against=old.rql"))["notes"])


def test_topics_give_the_sweep_and_the_near_miss_that_a_file_gives(app, report):
    options = "--sweep=WIDTH=2,3", "--set=HOT=101"
    expected = content(report(*options))
    app.plan(PLAN.replace("FILE 's.csv'", "TOPIC '$APP.in'").replace("device", "k"), partitions=3)
    app.send([(k, {"ts": (START + 60 * m) * 1000, "v": SPIKES.get((k, m), 40)}) for m in range(60) for k in "abc"])
    page = content(report(f"--brokers={app.kafka.address}", *options))
    assert page["sweep"]["curves"] == expected["sweep"]["curves"]
    assert {max(filter(None, curve[1::2])) for curve in page["sweep"]["curves"]} == {100, 70, 60}
    assert [(each["key"], each["text"]) for each in page["near"]["rules"]] == [
        ("k=a", "smooth was 100, which is 1 below 101.")
    ]
