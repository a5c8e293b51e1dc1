import math

import pytest

from tests.support.command import write
from tests.support.reports import content, table

ODD_KEY = "</script><img src=x onerror=alert(1)><!--"
PLAN = """
LET HOT = 80
DECLARE device STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s FILE 'data.csv' TIME ts
SELECT v, AVG(v : 3) AS smooth STREAM t FROM s  -- </script><b>
RULE hot ON t WHEN smooth > ?HOT UNTIL smooth < 60 DO ALERT 'log' MESSAGE '{device} is hot', DUMP -20 TO 20
RULE spike ON s WHEN v > 95 ONCE DO SYSTEM 'true'
"""
START = 1_704_067_200_000
HOT_MINUTES = {ODD_KEY: [*range(100, 130), *range(400, 410)], "b": range(200, 220), "c": ()}


@pytest.mark.external
def test_the_page_works_offline_and_keeps_text_as_text(run, tmp_path, tab, page):
    rows = [f"{k},{START + m * 60_000},{100 if m in hot else 50}" for m in range(600) for k, hot in HOT_MINUTES.items()]
    incidents = "key,start,end\nb,2024-01-01 03:00,2024-01-01 04:00\nc,2024-01-01 08:00,2024-01-01 09:00"
    write(tmp_path, plan_rql=PLAN, data_csv="\n".join(["device,ts,v", *rows]), incidents_csv=incidents)
    options = ["--incidents=incidents.csv", "--against=plan.rql", "--set=HOT=90", "--sweep=HOT=70,101", "--out=out"]
    run("backtest", "plan.rql", *options, "--report=report.html")
    run("dump", "show", next(tmp_path.glob("out/dumps/b/*.avro")), "--report=dump.html")
    report, dump = (tmp_path / "report.html").as_uri(), (tmp_path / "dump.html").as_uri()

    page.goto(report)
    assert page.locator(".card b").all_inner_texts()[:5] == ["1,800", "6", "3", "1 of 2", "4"]
    assert [row[:2] for row in table(page, "Sweep")] == [["70 best", "3"], ["90 current", "3"], ["101", "0"]]
    assert table(page, "Noisiest keys")[0][:3] == [f"device={ODD_KEY}", "hot", "2"]
    assert page.locator("#timeline rect.mark").count() == 6
    for button in page.locator("nav button").all():
        button.dispatch_event("click")
        assert page.locator(".stage .series path").last.get_attribute("d").startswith("M")

    page.locator("nav button", has_text="2024-01-01 03:22:00").click()
    assert page.locator(".stage .legend span").all_inner_texts() == [
        *("v", "smooth", "WHEN smooth > ?HOT (90)", "both plans: UNTIL smooth < 60"),
        "other plan: WHEN smooth > ?HOT (80)",
    ]
    assert "b is hot" in page.locator(".stage dl").inner_text()
    page.locator(".stage .plots").scroll_into_view_if_needed()
    episode, incident, focus = (
        page.locator(f".stage {s}").bounding_box() for s in (".mark.firing", ".mark.incident", ".focus")
    )
    # The episode is from 03:22 to 03:42, and the incident from 03:00 to 04:00.
    assert math.isclose(episode["x"], focus["x"], abs_tol=2)
    assert math.isclose(incident["width"], 3 * episode["width"], rel_tol=0.01)
    page.mouse.move(episode["x"] + episode["width"] / 2, focus["y"] + 20)
    assert page.locator(".clock").inner_text() == "2024-01-01 03:32:00"
    assert page.locator(".stage .tooltip b").all_inner_texts() == ["100", "100"]

    page.locator("table[aria-label=Incidents] tr", has_text="missed").click()
    assert "missed an incident that began at 2024-01-01 08:00:00" in page.locator(".stage .heading").inner_text()
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_selector(".stage svg[width^='3']")
    assert page.locator("img, .stage b:text('x')").count() == 0

    page.goto(dump)
    assert page.locator(".legend span").all_inner_texts() == [
        *("smooth", "WHEN smooth > ?HOT (90)", "UNTIL smooth < 60", "v"),
    ]
    assert page.locator(".series circle").count() == 2 * 40
    assert tab.requests == [report, dump]


def test_a_long_history_gives_a_small_page_that_keeps_its_peaks(run, tmp_path):
    count = 60_000
    values = [5000 if n == 31_337 else -5000 if n == 31_338 else n % 100 for n in range(count)]
    plan = "DECLARE v DOUBLE STREAM s FILE 's.csv' RULE r ON s WHEN v > 89 ONCE DO SYSTEM 'true'"
    write(tmp_path, plan_rql=plan, s_csv="\n".join(["v", *map(str, values)]))
    run("backtest", "plan.rql", "--report=report.html")
    page = content(tmp_path / "report.html")
    assert sum(page["timeline"]["rows"][0]["counts"]) == count // 100 + 1
    whole, first = page["charts"][:2]
    points = whole["panels"][0]["lines"][0]["points"]
    assert {(31_337_000, 5000), (31_338_000, -5000)} <= set(zip(points[::2], points[1::2], strict=True))
    assert first["lanes"][0]["spans"] == [[90_000, 100_000]]  # Though the rule reports no end.
    assert len(points) < 10_000
    assert len(page["charts"]) <= 60
    assert (tmp_path / "report.html").stat().st_size < 300_000
