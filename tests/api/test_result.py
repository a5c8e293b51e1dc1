"""The tables of a result, and its second reads."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

import duckdb
import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tocsin
from tests.support.command import objects
from tests.support.reports import content
from tocsin.engine.operators import column_taps
from tocsin.plugin import format_time
from tocsin.testing import run_plan

T, MINUTE = datetime(2025, 3, 1, tzinfo=UTC), timedelta(minutes=1)
BIG = 2**60 + 1
pytestmark = pytest.mark.filterwarnings("error:a second read")
PLAN = """LET HIGH = 5
DECLARE k BIGINT KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 't' TIME ts
SELECT v * 2 AS twice STREAM d FROM s
RULE high ON s WHEN v > ?HIGH DO ALERT 'log', DUMP -1 TO 1
"""
MIXED = """
DECLARE id BIGINT KEY, time TIMESTAMP, status STRING, sum DECIMAL, tags STRING[], m MAP, card STRING MASK, r RATIONAL,
    pair DOUBLE[2], seen TIMESTAMP[], n BIGINT STREAM s TOPIC 't' TIME time
SELECT sum / 3 AS sum, n / 2.0 AS n, n AS status STREAM thirds FROM s
SELECT card, COUNT(*) AS uses STREAM cards FROM s GROUP BY card EVERY 1m
RULE each_one ON s WHEN n > 0 DO DUMP 0 TO 1
RULE third ON thirds WHEN n > 0 DO DUMP 0 TO 1
RULE used ON cards WHEN uses > 0 DO ALERT 'log'
"""
FIELDS = {
    "sum": Decimal("100.30"),
    "tags": ["a", None],
    "m": {"a": "b"},
    "r": 0.25,
    "pair": [1, 2],
    "seen": [T],
    "n": 3,
}
RECORD = {"id": BIG, "time": T, "status": "ok", "card": "4111111111111111"} | FIELDS


def readings(*values):
    return pd.DataFrame({"k": 7, "ts": [T + n * MINUTE for n in range(len(values))], "v": list(map(float, values))})


def tables(result):
    own = (result.firings, result.dumps, result.scores, result.incidents, result.changes, result.pages, result.refused)
    return [*own, *result.streams.values()]


@pytest.fixture(scope="module")
def mixed():
    return tocsin.Plan(MIXED).backtest([RECORD])


def test_firings_of_several_streams_share_typed_columns(mixed):
    rows = {row["rule"]: row for row in mixed.firings}
    assert mixed.firings.columns[:6] == ["id", "rule", "status", "time", "key_id", "card"]
    expected = FIELDS | {"status": "fired", "time": T, "key_id": BIG, "record_time": T, "record_status": "ok"}
    assert {name: rows["each_one"][name] for name in expected} == expected
    assert (rows["third"]["sum"], rows["third"]["n"]) == (Decimal("33.4" + "3" * 34), 1.5)
    assert rows["third"]["record_status"] == "3" and rows["third"]["tags"] is None
    assert (rows["used"]["key_id"], rows["used"]["card"], rows["used"]["uses"]) == (None, rows["each_one"]["card"], 1)
    assert set(mixed.firings.to_pandas().key_id.dropna()) == {BIG}


def test_a_stream_and_a_dump_have_the_records_values(mixed):
    [row], pseudonym = mixed.streams["s"], mixed.streams["cards"][0]["card"]
    assert pseudonym.startswith("masked-") and row == RECORD | {"_time": T, "card": pseudonym}
    [dumped] = (row for row in mixed.dumps if row["rule"] == "each_one")
    assert {name: dumped[name] for name in (*FIELDS, "id", "card")} == FIELDS | {"id": BIG, "card": pseudonym}
    assert RECORD["card"] not in str([list(table) for table in tables(mixed)]) + mixed._repr_html_()


def test_every_table_goes_to_each_library_and_keeps_its_columns_with_no_rows(mixed):
    with pytest.warns(tocsin.BacktestWarning, match="no records"):
        empty = tocsin.Plan(MIXED).backtest([])
    for full, other in zip(tables(mixed), tables(empty), strict=True):
        assert full.columns == other.columns
        for table in (full, other):
            shape = len(table), len(table.columns)
            assert table.to_pandas().shape == table.to_polars().shape == pa.table(table).shape == shape
    firings = mixed.firings
    assert duckdb.from_arrow(firings).count("*").fetchall() == [(3,)]
    assert empty.firings.to_polars().schema["time"] == pl.Datetime("us", "UTC")
    assert str(empty.firings.to_pandas().key_id.dtype) == "int64"


def test_a_sweep_is_scored_with_its_lets_as_columns():
    known = pd.DataFrame(
        {"key": [7, 7], "start": [T + MINUTE, T + 5 * MINUTE], "end": [T + 3 * MINUTE, T + 6 * MINUTE]}
    )
    result = tocsin.Plan(PLAN).backtest(readings(0, 6, 8, 0, 0, 0, 0), sweep={"HIGH": [5, 7.5, 9]}, incidents=known)
    assert (result.scores["HIGH"], result.scores["caught"]) == ([5, 7.5, 9], [1, 1, 0])
    assert result.scores["time_to_detect"] == [timedelta(), MINUTE, None]
    assert result.scores["time_firing"] == [2 * MINUTE, MINUTE, timedelta()]
    outcomes = [(row["k"], row["outcome"], row["time"]) for row in result.incidents]
    assert outcomes == [(7, "caught", T + MINUTE), (7, "missed", None)]
    assert (result.pages["HIGH"], result.pages["pages"]) == ([5, 7.5, 9], [1, 1, 0])


def test_a_comparison_lists_the_changes():
    old = tocsin.Plan(PLAN.replace("LET HIGH = 5", "").replace("?HIGH", "5"))
    result = tocsin.Plan(PLAN).backtest(readings(6, 8, 0, 6, 0), set={"HIGH": 7}, against=old)
    changes = [(row["change"], row["k"], row["time"], row["was_time"], row["was_end"]) for row in result.changes]
    assert changes == [
        ("moved", 7, T + MINUTE, T, T + 2 * MINUTE),
        ("removed", 7, None, T + 3 * MINUTE, T + 4 * MINUTE),
    ]
    assert [(row["HIGH"], row["baseline"], row["firings"]) for row in result.scores] == [(7, False, 1), (None, True, 2)]


def test_streams_are_of_the_range_and_of_the_frame_as_it_was(tmp_path):
    frame = readings(1, 6, 2, 3)
    result = tocsin.Plan(PLAN).backtest(frame, start=T + MINUTE, end=T + 3 * MINUTE, out=tmp_path)
    frame.loc[:, "v"] = 0.0
    assert list(result.streams["d"]) == [{"time": T + n * MINUTE, "k": 7, "twice": v} for n, v in ((1, 12), (2, 4))]
    assert result.dumps["v"] == [1, 6]
    assert [firing["id"] for firing in objects((tmp_path / "firings.jsonl").read_text())] == result.firings["id"]
    assert "d" in result.streams and result.streams.get("e") is None


def test_a_dump_with_no_records_has_a_row():
    [row] = tocsin.Plan(PLAN.replace("-1 TO 1", "-5 TO -2")).backtest(readings(6)).dumps
    expected = {"rule": "high", "firing_time": T, "k": 7, "time": None, "index": None, "v": None}
    assert {name: row[name] for name in expected} == expected


def test_a_firing_has_its_alerts_severity():
    rules = """RULE plain ON s WHEN v > 5 DO ALERT 'log'
    RULE two ON s WHEN v > 5 DO ALERT 'log' SEVERITY 'info', ALERT 'other' SEVERITY 'warning'
    RULE mute ON s WHEN v > 5 DO DUMP 0 TO 1"""
    firings = tocsin.Plan(PLAN.partition("RULE")[0] + rules).backtest(readings(6, 0)).firings
    severities = {(row["rule"], row["severity"]) for row in firings}
    assert severities == {("plain", "critical"), ("two", "warning"), ("mute", None)}


def test_a_table_is_sliced_like_a_list():
    table = tocsin.Plan(PLAN).backtest(readings(1, 2, 3, 4)).streams["s"]
    for part in (slice(2), slice(-1, None), slice(None, None, -2), slice(9, None), slice(3, 1)):
        assert table[part]["v"] == [1, 2, 3, 4][part]
    with pytest.raises(IndexError, match="no row 4 in a table of 4 rows"):
        table[4]
    with pytest.raises(TypeError, match="to_pandas"):
        table[["k", "v"]]


def test_a_stream_that_does_not_agree_with_the_firings_says_so():
    values = np.array([1.0, 6.0])
    result = tocsin.Plan(PLAN).backtest(pa.table({"k": [7, 7], "ts": [T, T + MINUTE], "v": values}))
    values[:] = 0  # Arrow shares this memory.
    with pytest.warns(tocsin.BacktestWarning, match="gave other firings") as told:
        result.streams["d"]
    assert told[0].filename == __file__ and result.warnings == [str(told[0].message)]


def test_a_file_that_has_changed_is_not_read_again(tmp_path):
    readings(1, 6).to_csv(path := tmp_path / "s.csv")
    result, drawn = (tocsin.Plan(PLAN).backtest(path) for _ in range(2))
    drawn.report(tmp_path / "r.html")
    assert content(tmp_path / "r.html")["charts"]
    readings(1, 2, 3).to_csv(path)
    with pytest.raises(tocsin.RunError, match=r"s\.csv has changed since the backtest"):
        result.streams["d"]
    assert "the report can't be drawn" in result._repr_html_() and len(result.firings) == 1


def test_a_table_shows_its_ends_and_its_size_and_text_stays_text():
    table = tocsin.Table(lambda: {"<i>": pa.array(["<b>\x1b", *map(str, range(1, 1500))])})
    lines = repr(table).splitlines()
    assert (lines[:2], lines[11], lines[-2:]) == (["<i>", "<b>\\x1b"], "…", ["1499", "[1,500 rows, 1 column]"])
    assert "<b>" not in table._repr_html_() and "<i>" not in table._repr_html_()
    assert table[-1] == {"<i>": "1499"}


SHAPES = {
    "keys and NULLs": """DECLARE k STRING KEY, n BIGINT KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 't' TIME ts
        SELECT v > 2 AS is_high, LAST(ts : 2) AS last, to_integer(v) AS whole STREAM d FROM s WHERE n < 2
        SELECT n, SUM(v) AS total STREAM g FROM s GROUP BY n EVERY 10s
        INDEX seen ON s TTL 3s""",
    "runs of fields": "DECLARE v DOUBLE STREAM s, 1 FILE 's.txt' SELECT * STREAM w FROM s@(1,3)",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_streams_in_columns_are_those_that_come_in_rows(shape, monkeypatch):
    monkeypatch.setattr(column_taps, "_MOST_VALUES", 35)
    random = Random(1)
    values = [random.choice([1.5, 2.0, 7.0, None if "NULL" in shape else 0.0]) for _ in range(100)]
    times = [T + timedelta(seconds=n) for n in range(100)]
    records = [
        {"k": random.choice("ab"), "n": random.randrange(3), "ts": t, "v": v}
        for t, v in zip(times, values, strict=True)
    ]
    rows, result = run_plan(SHAPES[shape], {"s": records}), tocsin.Plan(SHAPES[shape]).backtest({"s": records})
    for name, table in result.streams.items():
        own = zip(rows.times[name], rows.keys[name], rows.streams[name], strict=True)
        expected = [{"time": format_time(time)} | key | record for time, key, record in own]
        assert expected and msgspec.to_builtins(list(table)) == expected
