"""Random groups with OVER, ZONE, FILL and HAVING, against the interpreter and DuckDB."""

import os
from functools import cache
from random import Random

import duckdb
import pytest

from tests.reference import periods
from tests.reference.chain_trials import Team
from tests.reference.periods import Record
from tests.support.driver import Driver, built_in
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND

EXAMPLES = int(os.environ.get("TOCSIN_TEST_EXAMPLES", 16))
SOURCE = "DECLARE k STRING KEY, ts TIMESTAMP, g STRING, v BIGINT STREAM s TOPIC 't' TIME ts FORGET AFTER 999d\n"
TABLES = """DECLARE name STRING KEY, weight BIGINT TABLE weights TOPIC 'w'
DECLARE low BIGINT KEY, high BIGINT, band BIGINT TABLE bands TOPIC 'b'
"""
TOTALS = (
    "COUNT(*) AS n, SUM(v) AS v, MAX(v) AS most, LAST(v) AS newest, COUNT(DISTINCT v) AS kinds, INCREASE(v) AS grown"
)
KEYS = {"k": lambda r: [(r.k,)], "g": lambda r: [(r.g,)], "ROLLUP(g)": lambda r: [(r.g,), (None,)]}
FALL_BACK = 1_792_890_000  # Berlin's clocks go back at this time in October 2026.
local_bounds = cache(periods.local_bounds)


class Trial:
    def __init__(self, seed, has_late):
        random = Random(seed)
        every, length = random.choice([("10s", 10), ("10s", 10), ("2h", 7200), ("1d", 86400)])
        low, high = FALL_BACK - 40 * length, FALL_BACK + 60 * length
        self.bounds = range(low, high, 10) if length == 10 else local_bounds(every, "Europe/Berlin", low, high)
        self.span, self.fill = random.choice([1, 2, 3, 7]), random.choice([0, 0, 1, 4])
        self.grace, self.key = random.choice([0, length // 2, 2 * length]), random.choice(list(KEYS))
        self.having = random.choice([None, 1, 3])
        clauses = [
            f"GROUP BY {self.key} EVERY {every} OVER {self.span * length}s GRACE {self.grace}s",
            "ZONE 'Europe/Berlin'" * (length > 10),
            f"FILL {self.fill * length}s" * bool(self.fill),
            f"HAVING COUNT(*) != {self.having}" * bool(self.having),
        ]
        self.text = f"{SOURCE}{TABLES}SELECT {TOTALS} STREAM w FROM s {' '.join(clauses)}\n"
        self.text += "RULE r ON w WHEN n >= 2 DO ALERT 'log'"
        times = sorted(random.sample(range(FALL_BACK - 15 * length, FALL_BACK + 15 * length), 40))
        delay = 5 * length if has_late else self.grace
        times.sort(key=lambda time: time + random.choice([0, random.randint(0, delay)]))
        values = [None, *range(6)]
        self.records = [Record(random.choice("aabcde"), t, random.choice("xxy"), random.choice(values)) for t in times]
        self.is_drained = random.random() < 0.7
        self.end = max(times) + 20 * length * self.is_drained
        self.flushes, self.late = periods.flushes(
            self.records, self.bounds, KEYS[self.key], self.span, self.fill, self.grace, self.end
        )

    def passes(self, row):
        return row["n"] != self.having

    def compare(self, rows, firings):
        for key, own in self.flushes.items():
            wanted = [row for _, row in own if self.passes(row)]
            found = [row | {b: row[b] // SECOND for b in ("window_start", "window_end")} for row in rows.pop(key, [])]
            assert found == wanted, self.text
            if self.is_drained and firings is not None:
                after = lambda time: self.bounds[self.bounds.index(time) + 1]  # noqa: E731
                wanted = periods.firings(own, self.passes, lambda row: row["n"] >= 2, after, self.end)
                assert firings.get(key, []) == wanted, self.text
        assert not rows


def rows_and_firings(driver):
    rows, firings = {}, {}
    for key, row in driver.streams["w"]:
        rows.setdefault((key,), []).append(row)
    for firing in driver.firings:
        firings.setdefault(tuple(firing.key.values()), []).append((firing.status, firing.time // SECOND))
    return rows, firings


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_late_records_batches_and_restarts(seed):
    trial, random = Trial(seed, has_late=True), Random(seed)
    driver = Driver(trial.text, deployed=True)  # A new plan may not take the INCREASE of several keys.
    for first in range(0, len(trial.records), size := random.choice([3, 7, 40])):
        driver.feed(trial.records[first : first + size], batch=random.choice([1, 40]), commit=True).restart()
    trial.compare(*rows_and_firings(driver.advance(trial.end).finish()))
    assert len(driver.dead_letters) == trial.late


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_partitions_and_crashes(seed):
    trial, random = Trial(1000 + seed, has_late=False), Random(seed)
    records = [record._replace(time=record.time * SECOND) for record in trial.records]
    team = Team(check(trial.text, built_in(), schemas={}), {"s": records}, trial.end * SECOND, 2 + seed % 2)
    team.stumble(random, 80)
    found = team.finish(random)
    trial.compare({key: rows for (name, key), rows in found.rows.items() if name == "w"}, None)
    assert not found.refused and len(set(found.ids)) == len(found.ids)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_idle_time_shows_each_window_as_it_will_be_flushed(seed):
    """The feed stops for good, so a rule must fire early on exactly what it would fire on at the flushes."""
    random = Random(seed)
    span, fill = random.choice([(3, 0), (1, 3), (4, 2)])
    text = f"""{SOURCE}SELECT {TOTALS} STREAM w FROM s GROUP BY k EVERY 10s OVER {span * 10}s GRACE 5s
        {f"FILL {fill * 10}s" * bool(fill)} RULE r ON w WHEN TRUE EACH DO ALERT 'log'"""
    records = [Record(random.choice("abc"), t, "x", random.randrange(5)) for t in sorted(random.sample(range(90), 12))]
    wanted, _ = periods.flushes(records, range(-100, 400, 10), KEYS["k"], span, fill, 5, 300)
    driver = Driver(text).feed(records)
    for present in range(records[-1].time + 1, 230, random.choice([7, 45])):
        driver = driver.tick("idle", present).restart() if random.random() < 0.2 else driver.tick("idle", present)
    early = [
        (f.key["k"], f.time // SECOND, f.record["n"], f.record["kinds"], f.record["grown"]) for f in driver.firings
    ]
    assert sorted(early) == sorted(
        (key, time, row["n"], row["kinds"], row["grown"]) for (key,), own in wanted.items() for time, row in own
    )
    assert len(driver.advance(300).firings) == len(early)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_pauses_change_no_flush_and_restarts_no_firing(seed):
    trial, random = Trial(2000 + seed, has_late=True), Random(seed)
    length = trial.bounds[1] - trial.bounds[0]
    text = f"{trial.text} RULE low ON w WHEN n < 2 FOR {length}s DO ALERT 'log'"
    calm, shaken = Driver(text, deployed=True), Driver(text, deployed=True)
    for first in range(0, len(trial.records), 5):
        records = trial.records[first : first + 5]
        present = max(record.time for record in records) + random.randrange(8 * length)
        calm.feed(records).tick("idle", present)
        shaken.feed(records, batch=1).restart().tick("idle", present).restart()
    assert shaken.advance(trial.end).finish().firings == calm.advance(trial.end).finish().firings
    trial.compare(rows_and_firings(shaken)[0], None)


def test_hopping_windows_agree_with_duckdb():
    random = Random(1)
    records = [
        (random.choice("abc"), time, "x", random.randrange(100)) for time in sorted(random.sample(range(3000), 150))
    ]
    text = "SELECT COUNT(*), SUM(v), MIN(v), AVG(v), STDDEV(v), COUNT(DISTINCT v)"
    driver = Driver(f"{SOURCE}{text} STREAM w FROM s GROUP BY k EVERY 1m OVER 5m HAVING MAX(v) > 60")
    found = sorted(
        (key, row["window_start"] // SECOND, *[*row.values()][:6])
        for key, row in driver.feed(records).advance(4000).streams["w"]
    )
    wanted = duckdb.sql(
        f"""{text.replace("SELECT", "SELECT k, start,")} FROM (VALUES {str(records)[1:-1]}) AS s(k, ts, g, v)
        JOIN range(-300, 4000, 60) AS w(start) ON ts >= start AND ts < start + 300
        GROUP BY k, start HAVING MAX(v) > 60 ORDER BY k, start"""
    ).fetchall()
    assert len(found) > 100 and found == [pytest.approx(row) for row in wanted]
