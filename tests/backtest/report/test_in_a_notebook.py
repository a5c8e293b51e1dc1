"""A result's report, in the frame that a notebook shows."""

import pytest

import tocsin

pytestmark = pytest.mark.external

PLAN = (
    "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 't' TIME ts RULE high ON s WHEN v > 5 DO ALERT 'log'"
)
KEY = '"></iframe><img src=x onerror=alert(1)>&amp;'


def test_the_report_is_drawn_in_a_frame_that_is_kept_from_the_notebook(page, tab):
    records = [{"k": KEY, "ts": f"2025-03-01 12:0{n}", "v": v} for n, v in enumerate([1, 9, 1, 8, 1])]
    page.goto("about:blank")
    page.set_content(tocsin.Plan(PLAN).backtest(records)._repr_html_())
    [frame] = page.main_frame.child_frames
    frame.locator("table[aria-label='Noisiest keys'] tbody tr").click()
    frame.locator("svg path").first.wait_for(state="attached")
    assert "</iframe><img" in frame.locator("body").inner_text()
    assert page.locator("img").count() == 0 and "read 5 records" in page.locator("pre").inner_text()
    assert frame.evaluate("origin") == "null" and tab.errors == []
    frame.evaluate("document.head.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert frame.evaluate("window.ran") is None
    assert all("Content Security Policy" in error for error in tab.errors)
    tab.errors.clear()
