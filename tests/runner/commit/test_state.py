"""What goes into the state topic, and what comes back."""

import random

import pytest

from tests.support.counting import Counting
from tests.support.waiting import wait_for
from tocsin.engine.state.blocks import Block
from tocsin.engine.state.records import BLOCK_RECORD

SUMS = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE two ON s WHEN SUM(v : 2) = 3 DO ALERT 'hook'
"""


def size(messages):
    return sum(len(message.key()) + len(message.value() or b"") for message in messages)


def test_s3_markers_and_aborted_records_are_passed_over(app, kafka, hook):
    counting = Counting(app, hook, partitions=2)
    state = f"{app.name}.state"
    for _ in range(2):
        counting.send()
        kafka.begin(app.input, [(f"key{n}", {"seq": 0}) for n in range(10)]).abort_transaction()
    kafka.begin(app.input, [("key0", None)]).commit_transaction()
    app.run_to_end()  # The state now ends in a commit marker.
    counting.send()
    app.run_to_end()

    for partition in range(2):
        erasures = [(message.key(), None) for message in kafka.read(state) if message.partition() == partition]
        kafka.begin(state, erasures, partition=partition).abort_transaction()
    counting.send()
    kafka.begin(app.input, [(f"key{n}", {"seq": 0}) for n in range(10)]).abort_transaction()
    app.run_to_end()
    counting.assert_exact()
    assert kafka.lag(app.name, app.input) == 0


def test_s3_compaction_gaps_in_the_state_and_the_input(app, kafka, hook):
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    state = f"{app.name}.state"
    for topic in (state, app.input):
        kafka.create(topic, 1, eager)
    app.plan(SUMS)
    worker = app.start()
    app.send([("a", {"v": 1}), ("filler", {"v": 0})])
    app.await_commit()

    def cleaned(topic, offset):
        app.send([("filler", {"v": 0})])  # Only a later write closes a segment.
        return offset not in [message.offset() for message in kafka.read(topic)]

    superseded = next(message.offset() for message in kafka.read(state) if b"filler" in (message.value() or b""))
    wait_for(lambda: cleaned(state, superseded), "the cleaner")
    worker.stop()
    unread = kafka.ends(app.input)[0]
    wait_for(lambda: cleaned(app.input, unread), "the cleaner")

    app.send([("a", {"v": 2})])
    app.run_to_end()
    assert [(notice["key"], notice["index"]) for notice in hook.accepted] == [({"k": "a"}, 1)]
    assert kafka.lag(app.name, app.input) == 0


def test_s4_the_users_offset_settings_lose_nothing(app, kafka, hook):
    app.settings["kafka"] = {
        "auto.offset.reset": "latest",
        "enable.auto.commit": True,
        "isolation.level": "read_uncommitted",
    }
    counting = Counting(app, hook, partitions=2)
    counting.send()
    app.run_to_end()
    kafka.forget_group(app.name)
    kafka.begin(app.input, [("key0", {"seq": 0})]).abort_transaction()
    counting.send()
    app.run_to_end()
    counting.assert_exact()


@pytest.mark.long
def test_s4_a_state_topic_that_is_not_compacted_is_refused_if_it_is_anothers_or_has_lost_records(app, kafka):
    app.plan(SUMS, partitions=1)
    kafka.create(state := f"{app.name}.state", 1, {"cleanup.policy": "delete"})
    kafka.send(state, [("another program's", b"record")])
    log = app.run_to_end(code=1).log
    assert f"{state} has cleanup.policy=delete" in log
    assert "Set cleanup.policy=compact" in log

    kafka.delete(state)
    app.run_to_end()
    kafka.configure(state, {"cleanup.policy": "compact,delete"})
    kafka.expire(state, {0: 1})
    error = app.run_to_end(code=1).log.splitlines()[-1]
    assert "records are lost already" in error
    assert "tocsin reset all" in error


@pytest.mark.long
def test_s5_a_commit_writes_the_changed_keys_and_a_long_restore_stays_in_the_group(app, kafka, hook):
    app.plan(SUMS, partitions=1)
    state = f"{app.name}.state"
    app.send((f"key{n}", {"v": 1}) for n in range(100_000))
    app.run_to_end()

    # An open transaction makes the restore last as long as we like, on any machine.
    app.settings["kafka"] = {"session.timeout.ms": 6000, "max.poll.interval.ms": 6000}
    blocker = kafka.begin(state, [(b"x", b"x")])
    worker = app.start()
    worker.await_log("restoring partitions")
    members = kafka.members(app.name)
    worker.await_log("state records read", times=5)  # Two seconds apart.
    blocker.abort_transaction()
    worker.await_log("with 100,000 keys")
    assert kafka.members(app.name) == members

    before = kafka.ends(state)
    changed = {f"key{n}" for n in range(0, 100_000, 10_000)}
    app.send((key, {"v": 2}) for key in changed)
    wait_for(lambda: {notice["key"]["k"] for notice in hook.accepted} == changed, "the alerts")
    worker.stop()
    blocks = [m.value() for m in kafka.read(state, since=before) if m.key().startswith(BLOCK_RECORD)]
    assert {key for block in blocks for key in Block.decode(block).keys} == changed


@pytest.mark.long
def test_s6_a_history_larger_than_a_message(app, kafka):
    app.plan(
        """DECLARE k STRING KEY, n BIGINT, text STRING STREAM s TOPIC '$APP.in'
        RULE last ON s WHEN n = 5010 DO DUMP -5010 TO 1""",
        partitions=1,
    )
    state, noise = f"{app.name}.state", random.Random(6)
    records = [{"k": "a", "n": n, "text": noise.randbytes(500).hex()} for n in range(5011)]
    app.send(("a", record) for record in records[:5000])
    app.run_to_end()
    assert size(kafka.read(state)) > 5_000_000

    before = kafka.ends(state)
    app.send(("a", record) for record in records[5000:5010])
    app.run_to_end()
    assert size(kafka.read(state, since=before)) < 100_000

    app.send([("a", records[5010])])
    app.run_to_end()
    shown = app.command("dump", "show", f"dumps/{app.name}/a/s_last_dump.avro", "--json").objects
    assert shown == [record | {"_partition": shown[0]["_partition"], "_offset": n} for n, record in enumerate(records)]


@pytest.mark.long
def test_s6_one_value_larger_than_a_message_grows_and_shrinks(app):
    app.plan(
        """VAR KEPT = ''
        DECLARE k STRING KEY, text STRING STREAM s TOPIC '$APP.in'
        SELECT ?KEPT = text AS same STREAM compared FROM s INTO TOPIC '$APP.out'
        RULE keep ON s WHEN TRUE DO SET ?KEPT = text""",
        partitions=1,
    )
    large, smaller = "ab" * 1_700_000, "cd" * 600_000
    for texts in ([large], [large, smaller], [smaller, "tiny"], ["tiny"]):
        app.send(("a", {"text": text}) for text in texts)
        app.run_to_end()
    assert [record["same"] for _, record in app.outputs()] == [False, True, False, True, False, True]


@pytest.mark.long
def test_t7_forgotten_keys_get_tombstones(app, kafka):
    app.plan(
        """DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC '$APP.in' TIME ts FORGET AFTER 1m
        RULE two ON s WHEN SUM(v : 2) = 3 DO ALERT 'hook'""",
        partitions=1,
    )

    def live_keys():
        latest = {message.key(): message.value() for message in kafka.read(f"{app.name}.state")}
        return sum(Block.decode(value).length for name, value in latest.items() if value and BLOCK_RECORD in name)

    app.send((f"key{n}", {"ts": "2024-01-01T00:00:00Z", "v": 1}) for n in range(200_000))
    app.run_to_end()
    assert live_keys() >= 200_000

    app.send([("key0", {"ts": "2024-01-01T00:01:01Z", "v": 2})])
    app.run_to_end()
    assert live_keys() == 1
    assert app.stored("firings") == []
    assert "with 1 key" in app.run_to_end().log
