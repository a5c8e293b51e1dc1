"""The worker's real loop and partitions, with no broker, on a clock that the test moves."""

from itertools import pairwise

import pytest

from tests.support.local_worker import LocalWorker

READINGS = "DECLARE k STRING KEY, g STRING, v DOUBLE STREAM s TOPIC 'in'\n"
HIGH = READINGS + "RULE high ON s WHEN v > 5 EACH DO ALERT 'log'"
THIRD = READINGS + "RULE third ON s WHEN SUM(v : 1h) = 3 EACH DO ALERT 'log'"
SILENT = READINGS + "INDEX keys ON s TTL 1m\nRULE silent ON keys WHEN expired DO ALERT 'log'"


def started(text, partitions=1):
    """Returns a worker that has just made a commit, so that the next is not due for most of a second."""
    worker = LocalWorker(text, partitions)
    worker.run(0.05)
    assert worker.kafka.commits
    return worker


def committed_offset(worker):
    return worker.kafka.group_offsets["in", 0]


def test_the_offsets_are_committed_before_anything_is_read():
    assert started(HIGH, partitions=2).kafka.commits[0][1] == {("in", 0): 0, ("in", 1): 0}


def test_a_firing_commits_at_once_when_caught_up():
    worker = started(HIGH)
    sent_at = worker.clock.seconds
    worker.send("a", v=9)
    worker.run(2)
    [(paged_at, firing)] = worker.pages
    assert (firing.rule, firing.key) == ("high", {"k": "a"})
    assert paged_at - sent_at < 0.05


def test_a_record_that_fires_nothing_waits_for_the_next_second():
    worker = started(HIGH)
    worker.send("a", v=1)
    worker.run(0.5)
    assert committed_offset(worker) == 0
    worker.run(0.7)
    assert committed_offset(worker) == 1


def test_an_idle_worker_stops_committing():
    worker = started(HIGH)
    worker.send("a", v=1)
    quiet_since = worker.run(2)
    worker.run(30)
    assert worker.kafka.commits[-1][0] < quiet_since


def test_a_backlog_commits_once_a_second_though_firings_wait():
    worker = started(HIGH)
    for n in range(3000):
        worker.send("a", v=9 if n % 50 == 0 else 1)
    worker.run(6)
    times = [time for time, offsets in worker.kafka.commits if offsets["in", 0] < 3000]
    assert [later - earlier for earlier, later in pairwise(times)] == pytest.approx([1, 1, 1, 1], abs=0.05)
    assert (committed_offset(worker), len(worker.firings())) == (3000, 60)


@pytest.mark.parametrize("outcome", ["aborts", "passes unanswered"])
def test_a_failed_commit_is_restored_and_repeats_nothing(outcome):
    worker = started(THIRD)
    worker.send("a", v=1)
    worker.send("a", v=1)
    worker.run(2)

    worker.kafka.next_commit = outcome
    worker.send("a", v=1)
    worker.run(0.01)
    assert (worker.vitals.failed_commits, list(worker.pages)) == (1, [])

    worker.run(2)
    assert [firing.rule for _, firing in worker.pages] == ["third"]
    assert (committed_offset(worker), len(worker.firings())) == (3, 1)


def test_a_successor_reads_again_only_what_was_not_committed():
    worker = started(THIRD)
    worker.send("a", v=1)
    worker.run(1.1)
    worker.send("a", v=1)
    worker.run(0.1)
    assert (worker.vitals.summary.records, committed_offset(worker)) == (2, 1)

    worker.restart()
    worker.run(2)
    assert worker.firings() == []
    worker.send("a", v=1)
    worker.run(2)
    assert [firing.rule for firing in worker.firings()] == ["third"]


def test_a_silent_key_pages_after_idle_time():
    worker = started(SILENT)
    sent_at = worker.clock.seconds
    worker.send("a", v=1)
    worker.run(70)
    [(paged_at, firing)] = worker.pages
    assert (firing.rule, firing.key) == ("silent", {"k": "a"})
    assert 60 <= paged_at - sent_at < 61


def test_rows_of_two_partitions_meet_through_the_shuffle():
    text = READINGS + "SELECT v STREAM by_g FROM s PARTITION BY g\n"
    worker = started(text + "RULE both ON by_g WHEN SUM(v : 1h) = 3 EACH DO ALERT 'log'", partitions=2)
    worker.send("a", partition=0, g="x", v=1)
    worker.send("b", partition=1, g="x", v=2)
    worker.run(5)
    assert [(firing.rule, firing.key) for firing in worker.firings()] == [("both", {"g": "x"})]
