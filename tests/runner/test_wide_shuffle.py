"""A shuffle of more partitions than a checkpoint holds counts for, on live workers."""

import time

import pytest

from tests.support.waiting import wait_for

PARTITIONS = 40


@pytest.mark.long
def test_a_quiet_worker_answers_a_busy_one_and_the_run_is_replayed_exactly(app, hook):
    app.plan(
        """DECLARE k STRING KEY, ts TIMESTAMP, site STRING STREAM s TOPIC '$APP.in' TIME ts
        SELECT k, COUNT(* : 1h) AS n STREAM sites FROM s PARTITION BY site
        RULE tenth ON sites WHEN n IN (10, 20, 30, 40, 50, 60, 70, 80, 90, 100) EACH DO ALERT 'hook'""",
        partitions=PARTITIONS,
    )
    workers, sent = [app.start(), app.start()], 0
    app.await_shares(workers)

    def send(partitions):
        nonlocal sent
        for number in partitions:
            app.send([(f"k{number}", {"ts": round(time.time() * 1000), "site": "x"})], partition=number)
        sent += len(partitions)
        wait_for(lambda: len({notice["id"] for notice in hook.accepted}) == sent // 10, "the alerts")

    send(range(PARTITIONS))
    send([0] * 10)
    workers[0].kill()
    send(range(PARTITIONS))
    workers[1].stop()
    assert sorted(firing["record"]["n"] for firing in app.firings()) == list(range(10, 91, 10))
    assert "firings are those of the replay" in app.command("verify").output
