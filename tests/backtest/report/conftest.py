"""The tests of this folder share one tab, since a new one costs more than a test."""

import pytest

from tests.support.browser import browser_tab
from tests.support.waiting import PATIENCE


# Playwright has an event loop running in this thread, so the browser must be gone before other folders' tests begin.
@pytest.fixture(scope="package")
def tab():
    with browser_tab() as tab:
        tab.page.set_default_timeout(PATIENCE * 1000)
        yield tab


@pytest.fixture
def page(tab):
    tab.errors.clear()
    tab.requests.clear()
    tab.page.set_viewport_size({"width": 1280, "height": 900})
    yield tab.page
    assert tab.errors == []
