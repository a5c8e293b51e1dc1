"""Two partitions commit, restart, are edited and trade keys by chance, beside one engine that is never saved.

TOCSIN_TEST_EXAMPLES sets how many stories there are.
"""

import os
from collections import Counter
from functools import cache
from random import Random

import pytest

from tests.support.driver import Driver, built_in
from tocsin.engine.state import checkpoints
from tocsin.engine.state.rescaling import Move, held_keys
from tocsin.kafka.changelog.state import CHECKPOINT_KEY, StateLog
from tocsin.language.check.plan import check
from tocsin.language.check.stored_rules import check_stored, with_rules
from tocsin.schemas.msgpack import pack_any, unpack
from tocsin.server.queries.commits import Commits
from tocsin.server.queries.relations import Relations

PLAN = """
VAR note = 'none'
DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE, text STRING STREAM s TOPIC 't' TIME ts FORGET AFTER 90s
SELECT AVG(v : 4) AS short, SUM(v : 60s) AS long, MAX(text : 5) AS word, COUNT(DISTINCT text : 30s) AS kinds,
    ?note AS noted STREAM windows FROM s
SELECT SUM(v) AS total, COUNT(DISTINCT text) AS kinds, LAST(text) AS word STREAM periods FROM s WHERE v > 2
    GROUP BY k EVERY 20s GRACE 30s
SELECT SUM(v) AS total, COUNT(DISTINCT text) AS kinds STREAM hops FROM s GROUP BY k EVERY 20s OVER 1m FILL 20s
INDEX entries ON s TTL 15s
RULE high ON windows WHEN short > 5 DO ALERT 'log', DUMP -6 TO 3, SET ?note = word
RULE gone ON entries WHEN expired DO ALERT 'log'
"""
EDITS = ["", "SELECT MIN(v : 100) AS least STREAM extra FROM s", "SELECT LAG(text : 2) AS old STREAM extra FROM s"]
STORED = [
    "RULE slow ON s WHEN MIN(v : 10s) > 3 FOR 2s DO ALERT 'log', DUMP -20s TO 2",
    "RULE wide ON s WHEN COUNT(* : 3) = 3 AND v > 8 EACH DO ALERT 'log'",
]


@cache
def plan_of(edit, stored):
    if not stored:
        return check(PLAN + edit, built_in())
    plan = plan_of(edit, ())
    return with_rules(plan, [check_stored(plan, text, ["ALERT", "DUMP"]) for text in stored])


@cache
def offers():
    return Relations(plan_of("", ())).from_state


class Owner(Driver):
    """It also keeps its partition of the state topic, and a server that follows that."""

    def __init__(self, number):
        super().__init__(PLAN, partition=number)
        self._log, self._unread, self._commits, self._rows = StateLog(), [], Commits(0, offers()), {}

    def checkpoint(self):
        self.write(self.engine.checkpoint())

    def write(self, changes):
        self.store = {name: value for name, value in (self.store | changes).items() if value}
        self._unread += [*self._log.split(changes, 3000), (CHECKPOINT_KEY, None)]

    def served(self, random):
        """Reads to the end. Any record that a later one replaces may have been compacted away."""
        last, compacted = {name: n for n, (name, _) in enumerate(self._unread)}, random.choice([0, len(self._unread)])
        for n, (name, value) in enumerate(self._unread):
            is_there = n == last[name] or n >= compacted
            if is_there and self._commits.add(name, value) and (n == last[name] or random.random() < 0.5):
                for relation, rows in self._commits.take().items():
                    self._rows |= {(relation, id): row for id, row in rows.items()}
        self._unread = []
        return Counter(repr((relation, row)) for (relation, _), row in self._rows.items() if row is not None)


def state_of(driver):
    """Returns the state as it is in memory, by task and key."""
    found = {}
    for task in driver.engine.tasks:
        slots = list(range(len(task.table)))
        for name, column in task.table.state_columns.items():
            values = unpack(pack_any(column.saved_values(slots))) if column.is_saved else [None] * len(slots)
            for key, value in zip(task.table.keys, values, strict=True):
                if value is not None:
                    found.setdefault((task.name, key), {})[name] = value
    return found


class Story:
    def __init__(self, seed):
        self.random, self.calm, self.owners = Random(seed), Driver(PLAN), [Owner(0), Owner(1)]
        self.homes, self.time, self.edit, self.stored = {}, 0, "", ()
        for driver in (self.calm, *self.owners):
            driver.plan = plan_of("", ())
            driver.restart()

    def feed(self):
        random, keys = self.random, self.random.choice([1, 3, 30])
        self.time += random.choice([0, 0, 0, 0, 0, 10, 40, 200])
        records = [
            (f"k{random.randrange(keys)}", self.time + n / 4, random.randrange(10), f"w{random.randrange(30)}")
            for n in range(random.choice([1, 2, 10, 40]))
        ]
        self.time, batch = records[-1][1], random.choice([1, 3, None])
        self.calm.feed(records)
        for number, owner in enumerate(self.owners):
            own = [record for record in records if self.homes.setdefault(record[0], random.randrange(2)) == number]
            owner.feed(own, batch=batch).advance(self.time)

    def commit(self):
        self.random.choice(self.owners).checkpoint()

    def restart(self):
        self.random.choice(self.owners).restart()

    def change_the_plan(self):
        self.edit = self.random.choice(EDITS)
        for owner in self.owners:
            owner.plan = plan_of(self.edit, self.stored)
            owner.restart()

    def change_the_rules(self):
        self.stored = tuple(text for text in STORED if self.random.random() < 0.5)
        for driver in (self.calm, *self.owners):
            driver.plan = plan_of("" if driver is self.calm else self.edit, self.stored)
            driver.engine.take_rules("s", driver.engine.epochs.get("s", 0) + 1, driver.plan)
            driver.feed([]).advance(self.time)

    def move(self):
        self.homes = {key: self.random.choice([home, home, 1 - home]) for key, home in self.homes.items()}
        moved_keys = {}
        for number, owner in enumerate(self.owners):
            owner.checkpoint()
            moved_keys[number] = {held: 1 - number for held in held_keys(owner.engine) if self.homes[held[1]] != number}
        move = Move(self.owners[0].plan, dict(enumerate(owner.store for owner in self.owners)), moved_keys)
        for number, owner in enumerate(self.owners):
            owner.write(move.changes[number])
            owner.restart()

    def compare(self):
        for owner in self.owners:
            owner.checkpoint()
        wanted, found = state_of(self.calm), state_of(self.owners[0]) | state_of(self.owners[1])
        assert found.keys() == wanted.keys()
        for place, state_columns in wanted.items():
            assert {name: found[place].get(name) for name in state_columns} == state_columns, place
        rows = Counter(
            repr((relation, row))
            for (task, key), state_columns in wanted.items()
            for relation, offer in offers().items()
            for _, row in offer.rows_of(task, [key], state_columns)
        )
        assert self.owners[0].served(self.random) + self.owners[1].served(self.random) == rows


def outputs_of(*drivers):
    firings = [firing for driver in drivers for firing in driver.firings]
    rows = [(name, row) for each in drivers for name in ("windows", "periods", "hops") for row in each.streams[name]]
    return Counter(map(repr, [*firings, *rows]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TOCSIN_TEST_EXAMPLES", "3"))))
def test_state_outputs_and_the_servers_rows_are_those_of_an_uninterrupted_engine(seed, monkeypatch):
    monkeypatch.setattr(checkpoints, "_BLOCK_WEIGHT", [150, 1000, 100_000][seed % 3])
    monkeypatch.setattr(checkpoints, "_MOST_BLOCKS", [3, 1000][seed % 2])
    story = Story(seed)
    steps = [story.commit] * 8 + [story.compare] * 2
    steps += [story.restart, story.change_the_plan, story.change_the_rules, story.move]
    for _ in range(30):
        story.feed()
        story.random.choice(steps)()
    story.compare()
    assert outputs_of(*story.owners) == outputs_of(story.calm)
    for owner in story.owners:
        owner.advance(story.time + 10**6).checkpoint()
        assert [name for name in owner.store if not name.startswith(b'["clock"')] == []
        assert not owner.served(story.random)


@pytest.mark.parametrize("idle_keys", [0, 300])
def test_what_is_stored_stays_within_a_few_times_the_state(idle_keys):
    driver, random = Driver(PLAN.replace("90s", "1d"), taps=False), Random(1)
    driver.feed((f"idle{n}", 0, 1, "w") for n in range(idle_keys)).checkpoint()
    for second in range(200):
        driver.feed([(f"k{random.randrange(3)}", second, random.randrange(10), f"w{second}")], commit=True)
    stored = sum(map(len, driver.store.values()))
    assert stored < 5 * len(pack_any(list(state_of(driver).values()))) + 50_000
