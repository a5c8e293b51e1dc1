"""Real threads, as an embedded run has them, and the setting that says how many."""

from threading import Barrier, Event, current_thread, get_ident
from types import SimpleNamespace

import pytest

from tests.support.driver import built_in
from tocsin.bootstrap.destinations import open_destinations
from tocsin.bootstrap.settings import Settings
from tocsin.common.errors import UsageError
from tocsin.delivery.direct import DirectDelivery
from tocsin.engine.outputs import Address, Fired
from tocsin.plugin import Capture, Firing, Sink, SinkType


class Recorder(Sink):
    def __init__(self, settings):
        self.settings, self.threads, self.keys, self.pause = settings, set(), [], lambda: None

    def send(self, notice):
        self.threads.add(get_ident())
        self.pause()
        self.keys.append(notice.firing.key["k"])


def destinations(monkeypatch, declared=None, **table):
    catalog = built_in()
    monkeypatch.setitem(catalog.sinks, "RECORDER", SinkType("recorder", Recorder, concurrency=declared))
    values = {"sinks": {"x": {"type": "recorder"} | table}, "dumps": {}, "kafka": {}, "system": {}}
    return open_destinations(Settings(values, set()), catalog, "app")


def alerts(keys, severity="info", sink="x"):
    payload = {"message": "", "severity": severity, "labels": {}}
    firings = (Firing(str(key), str(key), "r", "s", {"k": key}, 0, 0, "fired", {}) for key in keys)
    return SimpleNamespace(files={}, firings=[Fired(f, [(Address("ALERT", sink), payload)]) for f in firings])


def test_a_sink_that_declares_it_gets_as_many_notices_at_once_as_its_setting_says(monkeypatch):
    services = destinations(monkeypatch, declared=2, concurrency=5)
    sink, delivery = services.sink("x"), DirectDelivery(services)
    sink.pause = Barrier(5, timeout=30).wait
    delivery.send(alerts(range(20)))
    assert delivery.finish()["effects delivered"] == 20
    assert (len(sink.threads), sink.settings) == (5, {})


def test_any_other_sink_has_one_thread_under_all_its_names_and_keeps_a_setting_of_its_own(monkeypatch):
    services = destinations(monkeypatch, concurrency=5, renamed_from="old")
    sink, delivery = services.sink("x"), DirectDelivery(services)
    delivery.send(alerts(range(50)))
    delivery.send(alerts(range(50, 100), sink="old"))
    delivery.finish()
    assert (len(sink.keys), len(sink.threads), sink.settings) == (100, 1, {"concurrency": 5})


def test_an_embedded_run_sends_the_most_severe_first(monkeypatch):
    services, all_given = destinations(monkeypatch), Event()
    sink, delivery = services.sink("x"), DirectDelivery(services)
    sink.pause = lambda: all_given.wait(30)
    delivery.send(alerts(range(500)))
    delivery.send(alerts(["boiler"], "critical"))
    delivery.send(alerts(range(500, 3000)))  # More than can be on their way in, so the scheduler has the critical one.
    all_given.set()
    delivery.finish()
    assert sink.keys.index("boiler") <= 1


@pytest.mark.parametrize("value", [0, 257, -1, 2.5, True, "many"])
def test_a_concurrency_that_makes_no_sense_is_refused(monkeypatch, value):
    with pytest.raises(UsageError, match="from 1 to 256"):
        destinations(monkeypatch, declared=1, concurrency=value)


def test_a_local_sink_is_called_in_order_on_the_schedulers_thread_and_retried(monkeypatch):
    services, names, errors = destinations(monkeypatch), set(), [OSError("the disk is full")]
    sink, delivery = services.sink("x"), DirectDelivery(services)
    sink.is_local = True

    def note_the_thread():
        names.add(current_thread().name)
        if errors:
            raise errors.pop()

    sink.pause = note_the_thread
    delivery.send(alerts(["boiler"] * 3000))
    assert delivery.finish()["effects delivered"] == 3000
    assert (len(sink.keys), names) == (3000, {"ALERT x"})


def test_a_dump_that_is_replaced_while_it_waits_is_never_read(monkeypatch):
    services, all_given, written = destinations(monkeypatch), Event(), []

    def put(path, content):
        all_given.wait(30)
        written.append((path, content))

    services.store = SimpleNamespace(is_local=True, put=put)
    delivery, unreadable = DirectDelivery(services), Capture(None, "s", [], [None], True)
    for files in ({"first": b"1"}, {"hot": unreadable}, {"gone": unreadable}, {"hot": b"last", "gone": None}):
        delivery.send(SimpleNamespace(files=files, firings=[]))
    all_given.set()
    delivery.finish()
    assert written == [("first", b"1"), ("hot", b"last"), ("gone", None)]
