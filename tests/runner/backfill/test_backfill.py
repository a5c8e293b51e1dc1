"""Starts, edits and stored rules that don't page: on two workers, through a shuffle and a kill."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from threading import Event

import fastavro
import pytest

from tests.support.topics import Kafka
from tests.support.waiting import wait_for
from tocsin.operations.status import status_of
from tocsin.rules import Rules

BEATS = """DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
INDEX pods ON s TTL 10m
SELECT v STREAM sites FROM s PARTITION BY site
RULE plain ON s WHEN v = 99 EACH DO ALERT 'hook'
"""
GROUP = """SELECT COUNT(*) AS alive STREAM services FROM pods GROUP BY site
RULE too_few ON services WHEN alive < 6 DO ALERT 'hook'
"""
TOTAL = "RULE total ON sites WHEN COUNT(* : {}) IN (1, 20, 27, 33) EACH DO ALERT 'hook'\n"
KEYS = "abcdef"


def send(app, *values):
    app.send((key, {"site": "x", "v": v}) for v in values for key in KEYS)


def warming(app):
    return status_of(*app.opened()).warming


def set_trap(app, point):
    app.add_plugin("warming_traps", (Path(__file__).parents[2] / "support" / "warming_traps.py").read_text())
    (app.folder / "warming-trap").write_text(point)


def await_trap(app, workers):
    def caught():
        assert all(worker.running for worker in workers)
        return [worker for worker in workers if (app.folder / f"warming-trapped-{worker.id}").exists()]

    return wait_for(caught, "the warming to come to its trap")[0]


def start(app, name):
    return app.spawn("run", "plan.rql", "--instance", name)


@pytest.mark.parametrize(
    ("how", "point"),
    [
        pytest.param("start", "caught-up", marks=pytest.mark.long),
        ("edit", "halted"),
        pytest.param("store", "grafting", marks=pytest.mark.long),
    ],
)
@pytest.mark.long
def test_a_kill_in_a_backfill_loses_no_record_and_pages_no_one(app, kafka, hook, how, point):
    """There are 18 records before the rule, 12 while it is cold, and 6 after."""
    app.plan({"start": BEATS + GROUP, "edit": BEATS + TOTAL.format("5m"), "store": BEATS}[how], partitions=4)
    set_trap(app, "caught-up")
    send(app, 1, 2, 3)
    if how != "start":
        app.run_to_end()
    before = len(hook.accepted)
    if how != "store":
        app.plan(BEATS + GROUP + TOTAL.format("6m"))
    workers = [start(app, name) for name in "ab"]
    app.await_shares(workers)
    if how == "store":
        Rules(kafka.address, app.name).install(TOTAL.format("6m"))
    await_trap(app, workers)
    send(app, 4, 99)
    wait_for(lambda: len(hook.accepted) >= before + 6, "the rule that needs no warming")
    assert {notice["rule"] for notice in hook.accepted[before:]} == {"plain"}
    assert warming(app) == [*(["rule too_few on services"] if how != "store" else []), "rule total on sites"]
    assert "waiting for that: rule to" in app.command("status").output

    app.await_deliveries()
    (app.folder / "warming-trap").write_text(point)
    for mark in app.folder.glob("warming-trapped-*"):
        mark.unlink()
    (victim := await_trap(app, workers)).kill()
    (app.folder / "warming-trap").unlink()
    workers[place] = start(app, "ab"[place := workers.index(victim)])
    wait_for(lambda: warming(app) is None, "the end of the warming")
    send(app, 5)
    wait_for(lambda: len(hook.accepted) >= before + 9, "the alerts")
    for worker in workers:
        worker.stop()

    firings = app.firings()
    totals = [(f["record"]["v"], f["index"]) for f in firings if f["rule"] == "total"]
    # An index counts from the first record that came while any rule was on the stream.
    expected = {"start": [1, 8, 14], "edit": [0, 19, 26, 32], "store": [1, 8, 14]}[how]
    assert [index for _, index in totals] == expected
    assert [v for v, _ in totals][-1] == 5
    assert sorted(f["rule"] for f in firings if f["rule"] != "total") == ["plain"] * 6
    assert f"all {len(firings)} firings" in app.command("verify").output


PAIR = """DECLARE room STRING KEY, temp DOUBLE STREAM readings TOPIC '$APP.in'
DECLARE room STRING KEY, wanted DOUBLE STREAM settings TOPIC '$APP.settings'
DECLARE room STRING KEY, margin DOUBLE TABLE margins TOPIC '$APP.margins'
SELECT temp - wanted AS excess STREAM drift FROM readings + settings INTO TOPIC '$APP.out'
SELECT excess - margin AS beyond STREAM judged FROM drift LOOKUP margins ON room
RULE hot ON judged WHEN beyond > 0 DO ALERT 'hook'
"""


@pytest.mark.parametrize(("flags", "excess"), [((), 10.0), (("--warm-up", "0"), None)])
@pytest.mark.long
def test_a_setpoint_from_long_before_the_first_start_counts(app, kafka, hook, flags, excess):
    app.plan(PAIR, partitions=2)
    for topic in ("settings", "margins"):
        kafka.create(f"{app.name}.{topic}", 1, {"cleanup.policy": "compact"})
    kafka.send(f"{app.name}.settings", [("a", {"wanted": 20})], timestamp=1_600_000_000_000)
    kafka.send(f"{app.name}.margins", [("a", {"margin": 5})])
    app.send([("a", {"temp": 21})])
    app.run_to_end("--from", "end", *flags)
    app.send([("a", {"temp": 30})])
    app.run_to_end()
    assert [value["excess"] for _, value in app.outputs()] == [excess]
    assert [notice["record"]["beyond"] for notice in hook.accepted] == ([5] if excess else [])
    assert f"all {len(hook.accepted)} firings" in app.command("verify").output


@pytest.mark.long
def test_check_says_what_an_edit_would_do_and_a_renamed_rule_keeps_its_alert(app, kafka, hook):
    old = """VAR seen = 0
    DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
    INDEX pods ON s TTL 10m
    RULE high ON s WHEN MAX(v : 5m) > 0 AND MIN(v : 1h) > 0 DO ALERT 'hook'
    RULE last ON s WHEN v > 0 DO ALERT 'hook'
    RULE gone ON s WHEN v > 1 DO ALERT 'hook'
    RULE count ON s WHEN TRUE DO SET ?seen = ?seen + 1
    """
    app.plan(old, partitions=2)
    send(app, 1)
    app.send([("a", {"site": "x", "v": 2})])
    app.run_to_end()
    Rules(kafka.address, app.name).install("RULE stored ON s WHEN site = 'y' EACH DO ALERT 'log'")
    new = old.replace("v : 5m", "v : 6m").replace("RULE last", "RULE latest RENAMED FROM last")
    app.plan(new.replace("RULE gone", "RULE other") + GROUP)
    told = app.command("check", "plan.rql", "--app", app.name).output.partition(f"to {app.name}, this plan:\n")[2]
    assert sorted(" ".join(line.split()) for line in told.splitlines()) == [
        "delays rule high on s, until that is warm",
        "delays rule too_few on services, until that is warm",
        "drops the window MAX(v : 5m) on s",
        "keeps the episodes of rule high on s",
        "keeps the episodes of rule last on s, as latest",
        "keeps the index pods",
        "keeps the variable ?seen",
        "keeps the window MIN(v : 1h) on s",
        "reads 1h of s",
        "resolves the episodes of rule gone on s (1 open alert); RULE other RENAMED FROM gone would keep them",
        "warms the live groups of services",
        "warms the window MAX(v : 6m) on s",
    ]
    before = len(hook.accepted)
    app.send([("b", {"site": "x", "v": 0})])
    app.run_to_end()
    ends = [(notice["status"], notice["rule"], notice["key"]["k"]) for notice in hook.accepted[before:]]
    assert sorted(ends) == [("resolved", "gone", "a"), ("resolved", "high", "b"), ("resolved", "last", "b")]
    app.plan(old.replace("site STRING, ", ""))
    assert "the stored rule stored doesn't suit" in app.command("check", "plan.rql", "--app", app.name, code=2).log


def test_a_rule_that_the_first_version_stored_is_warmed_only_by_its_replay(app, kafka):
    def store(seq, kind, **fields):
        schema, data = json.loads((Path(__file__).parents[3] / "schemas/v1/rule-change.avsc").read_text()), BytesIO()
        change = {"version": 1, "id": str(seq), "seq": seq, "name": "total", "rule_version": 1, "kind": kind}
        change |= {"text": "RULE total ON s WHEN COUNT(* : 1h) IN (1, 5) EACH DO ALERT 'log'", "generation": 0}
        change |= {
            "installed": 1,
            "time": time.time_ns() // 1000,
            "actor": "",
            "provenance": None,
            "reason": None,
            "ends": [],
        }
        fastavro.schemaless_writer(data, schema, change | {"warming": None} | fields)
        kafka.send(f"{app.name}.rules", [(None, data.getvalue())])
        app.run_to_end()

    def after(*values):
        app.send(("a", {"site": "x", "v": v}) for v in values)
        app.run_to_end()
        return [firing["record"]["v"] for firing in app.firings()]

    app.plan(BEATS, partitions=1)
    after(1, 2, 3)
    store(1, "install")
    assert after(4) == [4]
    store(2, "replay", warming={"origin": "s", "offsets": {"0": 0}})
    assert after(5) == [4, 5]


@pytest.mark.long
def test_under_a_steady_load_every_record_is_counted_and_written_once(app, kafka):
    """Each record says how many its key has had, and each site has 100 keys."""
    plan = """DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
    INDEX pods ON s TTL 1h
    SELECT k, v, COUNT(* : {}) AS n STREAM moved FROM s PARTITION BY site, k INTO TOPIC '$APP.out'
    SELECT k, v STREAM sites FROM s PARTITION BY site
    RULE wrong ON moved WHEN n != v EACH DO ALERT 'log'
    """
    group = "SELECT COUNT(*) AS n STREAM g FROM pods GROUP BY site RULE few ON g WHEN n != 100 DO ALERT 'log'"
    stored = "RULE each ON sites WHEN COUNT(* : 1h) > 10000 AND k = 'k7' EACH DO ALERT 'log'"
    producer, stop = Kafka(kafka.address), Event()

    def produce(rounds, pause):
        for v in rounds:
            producer.send(app.input, ((f"k{n}", {"site": f"s{n % 10}", "v": v}) for n in range(1000)))
            if stop.wait(pause):
                break
        return v

    app.plan(plan.format("1h"), partitions=6)
    produce(range(1, 101), 0)
    app.run_to_end()
    with ThreadPoolExecutor() as threads:
        last = threads.submit(produce, range(101, 10_000), 0.5)
        try:
            app.plan(plan.format("2h") + group)
            workers = [start(app, name) for name in "ab"]
            wait_for(lambda: warming(app), "the warming")
            Rules(kafka.address, app.name).install(stored)
            wait_for(lambda: any("catching up" in worker.log for worker in workers), "the history to be read")
            workers[0].kill()
            workers[0] = start(app, "a")
            wait_for(lambda: warming(app) is None, "the end of the warming")
        finally:
            stop.set()
    app.await_commit()
    for worker in workers:
        worker.stop()
    app.run_to_end()
    written = sorted((value["k"], value["v"], value["n"]) for _, value in app.outputs())
    assert written == sorted((f"k{n}", v, v) for n in range(1000) for v in range(1, last.result() + 1))
    firings = app.firings()
    assert {firing["rule"] for firing in firings} == {"each"}
    rounds = [firing["record"]["v"] for firing in firings]
    assert rounds == list(range(rounds[0], last.result() + 1))
    assert f"all {len(firings):,} firings" in app.command("verify").output
