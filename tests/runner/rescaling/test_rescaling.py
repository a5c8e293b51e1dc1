"""An input gains partitions, and the state follows its keys."""

import json
import signal
import time
import zlib
from itertools import count

import pytest
from confluent_kafka import Producer

from tests.support.counting import by_key
from tests.support.waiting import wait_for
from tocsin.kafka.client.partitioners import PARTITIONERS

PLAN = """
VAR N = 0
VAR M = 0
DECLARE k STRING KEY, site STRING, seq BIGINT, v BIGINT STREAM s TOPIC '$APP.in'
SELECT seq, ?N AS before STREAM counted FROM s INTO TOPIC '$APP.out'
RULE count ON s WHEN seq >= 0 DO SET ?N = ?N + 1
RULE high ON s WHEN v > 0 DO ALERT 'hook' REPEAT 1h
SELECT seq STREAM sites FROM s PARTITION BY site
SELECT seq, ?M AS before STREAM at_site FROM sites INTO TOPIC '$APP.sites'
RULE count_sites ON sites WHEN seq >= 0 DO SET ?M = ?M + 1
SELECT seq STREAM pairs FROM s PARTITION BY site, k
SELECT seq, SUM(seq : 3) AS total STREAM sums FROM pairs INTO TOPIC '$APP.sums'
"""
MOVE_TRAPS = """
import mischief
from tocsin.kafka.client.transactions import Transactions

def commit(self, writes, *arguments, real=mischief.commit.__kwdefaults__["real"]):
    mischief.TrappedProducer.has_firings = any(batch.topic.endswith(".plans") for batch in writes)
    return real(self, writes, *arguments)

Transactions.commit = commit
"""
"""With this plugin, a trap springs in the commit that moves the state, and in no other."""
KEYS, SITES = [f"key{n}" for n in range(24)], 8


class Fleet:
    """Its producers use librdkafka's default partitioner, and each learns of new partitions in its own time."""

    def __init__(self, app):
        self.rounds = 0
        self._app, self._stamps = app, count(int(time.time() * 1000) - 60_000)

    def send(self, widths, v=1):
        for n, key in enumerate(KEYS):
            record = {"site": f"site{n % SITES}", "seq": self.rounds, "v": v}
            partition = zlib.crc32(key.encode()) % widths[n % len(widths)]
            self._app.send([(key, record)], partition=partition, timestamp=next(self._stamps))
        self.rounds += 1


def stored(app, name):
    """A key may have changed its partition in the output too."""
    records = [(m.key().decode(), json.loads(m.value())) for m in app.kafka.read(f"{app.name}.{name}")]
    return by_key(sorted(records, key=lambda pair: (pair[1].get("before", 0), pair[1]["seq"])))


def books(app):
    """The open alerts that the sinks' queues know of."""
    last = {(m.partition(), m.key()): m.value() for m in app.kafka.read(f"{app.name}.state")}
    return [key for (_, key), value in last.items() if value and key.startswith(b'["delivery","ALERT","hook",')]


def assert_exact(app, hook, fleet):
    """For a fleet whose last round has ended all its alerts."""
    numbers = range(fleet.rounds)
    assert stored(app, "out") == {key: [{"seq": n, "before": n} for n in numbers] for key in KEYS}
    at_sites = [[record["before"] for record in records] for records in stored(app, "sites").values()]
    assert at_sites == [list(range(fleet.rounds * len(KEYS) // SITES))] * SITES
    sums = [[record["total"] for record in records] for records in stored(app, "sums").values()]
    assert sums == [[None, None, *(3 * n - 3 for n in numbers[2:])]] * len(KEYS)
    notices = {n["id"]: (n["key"]["k"], n["status"]) for n in hook.accepted if n["rule"] == "high"}
    assert by_key(notices.values()) == {key: ["firing", "resolved"] for key in KEYS}
    assert books(app) == []
    assert app.stored("dead-letters") == []
    app.command("verify")


def await_outputs(app, fleet):
    wait_for(lambda: len(app.outputs()) >= fleet.rounds * len(KEYS), "the outputs")


def placed_in(app):
    """The number of partitions that have state."""
    return len({message.partition() for message in app.kafka.read(f"{app.name}.state")})


def test_two_workers_follow_an_input_that_grows_while_producers_disagree(app, kafka, hook):
    app.settings["app"] = {"settle": "3s"}
    app.plan(PLAN, partitions=4)
    fleet, workers = Fleet(app), [app.start("--instance", name) for name in "ab"]
    app.await_shares(workers)
    fleet.send([4], v=0)
    await_outputs(app, fleet)
    kafka.grow(app.input, 6)

    def keep_sending(condition, v):
        def sent():
            fleet.send([4, 6] if fleet.rounds % 2 else [6, 6, 4], v)
            time.sleep(0.2)
            return condition()

        wait_for(sent, "the app, while a producer uses the old count")

    keep_sending(lambda: len(hook.accepted) == len(KEYS), v=1)
    keep_sending(lambda: sorted(worker.get("/readyz")[1].strip() for worker in workers) == ["rescaling", "running"], 1)
    keep_sending(lambda: any("still uses an old partition count" in worker.log for worker in workers), v=1)
    assert placed_in(app) == 4

    fleet.send([6])
    app.await_shares(workers)
    assert placed_in(app) == 6
    fleet.send([6])
    fleet.send([6], v=0)
    wait_for(lambda: len(hook.accepted) >= 2 * len(KEYS), "the ends")
    wait_for(lambda: len(kafka.read(f"{app.name}.sites")) >= fleet.rounds * len(KEYS), "the shuffle")
    for worker in workers:
        worker.stop()
    assert len(hook.accepted) == 2 * len(KEYS)
    assert_exact(app, hook, fleet)


@pytest.mark.long
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("point", ["records-sent", "offsets-sent", "after"])
def test_the_leader_fails_in_the_move_and_the_input_grows_again(app, kafka, hook, point, fault):
    app.settings |= {"app": {"settle": "2s"}, "kafka": {"session.timeout.ms": 4000}}
    app.add_plugin("move_traps", MOVE_TRAPS)
    app.plan(PLAN, partitions=2)
    fleet = Fleet(app)
    fleet.send([2])
    app.run_to_end()
    kafka.grow(app.input, 3)
    fleet.send([2, 3])
    leader = app.start("--instance", "a").ready().set_trap(point, fault)
    other = app.start("--instance", "b")
    wait_for(lambda: not leader.trapped, "the move")
    fleet.send([3])
    kafka.grow(app.input, 5)
    fleet.send([3, 5])
    await_outputs(app, fleet)
    if fault == signal.SIGSTOP:
        leader.thaw()
    fleet.send([5])
    workers = [other, leader if fault == signal.SIGSTOP else app.start("--instance", "a")]
    app.await_shares(workers)
    assert placed_in(app) == 5
    fleet.send([5], v=0)
    await_outputs(app, fleet)
    for worker in workers:
        worker.stop()
    app.run_to_end()
    assert_exact(app, hook, fleet)


@pytest.mark.long
def test_s7_the_command_moves_the_state_of_an_app_that_is_set_to_stop(app, kafka, hook):
    app.settings["app"] = {"on_input_change": "stop"}
    app.plan(PLAN, partitions=4)
    fleet = Fleet(app)
    for _ in range(2):
        fleet.send([4])
    app.run_to_end()
    assert len(books(app)) == len(KEYS)
    fleet.send([4])
    kafka.grow(app.input, 6)
    for widths in ([4, 4, 6], [4, 6, 6], [6]):
        fleet.send(widths)

    assert "from 4 to 6 partitions, by crc32" in app.command("reset", "partitions", "plan.rql").output
    assert kafka.partitions(f"{app.name}.state") == 4

    # One that is cut short has lost nothing, and workers don't start in between.
    cut_short = app.spawn("reset", "partitions", "plan.rql", "--yes")
    await_outputs(app, fleet)
    cut_short.stop(code=130)
    assert "reset partitions" in app.run_to_end(code=1).log
    fleet.send([6])
    app.command("reset", "partitions", "plan.rql", "--yes", "--settle", "0")
    app.command("verify")

    fleet.send([6])
    fleet.send([6], v=0)
    assert "partitions [0, 1, 2, 3, 4, 5]" in app.run_to_end().log
    assert_exact(app, hook, fleet)


@pytest.mark.parametrize(("ours", "theirs"), [("murmur2", "murmur2"), ("crc32", "consistent"), ("fnv1a", "fnv1a")])
def test_the_partitioners_are_librdkafkas(app, kafka, ours, theirs):
    kafka.create(app.input, 7)
    producer = Producer({"bootstrap.servers": kafka.address, "partitioner": theirs})
    app.send(((f"ключ{n}" * (n % 5 + 1), b"") for n in range(200)), producer=producer)
    messages = kafka.read(app.input)
    assert len(messages) == 200
    assert [PARTITIONERS[ours](message.key(), 7) for message in messages] == [m.partition() for m in messages]


@pytest.mark.long
def test_the_command_rescales_the_state_for_its_own_sake_and_keeps_groups(app, kafka, hook):
    app.plan(
        """DECLARE k STRING KEY, site STRING, ts TIMESTAMP STREAM s TOPIC '$APP.in' TIME ts
        SELECT COUNT(*) AS n STREAM minutes FROM s GROUP BY site EVERY 1m INTO TOPIC '$APP.minutes'
        INDEX seen ON s TTL 1h
        SELECT COUNT(*) AS n STREAM alive FROM seen GROUP BY site INTO TOPIC '$APP.alive'""",
        partitions=2,
    )

    def send(second, keys):
        app.send((key, {"site": f"site{int(key[3:]) % SITES}", "ts": 1_700_000_040 + second}) for key in keys)

    def counts(name):
        messages = kafka.read(f"{app.name}.{name}")
        return list(by_key((message.key(), json.loads(message.value())["n"]) for message in messages).values())

    send(0, KEYS[:16])
    app.run_to_end()
    assert "from 2 to 5" in app.command("reset", "partitions", "plan.rql", "--at-least", "5", "--yes").output
    send(1, KEYS[16:])
    send(600, KEYS)
    app.run_to_end()
    assert counts("minutes") == [[3]] * SITES
    assert [max(alive) for alive in counts("alive")] == [3] * SITES


@pytest.mark.long
def test_a_flushed_tumbling_window_stays_closed_for_a_key_that_joins_slower_ones(app, kafka):
    app.plan(
        """DECLARE k STRING KEY, ts TIMESTAMP STREAM s TOPIC '$APP.in' TIME ts
        SELECT COUNT(*) AS n STREAM hours FROM s GROUP BY k EVERY 1h
        SELECT window_start, SUM(n) AS n STREAM again FROM hours GROUP BY k EVERY 1h INTO TOPIC '$APP.out'""",
        partitions=2,
    )

    def send(hour, keys, width):
        for key in keys:
            app.send([(key, {"ts": f"2024-01-01T{hour:02}:10:00Z"})], partition=zlib.crc32(key.encode()) % width)

    ahead = [key for key in KEYS if zlib.crc32(key.encode()) % 2]
    send(0, KEYS, 2)
    send(2, ahead, 2)
    app.run_to_end()
    kafka.grow(app.input, 3)
    assert "gone from 2 to 3 partitions" in app.run_to_end().log
    send(0, ahead, 3)
    send(9, KEYS, 3)
    app.run_to_end()
    hours = by_key(sorted((key, (int(record["window_start"][11:13]), record["n"])) for key, record in app.outputs()))
    assert hours == {key: [(0, 1), (2, 1)] if key in ahead else [(0, 1)] for key in KEYS}
    assert [letter["reason"] for letter in app.stored("dead-letters")] == ["late"] * len(ahead)
