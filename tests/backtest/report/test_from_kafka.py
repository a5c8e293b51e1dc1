"""Reports of topics, and of an app's journal, in a browser and on paper."""

import pytest

from tests.support.command import write
from tests.support.reports import assert_printed_whole, cards, table
from tests.support.waiting import wait_for

pytestmark = pytest.mark.external

PLAN = """DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC '$APP.in' TIME ts
RULE high ON s WHEN v > 80 DO ALERT 'hook'
"""
THEN, MINUTE = 1_704_067_200_000, 60_000


def open_report(app, page, *options):
    done = app.command("backtest", "plan.rql", "--json", "--incidents=i.csv", "--report=report.html", *options)
    page.goto((app.folder / "report.html").as_uri())
    assert_printed_whole(page, app.folder / "report.html")
    return done


def test_a_report_of_topics_keeps_to_the_range_and_knows_the_alerts_of_the_warm_up(app, page):
    app.plan(PLAN, partitions=2)
    hot = {"a": range(40, 100), "b": [5, 70, 71, 110, 150]}
    for first in range(0, 180, 30):  # The warm-up starts at a timestamp, so the first half hour is not read.
        minutes = range(first, first + 30)
        records = [(k, {"ts": THEN + m * MINUTE, "v": 90 if m in hot[k] else 50}) for m in minutes for k in hot]
        app.send(records, timestamp=THEN + minutes[-1] * MINUTE)
    rows = ["a,2024-01-01 01:20,2024-01-01 01:30", "b,2024-01-01 01:08,2024-01-01 01:20"]
    write(app.folder, i_csv="\n".join(["key,start,end", *rows]))

    done = open_report(app, page, "--from=2024-01-01 01:00", "--to=2024-01-01 02:00", "--warm-up=25m")
    assert "read 300 records" in done.log
    assert "records in the range: 120" in done.log
    totals = done.objects[-1]
    assert totals == totals | {"firings": 2, "pages": 2, "caught": 2, "standing": 1, "false_alarms": 1}
    assert cards(page) == {
        "records": ("120", "over 1h, of 300 read"),
        "firings": ("2", "for 1 key"),
        "pages": ("2", "2 at night"),
        "incidents caught": ("2 of 2", "1 by a standing alert; none missed"),
        "false alarms": ("1", "24.00 a day"),
        "time to detect": ("2m", "the median"),
    }
    page.locator("table[aria-label=Incidents] tbody tr").first.click()
    assert "fired at 2024-01-01 01:10:00" in page.locator(".stage .heading").inner_text()
    assert page.locator(".stage .series path").last.get_attribute("d").startswith("M")


def test_a_report_of_an_app_has_the_silence_after_its_last_record(app, hook, page):
    app.plan(PLAN + "INDEX seen ON s TTL 1s RULE silent ON seen WHEN expired DO ALERT 'hook'", partitions=1)
    worker = app.start()
    app.send([("a", {"ts": THEN + 100 * n, "v": v}) for n, v in enumerate([50, 90, 50, 50])])
    wait_for(lambda: len(hook.accepted) == 3, "an episode, and the silence after it")
    worker.stop()
    write(app.folder, i_csv=f"key,start,end\na,{THEN + 800},")

    done = open_report(app, page, f"--app={app.name}", f"--from={THEN + 100}")
    assert [(row["rule"], row["firings"], row["caught"]) for row in done.objects[1:]] == [
        *(("high", 1, 0), ("silent", 1, 1), ("(all)", 2, 1)),
    ]
    shown = {name: value for name, (value, _) in cards(page).items()}
    assert shown == shown | {"records": "3", "firings": "2", "incidents caught": "1 of 1", "time to detect": "500ms"}
    assert [row[:2] for row in table(page, "Rules")] == [["high", "1"], ["silent", "1"], ["(all)", "2"]]
    assert page.locator("#timeline rect.mark").count() == 2
    page.locator("table[aria-label=Incidents] tbody tr").click()
    assert "silent" in page.locator(".stage .heading").inner_text()
    assert page.locator(".stage .focus").count() == 1
