"""Skewed flow records, grouped through the shuffle, against DuckDB. `make soak` runs a million of them."""

import json
import os
import signal
from datetime import datetime
from random import Random

import duckdb
import pytest

from tests.support.waiting import wait_for
from tests.support.workers import App

RECORDS = int(os.environ.get("SOAK_RECORDS", 30_000))
START, MINUTES = 1_700_000_040_000, 20
DECLARE = """DECLARE probe STRING KEY, ts TIMESTAMP, src STRING, dst STRING, bytes BIGINT
STREAM flows TOPIC '$APP.in' TIME ts
"""
USAGE = """SELECT src, dst, SUM(bytes) AS bytes, COUNT(*) AS flows, MAX(bytes) AS largest
STREAM usage FROM flows GROUP BY src, dst EVERY 1m INTO TOPIC '$APP.out'
"""
BY_SOURCE = "SELECT src, SUM(bytes) AS bytes, SUM(flows) AS flows STREAM sent FROM usage GROUP BY src EVERY 5m "
_PROBES = 16


@pytest.fixture(scope="module")
def flows(tmp_path_factory):
    random, path = Random(6), tmp_path_factory.mktemp("flows") / "flows.jsonl"
    with path.open("w") as file:
        for n in range(RECORDS):
            ends = [f"10.0.0.{min(int(random.paretovariate(0.7)), 400)}" for _ in range(2)]
            ts = START + n * MINUTES * 60_000 // RECORDS - random.randrange(10_000)
            record = {"probe": f"p{random.randrange(_PROBES)}", "ts": ts, "src": ends[0], "dst": ends[1]}
            print(json.dumps(record | {"bytes": random.randrange(10**6)}), file=file)
        # With these, every partition's watermark passes the end. Their own minute stays open.
        for probe in range(_PROBES):
            print(json.dumps({"probe": f"p{probe}", "ts": START + 10**7, "src": "end", "dst": "end"}), file=file)
    return path


def expected(flows, columns, keys, width):
    query = f"""SELECT {columns}, ts // {width} * {width} AS start FROM read_json(?)
        WHERE src != 'end' GROUP BY {keys}, start"""
    return sorted(duckdb.execute(query, [str(flows)]).fetchall())


def usage(flows):
    return expected(flows, "src, dst, sum(bytes), count(*), max(bytes)", "src, dst", 60_000)


def rows(objects):
    starts = [round(datetime.fromisoformat(row["window_start"]).timestamp() * 1000) for row in objects]
    found = [(*list(row.values())[:-2], start) for row, start in zip(objects, starts, strict=True)]
    return sorted(row for row in found if row[0] != "end")


def feed(app, flows):
    app.command("feed", "plan.rql", "--input", f"flows={flows}", "--partitions", "4")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.long
def test_any_number_of_workers_with_kills_gives_duckdbs_groups(app, flows, count):
    app.plan(DECLARE + USAGE)
    feed(app, flows)
    # Any firing will do, for the trap to know a commit that has work in it.
    app.plan(DECLARE + USAGE + "RULE busy ON usage WHEN flows > 20 AND src = dst DO SYSTEM 'true'")
    workers = [
        app.start("--until-end", "--instance", f"w{n}").set_trap(point, signal.SIGKILL)
        for n, point in zip(range(count), ["records-sent", "after", "offsets-sent"], strict=False)
    ]
    kills = 0

    def revived():
        nonlocal kills
        for n, worker in enumerate(workers):
            if not worker.running and worker.wait() != 0:
                assert worker.wait() == -signal.SIGKILL
                kills += 1
                workers[n] = app.start("--until-end", "--instance", f"w{n}")
                if kills < 2:
                    workers[n].set_trap("after", signal.SIGKILL)
        return not any(worker.running for worker in workers)

    wait_for(revived, "the end of the input", patience=1500)
    assert kills
    assert rows([row for _, row in app.outputs()]) == usage(flows)
    assert app.stored("dead-letters") == []


@pytest.mark.timeout(1800)
def test_the_backtest_gives_them_too(tmp_path, kafka, flows):
    with App(kafka, tmp_path) as app:
        app.plan(DECLARE + USAGE)
        app.command("backtest", "plan.rql", "--input", f"flows={flows}", "--out", "out", "--streams")
    lines = (tmp_path / "out/streams/usage.jsonl").read_text().splitlines()
    records = [{name: value for name, value in json.loads(line).items() if name[0] != "_"} for line in lines]
    assert rows(records) == usage(flows)


@pytest.mark.timeout(1800)
def test_two_chained_apps_give_what_one_plan_does(app, kafka, flows, tmp_path):
    app.plan(DECLARE + USAGE + BY_SOURCE + "INTO TOPIC '$APP.whole'")
    feed(app, flows)
    # The second app has only the first one's output to move its watermarks, so each partition needs a late flush.
    late = [(f"p{n}", {"ts": START + 10**7 * (1 + n // 64), "src": "end", "dst": f"{n}"}) for n in range(128)]
    app.send(late)
    app.run_to_end()
    with App(kafka, tmp_path / "second") as second:
        second.plan(
            f"""DECLARE src STRING KEY, dst STRING KEY, window_start TIMESTAMP, bytes BIGINT, flows BIGINT
            STREAM usage TOPIC '{app.output}' TIME window_start {BY_SOURCE} INTO TOPIC '$APP.out'"""
        )
        second.run_to_end()
        chained = rows([row for _, row in second.outputs()])
        assert second.stored("dead-letters") == []
    whole = rows([json.loads(message.value()) for message in kafka.read(f"{app.name}.whole")])
    assert chained == whole == expected(flows, "src, sum(bytes), count(*)", "src", 300_000)
