"""ARG_MAX and ARG_MIN."""

from decimal import Decimal
from random import Random

import duckdb
import pytest

from tests.support.driver import Driver
from tests.support.queried import Queried
from tocsin.language.errors import PlanError
from tocsin.language.wording import Wording
from tocsin.testing import run_plan

BIDS = "DECLARE k STRING KEY, ts TIMESTAMP, who STRING, price BIGINT STREAM s TOPIC 't' TIME ts\n"


def test_windows_and_queries_agree_with_duckdb():
    random = Random(2)
    prices = [None if random.random() < 0.2 else price for price in random.sample(range(1000), 60)]
    rows = [(f"k{n}", n, random.choice(["ann", "bo", "cy", None]), price) for n, price in enumerate(prices)]
    with duckdb.connect() as database:
        database.execute("CREATE TABLE s (k TEXT, ts INT, who TEXT, price BIGINT)")
        database.executemany("INSERT INTO s VALUES (?, ?, ?, ?)", rows)
        frame = "OVER (ORDER BY ts RANGE 9 PRECEDING)"
        slid = database.sql(f"SELECT arg_max_null(who, price) {frame} FROM s ORDER BY ts").fetchall()
        query = "SELECT who, arg_min(k, price), median(price) FROM s GROUP BY who ORDER BY who"
        grouped = database.sql(query).fetchall()
    driver = Driver(f"{BIDS} SELECT ARG_MAX(who, price : 10s) AS w STREAM d FROM s")
    assert driver.feed([("a", *row[1:]) for row in rows]).column("d", "w") == [who for (who,) in slid]
    app, query = Queried(f"{BIDS} INDEX i ON s TTL NONE"), query.replace("FROM s", "FROM i")
    watcher = app.listen(query)
    app.commit(*rows)
    watcher.read()
    assert app.rows(query) == grouped
    assert set(watcher.rows) == set(grouped)


@pytest.mark.parametrize(
    ("rest", "winner"),
    [
        (" : 3) AS w STREAM d FROM s", "cy"),
        (" : 1m) AS w STREAM d FROM s", "bo"),
        (") AS w STREAM d FROM s GROUP BY k EVERY 1m", "bo"),
    ],
)
@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
def test_the_oldest_wins_a_tie(name, rest, winner):
    driver = Driver(f"{BIDS} SELECT {name}(who, price{rest}")
    driver.feed([("a", 2, "cy", 5), ("a", 1, "bo", 5), ("a", 1, "ann", 5)]).finish()
    assert driver.column("d", "w")[-1] == winner


@pytest.mark.parametrize(
    ("type", "small", "large"),
    [
        ("BOOLEAN", False, True),
        ("DECIMAL", Decimal("0.1"), Decimal("0.10000000000000000001")),
        ("STRING[]", ["a", None], ["b"]),
        ("MAP", {"a": "1"}, {"a": "2"}),
    ],
)
def test_any_type_comes_back_from_a_restore(type, small, large):
    driver = Driver(f"""
        DECLARE k STRING KEY, ts TIMESTAMP, x {type}, n BIGINT STREAM s TOPIC 't' TIME ts
        SELECT ARG_MAX(x, n : 1m) AS w STREAM slid FROM s PARTITION BY n
        SELECT ARG_MAX(x, ts) AS w STREAM tumbled FROM s GROUP BY n EVERY 1m
        INDEX i ON s SELECT ARG_MAX(x, n) AS w STREAM live FROM i GROUP BY n""")
    driver.feed([{"k": "a", "ts": 2, "x": large, "n": 1}]).restart()
    driver.feed([{"k": "b", "ts": 2, "x": small, "n": 1}]).finish()
    assert [driver.column(name, "w")[-1] for name in ("slid", "tumbled", "live")] == [large, large, small]


@pytest.mark.parametrize("masked", ["who STRING", "price BIGINT"])
def test_the_result_is_masked_if_either_value_is(masked):
    plan = BIDS.replace(masked, f"{masked} MASK") + "SELECT ARG_MAX(who, price : 1) AS w STREAM d FROM s"
    assert Driver(plan).plan.streams["d"].columns[-1].value.masked


def test_with_a_filter_and_an_offset():
    driver = Driver(f"{BIDS} SELECT ARG_MAX(who, price : 1m OFFSET 1) FILTER (WHERE price < 9) AS w STREAM d FROM s")
    for time, bid in enumerate([("ann", 1), ("bo", 9), ("cy", 2), ("di", 3)]):
        driver.feed([("a", time, *bid)]).restart()
    assert driver.column("d", "w") == [None, "ann", "ann", "cy"]


def test_a_rule_and_its_wording():
    text = f"{BIDS} RULE r ON s WHEN ARG_MAX(who, price + 1 : 5m) = 'ann' DO ALERT 'log'"
    assert len(run_plan(text, {"s": [{"k": "a", "ts": 1_700_000_000, "who": "ann", "price": 1}]}).firings) == 1
    plan = Driver(text).plan
    assert Wording(plan, plan.streams["s"])(plan.rules[0].condition) == "ARG_MAX(who, price + 1 : 5m) = 'ann'"


@pytest.mark.parametrize("call", ["ARG_MAX(price : 5)", "ARG_MAX(* : 5)", "ARG_MAX(who, price, 3 : 5)"])
def test_mistakes(call):
    with pytest.raises(PlanError, match="the value to give and then the one to rank by"):
        Driver(f"{BIDS} SELECT {call} STREAM d FROM s")


def test_the_hint_for_a_missing_window_drops_no_argument():
    with pytest.raises(PlanError, match=r"write ARG_MAX\(\.\.\. : 20\)"):
        Driver(f"{BIDS} SELECT ARG_MAX(who, price) STREAM d FROM s")
