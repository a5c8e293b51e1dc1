"""Rescalings with little to go by, with plans that don't fit the new counts, and with state that is being warmed."""

import json
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from confluent_kafka import Producer

from tests.support.counting import by_key
from tests.support.waiting import wait_for
from tocsin.kafka.changelog.position import AppPosition
from tocsin.operations.status import status_of
from tocsin.rules import Rules

COUNTER = """
VAR N = 0
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
SELECT v, ?N AS before STREAM counted FROM s INTO TOPIC '$APP.out'
RULE count ON s WHEN v >= 0 DO SET ?N = ?N + 1
"""
KEYS = [f"key{n}" for n in range(24)]
MOVED = "keys have moved"


def crc32(key, count):
    return zlib.crc32(key.encode()) % count


def send(app, count, value, keys=KEYS, place=crc32, topic=None):
    for key in keys:
        app.kafka.send(topic or app.input, [(key, value)], partition=place(key, count))


def counts(app):
    """For each key, what its variable held before each of its records."""
    return by_key(sorted((key, (record["v"], record["before"])) for key, record in app.outputs()))


def assert_counted(app, rounds, keys=KEYS):
    wait_for(lambda: len(app.outputs()) >= rounds * len(keys), "the outputs")
    assert counts(app) == {key: [(n, n) for n in range(rounds)] for key in keys}


def is_rescaled(app):
    position = AppPosition(*app.opened())
    return not (position.rescaling or position.deployments.rerouting)


def test_keys_of_an_unknown_partitioner_move_once_each_has_been_seen(app, kafka):
    def by_number(key, count):
        return int(key[3:]) % count

    app.settings["app"] = {"settle": "1s"}
    app.plan(COUNTER, partitions=2)
    worker = app.start()
    send(app, 2, {"v": 0}, place=by_number)
    app.await_commit()
    kafka.grow(app.input, 3)
    send(app, 3, {"v": 1}, place=by_number)
    worker.await_log("They are not where murmur2 or crc32 or fnv1a puts them")
    assert_counted(app, 2)
    assert "has grown from 2 to 3 partitions" in status_of(*app.opened()).troubles[0]
    send(app, 3, {"v": 2}, place=by_number)
    worker.await_log(MOVED)
    send(app, 3, {"v": 3}, place=by_number)
    assert_counted(app, 4)


@pytest.mark.long
def test_a_producer_that_uses_the_old_count_after_the_move_splits_no_state(app, kafka):
    app.settings["app"] = {"settle": "1s"}
    app.plan(COUNTER, partitions=2)
    worker = app.start()
    send(app, 2, {"v": 0})
    app.await_commit()
    kafka.grow(app.input, 3)
    worker.await_log(MOVED)  # No record has come since, so the keys in the state have told the partitioner.
    for n, count in enumerate([3, 2, 3], start=1):
        send(app, count, {"v": n})
        assert_counted(app, n + 1)
    worker.await_log(MOVED, times=2)
    send(app, 3, {"v": 4})
    assert_counted(app, 5)
    app.command("verify")


@pytest.mark.long
def test_an_input_that_is_re_created_with_fewer_partitions(app, kafka):
    app.plan(COUNTER, partitions=4)
    send(app, 4, {"v": 0})
    app.run_to_end()
    kafka.delete(app.input)
    kafka.create(app.input, 3)
    send(app, 3, {"v": 1})
    assert "has shrunk from 4 to 3" in app.run_to_end().log
    assert is_rescaled(app)
    send(app, 3, {"v": 2})
    app.run_to_end()
    assert_counted(app, 3)


@pytest.mark.long
def test_state_with_no_key_goes_on_in_one_partition(app, kafka, hook):
    app.plan(
        "DECLARE v BIGINT STREAM s TOPIC '$APP.in' RULE third ON s WHEN SUM(v : 3) = 6 EACH DO ALERT 'hook'",
        partitions=1,
    )
    app.send([(None, {"v": 1})])
    app.run_to_end()
    kafka.grow(app.input, 3)
    for partition, v in ((2, 2), (1, 3)):
        app.send([(None, {"v": v})], partition=partition)
    assert "s has no KEY and its topic has 3 partitions" in app.run_to_end().log
    assert [notice["record"]["v"] for notice in hook.accepted] == [3]
    app.command("verify")


@pytest.mark.long
def test_a_plan_with_no_state_by_the_topics_key_waits_for_no_producer(app, kafka, hook):
    app.plan(
        """DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
        SELECT v STREAM sites FROM s PARTITION BY site
        RULE full ON sites WHEN COUNT(* : 1h) = 48 EACH DO ALERT 'hook'""",
        partitions=2,
    )
    worker = app.start()
    send(app, 2, {"site": "x", "v": 0}, place=lambda key, count: 1)
    app.await_commit()
    kafka.grow(app.input, 5)
    worker.await_log(MOVED)
    send(app, 5, {"site": "x", "v": 1}, place=lambda key, count: len(key) % count)
    wait_for(lambda: hook.accepted, "the alert")


@pytest.mark.long
def test_signals_go_on_while_their_topics_grow_one_after_the_other(app, kafka):
    app.settings["app"] = {"settle": "1s"}
    app.plan(
        """DECLARE k STRING KEY, x INTEGER STREAM a, 1 TOPIC '$APP.in'
        DECLARE k STRING KEY, y INTEGER STREAM b, 1 TOPIC '$APP.other'
        SELECT x, y STREAM both FROM a + b INTO TOPIC '$APP.out'""",
        partitions=2,
    )
    kafka.create(other := f"{app.name}.other", 2)
    worker = app.start()

    def send_both(n, first, second):
        send(app, first, {"x": n})
        send(app, second, {"y": n}, topic=other)
        wait_for(lambda: len(app.outputs()) >= (n + 1) * len(KEYS), "the outputs")

    send_both(0, 2, 2)
    kafka.grow(app.input, 3)
    send_both(1, 3, 2)
    worker.await_log("Partition the topics alike")
    kafka.grow(other, 3)
    send_both(2, 3, 3)
    worker.await_log(MOVED)
    send_both(3, 3, 3)
    pairs = sorted((key, (record["x"], record["y"])) for key, record in app.outputs())
    assert by_key(pairs) == {key: [(n, n) for n in range(4)] for key in KEYS}
    app.command("verify")


@pytest.mark.long
def test_records_that_wait_for_reorder_move_with_their_keys(app, kafka):
    app.plan(
        """VAR N = 0
        DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC '$APP.in' TIME ts REORDER 1m
        SELECT v, ?N AS before STREAM counted FROM s INTO TOPIC '$APP.out'
        RULE count ON s WHEN v >= 0 DO SET ?N = ?N + 1""",
        partitions=2,
    )
    send(app, 2, {"ts": 1_700_000_000, "v": 0})
    send(app, 2, {"ts": 1_700_000_120, "v": 2})
    app.run_to_end()
    kafka.grow(app.input, 5)
    assert MOVED in app.run_to_end().log
    assert_counted(app, 1)
    send(app, 5, {"ts": 1_700_000_110, "v": 1})
    send(app, 5, {"ts": 1_700_000_900, "v": 3})
    app.run_to_end()
    assert_counted(app, 3)


def test_a_tables_newest_row_counts_whichever_partition_has_it(app, kafka, hook):
    app.plan(
        """DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
        DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
        SELECT v, most STREAM judged FROM s LOOKUP limits ON k INTO TOPIC '$APP.out'""",
        partitions=1,
    )
    kafka.create(limits := f"{app.name}.limits", 2, {"cleanup.policy": "compact"})
    send(app, 2, {"most": 1}, topic=limits)
    kafka.grow(limits, 3)
    send(app, 3, {"most": 2}, KEYS[:12], topic=limits)
    send(app, 3, None, KEYS[12:], topic=limits)
    send(app, 1, {"v": 0})
    app.run_to_end()
    wanted = dict.fromkeys(KEYS[:12], 2) | dict.fromkeys(KEYS[12:])
    assert {key: record["most"] for key, record in app.outputs()} == wanted


@pytest.mark.long
def test_stored_rules_are_warmed_and_take_effect_at_their_place_during_a_rescaling_and_after_it(app, kafka, hook):
    def alerts(rule):
        return sorted((n["key"]["k"], n["record"]["v"]) for n in hook.accepted if n["rule"] == rule)

    def install(name, count, window):
        rules.install(f"RULE {name} ON s WHEN COUNT(* : {window}) IN (1, {count}) EACH DO ALERT 'hook'")

    app.settings["app"] = {"settle": "1h"}
    app.plan(COUNTER, partitions=2)
    send(app, 2, {"v": 0})
    app.run_to_end()
    rules = Rules(kafka.address, app.name)
    install("before", 3, "1h")
    send(app, 2, {"v": 1})
    kafka.grow(app.input, 5)
    send(app, 5, {"v": 2})
    rules.install("RULE each ON s WHEN v <= 3 EACH DO ALERT 'hook'")
    send(app, 5, {"v": 3})
    worker = app.start()
    wait_for(lambda: len(alerts("before")) >= len(KEYS), "the rule that was installed before the growth")
    install("during", 5, "2h")
    send(app, 2, {"v": 4})
    wait_for(lambda: len(alerts("during")) >= len(KEYS), "the rule that was installed while records were rerouted")
    worker.stop()

    assert MOVED in app.run_to_end().log
    install("after", 6, "3h")
    send(app, 5, {"v": 5})
    app.run_to_end()
    for rule, v in {"before": 2, "each": 3, "during": 4, "after": 5}.items():
        assert alerts(rule) == sorted((key, v) for key in KEYS), rule
    assert_counted(app, 6)
    app.command("verify")


@pytest.mark.long
def test_an_edit_that_reads_a_wider_topic_is_warmed_and_rescales_the_state(app, kafka, hook):
    app.plan(COUNTER, partitions=2)
    kafka.create(wide := f"{app.name}.wide", 5)
    old = app.start("--instance", "a")
    send(app, 2, {"v": 0})
    for n in range(2):
        send(app, 5, {"w": n}, topic=wide)
    app.await_commit()
    app.plan(
        COUNTER
        + """DECLARE k STRING KEY, w BIGINT STREAM t TOPIC '$APP.wide'
        RULE few ON t WHEN COUNT(* : 1h) <> w + 1 EACH DO ALERT 'hook'
        RULE third ON t WHEN COUNT(* : 1h) = 3 EACH DO ALERT 'hook'"""
    )
    new = app.spawn("run", "plan.rql", "--instance", "b")
    old.await_log("has replaced this worker's")
    new.await_log("gone from 2 to 5 partitions")
    send(app, 2, {"v": 1})
    send(app, 5, {"w": 2}, topic=wide)
    assert_counted(app, 2)
    wait_for(lambda: len(hook.accepted) >= len(KEYS), "the new rule")
    time.sleep(1)
    assert sorted((n["rule"], n["key"]["k"]) for n in hook.accepted) == sorted(("third", key) for key in KEYS)
    assert old.running
    app.command("verify")


@pytest.mark.long
def test_keys_in_another_spelling_move_by_the_bytes_that_were_seen(app, kafka):
    keys = [json.dumps({"b": n, "a": "x"}, indent=1) for n in range(24)]
    app.settings["app"] = {"settle": "1s"}
    app.plan(
        """VAR N = 0
        DECLARE a STRING KEY, b BIGINT KEY, v BIGINT STREAM s TOPIC '$APP.in'
        SELECT v, ?N AS before STREAM counted FROM s INTO TOPIC '$APP.out'
        RULE count ON s WHEN v >= 0 DO SET ?N = ?N + 1""",
        partitions=2,
    )
    send(app, 2, {"v": 0}, keys)
    app.run_to_end()
    kafka.expire(app.input)
    kafka.grow(app.input, 3)
    send(app, 3, {"v": 1}, keys[:20])
    worker = app.start()
    worker.await_log("put 4 of its keys")
    send(app, 3, {"v": 1}, keys[20:])
    worker.await_log(MOVED)
    send(app, 3, {"v": 2}, keys)
    assert_counted(app, 3, [f'{{"a":"x","b":{n}}}' for n in range(24)])


@pytest.mark.long
def test_timers_and_windows_go_on_undisturbed_under_a_steady_load_and_held_alerts_move(app, kafka, hook):
    app.settings["app"] = {"settle": "3s"}
    app.plan(
        """DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
        INDEX seen ON s TTL 4s
        RULE silent ON seen WHEN expired DO ALERT 'hook'
        RULE muted ON s WHEN v > 0 DO ALERT 'hook'
        SELECT COUNT(*) AS n STREAM counts FROM s GROUP BY site EVERY 1s GRACE 1s INTO TOPIC '$APP.out'""",
        partitions=2,
    )
    workers = [app.start("--instance", name) for name in "ab"]
    app.await_shares(workers)
    [silence] = app.command("silences", "add", "--rule", "muted", "--for", "1h", "--reason", "x", "--json").objects
    keys, width, sent, done = list(KEYS), [2], [], Event()

    def produce():
        producer = Producer({"bootstrap.servers": kafka.address})
        while not done.wait(0.2):
            for key in list(keys):
                value = json.dumps({"site": f"site{int(key[3:]) % 5}", "v": 1})
                producer.produce(app.input, value, key, partition=crc32(key, width[0]))
                sent.append(key)
            producer.list_topics(app.input)
            producer.flush()

    def notices(rule):
        return sorted((n["key"]["k"], n["status"]) for n in hook.accepted if n["rule"] == rule)

    with ThreadPoolExecutor() as thread:
        producing = thread.submit(produce)
        try:
            wait_for(app.outputs, "the first tumbling windows")
            kafka.grow(app.input, 5)
            time.sleep(2)
            width[0] = 5
            wait_for(lambda: any(MOVED in worker.log for worker in workers), "the move")
            app.await_shares(workers)
            keys.remove(quiet := next(key for key in KEYS if crc32(key, 5) >= 2))
            before = len(sent)
            wait_for(lambda: notices("silent"), "a key that has moved to be missed")
            wait_for(lambda: sum(record["n"] for _, record in app.outputs()) >= before, "the tumbling windows")
            assert notices("muted") == []
            app.command("silences", "end", silence["id"])
            wait_for(lambda: len(notices("muted")) >= len(KEYS), "the alerts that were held")
            assert notices("silent") == [(quiet, "firing")]
        finally:
            done.set()
        producing.result()
    assert notices("muted") == sorted((key, "firing") for key in KEYS)
    assert app.stored("dead-letters") == []
