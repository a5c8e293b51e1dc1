"""What a real Alertmanager makes of ends, of a clock that is ahead, and of being one of a cluster."""

import time
from dataclasses import replace

import pytest

from tests.support.servers import HOST, Alertmanager, free_ports
from tests.support.waiting import wait_for
from tocsin.plugin import SECOND, Firing, Notice, Retry
from tocsin_plugins.sinks.alertmanager import AlertmanagerSink

PLAN = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' RULE high ON s WHEN v > 0 DO ALERT 'manager'"


def notified(hook, status):
    return {alert["labels"]["k"] for group in hook.accepted for alert in group["alerts"] if alert["status"] == status}


def notice(status):
    firing = Firing(status, "episode", "high", "s", {"k": "a"}, 0, time.time_ns() // 1000, status, {})
    return Notice(firing, "plant", "a is high", "critical", {"k": "a"})


@pytest.mark.external
def test_episodes_that_are_over_before_they_are_read_are_notified_and_their_ends_are_resent(app, hook, tmp_path):
    app.plan(PLAN, partitions=2)
    keys = {f"k{n}" for n in range(10)}
    with Alertmanager(tmp_path / "am", hook.url, group_by=["alertname"], group_interval="2s") as manager:
        app.sink("manager", type="alertmanager", url=manager.start().url, resend=1)
        app.send((key, {"v": v}) for key in keys for v in (1, 0, 1, 0))
        worker = app.start()
        wait_for(lambda: manager.ends_received() > 2 * len(keys), "the ends to be resent")
        wait_for(lambda: notified(hook, "resolved") == keys, "the ends to be notified")
        assert notified(hook, "firing") == keys
        assert manager.firing() == []
        worker.stop()


@pytest.mark.parametrize("ahead", [0.1, 120])
@pytest.mark.external
def test_an_end_resolves_its_alert_though_the_workers_clock_is_ahead(hook, tmp_path, monkeypatch, ahead):
    with Alertmanager(tmp_path / "am", hook.url) as manager:
        sink, real = AlertmanagerSink({"url": manager.start().url}), time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: real() + int(ahead * 1e9))
        monkeypatch.setattr(time, "time", lambda: real() / 1e9 + ahead)
        start, end = notice("firing"), notice("resolved")
        sink.send(replace(start, firing=replace(start.firing, time=start.firing.time - 1200 * SECOND)))
        assert len(manager.firing()) == 1
        sink.send(end)
        assert manager.firing() == []


@pytest.mark.external
def test_every_member_of_a_cluster_gets_an_alert_and_one_is_enough(hook, tmp_path):
    slow = {"routes": [{"matchers": ['team="night"'], "group_interval": "1h30m"}]}
    with Alertmanager(tmp_path / "a", hook.url) as first, Alertmanager(tmp_path / "b", hook.url, **slow) as second:
        urls = [f"http://{HOST}:{free_ports(1)[0]}", first.start().url, second.url]
        sink = AlertmanagerSink({"url": urls, "resend": 1})
        assert sink.hold_end_seconds == 300 + 5  # Alertmanager's default group_interval.
        sink.send(notice("firing"))
        assert (len(first.firing()), sink.hold_end_seconds) == (1, 1 + 5)

        second.start()
        wait_for(lambda: sink.refresh([notice("firing")]) or second.firing(), "the member that was away to catch up")
        assert sink.hold_end_seconds == 5400 + 5

        first.kill()
        second.kill()
        with pytest.raises(Retry, match="no connection to Alertmanager 3 of 3"):
            sink.send(notice("resolved"))
