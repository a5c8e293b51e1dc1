"""A dump's page, in a browser and on paper."""

from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.driver import READINGS, readings
from tests.support.dumps import dump_of
from tests.support.reports import printed, table
from tocsin.backtest.report.of_dump import dump_report, dump_view
from tocsin.backtest.report.page import write_page
from tocsin.files.dumps.container import read_dump

PHONE = {"width": 375, "height": 700}
MARKUP = "</script><img src=x onerror=alert(1)> at 2024-01-01T00:00:00Z"
LOGS = """DECLARE host STRING KEY, ts TIMESTAMP, level STRING, line STRING STREAM logs TOPIC 't' TIME ts
RULE errors ON logs WHEN level = 'error' DO ALERT 'log' MESSAGE '{host} has an error', DUMP -9 TO 9"""
TRACE = "\n".join(f"  at frame{n}" for n in range(40))
LINES = [MARKUP, None, "NULL", "", "a\x1b[31m\u202eb", "x" * 1000, TRACE]


@pytest.fixture
def show(page, tmp_path):
    def show(dump):
        write_page(tmp_path / "dump.html", dump_report(dump, f"logs_errors_dump_{'0' * 64}.avro"))
        page.goto((tmp_path / "dump.html").as_uri())

    return show


def fits(page):
    return page.evaluate("[document.documentElement, ...document.querySelectorAll('.rows')]"
                         ".every(node => node.scrollWidth <= node.clientWidth)")  # fmt: skip


def middle(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.external
def test_a_dump_of_logs_has_its_text_as_text_also_on_a_phone_and_on_paper(show, page):
    show(dump_of(LOGS, [("web", n, "error" if line == TRACE else "info", line) for n, line in enumerate(LINES)]))
    assert page.locator("h1, .said, .condition").all_inner_texts() == [
        *("errors · host=web", "web has an error", "WHEN level = 'error'"),
    ]
    assert "incomplete" in page.locator(".notes").inner_text()
    lines = page.locator("td[data-label=line]")
    assert lines.all_inner_texts()[:5] == [MARKUP, "NULL", "NULL", "empty", "a\\x1b[31m\\u202eb"]
    assert lines.locator(".aside:visible").all_inner_texts() == ["NULL", "empty", "\\x1b", "\\u202e"]
    assert page.locator("img").count() == 0
    paper = printed(page)
    assert ("frame39" in paper, paper.count("x") >= 1000, "Show" in paper) == (True, True, False)

    page.set_viewport_size(PHONE)
    page.wait_for_selector(".stacked")
    page.get_by_role("button", name="Show 700 more characters").click()
    page.locator("tr.fired button").click()
    assert lines.all_inner_texts()[5:] == ["x" * 1000, TRACE]
    assert fits(page)


@pytest.mark.external
def test_the_threshold_and_a_firing_after_a_silence_are_drawn_also_on_paper(show, page):
    plan = f"{READINGS} RULE hot ON s WHEN AVG(v : 1h) > 25 FOR 1m DO DUMP -9 TO 1"
    show(dump_of(plan, readings([50, 30, 10], step=10), then=500))
    assert page.locator(".when-fired").inner_text() == "hot fired at 1970-01-01 00:01:20, after 1m with no record"
    assert [row[-1] for row in table(page, "Records")] == ["50.0", "30.0", "10.0", page.inner_text(".when-fired")]
    for _ in ("on the screen", "on paper"):
        (x0, y50), (x10, y30), _ = (middle(page, f".series circle >> nth={n}") for n in range(3))
        assert middle(page, ".limit")[1] == pytest.approx(y30 + (y30 - y50) / 4, abs=1.5)
        assert middle(page, ".focus")[0] == pytest.approx(x0 + 8 * (x10 - x0), abs=2)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert middle(page, ".focus")[0] - page.locator("main").bounding_box()["x"] < 700  # A4 is so wide in its margins.
    paper = printed(page)
    assert "WHEN AVG(v : 1h) > 25" in paper
    assert "00:01:15" in paper  # The axis reaches the firing.


@pytest.mark.external
def test_a_long_dump_opens_at_its_firing_and_any_record_can_be_reached(show, page):
    plan = f"{READINGS} RULE r ON s WHEN v = 2500 DO DUMP -5000 TO 5000"
    show(dump_of(plan, readings(range(5000))))

    def numbers():
        return [int(text.split()[-1]) for text in page.locator("tr[data-row] td:first-child").all_inner_texts()]

    assert numbers() == list(range(2470, 2530))
    assert page.inner_text("tr.fired td").split() == ["fired", "2500"]
    page.get_by_role("button", name="Show earlier records (2,470)").click()
    assert numbers() == list(range(2230, 2530))
    page.get_by_label("Search the records").fill("499.0")
    assert numbers() == [499, 1499, 2499, 3499, 4499]
    assert "5 of 5,000 have “499.0”" in page.inner_text(".tools")
    page.get_by_role("button", name="Go to the firing").click()
    assert numbers() == list(range(2470, 2530))
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("tr.rest").all_inner_texts() == [
        *("1,500 earlier records are not printed", "1,500 later records are not printed"),
    ]


@pytest.mark.external
def test_a_dump_that_commit_fd79b18_wrote_and_one_with_no_records_have_pages(show, page):
    with (Path(__file__).parents[2] / "upgrade/fd79b18.avro").open("rb") as file:
        old = read_dump(file, "old")
    show(old)
    assert [row[0].split() for row in table(page, "Records")] == [["0"], ["fired", "1"], ["2"]]
    assert "doesn't say what the rule's condition was" in page.inner_text(".notes")
    show(replace(old, records=[], coordinates=[]))
    assert "The dump has no records." in page.inner_text(".records")
    assert "fired at" in page.inner_text("tr.fired")


def test_every_type_is_listed_exactly():
    plan = """DECLARE ts TIMESTAMP, big BIGINT, v DOUBLE, price DECIMAL, share RATIONAL, pair BIGINT[2], tags STRING[],
    prices DECIMAL[], labels MAP, pin BIGINT MASK STREAM s TOPIC 't' TIME ts RULE r ON s WHEN TRUE DO DUMP 0 TO 1"""
    exact = Decimal("12345678901234567890.10")
    record = 1, 2**63 - 1, 0.1 + 0.2, exact, (1, 3), [1, None], ["a, b", None], [Decimal("0.50")], {"k": "v"}, 1234
    view = dump_view(dump_of(plan, [record]))
    assert view["remarks"] == ["The charts round big, price, share. The table is exact."]
    [[*cells, pin]] = view["records"]["rows"]
    assert [text for _, text in view["details"][1:]] == [*cells[2:], pin]
    assert cells[2:] == [
        *("9223372036854775807", "0.30000000000000004", "12345678901234567890.10", "1/3"),
        *("[1, null]", '["a, b", null]', "[0.50]", '{"k": "v"}'),
    ]
    assert pin.startswith("masked-")


def test_what_does_not_fit_is_counted():
    fields = ", ".join(f"f{n} BIGINT" for n in range(30))
    plan = f"DECLARE wave BIGINT[10], {fields} STREAM s TOPIC 't' RULE r ON s WHEN f29 = 50 DO DUMP -99 TO 99"
    view = dump_view(dump_of(plan, [([n] * 10, *[n] * 30) for n in range(100)]), most_characters=2000)
    assert view["lead"]["panels"][0]["lines"][0]["name"] == "f29"
    assert view["remarks"] == [
        *("4 further items of wave are only in the table.", "The table has 14 further fields with no chart."),
    ]
    records = view["records"]
    assert (records["count"], records["rows"][records["before"]][0]) == (100, "50")
    assert [int(row[0]) for row in records["rows"]] == list(range(46, 54))
