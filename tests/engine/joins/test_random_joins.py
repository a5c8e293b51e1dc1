"""Holds JOIN to the interpreter and to DuckDB, across batch sizes, crashes and partitions."""

from collections import Counter
from random import Random
from typing import NamedTuple
from zlib import crc32

import duckdb
import pytest

from tests.reference.chain_trials import Team
from tests.reference.joins import Arrival, JoinInterpreter
from tests.support.driver import built_in
from tocsin.language.check.plan import check

SECOND = 1_000_000
FIELDS = "k STRING KEY, ts TIMESTAMP, id BIGINT, x STRING, y BIGINT, note STRING"
SOURCES = f"""
DECLARE name STRING KEY, w BIGINT TABLE weights TOPIC 'weights'
DECLARE low BIGINT, high BIGINT, w BIGINT TABLE bands FILE 'bands.csv'
DECLARE {FIELDS} STREAM a TOPIC 'a' TIME ts
"""


class Record(NamedTuple):
    k: str
    time: int
    id: int
    x: str | None
    y: int | None
    note: str


class Trial:
    def __init__(self, seed, is_tidy):
        """In a tidy one, no record is further out of order than GRACE."""
        random = self.random = Random(seed)
        self.within, self.grace = random.choice([0, 3, 10]), random.choice([0, 4])
        self.is_left, self.is_self = random.random() < 0.6, random.random() < 0.4
        self.on = random.choice([[("k", "k")], [("x", "x")], [("k", "x")], [("x", "k"), ("y", "y")], [("y", "y")]])
        self.has_condition, self.has_where = random.random() < 0.3, random.random() < 0.3
        on = [f"a.{ours} = b.{theirs}" for ours, theirs in self.on] + ["a.id < b.id + 3"] * self.has_condition
        self.sql_on, self.where = " AND ".join(on), "a.id > 5 OR b.note = 'n7'" if self.has_where else "TRUE"
        b = "SELECT * STREAM b FROM a" if self.is_self else f"DECLARE {FIELDS} STREAM b TOPIC 'b' TIME ts"
        self.text = f"""{SOURCES} {b}
            SELECT a.id AS i, b.id AS j, b.note AS note, b.k AS theirs STREAM out
            FROM a {"LEFT" * self.is_left} JOIN b ON {self.sql_on} WITHIN {self.within}s GRACE {self.grace}s
            {f"WHERE {self.where}" * self.has_where}
            RULE each ON out WHEN TRUE EACH DO ALERT 'log'"""
        disorder = self.grace if is_tidy else 30
        self.inputs = {name: self._records(disorder) for name in ("a" if self.is_self else "ab")}
        self.end = max(r.time for records in self.inputs.values() for r in records) + random.choice([0, 99]) * SECOND

    def _records(self, disorder):
        random, now, records = self.random, 1000, []
        for n in range(50):
            now += random.choice([0, 0, 1, 1, 2, 7])
            time = (now - random.choice([0, 0, random.randint(0, disorder)])) * SECOND
            k, x, y = random.choice("pqrs"), random.choice(["p", "q", "r", None]), random.choice([1, 2, None])
            records.append(Record(k, time, n, x, y, f"n{n}"))
        return records

    def run(self, partitions):
        """Returns each key's rows, with the times of their firings, and the number of dead letters."""
        team = Team(check(self.text, built_in()), self.inputs, self.end, partitions)
        team.results = results = Results()
        team.stumble(self.random, 50 * partitions)
        team.finish(self.random)
        return results

    def interpreted(self, partitions):
        is_local = self.is_self and self.on == [("k", "k")]
        ranked = []
        for side, source in enumerate("aa" if self.is_self else "ab"):
            watermarks = Counter()
            for record in self.inputs[source]:
                sender = crc32(f"{source}{record.k}".encode()) % partitions
                watermarks[sender] = max(watermarks[sender], record.time)
                key = tuple(getattr(record, fields[side]) for fields in self.on)
                rank = (record.id, side) if is_local else (side, sender, record.id)
                ranked.append((watermarks[sender], rank, Arrival(watermarks[sender], side, key, record)))
        join = JoinInterpreter(self.within * SECOND, self.grace * SECOND, self.is_left)
        if self.has_condition:
            join.condition = lambda a, b: a.id < b.id + 3
        rows, late = join.run([arrival for *_, arrival in sorted(ranked)], self.end)
        wanted = {
            key: [
                (time, a.id, b and b.id, b and b.note, b and b.k)
                for time, a, b in own
                if not self.has_where or a.id > 5 or (b and b.note == "n7")
            ]
            for key, own in rows.items()
        }
        return {key: own for key, own in wanted.items() if own}, len(late)


class Results:
    def __init__(self):
        self.rows, self.dead_letters = {}, []

    def add(self, outputs):
        self.dead_letters += [letter.reason for letter in outputs.refused]
        for firing in (fired.firing for fired in outputs.firings):
            self.rows.setdefault(tuple(firing.key.values()), []).append((firing.time, *firing.record.values()))


@pytest.mark.parametrize("seed", [*range(15), *(pytest.param(n, marks=pytest.mark.long) for n in range(15, 200))])
def test_the_engine_gives_each_key_the_interpreters_rows_in_its_order(seed):
    trial, partitions = Trial(seed, is_tidy=False), 1 + seed % 3
    rows, late = trial.interpreted(partitions)
    found = trial.run(partitions)
    assert found.rows == rows, trial.text
    assert found.dead_letters == ["late"] * late, trial.text


@pytest.mark.parametrize("seed", range(1000, 1006))
def test_disorder_within_grace_gives_the_rows_of_sql(seed):
    trial = Trial(seed, is_tidy=True)
    within, wait = trial.within * SECOND, (trial.within + trial.grace) * SECOND
    with duckdb.connect() as database:
        for name in "ab":
            rows = trial.inputs.get(name, trial.inputs["a"])
            database.execute(
                f"CREATE TABLE {name} AS SELECT unnest($1) k, unnest($2) ts, unnest($3) id, unnest($4) x, "
                "unnest($5) y, unnest($6) note",
                list(map(list, zip(*rows, strict=True))),
            )
        wanted = database.execute(f"""
            SELECT CASE WHEN b.id IS NULL THEN a.ts + {within} ELSE greatest(a.ts, b.ts) END, a.id, b.id, b.note, b.k
            FROM a {"LEFT" * trial.is_left} JOIN b ON {trial.sql_on} AND abs(a.ts - b.ts) <= {within}
            WHERE ({trial.where}) AND (b.id IS NOT NULL OR a.ts + {wait} < {trial.end})""").fetchall()
    found = trial.run(1 + seed % 4)
    assert Counter(row for own in found.rows.values() for row in own) == Counter(wanted), trial.text
    assert not found.dead_letters
