"""A worker runs sequences over two topics."""

import time

import pytest

from tests.support.waiting import wait_for

PLAN = """
DECLARE id STRING KEY, kind STRING STREAM orders TOPIC '$APP.in'
DECLARE id STRING KEY, kind STRING STREAM payments TOPIC '$APP.payments'
SELECT kind STREAM events FROM orders UNION payments
SEQUENCE unpaid ON events WITHIN 20s STEP placed WHEN kind = 'placed' STEP NOT paid WHEN kind = 'paid'
RULE chase ON unpaid WHEN TRUE DO ALERT 'log', DUMP -1 TO 0
"""


@pytest.mark.long
def test_a_last_not_outlasts_a_backlog_a_kill_and_more_partitions(app, kafka):
    app.plan(PLAN, partitions=2)
    app.settings["app"] = {"settle": "1s"}
    kafka.create(payments := f"{app.name}.payments", 2)
    start, old, new = round(time.time() * 1000) - 600_000, list("abcdef"), list("uvwxyz")
    for n, id in enumerate(old):
        app.send([(id, {"kind": "placed"})], timestamp=start + n * 60_000)
        kafka.send(payments, [(id, {"kind": "paid"})], timestamp=start + n * 60_000 + (21_000 if n % 2 else 19_000))
    worker = app.start("--instance", "w")
    wait_for(lambda: len(app.stored("firings")) >= 3, "the backlog's matches")
    app.send((id, {"kind": "placed"}) for id in new)
    app.await_commit()
    worker.kill()
    worker = app.start("--instance", "w")
    wait_for(lambda: worker.partitions, "the restart")
    kafka.grow(app.input, 3)
    kafka.grow(payments, 3)
    wait_for(lambda: worker.partitions == [0, 1, 2], "the rescaling")
    kafka.send(payments, [(id, {"kind": "paid"}) for id in new[:3]])
    wait_for(lambda: len(app.stored("firings")) >= 6, "the timers that were rescaled")
    worker.stop()
    assert sorted(firing["key"]["id"] for firing in app.firings()) == list("bdfxyz")
    assert "firings are those of the replay" in app.command("verify").output
