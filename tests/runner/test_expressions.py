"""Offsets, filters, the trends and the everyday functions on Kafka, through a kill, a stored rule and a rescaling."""

import json
import time
import zlib
from random import Random

import pytest

from tests.support.driver import Driver
from tests.support.waiting import wait_for

PLAN = """LET BAD = ('down', 'slow')
DECLARE k STRING KEY, ts TIMESTAMP, seq BIGINT, v DOUBLE, state STRING, le STRING, card STRING MASK
STREAM s TOPIC '$APP.in' TIME ts

SELECT seq, v, AVG(v : 5 OFFSET 1) AS mean, round(v - mean, 2) AS over, SUM(v : 1m OFFSET 2m) AS before,
    MEDIAN(v : 1m FULL) AS middle, COUNT_IF(state IN ?BAD : 1m) AS bad, EWMA(v : 30s) AS smooth,
    MAX(v : 1m OFFSET 20s) FILTER (WHERE state ILIKE 'U!P%' ESCAPE '!') AS most, SLOPE(v : 2m) AS trend,
    PREDICT(v, 1h : 8) AS soon, CHANGES(state : 1m) AS flaps, ARG_MAX(card, v : 1m) AS who,
    ARG_MIN(seq, state : 4 OFFSET 1) AS first, HISTOGRAM_QUANTILE(0.3, le, v : 2m) AS p, seq % 3 AS turn,
    concat(k, '/', mod(seq, 4), strftime(to_timestamp(seq), ' %T')) AS name, ln(v) + log10(v) AS logs
STREAM d FROM s INTO TOPIC '$APP.out'

RULE jump ON d WHEN over > 20 DO ALERT 'hook' MESSAGE '{who} is {over:.1f} over {mean}'
RULE surge ON s WHEN SUM(v : 30s) > 1.5 * SUM(v : 30s OFFSET 1m) DO ALERT 'hook'
"""
STORED = "RULE odd ON s WHEN v > EWMA(v : 1m OFFSET 30s) FILTER (WHERE state NOT IN ?BAD) + 20 EACH DO ALERT 'hook'"
FIELDS, KEYS, ROUNDS = ("ts", "seq", "v", "state", "le", "card"), [f"key{n}" for n in range(6)], 48


@pytest.mark.long
def test_a_live_run_gives_what_one_engine_does(app, kafka, hook):
    random, start = Random(1), int(time.time()) - 1000
    choices = range(10, 90), ["up", "Up", "down", "slow", None], ["1", "2", "+Inf"], ["4111-a", "4111-b"]
    records = [(key, start + 10 * n, n, *map(random.choice, choices)) for n in range(ROUNDS) for key in KEYS]
    expected = Driver(PLAN.replace("$APP", "app") + STORED).feed(records)

    def send(first, end, partitions):
        for key, *values in records[first * len(KEYS) : end * len(KEYS)]:
            partition = zlib.crc32(key.encode()) % partitions
            app.send([(key, dict(zip(FIELDS, values, strict=True)))], partition=partition)

    def await_outputs(rounds):
        wait_for(lambda: len(app.outputs()) >= rounds * len(KEYS), "the outputs")

    app.settings["app"] = {"settle": "1s"}
    app.idle_allowance = "1h"
    app.plan(PLAN, partitions=2)
    worker = app.start("--instance", "w")
    send(0, 16, 2)
    await_outputs(16)
    send(16, 20, 2)
    worker.kill()
    worker = app.start("--instance", "w")
    send(20, 24, 2)
    await_outputs(24)

    odd = [(f.key["k"], f.record["seq"]) for f in expected.firings if f.rule == "odd"]
    dry_run = app.command("rules", "install", STORED, "--dry-run", "--since", "start", "--json").objects
    assert sorted((f["key"]["k"], f["record"]["seq"]) for f in dry_run) == sorted(f for f in odd if f[1] < 24) != []
    app.command("rules", "install", STORED)
    send(24, 32, 2)
    await_outputs(32)
    kafka.grow(app.input, 3)
    send(32, 40, 3)
    wait_for(lambda: worker.partitions == [0, 1, 2], "the rescaling")
    send(40, ROUNDS, 3)
    await_outputs(ROUNDS)
    worker.stop()

    def in_order(rows):
        return sorted(rows, key=lambda row: (row[0], row[1]["seq"]))

    assert in_order(app.outputs()) == in_order(expected.streams["d"])
    found = app.firings()
    assert sorted((f["rule"], f["key"]["k"], f["record"]["seq"], f["status"]) for f in found) == sorted(
        (f.rule, f.key["k"], f.record["seq"], f.status)
        for f in expected.firings
        if f.rule != "odd" or f.record["seq"] >= 24
    )
    assert {f["rule"] for f in found} == {"jump", "surge", "odd"}
    assert hook.accepted and "4111-" not in json.dumps([found, hook.accepted])
    assert app.stored("dead-letters") == []
    assert "firings are those of the replay" in app.command("verify").output
