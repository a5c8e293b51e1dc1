"""Queries over one engine's committed state."""

import json
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from threading import Thread
from types import SimpleNamespace

import duckdb
import numpy as np
import pytest

from tests.support.driver import built_in
from tests.support.queried import Queried, changed
from tocsin.bootstrap.registry import load_catalog
from tocsin.common.errors import UsageError
from tocsin.language.errors import PlanError
from tocsin.plugin import Function, hookimpl
from tocsin.server.queries import hub
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.listeners import Limits
from tocsin.server.queries.state import AppState

TRADES = """
LET BIG = 50
VAR LOSSES = 0
DECLARE account STRING KEY, ts TIMESTAMP, currency STRING, pnl BIGINT STREAM trades TOPIC 't' TIME ts
DECLARE currency STRING KEY, region STRING, rate BIGINT TABLE rates TOPIC 'r'
DECLARE low BIGINT KEY, high BIGINT KEY, band STRING TABLE bands TOPIC 'b'
INDEX positions ON trades TTL 1m
RULE loss ON trades WHEN pnl < 0 DO ALERT 'log' SEVERITY 'warning' MESSAGE '{account} lost', SET ?LOSSES = ?LOSSES + 1
RULE quiet ON trades WHEN pnl < 0 ONCE DO SYSTEM 'true'
"""
TOTALS = "SELECT currency, SUM(pnl) FROM positions GROUP BY currency"
JOINED = "positions LEFT JOIN rates USING (currency)"
# With DuckDB's spelling where that differs.
QUERIES = {
    "SELECT account, pnl * 2 FROM positions WHERE pnl > 10 OR currency LIKE 'E%' ORDER BY account": None,
    "SELECT currency, SUM(pnl), MIN(pnl), COUNT(DISTINCT pnl) FROM positions GROUP BY currency ORDER BY 1": None,
    "SELECT COUNT(pnl), MAX(pnl) FROM positions WHERE currency = 'GBP'": None,
    "SELECT account, pnl FROM positions ORDER BY pnl DESC, account DESC LIMIT 3": None,
    "SELECT account FROM positions ORDER BY pnl LIMIT 6": "SELECT account FROM positions ORDER BY pnl, account LIMIT 6",
    "SELECT pnl > 0 AS up, COUNT(*) AS n FROM positions GROUP BY up HAVING COUNT(*) > 2 ORDER BY n DESC, up": None,
    "SELECT currency, COUNT(*) AS n FROM positions GROUP BY ROLLUP(currency) ORDER BY currency, n": None,
    "SELECT region, SUM(pnl * rate) FROM positions LOOKUP rates ON currency GROUP BY region": (
        f"SELECT region, SUM(pnl * rate) FROM {JOINED} GROUP BY region ORDER BY region"
    ),
    "SELECT account, band FROM positions LOOKUP rates ON currency LOOKUP bands ON pnl * rate WHERE rate > 1": (
        f"SELECT account, band FROM {JOINED} LEFT JOIN bands ON pnl * rate BETWEEN low AND high "
        "WHERE rate > 1 ORDER BY account"
    ),
}


def test_answers_and_both_modes_agree_with_duckdb_through_random_changes():
    rng, app, database = random.Random(8), Queried(TRADES), duckdb.connect()
    database.execute("""
        CREATE TABLE positions (account TEXT PRIMARY KEY, ts INT, currency TEXT, pnl BIGINT);
        CREATE TABLE rates (currency TEXT PRIMARY KEY, region TEXT, rate BIGINT);
        CREATE TABLE bands (low BIGINT PRIMARY KEY, high BIGINT, band TEXT)""")
    readers = {text: (app.listen(text), app.listen(text, "conflate")) for text in QUERIES}
    for step in range(60):
        currencies, time = ["EUR", "USD", "GBP"], step * 7
        for _ in range(rng.randrange(4)):
            trade = f"a{rng.randrange(12)}", time, rng.choice([*currencies, None]), rng.choice([None, *range(-9, 30)])
            app.driver.feed([trade])
            database.execute("INSERT OR REPLACE INTO positions VALUES (?, ?, ?, ?)", trade)
        app.driver.advance(time)
        database.execute("DELETE FROM positions WHERE ts + 60 < ?", [time])
        app.commit()
        rate = rng.choice(currencies), rng.choice("NS"), rng.randrange(1, 4)
        band = (low := 20 * rng.randrange(4)), low + 19, rng.choice("xyz")
        table, key, row, column = rng.choice([("rates", rate[0], rate, "currency"), ("bands", band[:2], band, "low")])
        database.execute(f"DELETE FROM {table} WHERE {column} = ?", row[:1])
        app.put(table, key, row := rng.choice([row, row, None]))
        if row:
            database.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", row)
        for text, sql in QUERIES.items():
            expected = database.execute(sql or text).fetchall()
            assert app.rows(text) == expected, text
            for reader in readers[text][: 1 + (step % 5 == 4)]:
                reader.read()
                assert reader.rows == expected if "LIMIT" in text else Counter(reader.rows) == Counter(expected), text


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("sync", [[("EUR", 30)], [("USD", 10)], [("EUR", 40)], [("USD", 0)]]),
        ("conflate", [[("EUR", 30)], [("USD", 0), ("EUR", 40)]]),
    ],
)
def test_four_updates_with_a_listener_that_is_busy_with_the_first(mode, expected):
    app = Queried(TRADES)
    reader = app.listen(TOTALS, mode)
    assert changed(reader.read()) == [[]]
    app.commit(("e", 0, "EUR", 30))
    notices = reader.read()
    app.commit(("u", 20, "USD", 10)).commit(("e", 40, "EUR", 40)).commit(("u", 60, "USD", 0))
    assert changed(notices + reader.read()) == expected
    assert sorted(reader.rows) == [("EUR", 40), ("USD", 0)]


def test_a_change_costs_only_the_rows_that_it_touches():
    seen = []

    def note(value):
        seen.append(value)
        return value

    spy = Function("spy", lambda types: (types[0], note))
    catalog = load_catalog([SimpleNamespace(register_functions=hookimpl(lambda: [spy]))])
    app = Queried(TRADES, catalog=catalog).commit(*[(f"a{n}", 0, "USD" if n else "EUR", n) for n in range(100)])
    text = "SELECT spy(currency), SUM(spy(pnl) * rate) FROM positions LOOKUP rates ON currency GROUP BY currency"
    first, second = app.listen(text), app.listen(text)
    app.listen("SELECT spy(rule) FROM alerts")
    seen.clear()
    app.commit(("a7", 1, "USD", 700))
    assert seen == [700, "USD"]
    app.put("rates", "EUR", ("EUR", "N", 2))
    assert seen == [700, "USD", 0, "EUR"]
    assert changed(first.read()[1:]) == changed(second.read()[1:]) == [[("EUR", 0)]]


def test_half_a_commit_is_never_seen_and_split_values_are_joined():
    app = Queried(TRADES, room=200).commit(("a", 0, "EUR", 100), ("b", 0, "EUR", 0))
    reader = app.listen("SELECT SUM(pnl), MAX(length(currency)) FROM positions")
    app.driver.feed([("a", 1, "EUR", 60), ("b", 1, "x" * 3000, 40)])
    *records, checkpoint = app.records()
    app.read(records)
    assert changed(reader.read()) == [[(100, 3)]]
    app.read([checkpoint])
    assert changed(reader.read()) == [[(100, 3000)]]


def test_alerts_variables_and_names():
    app = Queried(TRADES).commit(("a", 5, "EUR", -1), ("b", 6, "USD", 70), ("c", 7, "USD", -2), ("c", 8, "USD", 1))
    [alert] = app.hub.answer("SELECT *, key, record FROM alerts")["rows"]
    assert json.loads(alert.pop("record"))["pnl"] == -1
    assert alert == {
        "since": "1970-01-01T00:00:05Z",
        "rule": "loss",
        "severity": "warning",
        "account": "a",
        "message": "a lost",
        "id": app.driver.firings[0].id,
        "grouped_by": None,
        "handling": None,
        "key": '{"account":"a"}',
    }
    assert app.rows("SELECT * FROM variables") == [("a", 1), ("b", 0), ("c", 1)]
    assert app.hub.answer("SELECT ?LOSSES FROM variables WHERE account = 'c'")["rows"] == [{"LOSSES": 1}]
    assert app.hub.answer("select * from positions where pnl > ?BIG;")["rows"] == [
        {"account": "b", "ts": "1970-01-01T00:00:06Z", "currency": "USD", "pnl": 70}
    ]
    names = app.hub.answer("SELECT COUNT(*), SUM(pnl), SUM(pnl), 1 + 1, MAX(entry_time) AS t FROM positions")["columns"]
    assert [column["name"] for column in names] == ["count", "sum_pnl", "positions_2", "positions_3", "t"]


def test_open_groups_show_their_running_values_until_they_are_flushed():
    app = Queried("""
        DECLARE id BIGINT KEY, ts TIMESTAMP, site STRING, ms DOUBLE, pair BIGINT[2] STREAM calls TOPIC 't' TIME ts
        SELECT AVG(ms) * 2 AS twice, HISTOGRAM(ms, 10, 100) AS spread, MAX(SUM(ms) : 5) AS peak
        STREAM minutes FROM calls GROUP BY site EVERY 1m GRACE 10s
        INDEX alerts ON calls BY site
        RULE slow ON calls WHEN ms > 100 DO ALERT 'log'""")
    app.commit((1, 1, "x", 5, [1, 2]), (2, 2, "x", 15, [1, 2]), (3, 61, "x", 500, [3, 4]))
    first, second = "1970-01-01T00:00:00Z", "1970-01-01T00:01:00Z"
    assert app.rows("SELECT * FROM minutes")[0] == ("x", 20, [1, 1, 0], first, second)
    assert app.rows("SELECT site, SUM(spread[2]) FROM minutes GROUP BY site") == [("x", 1)]
    app.driver.advance(71)
    assert app.commit().rows("SELECT window_start, twice FROM minutes") == [(second, 1000)]
    assert app.rows("SELECT site, id, pair[_] * 2 FROM alerts") == [("x", 3, [6, 8])]
    assert app.rows('SELECT rule, key_id FROM "@alerts"') == [("slow", 3)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SELECT pnl FROM", "the query ends too early"),
        ("SELECT pln FROM positions", "did you mean pnl?"),
        ("SELECT * FROM position", "did you mean positions?"),
        ("SELECT * FROM trades", "add INDEX latest ON trades"),
        ("SELECT * FROM rates", "is a TABLE"),
        ("SELECT AVG(pnl : 5) FROM positions", "no windows"),
        ("SELECT account FROM positions WHERE SUM(pnl) > 1", "HAVING"),
        ("SELECT SUM(SUM(pnl)) FROM positions", "SUM"),
        ("SELECT account, SUM(pnl) FROM positions", "differs within a group"),
        ("SELECT LAST(pnl) FROM positions", "have none"),
        ("SELECT ?LOSSES FROM positions", "FROM variables"),
        ("SELECT ?LOSSES, COUNT(*) FROM variables", "differs within a group"),
        ("SELECT pnl FROM positions ORDER BY 2", "the fields 1 to 1"),
        ("SELECT pnl FROM positions LIMIT 1.5", "a whole number"),
        ("SELECT pnl FROM positions WHERE currency > 1", "STRING"),
        ("SELECT pnl FROM positions; RULE r ON trades WHEN 1 DO SYSTEM 'x'", "expected the end"),
        ("SELECT pnl FROM positions LIMIT 1 )", "expected"),
        ("SELECT " + "-(" * 2000 + "pnl" + ")" * 2000 + " FROM positions", "nests at most"),
        ("SELECT pnl FROM positions" + " " * 9000, "at most 8 KiB"),
        ("", "expected SELECT"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_query_is_explained(text, words):
    with pytest.raises(PlanError, match=r"^query:\d+:\d+") as error:
        Queried(TRADES).hub.answer(text)
    assert words in str(error.value)


def test_limits_cut_off_only_the_listener_that_passes_them():
    app = Queried(TRADES, queue_size=5, max_rows=3, max_listeners=4)
    quick, stalled, merged = app.listen(TOTALS), app.listen(TOTALS), app.listen(TOTALS, "conflate")
    growing = app.listen("SELECT * FROM positions")
    with pytest.raises(Exception, match="has its 4 listeners"):
        app.listen(TOTALS)
    for n in range(10):
        app.commit((f"a{n}", n, "EUR", 1))
        quick.read()
    assert [(notice["type"], notice["code"]) for notice in stalled.read()] == [("error", "slow")]
    assert "over 3 rows" in growing.read()[-1]["message"]
    assert len(merged.read()) == 2
    assert quick.rows == merged.rows == [("EUR", 10)]
    with pytest.raises(UsageError, match="add a WHERE or a LIMIT"):
        app.rows("SELECT * FROM positions")
    with pytest.raises(UsageError, match="did you mean conflate"):
        app.listen(TOTALS, "conflated")


def test_the_longest_wait_counts_only_while_something_waits():
    app = Queried(TRADES, max_wait=0)
    reader = app.listen(TOTALS, "conflate")
    reader.read()
    app.commit(("a", 0, "EUR", 1))
    assert not reader.listener.ended
    app.hub.sweep()
    assert "took nothing" in reader.read()[0]["message"]


def test_an_edit_gives_a_new_snapshot_or_ends_a_query_that_no_longer_checks():
    app = Queried(TRADES)
    kept, broken = app.listen("SELECT COUNT(*) FROM positions"), app.listen(TOTALS)
    app.hub.install(AppState(app.driver.restart(TRADES.replace("currency STRING, pnl", "pnl")).plan), {})
    assert [notice["type"] for notice in kept.read()] == ["snapshot"]
    assert "has no field currency" in broken.read()[0]["message"]


def test_listeners_are_served_during_a_new_querys_scan_which_misses_nothing(monkeypatch):
    app = Queried(TRADES).commit(*[(f"a{n}", 0, "EUR", 1) for n in range(2500)])
    app.put("rates", "EUR", ("EUR", "Europe", 1))
    old, heard = app.listen(TOTALS), []
    old.read()

    def change():
        app.commit(("a0", 1, "EUR", 2 + len(heard)))
        app.put("rates", "EUR", ("EUR", "Europe", 10 * (1 + len(heard))))
        heard.extend(changed(old.read()))

    def between_turns(_):
        (thread := Thread(target=change, daemon=True)).start()
        thread.join(30)

    monkeypatch.setattr(hub, "time", SimpleNamespace(sleep=between_turns))
    new = app.listen("SELECT SUM(pnl * rate) FROM positions LOOKUP rates ON currency")
    assert heard == [[("EUR", 2501)], [("EUR", 2502)], [("EUR", 2503)]]
    assert changed(new.read()) == [[(2503 * 30,)]]


def test_open_hopping_windows_count_their_flushed_periods_and_must_pass_having():
    app = Queried("""
        DECLARE id BIGINT KEY, ts TIMESTAMP, site STRING STREAM calls TOPIC 't' TIME ts
        SELECT COUNT(*) AS n STREAM recent FROM calls GROUP BY site EVERY 1m OVER 3m GRACE 0s HAVING COUNT(*) > 1""")
    for time in (1, 61, 121, 181, 182):
        app.commit((1, time, "x"))
    assert app.commit((2, 183, "y")).rows("SELECT site, n, window_start FROM recent") == [
        ("x", 4, "1970-01-01T00:01:00Z")
    ]


def test_a_querys_values_are_never_read_as_code():
    def found(condition, **values):
        hub = Hub(built_in(), Limits(), values)
        hub.install(app.hub.state, {})
        return [row["k"] for row in hub.answer(f"SELECT k FROM latest WHERE {condition}")["rows"]]

    sly = "a' OR TRUE OR k = '"
    plan = "LET N = 1 VAR V = 0 DECLARE k STRING KEY, v DECIMAL, t TIMESTAMP STREAM s TOPIC 'in' INDEX latest ON s"
    app = Queried(plan).commit(("a", Decimal("0.1"), 0), ("b", Decimal(2), 86_400), (sly, None, None))
    assert found("k = ?x", x=sly) == [sly]
    assert found("k IN ?x", x={"b", "c"}) == found("v IN ?x", x=np.array([2, 3])) == ["b"]
    assert found("k IN ?x", x=[]) == found("k = ?x", x=None) == []
    assert found("v = ?x", x=0.1) == found("v = ?x", x=Decimal("0.10")) == found("v < ?N") == ["a"]
    assert found("v < ?N AND v > ?V", N=3, V=np.float64(1)) == ["b"]
    assert found("t = ?x", x=datetime(1970, 1, 2, tzinfo=UTC)) == found("t >= ?x", x=date(1970, 1, 2)) == ["b"]
    assert found("v = ?x", x=timedelta(seconds=2)) == ["b"]
    assert found("TRUE LIMIT ?x", x=1) == ["a"]
    for wrong in (float("nan"), 2**64, b"a", {}, datetime(2030, 1, 1), [1, "a"], [[1]], "\ud800", count()):
        with pytest.raises(PlanError, match=r"the value of \?x can't be used"):
            found("k = ?x", x=wrong)
