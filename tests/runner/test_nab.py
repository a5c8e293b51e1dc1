"""Real series, on workers that keep being killed, give what a backtest gives."""

import csv
import json
import signal
from io import BytesIO

import fastavro
import pytest

from tests.support.counting import by_key
from tests.support.recordings import MISSING, recording
from tests.support.waiting import wait_for
from tests.support.workers import files_in

# Series of the Numenta Anomaly Benchmark: CSV files with the columns timestamp and value.
DATA = recording("nab")
PLAN = """
VAR EPISODES = 0
DECLARE series STRING KEY, timestamp TIMESTAMP, value DOUBLE STREAM readings TOPIC '$APP.in' TIME timestamp
SELECT value, AVG(value : 6h) AS usual, STDDEV(value : 6h) AS spread, ?EPISODES AS episodes
    STREAM scored FROM readings
RULE surge ON scored WHEN value > usual + 1.5 * spread FOR 10m UNTIL value < usual
DO SET ?EPISODES = ?EPISODES + 1, DUMP -24 TO 12, ALERT 'hook' MESSAGE '{series} is at {value}, not {usual}'
"""
POINTS = ["before", "records-sent", "offsets-sent", "after"] * 2


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("timestamp", "series", "value"), *rows])


def complete(dumps):
    """Returns each complete dump's header and records, without the places that only records from Kafka have."""
    readers = {path: fastavro.reader(BytesIO(data)) for path, data in dumps.items()}
    return {
        path: (reader.metadata, [record | {"_partition": None, "_offset": None} for record in reader])
        for path, reader in readers.items()
        if reader.metadata["tocsin.complete"] == "true"
    }


def per_series(firings):
    return by_key((firing["key"]["series"], firing) for firing in firings)


@pytest.mark.skipif(DATA is None, reason=MISSING)
@pytest.mark.timeout(600)
@pytest.mark.long
@pytest.mark.external
def test_nab_series_through_kills_equal_the_backtest(app, hook):
    rows = [
        (row["timestamp"], path.stem, row["value"])
        for path in sorted(DATA.glob("*.csv"))
        for row in csv.DictReader(path.read_text().splitlines())
    ]
    rows.sort(key=lambda row: row[0])
    app.plan(PLAN, partitions=4)
    write_csv(app.folder / "all.csv", rows)
    app.command("backtest", "plan.rql", "--input", "readings=all.csv", "--out", "backtest")
    expected = [json.loads(line) for line in (app.folder / "backtest" / "firings.jsonl").read_text().splitlines()]
    expected_dumps = complete(files_in(app.folder / "backtest" / "dumps"))
    assert len(expected) > 100
    assert len(expected_dumps) > 50

    workers = {name: app.start("--instance", name) for name in "ab"}
    app.await_shares(workers.values())
    size, kills = len(rows) // len(POINTS) + 1, 0
    for n, point in enumerate(POINTS):
        # A piece may hold the series of one worker only, so both get the trap.
        for worker in workers.values():
            worker.set_trap(point)
        write_csv(app.folder / "piece.csv", rows[n * size : (n + 1) * size])
        app.command("feed", "plan.rql", "--input", "readings=piece.csv")
        wait_for(lambda: not all(worker.running for worker in workers.values()), "a kill")
        for name, worker in workers.items():
            if not worker.running:
                assert worker.wait() == -signal.SIGKILL
                workers[name], kills = app.start("--instance", name), kills + 1
    for name, worker in workers.items():
        worker.kill()
        workers[name] = app.start("--instance", name, "--until-end")
    assert [worker.wait() for worker in workers.values()] == [0, 0]

    assert per_series(app.firings()) == per_series(expected)
    assert complete(app.dumps()) == expected_dumps
    first = {notice["id"]: notice for notice in hook.accepted}.values()
    assert per_series({name: notice[name] for name in expected[0]} for notice in first) == per_series(expected)
    print(
        f"{len(rows):,} records, {kills} kills in commits, {len(expected):,} firings "
        f"({sum(firing['status'] == 'firing' for firing in expected):,} episodes), {len(expected_dumps):,} complete "
        f"dumps, {len(hook.accepted):,} deliveries ({len(hook.accepted) - len(first):,} repeats)"
    )
