"""INDEX ... EXPECT, which expires the keys of a table that have never reported."""

from collections import defaultdict
from itertools import count, pairwise
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from tests.reference.chain_trials import Owner
from tests.reference.rosters import Event, expect
from tests.support.driver import Driver, built_in
from tocsin.columns import Numbers
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import Batch, Positions
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.plugin import SECOND

BEATS = "DECLARE host STRING KEY, ts TIMESTAMP, site STRING STREAM beats TOPIC 'b' TIME ts\n"
ROSTER = "DECLARE host STRING KEY, site STRING, owner STRING TABLE roster TOPIC 'r'\n"
SILENT = "RULE silent ON seen WHEN expired DO ALERT 'log' MESSAGE '{host} of {owner} in {site}'\n"
PLAN = f"{BEATS}{ROSTER}INDEX seen ON beats TTL 10250ms EXPECT roster\n{SILENT}"
ROWS = {"a": ("a", "ber", "ann"), "b": ("b", "par", "bo")}


class Follower(Owner):
    """An owner whose records reach Kafka at their own times, as the roster's changes do."""

    def restart(self):
        team = self._team
        self.engine = Engine(team.plan, self._partition, ["seen"], partitions=team.size, history=team.history)
        for origin, arrival in self._committed.get("arrivals", {}).items():
            self.engine.arrive(origin, arrival)
        list(self.engine.restore(self._store))
        self._read = dict(self._committed)

    def read(self, source, most):
        for item in self._inputs[source][self._read[source] :][:most]:
            if isinstance(item, int):
                self.engine.advance(source, item)
            else:
                offset = np.array([self._read[source] + self._team.first_offsets.get(self._partition, 0)])
                positions = Positions(range(1), str, lambda _, offset=offset: [Numbers(offset)] * 2)
                self.engine.arrive(source, item.time)
                columns = [[item.key], [item.time], [item.site]]
                self.engine.feed(source, Batch([item.key], [item.time], [item.time], columns, (), positions))
            self._read[source] += 1

    def receive(self, most):
        super().receive(most)
        while self.engine.pass_table_changes():
            self.engine.shuffle.merge()

    def commit(self):
        super().commit()
        held = [offset for merge in self.engine.shuffle.merges.values() if (offset := merge.oldest_held) is not None]
        self._committed |= {"inbox": min([self._read["inbox"], *held]), "arrivals": self.engine.views.arrivals}


def run(events, end, size, chance, placed, first_offsets=()):
    """Returns each key's records of the index, and the times at which a key's alert was ended by the roster."""
    plan, found, ended = check(PLAN, built_in()), defaultdict(list), []
    history = TableHistory({"roster": LookupTable(plan.tables["roster"])})
    for time, kind, key, site in (event for event in events if event.kind != "beat"):
        history.put("roster", key, (key, site, "ann") if kind == "join" else None, time)

    def add(outputs):
        for (key, (_, ts, site, _, expired)), time in zip(
            outputs.records.get("seen", ()), outputs.times.get("seen", ()), strict=True
        ):
            found[key].append((time, expired, site, ts is not None))
        ended.extend(fired.firing.key["host"] for fired in outputs.firings if fired.firing.reason)

    team = SimpleNamespace(plan=plan, size=size, history=history, ticks=count(1), results=SimpleNamespace(add=add))
    team.first_offsets = dict(first_offsets)
    beats = [[e for e in events if e.kind == "beat" and placed[e.key] == n] for n in range(size)]
    team.owners = [Follower(team, n, {"beats": [*beats[n], end]}) for n in range(size)]
    for _ in range(25 * size):
        owner = chance.choice(team.owners)
        steps = [lambda o: o.read("beats", chance.choice([1, 9])), lambda o: o.receive(chance.choice([2, 50]))]
        chance.choices([*steps, Follower.commit, Follower.restart], [4, 3, 3, 1])[0](owner)
    for step in (lambda o: o.read("beats", None), Follower.commit, lambda o: o.receive(None), Follower.commit):
        for owner in team.owners:
            step(owner)
    return found, sorted(ended)


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(n, marks=pytest.mark.long) for n in range(12, 300))])
def test_one_partition_expects_each_key_from_when_it_joins_until_it_leaves(seed):
    chance, time = Random(seed), 1000 * SECOND
    events = [Event(SECOND, "join", key, "listed") for key in chance.sample("abcdefgh", 4)]
    for n in range(30):
        if n and chance.random() < 0.4:
            events.append(
                Event(time - SECOND // 2, chance.choice(["join", "leave"]), chance.choice("abcdefgh"), f"s{n}")
            )
        events.append(Event(time, "beat", chance.choice("aabbcde"), "own"))
        time += chance.choice([1, 1, 2, 4, 30]) * SECOND
    size = chance.choice([1, 2, 5])
    placed = {key: chance.randrange(max(size - 1, 1)) for key in "abcde"}  # The last partition has no record.
    found, ended = run(events, time + 60 * SECOND, size, chance, placed)

    expected = expect(events, 10_250_000, time + 60 * SECOND)
    assert found == {key: rows for key, own in expected.items() if (rows := [row for row in own if row != "left"])}
    pairs = [(key, *pair) for key, own in expected.items() for pair in pairwise(own)]
    assert ended == sorted(key for key, row, then in pairs if then == "left" and row != "left" and row[1])


def test_a_key_is_not_missed_before_its_partitions_retained_records_begin():
    events = [Event(1, "join", key) for key in "abc"]
    events += [Event(n * SECOND, "beat", "a" if n < 100 or n % 2 else "b") for n in range(1, 130)]
    found, _ = run(events, 130 * SECOND, 2, Random(1), {"a": 0, "b": 1}, first_offsets={1: 500})
    assert [(key, row[0]) for key, rows in found.items() for row in rows if row[1]] == [("c", 110_250_000)]


def test_a_key_that_never_reported_has_its_rows_fields_and_resolves_with_its_first_record():
    groups = "SELECT COUNT(*) AS n STREAM g FROM seen WHERE expired GROUP BY site"
    driver = Driver(PLAN + groups, lookups={"roster": ROWS}).feed([("a", 100, "x"), ("a", 109, "x")]).restart()
    driver.feed([("a", 112, "x")]).restart().feed([("b", 113, "y")])
    assert driver.events("key") == [("firing", 110.25, {"host": "b"}), ("resolved", 113, {"host": "b"})]
    assert driver.firings[0].annotations["message"] == "b of bo in par"
    assert driver.streams["g"] == [("par", {"n": 1}), ("par", {"n": 0})]


def test_the_ttl_may_be_a_field_of_the_roster_and_the_key_another_than_the_topics():
    plan = f"{BEATS} DECLARE name STRING KEY, ttl INTEGER TABLE sites TOPIC 'r' "
    plan += "INDEX seen ON beats BY site TTL ttl EXPECT sites"
    rows = {"ber": ("ber", 5), "par": ("par", 50), "rom": ("rom", None)}
    driver = Driver(f"{plan} RULE r ON seen WHEN expired DO ALERT 'log'", lookups={"sites": rows})
    driver.feed([("a", 100, "ber")]).restart().advance(1000)
    assert [(time, key["site"]) for _, time, key in driver.events("key")] == [(105, "ber"), (150, "par"), (220, "rom")]


def test_an_expected_key_outlasts_forget_after_and_a_tombstone_until_it_leaves():
    plan = PLAN.replace("TIME ts", "TIME ts FORGET AFTER 1m")
    driver = Driver(plan, lookups={"roster": {"a": ROWS["a"]}}).feed([("a", 100, "x")]).advance(5000).retire("a")
    driver.advance(6000).engine.lookups["roster"].put("a", None)
    assert driver.advance(6001).events("reason") == [
        ("firing", 110.25, None),
        ("resolved", 110.25, "the key was retired"),
        ("firing", 5010.25, None),
        ("resolved", 5010.25, "the key left the roster"),
    ]
    assert driver.advance(7000).engine.keys == 0


def test_expect_is_no_reserved_word():
    plan = "DECLARE expect STRING KEY STREAM s TOPIC 't' DECLARE expect STRING KEY TABLE expect TOPIC 'r' "
    assert check(plan + "INDEX i ON s BY expect EXPECT expect", built_in()).streams["i"].roster.table.name == "expect"


@pytest.mark.parametrize(
    ("fields", "index", "message"),
    [
        ("host STRING KEY", "TTL NONE EXPECT roster", "with TTL NONE no key expires"),
        ("host STRING KEY", "EXPECT beats", "there is no TABLE beats"),
        ("host INTEGER KEY", "EXPECT roster", "needs the same key"),
        ("site STRING KEY, host STRING KEY", "BY host, site EXPECT roster", "needs the same key"),
        ("host STRING KEY, site INTEGER", "EXPECT roster", "site has one type"),
        ("host STRING KEY, site STRING MASK", "EXPECT roster", "site is masked in roster"),
        ("host STRING KEY MASK", "EXPECT roster", "host is masked in roster"),
        ("host STRING KEY, expired BOOLEAN", "EXPECT roster", "roster has a field expired"),
    ],
)
def test_a_roster_that_does_not_fit_is_refused(fields, index, message):
    with pytest.raises(PlanError, match=message):
        check(f"{BEATS} DECLARE {fields} TABLE roster TOPIC 'r' INDEX seen ON beats {index}", built_in())
