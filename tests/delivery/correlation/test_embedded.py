from threading import Event
from types import SimpleNamespace

from tests.delivery.test_embedded_storms import destinations
from tests.support.correlation import plan_of
from tests.support.driver import Driver
from tocsin.delivery.direct import DirectDelivery
from tocsin.engine.outputs import Address, Fired


def run(monkeypatch, options, rows, send):
    driver = Driver(plan_of(options).replace("'pager'", "'x'"))
    driver.feed([{"host": host, "ts": time, "load": load, "site": "north"} for host, time, load in rows], "hosts")
    services = destinations(monkeypatch)
    services.sink("x").send = send
    firings = [
        Fired(firing, [(Address(*address), payload)])
        for firing, (_, *address, payload) in zip(driver.firings, driver.effects, strict=True)
    ]
    delivery = DirectDelivery(services, driver.plan.rules)
    delivery.send(SimpleNamespace(files={}, firings=firings))
    return delivery


def test_a_file_gives_the_incidents_that_a_live_feed_would_have(monkeypatch):
    notices, rows = [], [("a", 0, 6), ("b", 9, 6), ("a", 600, 1), ("b", 605, 1), ("a", 7200, 6)]
    counts = run(monkeypatch, "GROUP BY site", rows, notices.append).finish()
    assert [(n.firing.status, n.to_json()["group"]["total"]) for n in notices] == [
        ("firing", 2),
        ("resolved", 2),
        ("firing", 1),
    ]
    assert notices[0].labels == {"app": "app", "rule": "busy", "severity": "critical", "site": "north"}
    assert counts["alerts grouped"] == 3


def test_a_group_goes_out_while_the_input_is_quiet(monkeypatch):
    arrived = Event()
    delivery = run(monkeypatch, "GROUP BY site WAIT 10ms", [("a", 0, 6)], lambda notice: arrived.set())
    assert arrived.wait(30)
    assert delivery.finish()["effects delivered"] == 1
