"""Zooming and reading a chart, by mouse, keys and touch. A record's value tells its second."""

from datetime import UTC, datetime

import pytest

from tests.support.browser import new_tab
from tests.support.command import write
from tocsin import Plan

pytestmark = pytest.mark.external

START, SECONDS = 1_704_067_200, 6000
PLAN = """DECLARE ts TIMESTAMP, v DOUBLE, n BIGINT STREAM s FILE 's.csv' TIME ts
RULE r ON s WHEN v BETWEEN 3000 AND 3010 AND n > 0 DO ALERT 'log'"""
FRACTION = 0.123456789012


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoom")
    rows = [f"{START + second},{second + FRACTION},{2**60 + 1}" for second in range(SECONDS + 1)]
    write(folder, plan_rql=PLAN, s_csv="\n".join(["ts,v,n", *rows]))
    Plan.load(folder / "plan.rql").backtest().report(folder / "report.html")
    return (folder / "report.html").as_uri()


def seconds(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() - START


def shown(page):
    """Returns the first and last second of the view."""
    text = page.locator(".stage .range").text_content()
    return tuple(map(seconds, text.split(" to "))) if text else (0, SECONDS)


def near(*expected):
    return pytest.approx(expected, abs=30)


def spot(page, share):
    lane = page.locator(".stage .lane").bounding_box()
    return lane["x"] + share * lane["width"], lane["y"] - 40


def test_a_chart_zooms_by_drag_buttons_and_keys_and_says_that_it_is_thinned(report, page):
    page.set_viewport_size({"width": 1280, "height": 760})
    page.goto(report)
    page.mouse.move(*spot(page, 0.75))
    page.mouse.down()
    page.mouse.move(*spot(page, 0.25), steps=2)
    page.mouse.up()
    assert shown(page) == near(1500, 4500)
    for key, expected in [("ArrowRight", (2500, 5500)), ("+", (3250, 4750)), ("-", (2500, 5500)), ("0", (0, 6000))]:
        page.keyboard.press(key)
        assert shown(page) == near(*expected)

    for _ in range(12):
        page.get_by_role("button", name="Zoom in").dispatch_event("click")
    start, end = shown(page)
    assert start < 3000 < end < start + 20
    assert page.locator(".stage .fidelity").inner_text().startswith("Thinned from 6,001 records")
    assert page.locator(".stage circle").count() == 0
    page.set_viewport_size({"width": 1200, "height": 760})
    page.wait_for_selector(".stage svg[width^='81']")
    assert shown(page) == (start, end)
    page.get_by_role("button", name="Reset zoom").click()
    assert shown(page) == (0, SECONDS)

    page.mouse.move(*spot(page, 0.2))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_selector(".stage .zoomed")
    page.mouse.dblclick(*spot(page, 0.2))
    page.mouse.wheel(0, 100)
    page.wait_for_function("() => scrollY > 0")
    assert shown(page) == (0, SECONDS)


def test_a_tooltip_has_exact_values_or_ones_that_look_rounded(report, page):
    page.goto(report)
    page.mouse.click(*spot(page, 0.5))  # That leads to the firing's own chart.
    assert page.locator(".stage .fidelity").inner_text().startswith("Every record is drawn")
    focus = page.locator(".stage .focus").first.bounding_box()
    page.mouse.move(focus["x"] + 1, focus["y"] + 40)
    assert page.locator(".stage .tooltip b").all_inner_texts() == ["3000.123456789012", "≈1152921504606847000"]
    assert page.locator(".stage dd").all_inner_texts()[-2:] == ["3000.123456789012", str(2**60 + 1)]


def test_fingers_read_pinch_and_pan_and_still_scroll_the_page(report, tab):
    phone = new_tab(tab.page.context.browser, 390, 700, has_touch=True, is_mobile=True)
    page = phone.page
    page.goto(report)
    page.locator(".stage .plots").evaluate("plots => plots.scrollIntoView({block: 'center'})")
    session = page.context.new_cdp_session(page)

    def swipe(*fingers):
        """Each finger goes from one point to another."""
        for step, kind in enumerate(["touchStart", *["touchMove"] * 4]):
            points = [{"x": a[0] + (b[0] - a[0]) * step / 4, "y": a[1] + (b[1] - a[1]) * step / 4} for a, b in fingers]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    page.touchscreen.tap(*spot(page, 0.9))
    tooltip = page.locator(".stage .tooltip")
    second = seconds(tooltip.locator("p").inner_text())
    assert (second,) == near(5400)
    assert float(tooltip.locator("b").first.inner_text()) == second + FRACTION
    box = tooltip.bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 390

    swipe((spot(page, 0.4), spot(page, 0.1)), (spot(page, 0.6), spot(page, 0.9)))
    assert shown(page) == near(2250, 3750)
    swipe((spot(page, 0.8), spot(page, 0.3)))
    assert shown(page) == near(3000, 4500)
    assert page.evaluate("visualViewport.scale") == 1

    top, (x, y) = page.evaluate("scrollY"), spot(page, 0.5)
    swipe(((x, y), (x, y + 120)))
    page.wait_for_function("top => scrollY < top", arg=top)
    assert shown(page) == near(3000, 4500)

    page.locator("#timeline .mark").tap()
    assert page.locator("#timeline .tooltip").inner_text().split() == ["2024-01-01", "00:50:00", "r", "1"]
    page.context.close()
    assert phone.errors == []
