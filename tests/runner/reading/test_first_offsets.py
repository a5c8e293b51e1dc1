"""--from: where an app begins."""

import time
from datetime import UTC, datetime

import pytest

from tests.support.waiting import wait_for

PLAN = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE r ON s WHEN TRUE EACH DO ALERT 'hook'
"""


def records(values):
    return [(f"key{v}", {"v": v}) for v in values]


def alerted(hook):
    return sorted(notice["record"]["v"] for notice in hook.accepted)


@pytest.mark.long
def test_the_default_is_the_end_and_counts_only_on_the_first_start(app, hook):
    app.plan(PLAN, partitions=3)
    app.send(records(range(25)))
    worker = app.spawn("run", "plan.rql")
    worker.await_log("skipping 25 records")
    worker.ready().stop()

    app.send(records(range(25, 35)))
    assert "skipping" not in app.run_to_end("--from", "end").log
    app.run_to_end("--from", "start")
    assert alerted(hook) == list(range(25, 35))


def test_the_first_offsets_hold_though_no_partition_was_ever_committed(app, kafka, hook):
    app.plan(PLAN, partitions=2)
    app.send(records(range(10)))
    state = f"{app.name}.state"
    kafka.create(state, 2, {"cleanup.policy": "compact"})
    blocker = kafka.begin(state, [(b"x", b"x")], partition=0)
    worker = app.spawn("run", "plan.rql")
    worker.await_log("restoring partitions")
    worker.stop()
    blocker.abort_transaction()
    assert kafka.lag(app.name, app.input) is None

    app.send(records(range(10, 20)))
    app.run_to_end("--from", "end")
    assert alerted(hook) == list(range(10, 20))


def test_from_a_time(app, hook):
    app.plan(PLAN, partitions=2)
    moment = int(time.time()) - 600
    for v, (partition, offset) in enumerate([(0, -1), (0, 0), (0, 1), (1, -2), (1, -1)]):
        app.send(records([v]), partition=partition, timestamp=moment * 1000 + offset)
    log = app.run_to_end("--from", datetime.fromtimestamp(moment, UTC).isoformat()).log
    assert alerted(hook) == [1, 2]
    assert "skipping 3 records" in log


def test_a_topic_added_later_starts_as_the_flag_says(app, kafka, hook):
    app.plan(PLAN, partitions=3)
    app.send(records([0]))
    app.run_to_end()

    more = f"{app.name}.more"
    kafka.create(more, 2)
    kafka.send(more, records(range(100, 107)))
    app.send(records([1]))
    app.plan(PLAN + PLAN.replace(" s ", " more ").replace(".in", ".more"))
    worker = app.spawn("run", "plan.rql")
    worker.await_log(f"{more}: skipping 7 records")
    kafka.send(more, records(range(107, 112)))
    wait_for(lambda: len(hook.accepted) >= 7, "the alerts")
    worker.stop()
    assert alerted(hook) == [0, 1, *range(107, 112)]


@pytest.mark.long
def test_a_wider_topic_that_is_added_later_is_read_from_where_the_edit_says(app, kafka, hook):
    app.plan(PLAN, partitions=1)
    app.run_to_end()
    kafka.create(more := f"{app.name}.more", 2)
    for partition in (0, 1):
        kafka.send(more, records([partition]), partition=partition)
    app.plan(PLAN + PLAN.replace(" s ", " more ").replace(".in", ".more"))
    assert "gone from 1 to 2 partitions" in app.run_to_end("--from", "end").log
    for partition in (0, 1):
        kafka.send(more, records([2 + partition]), partition=partition)
    app.run_to_end()
    assert alerted(hook) == [2, 3]
