"""Requests that wait in an outage leave threads for those that can be answered."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.console import serving
from tests.support.waiting import PATIENCE, wait_for
from tocsin.server.web import bulkheads

PLAN = "DECLARE k STRING KEY, v DOUBLE STREAM s TOPIC 'in' RULE high ON s WHEN v > 1 DO ALERT 'log'"
TABS = 45
"""These are more than the server has threads."""


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(bulkheads, "SECONDS_TO_WAIT", 0.01)
    with serving(PLAN, tmp_path) as site:
        yield site


def statuses(answers):
    return sorted(answer.result().status_code for answer in answers if answer.done())


def test_the_console_answers_while_many_tabs_wait_for_kafka(site):
    paths = ["api/status", "api/rules", "api/silences", "api/explain/rules", "api/silences/preview?rule=high"]
    with ThreadPoolExecutor(TABS) as tabs:
        site.kafka.is_down = True
        try:
            answers = [tabs.submit(site.http.get, paths[n % len(paths)]) for n in range(TABS)]
            wait_for(lambda: statuses(answers) == [503] * (TABS - 12), "the further requests to be refused")
            for path in ("", "api/app", "api/query?q=SELECT * FROM alerts", "api/silences/muted"):
                assert site.http.get(path).status_code == 200
        finally:
            site.kafka.is_down = False
        site.post("rules/check", text="RULE low ON s WHEN v < 0 DO ALERT 'log'")
    assert statuses(answers) == [200] * 12 + [503] * (TABS - 12)
    assert site.http.get("api/rules").status_code == 200


def test_a_dump_store_that_hangs_holds_up_only_dumps(site, monkeypatch):
    is_back, read = Event(), site.backend.store.read
    monkeypatch.setattr(site.backend.store, "read", lambda path: is_back.wait(PATIENCE) and read(path))
    with ThreadPoolExecutor(TABS) as tabs:
        try:
            answers = [tabs.submit(site.http.get, "api/dumps/none.avro") for _ in range(TABS)]
            wait_for(lambda: statuses(answers) == [503] * (TABS - 8), "the further requests to be refused")
            assert [site.http.get(path).status_code for path in ("api/app", "api/rules")] == [200, 200]
        finally:
            is_back.set()
    assert statuses(answers) == [404] * 8 + [503] * (TABS - 8)
    assert site.http.get("api/dumps/none.avro").status_code == 404  # A request that fails gives its place back.
