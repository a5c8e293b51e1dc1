"""Signals on topics."""

import json
import shutil
import signal

import pytest
from confluent_kafka import Producer

from tests.support.command import objects, tocsin
from tests.support.counting import by_key
from tests.support.recordings import MISSING, recording
from tests.support.waiting import wait_for
from tests.support.workers import files_in

# Five minutes of record 205 of the MIT-BIH Arrhythmia Database, a detector, and the samples at which RetractorDB fires.
ECG = recording("ecg")
TWO_TOPICS = """
DECLARE k STRING KEY, x INTEGER STREAM fast, 1/2 TOPIC '$APP.in'
DECLARE k STRING KEY, y INTEGER STREAM slow, 1 TOPIC '$APP.slow'
"""
JOINED = TWO_TOPICS + "SELECT x, y STREAM both FROM fast + slow INTO TOPIC '$APP.out'"
KEYS = [f"pump-{n}" for n in range(12)]


@pytest.mark.skipif(ECG is None, reason=MISSING)
@pytest.mark.long
@pytest.mark.external
def test_the_ecg_plan_finds_retractordbs_beats_in_a_file_and_on_a_topic_through_a_kill(app):
    beats = list(map(int, (ECG / "beats-retractordb.txt").read_text().split()))
    tocsin(app.folder, "backtest", ECG / "plan.rql", "--input", f"ecg={ECG / 'ecg.txt'}", "--out", "backtest")
    assert [firing["index"] for firing in objects((app.folder / "backtest/firings.jsonl").read_text())] == beats

    app.plan((ECG / "plan.rql").read_text().replace("FILE 'ecg.txt'", "TOPIC '$APP.in'"), partitions=1)
    shutil.copy(ECG / "taps.txt", app.folder)
    samples = [(None, f'{{"v": {line}}}') for line in (ECG / "ecg.txt").read_text().split()]
    middle = beats[len(beats) // 2] + 10  # With every window full, and a dump open.
    app.send(samples[:middle])
    worker = app.start("--instance", "a")
    app.await_commit()
    worker.set_trap("offsets-sent")
    app.send(samples[middle:])
    assert worker.wait() == -signal.SIGKILL
    app.run_to_end("--instance", "a")
    assert [firing["index"] for firing in app.firings()] == beats

    def last_dump(folder):
        [name] = files_in(folder)
        shown = objects(tocsin(folder, "dump", "show", name, "--json").stdout)
        return [record | {"_partition": None, "_offset": None} for record in shown]  # A file has none.

    assert last_dump(app.folder / "dumps" / app.name) == last_dump(app.folder / "backtest" / "dumps")


def test_two_topics_line_up_by_number_for_each_key_through_a_kill(app, kafka):
    app.plan(JOINED, partitions=3)
    kafka.create(slow := f"{app.name}.slow", 3)
    app.send([(key, {"x": n}) for n in range(10) for key in KEYS])
    kafka.send(slow, [(key, {"y": 100 * place + n}) for n in range(2) for place, key in enumerate(KEYS)])
    kafka.send(slow, [("stray", {"y": 0})], partition=0)
    app.send([("stray", {"x": 0})], partition=1)
    worker = app.start("--instance", "a")
    app.await_commit()
    worker.kill()
    kafka.send(slow, [(key, {"y": 100 * place + n}) for n in range(2, 9) for place, key in enumerate(KEYS)])
    app.send([(key, {"x": n}) for n in range(10, 14) for key in KEYS])
    app.run_to_end("--instance", "a")
    wanted = {key: [{"x": n, "y": 100 * place + n // 2} for n in range(14)] for place, key in enumerate(KEYS)}
    assert by_key(app.outputs()) == wanted


@pytest.mark.long
def test_a_backlog_on_one_topic_does_not_turn_the_other_into_nulls(app, kafka):
    count = 130_000
    rule = "RULE odd ON both WHEN y IS NULL OR y != x / 2 OR x = ?LAST EACH DO ALERT 'log'"
    app.plan(f"LET LAST = {count - 1} {TWO_TOPICS} SELECT x, y STREAM both FROM fast + slow {rule}", partitions=1)
    kafka.create(slow := f"{app.name}.slow", 1)
    app.send(("a", f'{{"x": {n}}}') for n in range(count))
    # Padded, so that a fetch brings few of them.
    kafka.send(slow, (("a", json.dumps({"y": n}) + " " * 300) for n in range(count // 2)))
    app.run_to_end()
    assert [firing["index"] for firing in app.firings()] == [count - 1]


def test_bad_records_leave_two_signals_in_step_through_feed(app):
    app.plan(JOINED)
    (app.folder / "fast.csv").write_text("k,x\np,0\np,1,1\np,-\np,3\n")
    (app.folder / "slow.jsonl").write_text('{"k": "p", "y": 10}\n')
    app.command("feed", "plan.rql", "--input", "fast=fast.csv", "--input", "slow=slow.jsonl", "--partitions", "1")
    app.kafka.send(f"{app.name}.slow", [("p", b"{"), ("p", {"y": 30})])
    app.send([("p", {"x": 4}), ("p", {"x": 5})])
    app.run_to_end()
    pairs = [(record["x"], record["y"]) for _, record in app.outputs()]
    assert pairs == [(0, 10), (None, 10), (None, None), (3, None), (4, 30), (5, 30)]
    assert [letter["value"] for letter in app.stored("dead-letters")] == [b"{"]


def test_topics_that_are_partitioned_differently_are_refused(app, kafka):
    app.plan(JOINED, partitions=3)
    kafka.create(slow := f"{app.name}.slow", 3)
    app.send([(key, {"x": 1}) for key in KEYS])
    by_crc32 = Producer({"bootstrap.servers": kafka.address, "partitioner": "consistent_random"})
    kafka.send(slow, [(key, {"y": 1}) for key in KEYS], by_crc32)
    assert "of 12 recent keys are in different partitions" in app.run_to_end(code=2).log
    assert not kafka.partitions(f"{app.name}.state")


@pytest.mark.parametrize(("keys", "each"), [(KEYS, 1), (["pump-1"], 100_001)], ids=["many keys", "one busy key"])
def test_topics_that_were_empty_at_the_start_are_compared_before_anything_is_half_joined(app, kafka, keys, each):
    app.plan(JOINED, partitions=2)
    kafka.create(slow := f"{app.name}.slow", 2)
    worker = app.start().ready()
    kafka.send(slow, [(key, '{"y": 1}') for key in keys] * min(each, 50), partition=0)
    app.send([(key, '{"x": 1}') for key in keys] * each, partition=1)
    wait_for(lambda: not worker.running or kafka.ends(app.output)[1], "the worker to stop")
    assert app.outputs() == []
    assert worker.wait() == 2
    assert "recent keys are in different partitions" in worker.log
