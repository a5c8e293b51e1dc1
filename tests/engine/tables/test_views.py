"""A view of a table, against the definition: the row as it was at a record's arrival, or else the earliest known."""

from ipaddress import ip_address, ip_network
from random import Random

import pytest

from tests.support.driver import built_in
from tocsin.engine.tables import history as table_history
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.tables.views import TableViews
from tocsin.language.check.plan import check
from tocsin.language.model.relations import LookedUp

PLAN = """
DECLARE name STRING KEY, low BIGINT, high BIGINT TABLE t TOPIC 't'
DECLARE address STRING, v BIGINT STREAM s TOPIC 's'
SELECT low STREAM by_name FROM s LOOKUP t ON address
SELECT low STREAM by_range FROM s LOOKUP t ON v BETWEEN t.low AND t.high
"""
KEYS = ["10.0.0.0/8", "10.1.0.0/16", "10.1.1.0/24", "10.1.1.1", "10.2.0.0/16"]
ADDRESSES = ["10.1.1.1", "10.1.1.2", "10.1.2.2", "10.2.0.1", "10.3.0.1", "11.0.0.1"]


@pytest.fixture(scope="module")
def plan():
    return check(PLAN, built_in())


def rows_at(versions, time):
    rows = {key: [known[0][1], *(row for at, row in known if at <= time)][-1] for key, known in versions.items()}
    return {key: row for key, row in rows.items() if row}


def answers(rows):
    def by_address(address):
        holding = [key for key in rows if ip_address(address) in ip_network(key)]
        return rows.get(max(holding, key=lambda key: ip_network(key).prefixlen, default=None))

    def by_range(v):
        return max((row for row in rows.values() if row[1] <= v <= row[2]), key=lambda row: row[1], default=None)

    return [*map(by_address, ADDRESSES), *map(by_range, range(0, 1200, 100))]


def answers_of(plan, view):
    name, span = (view.finder(stream.match) for stream in plan.stages[0].all_of(LookedUp))
    return [*map(name, ADDRESSES), *map(span, range(0, 1200, 100))]


@pytest.mark.parametrize("seed", range(10))
def test_views_at_different_places_each_see_the_rows_of_their_time(plan, seed):
    random, lows = Random(seed), iter(Random(seed).sample(range(1000), 200))
    history = TableHistory({"t": LookupTable(plan.tables["t"])})
    places, versions = {TableViews(plan, history): 0}, {}
    for now in range(1, 150):
        if random.random() < 0.5:
            key, low = random.choice(KEYS), next(lows)
            row = None if random.random() < 0.3 else (key, low, low + random.randrange(500))
            versions.setdefault(key, []).append((now, row))
            history.put("t", key, row, now)
        views = random.choice(list(places))
        if random.random() < 0.1:  # It moves to another worker, or restarts.
            saved, time = views.arrivals, places.pop(views)
            views = TableViews(plan, history)
            views.arrive("s", saved["s"])
            places[views] = time
        elif len(places) < 3:
            places[TableViews(plan, history)] = 0
        if random.random() < 0.4:
            places[views] = random.randint(places[views], now)
        views.arrive("s", places[views])

        expected, afresh = rows_at(versions, places[views]), LookupTable(plan.tables["t"])
        for key, row in expected.items():
            afresh.put(key, row)
        view = views.by_name["t"]
        assert (dict(view.rows), view.digest) == (expected, afresh.digest)
        assert answers_of(plan, view) == answers(expected)


def test_old_rows_go_once_no_record_needs_them_or_there_are_too_many(plan, monkeypatch):
    history = TableHistory({"t": LookupTable(plan.tables["t"])})
    views = TableViews(plan, history)
    for time in range(10):
        history.put("t", "k", ("k", time, time), time)
    history.forget(4)
    views.arrive("s", 0)
    assert (views.by_name["t"].rows["k"], len(history.changes)) == (("k", 4, 4), 5)

    monkeypatch.setattr(table_history, "MOST_CHANGES", 5)
    history.put("t", "k", None, 10)
    assert (TableViews(plan, history).by_name["t"].rows["k"], len(history.changes)) == (("k", 5, 5), 5)


def test_a_keys_changes_keep_their_order_whatever_their_timestamps(plan):
    history = TableHistory({"t": LookupTable(plan.tables["t"])})
    for time, low in [(1, 1), (20, 2), (10, 3)]:
        history.put("t", "k", ("k", low, low), time)
    views, seen = TableViews(plan, history), []
    for time in (15, 20):
        views.arrive("s", time)
        seen.append(views.by_name["t"].rows["k"][1])
    assert seen == [1, 3]
