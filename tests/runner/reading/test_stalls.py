"""Producers that pause or have a wrong clock, and a Kafka that is away, with live workers."""

import time

import pytest

from tests.support.broker import MavenBroker
from tests.support.topics import Kafka
from tests.support.waiting import wait_for
from tests.support.workers import App

BEATS = "DECLARE k STRING KEY, ts TIMESTAMP, site STRING, v BIGINT STREAM s TOPIC '$APP.in' TIME ts\n"
THEN = 1_388_534_400


def beats(keys, times, v=1):
    return [(key, {"ts": round(seconds * 1000), "site": "x", "v": v}) for seconds in times for key in keys]


@pytest.mark.long
def test_a_pause_loses_no_record_and_its_last_tumbling_window_pages_meanwhile(app):
    app.plan(
        BEATS
        + """SELECT SUM(v) AS n STREAM sums FROM s GROUP BY site EVERY 1s GRACE 1s INTO TOPIC '$APP.out'
        RULE high ON sums WHEN n > 50 EACH DO ALERT 'log'""",
        partitions=2,
    )
    workers = [app.start(), app.start()]
    app.await_shares(workers)

    def send(times, v):
        for partition, key in enumerate("ab"):
            app.send(beats(key, [THEN + n for n in times], v), partition=partition)

    send([0], 1)
    app.await_commit()
    send([1, 2], 40)
    wait_for(lambda: len(app.firings()) == 2, "the last tumbling windows to be judged in idle time")
    time.sleep(3)
    workers[0].kill()
    send([2.5, 3, 4], 40)
    send([9], 1)
    wait_for(lambda: len(app.outputs()) == 5, "the flushes")
    workers[1].stop()

    assert [row["n"] for _, row in app.outputs()] == [2, 80, 160, 80, 80]
    assert [firing["record"]["n"] for firing in app.firings()] == [80] * 4
    assert app.stored("dead-letters") == []
    assert "4 firings" in app.command("verify").output


@pytest.mark.long
def test_a_device_dated_1970_holds_no_shuffle_up_and_is_named(app):
    app.plan(
        BEATS
        + """SELECT v STREAM sites FROM s PARTITION BY site RULE high ON sites WHEN v > 1 EACH DO ALERT 'log'
        SELECT COUNT(*) AS n STREAM counts FROM s GROUP BY site EVERY 1s GRACE 1s""",
        partitions=2,
    )
    app.idle_allowance = "2s"
    app.send(beats(["wrong"], [1]), partition=1)
    app.send(beats(["right"], [time.time()], v=2), partition=0)
    worker, seconds = app.start().ready(), iter(range(2, 10**6))

    def alerted():
        app.send(beats(["wrong"], [next(seconds) / 100 + 1]), partition=1)
        app.send(beats(["right"], [time.time()]), partition=0)
        return app.firings() and app.stored("dead-letters")

    wait_for(alerted, "the shuffle to go on")
    assert "the shuffle goes on without partition 1 of s" in worker.log
    wait_for(lambda: worker.metric("dead_letters_total"), "the late records to be counted")
    worker.stop()
    assert "1 firing" in app.command("verify").output


@pytest.mark.long
def test_after_an_outage_timers_wait_for_the_producers_buffers(tmp_path):
    with MavenBroker() as broker, App(Kafka(broker.address), tmp_path) as app:
        app.plan(
            BEATS
            + """INDEX seen ON s TTL 10s RULE silent ON seen WHEN expired DO ALERT 'log'
            SELECT COUNT(*) AS n STREAM counts FROM s GROUP BY site EVERY 2s GRACE 2s""",
            partitions=2,
        )
        app.idle_allowance = "30s"
        worker, sent = app.start().ready(), dict.fromkeys(["a", "b", "c", "dead"], int(time.time()))

        def flush(keys):
            for key in keys:
                app.send(beats([key], range(sent[key], now := int(time.time()) + 1)))
                sent[key] = now

        flush(sent)
        app.await_commit()
        flush(sent)
        broker.stop()
        time.sleep(20)
        broker.start()
        app.kafka.reconnect()
        for back in ("a", "ab", "abc"):
            flush(back)
            time.sleep(3)
        wait_for(lambda: flush("abc") or time.sleep(0.5) or app.firings(), "the one true silence")
        worker.stop()
        assert [(firing["status"], firing["key"]) for firing in app.firings()] == [("firing", {"k": "dead"})]
        assert app.stored("dead-letters") == []
        assert "1 firing" in app.command("verify").output
