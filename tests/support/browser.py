"""Headless Chromium: the one that TOCSIN_TEST_CHROMIUM names, or else the one on PATH. A missing one is a failure."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_LOOPBACK_ONLY = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@dataclass
class Tab:
    page: Page
    errors: list[str] = field(default_factory=list)
    """Console errors, uncaught exceptions and dialogs."""
    requests: list[str] = field(default_factory=list)
    """Every URL asked for, the page's own too."""


@contextmanager
def chromium():
    program = os.environ.get("TOCSIN_TEST_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "the browser tests need Chromium: install it, or name it in TOCSIN_TEST_CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_LOOPBACK_ONLY)
        try:
            yield browser
        finally:
            browser.close()


def new_tab(browser, width=1280, height=900, **options):
    """`options` are those of Playwright's `new_page`, such as `color_scheme="dark"`."""
    tab = Tab(browser.new_page(viewport={"width": width, "height": height}, **options))
    tab.page.on("console", lambda line: tab.errors.append(line.text) if line.type == "error" else None)
    tab.page.on("pageerror", lambda error: tab.errors.append(str(error)))
    tab.page.on("dialog", lambda dialog: (tab.errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))
    tab.page.on("request", lambda request: tab.requests.append(request.url))
    return tab


@contextmanager
def browser_tab(**options):
    """Yields a tab, as `new_tab` makes it, in a browser of its own."""
    with chromium() as browser:
        yield new_tab(browser, **options)
