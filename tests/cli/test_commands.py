"""feed, firings, and what run refuses."""

import json
import socket
import time

import pytest

from tests.support.waiting import wait_for

DECLARE = "DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC '$APP.in' TIME ts\n"
PLAN = DECLARE + "RULE r ON s WHEN TRUE EACH DO ALERT 'log'"
THEN = "2014-01-01T00:00:00Z"


def murmur2(data):
    """As in Java's `org.apache.kafka.common.utils.Utils`, unsigned."""
    m, mask, whole = 0x5BD1E995, 0xFFFFFFFF, len(data) // 4 * 4
    h = 0x9747B28C ^ len(data)
    for start in range(0, whole, 4):
        k = int.from_bytes(data[start : start + 4], "little") * m & mask
        h = (h * m ^ (k ^ k >> 24) * m) & mask
    if whole < len(data):
        h = (h ^ int.from_bytes(data[whole:], "little")) * m & mask
    h = (h ^ h >> 13) * m & mask
    return h ^ h >> 15


def test_feed_partitions_as_java_does_and_stamps_the_time_of_feeding(app, kafka):
    assert murmur2(b"foobar") - 2**32 == -790332482  # From Kafka's own tests.
    app.plan(PLAN)
    keys = [f"{'é' * (n % 3)}key{n}" for n in range(200)]
    (app.folder / "in.csv").write_text("k,ts,v\n" + "".join(f"{k},{THEN},{n}\n" for n, k in enumerate(keys)), "utf-8")
    began = int(time.time())
    app.command("feed", "plan.rql", "--input", "s=in.csv", "--partitions", "7")

    messages = kafka.read(app.input)
    assert sorted((json.loads(m.value())["v"], m.key().decode(), m.partition()) for m in messages) == [
        (n, key, (murmur2(key.encode()) & 0x7FFFFFFF) % 7) for n, key in enumerate(keys)
    ]
    assert all(began <= message.timestamp()[1] / 1000 <= time.time() for message in messages)


def test_firings_follow_prints_old_and_new_but_nothing_uncommitted(app):
    app.plan(PLAN, partitions=2)
    worker = app.start("--instance", "a")
    app.send([("a", {"ts": THEN, "v": 0})])
    app.await_commit()
    follower = app.spawn("firings", "--json", "--follow")
    wait_for(lambda: follower.objects, "the old firing")

    worker.set_trap("offsets-sent")
    app.send([("a", {"ts": THEN, "v": 1})])
    worker.wait()
    app.send([("a", {"ts": THEN, "v": 2})])
    app.run_to_end("--instance", "a")
    wait_for(lambda: follower.objects[-1]["record"]["v"] == 2, "the new firings")
    assert [firing["record"]["v"] for firing in follower.objects] == [0, 1, 2]
    assert follower.running


def test_firings_of_an_unknown_app(app):
    assert f"there is no app {app.name}" in app.command("firings", code=1).log


def test_a_missing_input_topic_is_named_and_nothing_is_created(app, kafka):
    app.plan(PLAN)
    assert f"there is no topic {app.input}" in app.run_to_end(code=1).log
    assert kafka.partitions(f"{app.name}.state") == 0


@pytest.mark.parametrize(
    "rule", ["AVG(v : 3) > 1 EACH DO ALERT 'log'", "v > 1 DO ALERT 'log'", "v > 1 DO DUMP -1 TO 1"]
)
def test_state_on_a_keyless_topic_of_several_partitions_is_refused(app, rule):
    app.plan(f"DECLARE v BIGINT STREAM s TOPIC '$APP.in' RULE r ON s WHEN {rule}", partitions=2)
    assert "Declare a KEY field" in app.run_to_end(code=2).log


def test_a_keyless_plan_without_state_gives_each_partitions_firings_their_own_ids(app):
    app.plan(PLAN.replace("k STRING KEY, ", ""), partitions=3)
    for partition in range(3):
        app.send([(None, {"ts": THEN, "v": 1})] * 2, partition=partition)
    app.run_to_end()
    ids = [firing["id"] for firing in app.firings()]
    assert len(ids) == len(set(ids)) == 6


def test_an_unreachable_broker_is_named_with_the_reason(app):
    app.plan(PLAN)
    (app.folder / "in.csv").write_text(f"k,ts,v\na,{THEN},1\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, but not listening.
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        commands = [["run", "plan.rql"], ["firings"], ["feed", "plan.rql", "--input", "s=in.csv"]]
        for process in [app.spawn(*command, "--brokers", address) for command in commands]:
            assert process.wait() == 1
            *noise, error = process.log.splitlines()
            assert f"can't reach Kafka at {address}" in error
            assert "refused" in error
            assert len(noise) < 5
