"""The correlator in the worker's real loop, with no broker, on a clock that the test moves."""

import pytest

from tests.support.local_worker import LocalWorker
from tocsin.delivery.outbox.cursor import UNQUEUED
from tocsin.kafka.changelog.state import CHECKPOINT_KEY
from tocsin.kafka.records.messages import decode_firing
from tocsin.runner.correlation.contribution import QuietStretch
from tocsin.runner.watchdog.observer import Observer
from tocsin.schemas import avro

HOSTS = "DECLARE k STRING KEY, site STRING, v DOUBLE STREAM s TOPIC 'in'\n"
GATEWAY = HOSTS + "RULE gateway ON s WHEN v = 2 DO ALERT 'log'\n"
PLAIN = GATEWAY + "RULE down ON s WHEN v = 1 DO ALERT 'log'"
GROUPED = PLAIN + " GROUP BY site WAIT 2s"
INHIBITED = PLAIN + " UNLESS gateway ON site WAIT 2s"


def started(text):
    worker = LocalWorker(text, partitions=2)
    worker.run(0.3)
    return worker


def queued(worker):
    """Returns the status and the key of each committed alert of `down` that its sink is to get."""
    firings = map(decode_firing, worker.kafka.values("app.firings"))
    sent = [firing for firing, _, effects in firings if any(effect.sequence != UNQUEUED for effect in effects)]
    return [(firing.status, *firing.key.values()) for firing in sent if firing.rule == "down"]


def progress(worker):
    checkpoints = [message for message in worker.kafka.logs["app.state", 0] if message.key() == CHECKPOINT_KEY]
    return avro.decode("checkpoint", checkpoints[-1].value())["correlator"]


def test_hosts_of_two_partitions_are_one_group_through_a_restart():
    worker = started(GROUPED)
    worker.send("a", 0, site="x", v=1)
    worker.send("b", 1, site="x", v=1)
    worker.run(1.5)
    assert (queued(worker), progress(worker)["alerts"]) == ([], {"log": 2})
    worker.restart()
    worker.run(2)
    assert queued(worker) == [("firing", "x")]
    worker.send("a", 0, site="x", v=0)
    worker.run(2)
    assert queued(worker) == [("firing", "x")]
    worker.send("b", 1, site="x", v=0)
    worker.run(1)
    assert queued(worker) == [("firing", "x"), ("resolved", "x")]


@pytest.mark.parametrize("outcome", ["aborts", "passes unanswered"])
def test_a_failed_commit_neither_loses_nor_repeats_a_group(outcome):
    worker = started(GROUPED)
    worker.send("a", 1, site="x", v=1)
    worker.run(1.7)
    worker.kafka.next_commit = outcome
    worker.run(4)
    assert (worker.vitals.failed_commits, queued(worker)) == (1, [("firing", "x")])


def test_an_app_that_needs_no_correlator_runs_none():
    worker = started(PLAIN)
    worker.send("a", 1, site="x", v=1)
    worker.run(2)
    assert (queued(worker), progress(worker)) == ([("firing", "a")], None)


def test_an_edit_brings_the_inhibitors_that_are_open_already():
    worker = started(PLAIN)
    worker.send("router", 1, site="x", v=2)
    worker.run(2)
    worker.restart(INHIBITED)
    worker.send("a", 0, site="x", v=1)
    worker.send("b", 0, site="y", v=1)
    worker.run(6)
    assert queued(worker) == [("firing", "b")]
    worker.send("router", 1, site="x", v=0)
    worker.run(4)
    assert queued(worker) == [("firing", "b"), ("firing", "a")]


@pytest.mark.parametrize(("text", "key"), [(GROUPED, "x"), (INHIBITED, "a")])
def test_after_an_edit_it_runs_until_the_last_alert_has_ended_and_can_start_again(text, key):
    worker = started(text)
    worker.send("a", 1, site="x", v=1)
    worker.run(5)
    worker.restart(PLAIN)
    worker.run(6)
    assert progress(worker)["running"]
    worker.send("a", 1, site="x", v=0)
    worker.run(6)
    assert (queued(worker), progress(worker)["running"]) == ([("firing", key), ("resolved", key)], False)

    worker.restart(text)
    worker.send("a", 1, site="x", v=1)
    worker.run(5)
    assert queued(worker) == [("firing", key), ("resolved", key), ("firing", key)]


def test_it_waits_for_an_inhibitor_behind_an_open_transaction():
    worker = started(INHIBITED)
    worker.kafka.open_transactions.add(("app.firings", 1))
    worker.send("a", 0, site="x", v=1)
    worker.send("router", 1, site="x", v=2)
    worker.run(8)
    worker.kafka.open_transactions.clear()
    worker.run(8)
    assert queued(worker) == []


def test_an_end_that_is_fetched_before_an_earlier_start_does_not_end_the_group():
    worker = started(GROUPED)
    worker.send("a", 0, site="x", v=1)
    worker.run(3)
    worker.kafka.open_transactions.add(("app.firings", 1))
    worker.send("b", 1, site="x", v=1)
    worker.run(1)
    worker.send("a", 0, site="x", v=0)
    worker.run(1)
    worker.kafka.open_transactions.clear()
    worker.run(4)
    assert queued(worker) == [("firing", "x")]


def test_a_transaction_that_stays_open_delays_a_page_once_and_for_ten_seconds():
    worker = started(GROUPED)
    worker.kafka.open_transactions.add(("app.firings", 1))
    worker.send("a", 0, site="x", v=1)
    worker.send("b", 1, site="x", v=1)
    worker.run(11.5)
    assert queued(worker) == [("firing", "x")]
    worker.send("c", 0, site="y", v=1)
    worker.run(3)
    assert queued(worker) == [("firing", "x"), ("firing", "y")]


def test_the_metrics_and_the_watchdog_see_its_backlog():
    worker = started(GROUPED)
    worker.kafka.open_transactions.add(("app.firings", 1))
    for host, partition in [("a", 0), ("b", 1), ("c", 1)]:
        worker.send(host, partition, site="x", v=1)
    worker.run(2)
    samples = {(sample.metric, *sample.labels): sample.value for sample in worker.vitals.report(True).samples}
    assert (samples["tocsin_lag_records", "app.firings", "1"], samples["tocsin_correlated_alerts", "log"]) == (2, 1)
    seen = Observer(worker.kafka, worker.app.topics).observe()
    assert (seen.offsets["app.firings", 1], seen.ends["app.firings", 1]) == (0, 2)


def test_it_waits_for_an_inhibitor_in_the_backlog_of_the_input():
    worker = started(INHIBITED)
    worker.send("a", 0, site="x", v=1)
    for _ in range(3000):  # This takes the worker over twice the WAIT.
        worker.send("other", 1, site="x", v=0)
    worker.send("router", 1, site="x", v=2)
    worker.run(12)
    assert queued(worker) == []


@pytest.mark.parametrize(("offset", "goes_on_at"), [(5, 5), (10, 20), (15, 20), (25, 25)])
def test_a_quiet_stretch_is_skipped_only_once_all_before_it_is_read(offset, goes_on_at):
    assert QuietStretch(10, 20).skip(offset) == goes_on_at
