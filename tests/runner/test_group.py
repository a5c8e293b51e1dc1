"""Workers that come and go in good order."""

import pytest

from tests.support.counting import Counting
from tests.support.waiting import wait_for


def test_o3_spare_workers_stand_by_and_take_over(app, hook):
    app.settings["kafka"] = {"session.timeout.ms": 3000, "transaction.timeout.ms": 4000}
    counting = Counting(app, hook, partitions=1)
    workers = [app.start() for _ in range(3)]
    for end in ("kill", "stop", "stop"):
        app.await_shares(workers)
        owner = wait_for(lambda: next((worker for worker in workers if worker.partitions), None), "an owner")
        counting.send()
        app.await_commit()
        wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
        getattr(owner, end)()
        workers.remove(owner)
    counting.assert_exact()


def test_until_end_on_two_workers_ends_each_only_when_all_is_delivered(app, hook):
    counting = Counting(app, hook, partitions=4)
    counting.send(500)
    hook.status = 503  # Keeps the first from finishing alone.
    workers = [app.start("--until-end"), app.start("--until-end")]
    app.await_shares(workers)
    app.await_commit()
    assert all(worker.running for worker in workers)

    hook.status = 200
    wait_for(lambda: not all(worker.running for worker in workers), "a worker to end")
    assert counting.delivered == counting.alerts
    assert [worker.wait() for worker in workers] == [0, 0]
    counting.assert_exact()


def test_sigterm_hands_over_without_a_repeat(app, kafka, hook):
    counting = Counting(app, hook, partitions=2)
    worker = app.start()
    counting.send(200)
    wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
    worker.stop()
    assert kafka.members(app.name) == set()

    counting.send(200)
    app.run_to_end()
    counting.assert_exact()
    assert len(hook.requests) == 80


@pytest.mark.long
def test_sigterm_with_an_open_dump_and_a_dead_sink_leaves_both_to_the_successor(app, kafka, hook):
    app.plan(
        """DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
        RULE high ON s WHEN v >= 2 DO ALERT 'hook', DUMP -2 TO 3""",
        partitions=1,
    )
    hook.status = 503
    worker = app.start()
    app.send(("a", {"v": v}) for v in range(3))
    wait_for(lambda: hook.requests, "an attempt")
    worker.stop()

    blocker = kafka.begin(f"{app.name}.state", [(b"x", b"x")])
    restoring = app.start()
    restoring.await_log("restoring partitions")
    restoring.stop()
    blocker.abort_transaction()
    assert app.dumps() == {}

    hook.status = 200
    app.send(("a", {"v": v}) for v in range(3, 6))
    app.run_to_end()
    [notice] = hook.accepted
    shown = app.command("dump", "show", notice["dump"], "--json").objects
    assert [(record["k"], record["v"], record["_offset"]) for record in shown] == [("a", v, v) for v in range(5)]


def test_sigterm_before_the_end_is_not_a_success(app, hook):
    counting = Counting(app, hook, partitions=1)
    counting.send()
    hook.status = 503
    worker = app.start("--until-end")
    wait_for(lambda: hook.requests, "an attempt")
    worker.stop(code=1)
    assert "stopped before the end" in worker.log
