"""An app goes on past a gap in its input, with its state, and says so."""

import time

import pytest

from tests.support.doctor import findings
from tests.support.waiting import wait_for
from tocsin.schemas import avro

COUNTING = """
VAR N = 0
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
SELECT v, ?N + 1 AS n STREAM counted FROM s
RULE count ON s WHEN v >= 0 DO SET ?N = ?N + 1
RULE tell ON counted WHEN v > 0 EACH DO ALERT 'hook' MESSAGE '{k} {n}'
"""
OTHER = "DECLARE k STRING KEY, v BIGINT STREAM o TOPIC '$APP.other' RULE r ON o WHEN v DO ALERT 'hook' MESSAGE '{k}'"


def send(app, *values):
    for partition, key in enumerate("ab"):
        app.send(((key, {"v": v}) for v in values), partition=partition)


def told(hook):
    return sorted(notice["message"] for notice in hook.accepted)


def gaps(app):
    entries = [entry for entry in app.stored("journal") if "cause" in entry["choice"]]
    return [(e["choice"]["cause"], e["offsets"][app.input], e["choice"]["offset"]) for e in entries]


def test_aged_out_and_moved_offsets_cost_only_the_records_that_are_gone(app, kafka, hook):
    app.plan(COUNTING, partitions=2)
    send(app, 0, 1)
    app.run_to_end()
    send(app, 0, 0, 0, 1)
    kafka.expire(app.input, {0: 4})
    kafka.move_offset(app.name, app.input, 1, 6)
    assert "retention has deleted 2 offsets" in findings(app)["warning"]["state"]

    log = app.run_to_end().log
    assert told(hook) == ["a 2", "a 4", "b 2", "b 6"]
    assert f"{app.input} partition 0: retention has deleted 2 offsets that were never read" in log
    assert f"moved the offset of the group {app.name} for {app.input} partition 1 to 6" in log
    assert gaps(app) == [("aged_out", 2, 4)]
    assert kafka.lag(app.name, app.input) == 0

    log = app.command("verify", code=1).log
    assert "2 firings are those of the replay" in log
    assert f"can't verify partition 0 after 0 firings: the app read {app.input} partition 0 from offset 0" in log


def test_other_rules_go_on_while_an_input_is_deleted_and_it_is_read_again_once_it_is_back(app, kafka, hook):
    app.plan(COUNTING + OTHER, partitions=2)
    kafka.create(f"{app.name}.other")
    send(app, 0, 0)
    worker = app.start()
    app.await_commit()

    kafka.delete(app.input)
    worker.await_log(f"the input {app.input} was deleted")
    kafka.send(f"{app.name}.other", [("other", {"v": 1})])
    wait_for(lambda: hook.accepted, "the other input's alert")
    wait_for(lambda: worker.get("/readyz")[0] == 200, "readiness")
    app.await_deliveries()

    # The new topic grows past the old offsets, so nothing but its id tells that it is new.
    worker.freeze()
    kafka.create(app.input, 2)
    send(app, 1, 0, 1)
    worker.thaw()
    wait_for(lambda: len(hook.accepted) == 5, "the alerts of the new topic")
    worker.stop()
    assert told(hook) == ["a 3", "a 5", "b 3", "b 5", "other"]
    assert gaps(app) == [("recreated", 2, 0)] * 2
    assert "deleted and re-created (found at 20" in app.command("verify", code=1).log


def test_after_a_gap_only_the_key_that_stays_away_is_silent(app, kafka, hook):
    app.plan(
        """
        DECLARE k STRING KEY, ts TIMESTAMP STREAM s TOPIC '$APP.in' TIME ts
        INDEX seen ON s TTL 5m
        RULE silent ON seen WHEN expired DO ALERT 'hook' MESSAGE '{k}'
        """,
        partitions=1,
    )
    began = round(time.time()) - 86_400

    def report(keys, minutes):
        for minute in minutes:
            at = [(began + 60 * minute + n) * 1000 for n in range(len(keys))]
            app.send((key, {"ts": ts}) for key, ts in zip(keys, at, strict=True))

    report("abc", [0])
    app.run_to_end()
    report("abc", range(1, 60))
    kafka.expire(app.input)
    report("ab", range(60, 63))
    app.run_to_end()
    assert [(notice["message"], notice["status"]) for notice in hook.accepted] == [("c", "firing")]


@pytest.mark.long
def test_a_running_worker_goes_on_past_records_that_age_out_under_it(app, kafka, hook):
    app.plan(COUNTING, partitions=2)
    worker = app.start()
    app.await_commit()
    worker.freeze()
    time.sleep(1)  # A fetch that is under way ends with nothing.
    send(app, 1, 1, 1)
    kafka.expire(app.input)
    send(app, 1)
    worker.thaw()
    wait_for(lambda: len(hook.accepted) == 2, "the alerts after the gap")
    worker.stop()
    assert (told(hook), gaps(app)) == (["a 1", "b 1"], [("aged_out", 0, 3)] * 2)
    assert "all 2 firings" in app.command("verify").output


@pytest.mark.long
def test_a_table_keeps_its_rows_while_its_topic_is_deleted_and_follows_the_new_one(app, kafka, hook):
    app.idle_allowance = "1s"  # Tables' topics are looked at that often.
    table, compacted = f"{app.name}.limits", {"cleanup.policy": "compact"}
    app.plan(
        """
        DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
        DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
        SELECT v, most STREAM judged FROM s LOOKUP limits ON k
        RULE high ON judged WHEN v > most EACH DO ALERT 'hook' MESSAGE '{v} {most}'
        """,
        partitions=1,
    )
    kafka.create(table, 1, compacted)
    kafka.send(table, [("a", {"most": 1})])
    worker = app.start().ready()
    kafka.delete(table)
    worker.await_log(f"the topic {table} was deleted")
    app.send([("a", {"v": 2})])
    wait_for(lambda: hook.accepted, "an alert by the old row")
    app.await_deliveries()

    worker.freeze()
    kafka.create(table, 1, compacted)
    kafka.send(table, [("a", {"most": 5})])
    worker.thaw()
    worker.await_log("running partitions", times=2)
    app.send([("a", {"v": 3}), ("a", {"v": 6})])
    wait_for(lambda: len(hook.accepted) == 2, "an alert by the new row")
    assert told(hook) == ["2 1", "6 5"]


LATE_ERROR = """
from confluent_kafka import KafkaError, Message
from tocsin.kafka.client.stalls import Reader

errors = []

def fetch(*arguments, real=Reader.fetch_runs):
    '''librdkafka may report a missing offset twice, and the second time ahead of records that it has fetched since.'''
    runs = real(*arguments)
    events = [run for run in runs if isinstance(run, Message)]
    if errors and len(events) < len(runs):
        return [errors.pop(), *runs]
    errors.extend(event for event in events if event.error().code() == KafkaError._AUTO_OFFSET_RESET)
    return runs

Reader.fetch_runs = fetch
"""


def test_a_late_report_of_a_gap_that_was_crossed_has_no_record_judged_twice(app, kafka, hook):
    app.plan(COUNTING, partitions=1)
    app.add_plugin("late_error", LATE_ERROR)
    app.run_to_end()
    app.send(("a", {"v": v}) for v in (1, 1, 1, 0, 1))
    kafka.expire(app.input, {0: 2})
    worker = app.start()
    worker.await_log("again from offset 2")
    app.await_commit()
    app.send([("b", {"v": 1})])
    wait_for(lambda: "b 1" in told(hook), "the next record's alert")
    assert 0 < time.time() - worker.metric("gap_timestamp_seconds") < 600
    worker.stop()
    assert told(hook) == ["a 1", "a 3", "b 1"]


@pytest.mark.long
def test_a_partition_that_has_lost_records_which_were_read_goes_on_from_its_end(app, kafka, hook):
    """An unclean election does that. Here the checkpoint is made to say that more was read than there is."""
    app.plan(COUNTING, partitions=1)
    app.send([("a", {"v": 1})])
    app.run_to_end()
    *_, last = (message for message in kafka.read(f"{app.name}.state") if message.key() == b'["checkpoint"]')
    checkpoint = avro.decode("checkpoint", last.value())
    checkpoint["inputs"][0]["offset"] = 9
    kafka.send(f"{app.name}.state", [(last.key(), avro.encode("checkpoint", **checkpoint))])
    kafka.move_offset(app.name, app.input, 0, 9)
    worker = app.start()
    worker.await_log("records that were already read are gone")
    app.send([("a", {"v": 1})])
    wait_for(lambda: len(hook.accepted) == 2, "the next record's alert")
    worker.stop()
    assert (told(hook), gaps(app)) == (["a 1", "a 2"], [("truncated", 9, 1)])
