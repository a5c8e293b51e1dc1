"""Each test has a server of its own, with no broker. All share one tab, since a new one costs more than a test."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, new_tab
from tests.support.console import WRITE_TOKEN, serving
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


# Playwright has an event loop running in this thread, so the browser must be gone before other folders' tests begin.
@pytest.fixture(scope="package")
def tab():
    with chromium() as browser:
        tab = new_tab(browser, reduced_motion="reduce")
        tab.page.set_default_timeout(PATIENCE * 1000)
        yield tab


@pytest.fixture
def page(tab):
    tab.errors.clear()
    tab.page.set_viewport_size({"width": 1280, "height": 800})
    yield tab.page
    # The browser logs each refusal, and each request to a server that has stopped.
    assert [error for error in tab.errors if not error.startswith(("Failed to load resource", "WebSocket"))] == []


@pytest.fixture
def serve(page, tmp_path):
    """Starts an app and its server, and signs the browser in with the token, if there is one."""
    with ExitStack() as stack:

        def serve(plan, token=WRITE_TOKEN, **options):
            site = stack.enter_context(serving(plan, tmp_path, **options))
            page.context.clear_cookies()
            if token:
                page.request.post(site.url, form={"token": token}, max_redirects=0)
            return site

        yield serve
