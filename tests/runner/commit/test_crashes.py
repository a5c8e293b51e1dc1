"""Exactly once, whatever dies."""

import signal

import pytest

from tests.support.broker import MavenBroker
from tests.support.counting import Counting
from tests.support.topics import Kafka
from tests.support.waiting import wait_for
from tests.support.workers import App


@pytest.mark.parametrize("point", ["before", "records-sent", "offsets-sent", "after"])
def test_s1_a_kill_at_any_point_of_a_commit_changes_nothing(app, kafka, hook, point):
    counting = Counting(app, hook, partitions=2)
    worker = app.start("--instance", "a")
    counting.send(300)
    app.await_commit()
    wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
    delivered = counting.delivered

    worker.set_trap(point)
    counting.send(400)
    assert worker.wait() == -signal.SIGKILL
    written = kafka.read(f"{app.name}.firings", isolation="read_uncommitted")
    assert (len(written) > 60) == (point != "before")
    assert counting.delivered == delivered or point == "after"

    counting.send(300)
    app.run_to_end("--instance", "a")
    counting.assert_exact()


def test_s1_a_stranger_takes_over_from_a_worker_that_died_with_its_offsets_pending(app, hook):
    app.settings["kafka"] = {"session.timeout.ms": 2000, "transaction.timeout.ms": 6000}
    counting = Counting(app, hook, partitions=2)
    worker = app.start().set_trap("offsets-sent")
    counting.send(200)
    assert worker.wait() == -signal.SIGKILL
    assert hook.requests == []

    app.run_to_end()
    counting.assert_exact()


@pytest.mark.slow
def test_s2_a_zombie_changes_nothing(app, hook):
    # No time-out may come to the rescue: only the group's generation can stop this zombie.
    app.settings["kafka"] = {"session.timeout.ms": 4000, "transaction.timeout.ms": 120_000}
    counting = Counting(app, hook, partitions=8, keys=40)
    workers = []
    for _ in range(4):
        counting.send()
        workers.append(app.start().ready())
    app.await_shares(workers)
    app.await_commit()
    zombie, *others = workers

    zombie.set_trap("before", signal.SIGSTOP)
    counting.send()
    zombie.await_freeze()
    counting.send()
    app.await_shares(others)
    app.await_commit()
    wait_for(lambda: counting.delivered == counting.alerts, "the alerts")

    zombie.thaw()
    app.await_shares(workers)
    counting.assert_exact()

    counting.send()
    app.await_commit()
    wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
    counting.assert_exact()
    assert "a commit failed" in zombie.log or "what was not committed is dropped" in zombie.log
    for worker in workers:
        worker.stop()


@pytest.mark.parametrize("point", [pytest.param("records-sent", marks=pytest.mark.long), "offsets-sent"])
@pytest.mark.slow
def test_s2_a_zombie_whose_transaction_timed_out_goes_back_to_work(app, hook, point):
    app.settings["kafka"] = {"session.timeout.ms": 2000, "transaction.timeout.ms": 4000}
    counting = Counting(app, hook, partitions=2)
    zombie = app.start().set_trap(point, signal.SIGSTOP)
    counting.send()
    zombie.await_freeze()
    counting.send()
    app.run_to_end()

    zombie.thaw()
    counting.send()
    app.await_commit()
    zombie.stop()
    app.run_to_end()
    counting.assert_exact()


def test_s2_a_worker_whose_producer_was_fenced_goes_back_to_work(app, kafka, hook):
    counting = Counting(app, hook, partitions=2)
    worker = app.start("--instance", "a").ready()
    app.await_commit()
    kafka.begin(app.input, [], transactional_id=f"{app.name}.a").abort_transaction()
    counting.send()
    worker.await_log("a commit failed")
    wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
    worker.stop()
    counting.assert_exact()


@pytest.mark.long
def test_s2_a_zombie_whose_name_was_taken_stops(app, hook):
    counting = Counting(app, hook, partitions=2)
    zombie = app.start("--instance", "a").set_trap("before", signal.SIGSTOP)
    counting.send()
    zombie.await_freeze()
    successor = app.start("--instance", "a")
    counting.send()
    app.await_commit()

    zombie.thaw()
    assert zombie.wait() == 1
    assert "instance" in zombie.log.splitlines()[-1]
    counting.send()
    app.await_commit()
    wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
    successor.stop()
    counting.assert_exact()


@pytest.mark.long
def test_clients_that_stand_still_are_replaced(app, hook):
    counting = Counting(app, hook, partitions=2)
    worker = app.start()
    counting.send()
    wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
    (app.folder / "deaf").touch()
    wait_for(lambda: len(list(app.folder.glob("deaf-*"))) == 2, "the readers of the input and the outbox to go deaf")
    worker.set_trap("records-sent", 0)
    counting.send()
    wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
    worker.stop()
    assert f"nothing comes from {app.input}" in worker.log
    assert "for the group's coordinator" in worker.log
    counting.assert_exact()


@pytest.mark.long
def test_a_broker_that_crashes_in_the_middle_of_a_commit_changes_nothing(hook, tmp_path):
    with MavenBroker() as broker, App(Kafka(broker.address), tmp_path) as app:
        app.sink("hook", type="webhook", url=hook.url)
        # Kafka 4.4 loses the markers of a transaction that is aborted while its only broker is registering
        # again, and that one stays open for good. So neither the time-out nor its worker may abort it then.
        app.settings["kafka"] = {"transaction.timeout.ms": 200_000}
        counting = Counting(app, hook, partitions=4)
        workers = [app.start(), app.start()]
        counting.send()
        app.await_shares(workers)
        app.await_commit()

        workers[0].set_trap("offsets-sent", signal.SIGSTOP)
        counting.send()
        workers[0].await_freeze()
        broker.kill()
        workers[0].thaw()
        workers[0].await_log("waiting for Kafka")
        workers[0].freeze()
        broker.start()
        app.kafka.reconnect()
        for topic in ("state", "firings", "journal"):
            app.kafka.ends(f"{app.name}.{topic}")
        workers[0].thaw()

        counting.send()
        app.await_commit()
        wait_for(lambda: counting.delivered == counting.alerts, "the alerts")
        counting.assert_exact()
        for worker in workers:
            worker.stop()
