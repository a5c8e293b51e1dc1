"""The wall clock moves an idle partition, and the journal knows of it."""

import time
from datetime import datetime

import fastavro

from tests.support.waiting import wait_for

PLAN = """
DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC '$APP.in' TIME ts FORGET AFTER 1s
RULE high ON s WHEN v > 0 DO ALERT 'hook', DUMP 0 TO 5
"""
THEN = "2014-01-01T00:00:00Z"
THEN_MICROSECONDS = int(datetime.fromisoformat(THEN).timestamp()) * 10**6


def ticks(app):
    return [entry for entry in app.stored("journal") if "clock" in entry["choice"]]


def statuses(hook, key):
    return [notice["status"] for notice in hook.accepted if notice["key"] == {"k": key}]


def test_an_idle_partition_forgets_a_key_with_no_further_record(app, hook):
    app.plan(PLAN, partitions=1)
    app.idle_allowance = "1s"
    began = time.time()
    app.send([("a", {"ts": THEN, "v": 1})])
    app.start()
    wait_for(lambda: statuses(hook, "a") == ["firing", "resolved"], "the key to be forgotten")
    assert "forgotten" in hook.accepted[1]["reason"]
    assert len(wait_for(app.dumps, "the dump")) == 1

    tick = ticks(app)[-1]
    assert tick["offsets"] == {app.input: 1}
    # It goes on from the data's time, and doesn't jump to the wall.
    assert 1 < (tick["choice"]["clock"] - THEN_MICROSECONDS) / 10**6 < time.time() - began


def test_a_silent_key_gets_an_incomplete_dump_and_later_the_whole(app):
    app.plan(
        """DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC '$APP.in' TIME ts
        RULE high ON s WHEN v > 0 DO DUMP 0 TO 2""",
        partitions=1,
    )

    def dump():
        with (app.folder / "dumps" / app.name / "a" / "s_high_dump.avro").open("rb") as file:
            reader = fastavro.reader(file)
            return reader.metadata["tocsin.complete"], [record["v"] for record in reader]

    # Another key brings the watermark to within a second of the ten minutes.
    app.send([("a", {"ts": THEN, "v": 1}), ("b", {"ts": "2014-01-01T00:09:59Z", "v": 0})])
    app.start()
    wait_for(app.dumps, "the dump")
    assert dump() == ("false", [1])
    app.send([("a", {"ts": "2014-01-01T00:11:00Z", "v": 0})])
    wait_for(lambda: dump() == ("true", [1, 0]), "the complete dump")


def test_until_end_makes_no_tick(app, hook):
    app.plan(PLAN, partitions=1)
    app.send([("a", {"ts": THEN, "v": 1})])
    hook.answers = [(503, {"Retry-After": "3"})]  # Keeps the worker idle past the key's deadline.
    app.run_to_end()
    assert [firing["status"] for firing in app.stored("firings")] == ["firing"]
    assert ticks(app) == []
    assert app.dumps() == {}


def test_no_tick_behind_an_open_transaction_upstream(app, kafka, hook):
    app.plan(PLAN, partitions=2)
    app.idle_allowance = "1s"
    app.send([("held", {"ts": THEN, "v": 1})], partition=0)
    upstream = kafka.begin(app.input, [("held", {"ts": THEN, "v": 1})], partition=0)
    app.start()
    wait_for(lambda: statuses(hook, "held"), "the alert")
    # This key is read later, so by the time it is forgotten the other would have been.
    app.send([("free", {"ts": THEN, "v": 1})], partition=1)
    wait_for(lambda: "resolved" in statuses(hook, "free"), "the other partition to tick")
    assert [f["status"] for f in app.stored("firings") if "held" in f["key"]] == ["firing"]

    upstream.abort_transaction()
    wait_for(lambda: statuses(hook, "held") == ["firing", "resolved"], "the partition to tick")


def test_a_timestamp_from_the_future_is_replaced_by_the_wall_and_journalled(app):
    app.plan("DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' RULE r ON s WHEN TRUE EACH DO ALERT 'log'", 1)
    began = int(time.time())
    for key, seconds in [("past", -60), ("fast", 50 * 60)]:
        app.send([(key, {"v": 1})], timestamp=(began + seconds) * 1000)
    app.run_to_end()

    [choice] = [entry["choice"] for entry in app.stored("journal") if "wall" in entry["choice"]]
    assert (choice["topic"], choice["records"]) == (app.input, [1])
    assert began <= choice["wall"] / 10**6 <= time.time()
    assert [firing["time"] for firing in app.stored("firings")] == [(began - 60) * 10**6, choice["wall"]]
