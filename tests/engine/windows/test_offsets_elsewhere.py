"""OFFSET, FULL, FILTER and COUNT_IF in groups, queries, stored rules, other packages' aggregates and backtests."""

import json
from random import Random
from types import SimpleNamespace

import duckdb
import pytest

from tests.support.command import write
from tests.support.driver import READINGS, Driver, readings
from tests.support.queried import Queried
from tests.support.warming import WarmedApp
from tocsin.backtest.lookback import brief_warm_up
from tocsin.bootstrap.registry import load_catalog
from tocsin.language.errors import PlanError
from tocsin.plugin import DAY, Aggregate, Fold, Type, hookimpl

ORDERS = "DECLARE k STRING KEY, ts TIMESTAMP, shop STRING, v BIGINT, ok BOOLEAN STREAM s TOPIC 't' TIME ts\n"
PASSED = "FILTER (WHERE ok)"
# With DuckDB's spelling where that differs.
TOTALS = {
    f"COUNT(*) {PASSED}": None,
    f"COUNT(DISTINCT k) {PASSED}": None,
    f"MIN(k) {PASSED}": None,
    f"AVG(v) {PASSED}": None,
    f"ARG_MAX(k, v) {PASSED}": None,
    f"SUM(v) {PASSED}": f"COALESCE(SUM(v) {PASSED}, 0)",
    f"QUANTILE(v, 1) {PASSED}": f"MAX(v) {PASSED}",
    "COUNT_IF(ok)": f"COUNT(*) {PASSED}",
    "COUNT_IF(v > 20) FILTER (WHERE NOT ok)": "COUNT(*) FILTER (WHERE NOT ok AND v > 20)",
}
ITEMS, SQL_ITEMS = ", ".join(TOTALS), ", ".join(sql or text for text, sql in TOTALS.items())


@pytest.fixture(scope="module")
def orders():
    random = Random(3)
    times = [n * 4 - random.choice([0, 0, 9]) + 60 for n in range(60)]
    choices = "abcdef", "xyz", [True, False, False, None]
    picks = ([random.choice(each) for each in choices] for _ in times)
    records = [
        (k, time, shop, v, ok)
        for (k, shop, ok), time, v in zip(picks, times, random.sample(range(60), 60), strict=True)
    ]
    database = duckdb.connect()
    database.execute("CREATE TABLE s (k TEXT, ts INT, shop TEXT, v BIGINT, ok BOOLEAN)")
    database.executemany("INSERT INTO s VALUES (?, ?, ?, ?, ?)", records)
    return SimpleNamespace(records=records, answer=lambda sql: database.execute(sql).fetchall())


def test_tumbling_windows(orders):
    driver = Driver(f"{ORDERS} SELECT window_start, window_end, {ITEMS} STREAM g FROM s GROUP BY shop EVERY 30s")
    driver.feed(orders.records[:31]).restart().feed(orders.records[31:]).finish()
    expected = orders.answer(f"SELECT shop, ts // 30 * 3e7 AS start, start + 3e7, {SQL_ITEMS} FROM s GROUP BY ALL")
    assert sorted((key, *row.values()) for key, row in driver.streams["g"]) == sorted(expected)


@pytest.mark.parametrize("clause", ["SESSION 15s", "EVERY 30s OVER 90s"])
def test_sessions_and_hopping_windows(orders, clause):
    driver = Driver(f"{ORDERS} SELECT window_start, window_end, {ITEMS} STREAM g FROM s GROUP BY shop {clause}")
    rows = driver.feed(orders.records[:31]).restart().feed(orders.records[31:]).finish().streams["g"]
    assert len(rows) > 6
    for shop, row in rows:
        start, end, *totals = row.values()
        inside = f"shop = '{shop}' AND ts >= {start / 1e6} AND ts < {end / 1e6}"
        assert [tuple(totals)] == orders.answer(f"SELECT {SQL_ITEMS} FROM s WHERE {inside}")


def test_a_filter_reads_an_alias_and_works_in_having():
    text = f"{READINGS} SELECT v > 5 AS high, SUM(v : 1m) FILTER (WHERE high) AS x STREAM d FROM s"
    text += " SELECT COUNT(*) AS n STREAM g FROM s GROUP BY k EVERY 2s HAVING COUNT(*) FILTER (WHERE v > 5) = 2"
    driver = Driver(text).feed(readings([1, 7, 8, 9, 2])).finish()
    assert (driver.column("d", "x"), driver.column("g", "n")) == ([0, 7, 15, 24, 24], [2])


def test_live_groups_and_queries(orders):
    records = sorted(orders.records, key=lambda record: record[1])
    app = Queried(f"{ORDERS} INDEX live ON s TTL 1h SELECT {ITEMS} STREAM g FROM live GROUP BY shop")
    query = f"SELECT shop, {ITEMS} FROM live GROUP BY shop"
    reader = app.listen(query)
    app.commit(*records[:30]).commit(*records[30:])
    newest = "(FROM s QUALIFY ts = MAX(ts) OVER (PARTITION BY k))"
    expected = sorted(orders.answer(f"SELECT shop, {SQL_ITEMS} FROM {newest} GROUP BY shop"))
    reader.read()
    assert sorted(app.rows(query)) == sorted(reader.rows) == expected
    groups = dict(app.driver.streams["g"])
    assert [(shop, *groups[shop].values()) for shop, *_ in expected] == expected
    with pytest.raises(PlanError, match="it has no windows"):
        app.rows("SELECT COUNT(*) FILTER (WHERE v > AVG(v : 2)) FROM live")


def test_another_packages_aggregate():
    aggregates = [
        Aggregate("PRODUCT", lambda _: Fold(Type.DOUBLE, lambda a, b: a * b, zero=1.0)),
        Aggregate("OLDEST", lambda _: Fold(Type.DOUBLE, lambda a, b: a, looks_back=True)),
    ]
    plugin = type("Outsider", (), {"register_aggregates": staticmethod(hookimpl(lambda: aggregates))})()
    catalog = load_catalog(extra=[plugin])
    text = f"{READINGS} SELECT PRODUCT(v : 1m OFFSET 1) FILTER (WHERE v != 0) AS x STREAM d FROM s"
    driver = Driver(text, catalog=catalog).feed(readings([2, 0])).restart().feed(readings([3, 5], start=2))
    assert driver.column("d", "x") == [1, 2, 2, 6]
    with pytest.raises(PlanError, match="it takes NULLs as values"):
        Driver(f"{READINGS} SELECT OLDEST(v : 1) FILTER (WHERE v > 0) STREAM d FROM s", catalog=catalog)


def test_a_dry_run_is_warmed_from_before_the_offset():
    plan = Driver(f"{READINGS} RULE r ON s WHEN SUM(v : 1d OFFSET 7d) > 0 DO ALERT 'log'").plan
    assert brief_warm_up(plan, DAY) == 9 * DAY


@pytest.mark.parametrize("partitions", [pytest.param(1, marks=pytest.mark.long), 2])
@pytest.mark.parametrize(
    ("stream", "condition", "pages"),
    [
        ("s", "SUM(v : 1m) > 2 * SUM(v : 1m OFFSET 10m)", [("firing", "a", 900), ("resolved", "a", 960)]),
        ("s", "v > 2 * MAX(v : 5m OFFSET 1 FULL)", [("firing", "a", 900), ("resolved", "a", 930)]),
        ("m", "total > 2 * SUM(total : 1m OFFSET 10m)", [("firing", "a", 900), ("resolved", "a", 960)]),
    ],
)
def test_a_stored_rule_is_warmed_from_before_its_offset(partitions, stream, condition, pages):
    """The key c is new, so it has nothing to be compared with."""
    plan = (
        f"{READINGS} SELECT SUM(v) AS total STREAM m FROM s GROUP BY k EVERY 1m RULE r ON m WHEN FALSE DO ALERT 'log'"
    )
    records = [(t, key, t, 50.0 if t == 900 and key != "b" else 1.0) for t in range(0, 1200, 30) for key in "abc"]
    app = WarmedApp(plan, partitions).send([record for record in records if record[1] != "c" or record[0] > 800])
    app.run(850).store(f"RULE up ON {stream} WHEN {condition} DO ALERT 'log'").run(860).warm()
    assert [page[:3] for page in app.run(1150, restarts=[920]).pages] == pages


def test_explain_does_not_call_a_window_emptied_that_old_records_have_entered(run, tmp_path):
    plan = """DECLARE k STRING KEY, ts TIMESTAMP STREAM s FILE 'data.csv' TIME ts
        RULE new ON s WHEN COUNT(* : 1m OFFSET 10m) = 0 DO ALERT 'log'"""
    rows = [("a", 0), ("a", 4), ("a", 12), ("b", 30)]
    write(tmp_path, plan_rql=plan, data_csv="k,ts\n" + "".join(f"{k},2024-01-01T00:{n:02}:00Z\n" for k, n in rows))
    at = "2024-01-01T00:15:00Z"
    found = json.loads(run("explain", "plan.rql", "--rule", "new", "--key", "a", "--at", at, "--json"))
    reason = "by 2024-01-01T00:14:30Z the key had been quiet for 2m 30s; the condition is false"
    assert (found["outcome"], found["reason"]) == ("resolved", reason)


def test_explain_and_the_report(run, tmp_path):
    before, best = "SUM(v : 2m OFFSET 5m) FILTER (WHERE v > 0)", "ARG_MAX(v, v : 2m OFFSET 1 FULL) FILTER (WHERE v > 0)"
    plan = f"""DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s FILE 'data.csv' TIME ts
        RULE up ON s WHEN {best} > 5 AND v > {before} DO ALERT 'log'"""
    data = "k,ts,v\n" + "".join(f"a,2024-01-01T00:0{n}:00Z,{v}\n" for n, v in enumerate([1] * 8 + [7, 9]))
    write(tmp_path, plan_rql=plan, data_csv=data)
    found = json.loads(
        run("explain", "plan.rql", "--rule", "up", "--key", "a", "--at", "2024-01-01T00:09:00Z", "--json")
    )
    assert (found["outcome"], found["windows"]) == ("fired", {before: 2, best: 7})
    run("backtest", "plan.rql", "--report", "report.html")
    assert "OFFSET 1 FULL" in (tmp_path / "report.html").read_text()
    assert "window SUM(... : 2m OFFSET 5m) on s" in run("check", "plan.rql", "--explain")
