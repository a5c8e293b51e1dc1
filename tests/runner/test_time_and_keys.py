"""Re-keying, groups, indexes and tables on live workers."""

import json
import time
from datetime import datetime

from tests.support.waiting import wait_for

BEATS = "DECLARE k STRING KEY, ts TIMESTAMP, site STRING, v BIGINT STREAM s TOPIC '$APP.in' TIME ts\n"
SILENCE = "INDEX seen ON s TTL {} RULE silent ON seen WHEN expired DO ALERT 'hook'\n"
COUNTS = "SELECT COUNT(*) AS n STREAM g FROM s GROUP BY site EVERY {} INTO TOPIC '$APP.out'\n"
THEN = int(datetime.fromisoformat("2014-01-01T00:00:00Z").timestamp())


def beat(key, seconds, site="x", v=0):
    return key, {"ts": round(seconds * 1000), "site": site, "v": v}


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def counts(app):
    return sorted((seconds(row["window_start"]) - THEN, site, row["n"]) for site, row in app.outputs())


def alerts(hook):
    return [(notice["status"], *notice["key"].values()) for notice in {n["id"]: n for n in hook.accepted}.values()]


def test_t1_one_cards_payments_on_three_partitions_give_one_alert(app, hook):
    app.plan(
        """DECLARE id STRING KEY, ts TIMESTAMP, card STRING STREAM pay TOPIC '$APP.in' TIME ts
        SELECT COUNT(* : 1m) AS n STREAM cards FROM pay PARTITION BY card
        RULE fast ON cards WHEN n >= 5 DO ALERT 'hook'""",
        partitions=3,
    )
    workers = [app.start(), app.start()]
    app.await_shares(workers)
    for n in range(6):
        app.send([(f"p{n}", {"ts": THEN + n, "card": "c"})], partition=n % 3)
    app.send([("p9", {"ts": THEN + 6})], partition=0)
    wait_for(lambda: hook.accepted and app.stored("dead-letters"), "the alert")
    for worker in workers:
        worker.stop()
    assert [(f["key"], f["record"], f["index"]) for f in app.firings()] == [({"card": "c"}, {"n": 5}, 4)]
    [letter] = app.stored("dead-letters")
    assert (letter["stream"], letter["reason"]) == ("cards", "the key card is NULL")
    assert json.loads(letter["value"])["id"] == "p9"


def test_t2_a_group_flushes_by_itself_beside_an_empty_partition(app):
    app.plan(BEATS + COUNTS.format("1m GRACE 1s"), partitions=2)
    app.idle_allowance = "1s"
    app.send([beat("a", THEN + n) for n in (56, 57, 58)], partition=0)
    worker = app.start().ready()
    wait_for(app.outputs, "the flush")
    worker.stop()
    assert counts(app) == [(0, "x", 3)]


def test_t3_a_backlog_behind_a_dead_worker_makes_nothing_late(app):
    app.plan(BEATS + COUNTS.format("1m GRACE 5s"), partitions=2)
    app.settings["kafka"] = {"session.timeout.ms": 4000}
    workers = [app.start(), app.start()]
    app.await_shares(workers)
    app.await_commit()
    # Both partitions were empty, and so were left out, when one's worker died.
    next(worker for worker in workers if worker.partitions == [1]).kill()
    app.send([beat("b", THEN + n) for n in range(666)], partition=1)
    app.send([beat("a", THEN + n) for n in range(600, 666)], partition=0)
    wait_for(lambda: len(app.outputs()) >= 10, "the flushes")
    assert counts(app)[:10] == [(60 * n, "x", 60) for n in range(10)]
    assert app.stored("dead-letters") == []


def test_t4_wrong_clocks_and_late_uploads_disturb_nobody(app, hook):
    plan = BEATS + SILENCE.format("2m") + "RULE hot ON s WHEN v > 0 DO ALERT 'hook'"
    app.plan(plan + " SELECT COUNT(*) AS n STREAM g FROM s WHERE site = 'x' GROUP BY site EVERY 1m", partitions=1)
    now = time.time()

    def send(key, arrival, skew=0, stamped=0, **fields):
        app.send([beat(key, arrival + skew, **fields)], timestamp=round((arrival + stamped) * 1000))

    for arrival in range(round(now) - 600, round(now), 100):
        send("usual", arrival)
        send("slow", arrival, -180, site="y")
    app.send([beat("upload", now - 3 * 3600 + n, site="y") for n in range(0, 3 * 3600, 300)])
    send("2099", now, seconds("2099-01-01T00:00:00Z") - now)
    send("50s", now, 50, 50, v=1)
    send("50m", now, 3000, 3000, v=1)
    send("usual", now)
    app.run_to_end()

    assert sorted(alerts(hook)) == [("firing", "50m"), ("firing", "50s")]
    assert all(seconds(notice["time"]) < time.time() + 60 for notice in hook.accepted)
    [letter] = app.stored("dead-letters")
    assert letter["key"] == b"2099"


def test_t5_a_record_after_the_grace_is_a_dead_letter(app):
    app.plan(BEATS + COUNTS.format("60s GRACE 10s"), partitions=1)
    app.send(beat("a", THEN + n) for n in (5, 65, 50, 71, 55))
    app.run_to_end()
    assert counts(app) == [(0, "x", 2)]
    [letter] = app.stored("dead-letters")
    assert (letter["reason"], letter["timestamp"]) == ("late", (THEN + 55) * 1000)

    # Nothing was flushed early, so the app goes on where it was.
    app.send(beat("a", THEN + n) for n in (80, 131))
    app.run_to_end()
    assert counts(app) == [(0, "x", 2), (60, "x", 3)]
    shuffle = f"{app.name}.shuffle"
    assert len(app.kafka.read(shuffle)) < 3, "shuffle batches that are done with should be deleted"


def test_t6_a_host_that_died_while_the_worker_was_down_gives_one_alert(app, hook):
    app.plan(BEATS + SILENCE.format("30s"), partitions=3)
    hosts, start = [f"h{n}" for n in range(100)], round(time.time()) - 600
    app.send(beat(host, start) for host in hosts)
    app.run_to_end()
    app.send(beat(host, start + n, v=n) for n in range(10, 601, 10) for host in hosts if host != "h7" or n <= 150)
    worker = app.start()
    app.await_commit()
    worker.stop()
    [notice] = hook.accepted
    assert (notice["key"], seconds(notice["time"]), notice["record"]["v"]) == ({"k": "h7"}, start + 180, 150)


def test_t8_old_data_in_bursts_and_an_open_transaction_make_nothing_late_or_silent(app, kafka, hook):
    app.plan(BEATS + SILENCE.format("20s") + COUNTS.format("10s GRACE 20s"), partitions=2)
    worker = app.start()

    def burst(first):
        return [beat(key, THEN + n) for n in range(first, first + 30) for key in "abcd"]

    for first in (0, 30):
        app.send(burst(first))
        app.await_commit()
        time.sleep(1)
    # One partition is held up by a producer that has died, while the other runs a minute ahead.
    held = kafka.begin(app.input, [beat("e", THEN + 60, "aborted")], partition=1)
    app.send(burst(60) + burst(90))
    wait_for(lambda: 0 < kafka.lag(app.name, app.input) < 200, "the free partition to be read")
    time.sleep(2)
    held.abort_transaction(10)
    wait_for(lambda: len(app.outputs()) >= 9, "the flushes")
    worker.stop()
    assert counts(app)[:9] == [(10 * n, "x", 40) for n in range(9)]
    assert app.stored("dead-letters") == hook.accepted == []


def test_hours_wait_for_a_partition_that_still_has_an_open_minute(app):
    app.plan(
        BEATS
        + """SELECT MAX(site) AS site, COUNT(*) AS n STREAM minutes FROM s GROUP BY k EVERY 1m
        SELECT SUM(n) AS n STREAM g FROM minutes GROUP BY site EVERY 1h INTO TOPIC '$APP.out'""",
        partitions=2,
    )
    app.send([beat("a", THEN + 1)], partition=0)
    app.send([beat("d", THEN + 2), beat("d", THEN + 10_802)], partition=1)
    app.run_to_end()
    assert counts(app) == []
    app.send([beat("a", THEN + 10_801)], partition=0)
    app.run_to_end()
    assert counts(app) == [(0, "x", 2)]


def test_p2_a_tombstone_removes_a_row_and_retires_a_key(app, kafka, hook):
    limits = f"{app.name}.limits"
    kafka.create(limits, 2, {"cleanup.policy": "compact"})
    app.plan(
        BEATS
        + """DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
        SELECT v, most STREAM d FROM s LOOKUP limits ON k INTO TOPIC '$APP.out'
        INDEX seen ON d TTL NONE RULE high ON seen WHEN v > most DO ALERT 'hook'""",
        partitions=2,
    )
    kafka.send(limits, [("a", {"most": 9}), ("a", {"most": 5}), ("b", {"most": 5}), ("b", {"most": "many"})])
    app.send([beat("a", THEN, v=7), beat("b", THEN, v=1)])
    worker = app.start()
    wait_for(lambda: alerts(hook) == [("firing", "a")], "the alert")

    kafka.send(limits, [("b", None)])
    wait_for(lambda: sum(entry["choice"].get("whole") is False for entry in app.stored("journal")) == 2, "the change")
    app.send([beat("b", THEN + 1, v=7), ("a", None)])
    wait_for(lambda: len(alerts(hook)) == 2, "the end of the alert")
    worker.stop()
    app.run_to_end()
    assert hook.accepted[-1]["reason"] == "the key was retired"
    assert [row for key, row in app.outputs() if key == "b"] == [{"v": 1, "most": 5}, {"v": 7, "most": None}]
    assert [letter["topic"] for letter in app.stored("dead-letters")] == [limits]


def test_topics_that_are_partitioned_differently_are_joined_whole(app, kafka):
    other = f"{app.name}.other"
    kafka.create(other, 2)
    app.plan(
        BEATS
        + """DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM t TOPIC '$APP.other' TIME ts
        SELECT s.v AS left, t.v AS right STREAM both FROM s + t INTO TOPIC '$APP.out'""",
        partitions=3,
    )
    keys = [f"k{n}" for n in range(20)]
    app.send(beat(key, THEN + n, v=n) for n in (1, 3, 5) for key in keys)
    kafka.send(other, [beat(key, THEN + n, v=n) for n in (2, 4) for key in keys], partition=1)
    app.run_to_end()
    expected = [{"left": 1, "right": None}, {"left": 3, "right": 2}, {"left": 5, "right": 4}]
    assert {key: [row for k, row in app.outputs() if k == key] for key in keys[:4]} == dict.fromkeys(keys[:4], expected)
    assert len(app.outputs()) == 60
    # Java's partitioner, by way of librdkafka, put the keys of the input there.
    places = {message.key(): message.partition() for message in kafka.read(app.input)}
    assert {message.key(): message.partition() for message in kafka.read(app.output)} == places
