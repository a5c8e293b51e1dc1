"""Sessions of random records, against the interpreter and against DuckDB."""

import os
from collections import Counter
from itertools import pairwise
from random import Random

import duckdb
import pytest

from tests.reference.chain_trials import Team
from tests.reference.random_chains import HEAD, Record
from tests.reference.sessions import Sessions
from tests.support.driver import Driver, built_in
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND

EXAMPLES = int(os.environ.get("TOCSIN_TEST_EXAMPLES", "15"))


def totals(records):
    values = [value for _, value in sorted(records, key=lambda record: record[0]) if value is not None]
    counts = Counter(values)
    commonest = sorted(counts, key=lambda value: (-counts[value], value))
    return {
        "n": len(records),
        "total": sum(values) if values else None,
        "text": max(map(str, values), default=None),
        "kinds": len(counts),
        "usual": [*commonest, None, None][:2],
        "last": max(time for time, _ in records) * SECOND,
    }


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_batches_and_restarts_change_nothing(seed):
    random = Random(seed)
    gap, grace, longest = random.choice([3, 10]), random.choice([0, 4, 40]), random.choice([10, 25, 1000])
    rule = random.choice(["", "RULE r ON s WHEN SUM(v : 5s) > 100 DO ALERT 'log'"])
    driver = Driver(
        f"""DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC 't' TIME ts
        SELECT COUNT(*) AS n, SUM(v) AS total, MAX(to_string(v)) AS text, COUNT(DISTINCT v) AS kinds,
            TOPK(v, 2) AS usual, LAST(ts) AS last
        STREAM visits FROM s GROUP BY k SESSION {gap}s GRACE {grace}s MAX {longest}s
        SELECT SUM(n) AS n STREAM minutes FROM visits GROUP BY k EVERY 1m GRACE 0s
        {rule}"""
    )
    expected, now = Sessions(gap, grace, longest), 0
    for _ in range(25):
        records = []
        for _ in range(random.choice([1, 3, 12])):
            now += random.choice([0, 1, 1, 2, 9])
            time = now - random.choice([0, 0, random.randrange(12), random.randrange(60)])
            records.append((random.choice("abc"), time, random.choice([None, *range(12)])))
            expected.record(*records[-1])
        driver.feed(records, batch=random.choice([1, 2, None]), commit=random.random() < 0.5)
        if random.random() < 0.15:
            expected.idle(present := expected.present + random.randrange(1, 40))
            driver.tick("idle", present)
        if random.random() < 0.15:
            driver.restart()
        assert len(driver.streams["visits"]) == sum(map(len, expected.ended.values()))
    expected.idle(float("inf"))
    driver.finish() if seed % 2 else driver.advance(now + 2000)
    for key, sessions in expected.ended.items():
        wanted = [totals(r) | {"window_start": a * SECOND, "window_end": b * SECOND} for a, b, r in sessions]
        assert [row for own, row in driver.streams["visits"] if own == key] == wanted
    assert [(d.stream, d.key["k"], d.time // SECOND) for d in driver.dead_letters] == [
        ("visits", *late) for late in expected.late
    ]
    assert sum(driver.column("minutes", "n")) == sum(driver.column("visits", "n"))
    assert seed % 2 or rule or driver.engine.keys == 0


@pytest.mark.parametrize("partitions", [1, 2, 3])
def test_sessions_and_a_later_group_agree_with_duckdb_on_any_partitions(partitions):
    random = Random(partitions)
    times = sorted(random.sample(range(1500), 200))
    records = [Record(random.choice("abcde"), time * SECOND, random.choice("xyz"), time % 7) for time in times]
    for n in range(0, len(records) - 1, 2):
        if records[n + 1].time - records[n].time <= 20 * SECOND:
            records[n : n + 2] = records[n + 1], records[n]
    assert any(a.time > b.time for a, b in pairwise(records))
    text = f"""{HEAD} DECLARE k STRING KEY, ts TIMESTAMP, g STRING, v BIGINT STREAM s TOPIC 's' TIME ts
        SELECT SUM(v) AS v, COUNT(DISTINCT k) AS ks STREAM visits FROM s GROUP BY g SESSION 25s GRACE 20s
        SELECT 1 AS one, SUM(v) AS v STREAM minutes FROM visits GROUP BY one EVERY 2m GRACE 0s"""
    team = Team(check(text, built_in()), {"s": records}, 5000 * SECOND, partitions)
    team.stumble(random, 60 * partitions)
    found = team.finish(random)
    db = duckdb.connect(config={"threads": 1})
    db.execute(f"CREATE TABLE s AS FROM (VALUES {', '.join(repr(tuple(r)) for r in records)}) t(k, ts, g, v)")
    db.execute(
        """CREATE TABLE visits AS
        SELECT g, SUM(v) AS v, COUNT(DISTINCT k), MIN(ts) AS a, MAX(ts) + 25000000 AS b
        FROM (SELECT *, SUM(begins) OVER (PARTITION BY g ORDER BY ts) AS number FROM (
            SELECT *, COALESCE(ts - LAG(ts) OVER (PARTITION BY g ORDER BY ts) > 25000000, TRUE)::INT AS begins FROM s))
        GROUP BY g, number"""
    )
    visits = [(g, *row.values()) for g in "xyz" for row in found.rows["visits", (g,)]]
    assert visits == db.execute("FROM visits ORDER BY g, a").fetchall()
    minutes = [(row["window_start"], row["v"]) for row in found.rows["minutes", (1,)]]
    assert minutes == db.execute("SELECT b - b % 120000000, SUM(v) FROM visits GROUP BY 1 ORDER BY 1").fetchall()
    assert not found.refused
