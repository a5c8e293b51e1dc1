"""Windows, against DuckDB and worked examples."""

from random import Random

import duckdb
import pytest

from tests.support.driver import READINGS, Driver, readings


def window(expression, records):
    return Driver(f"{READINGS} SELECT {expression} AS w STREAM d FROM s").feed(records).column("d", "w")


@pytest.fixture(scope="module")
def table():
    random = Random(1)
    times = sorted(random.sample(range(1200), 400))
    values = [None if random.random() < 0.2 else round(random.gauss(50, 5), 1) for _ in times]
    records = [(random.choice("ab"), time, value) for time, value in zip(times, values, strict=True)]
    rows = ", ".join(f"('{k}', {ts}, {'NULL' if v is None else v}::DOUBLE)" for k, ts, v in records)
    with duckdb.connect() as database:
        database.execute(f"CREATE TABLE s AS FROM (VALUES {rows}) AS given(k, ts, v)")
        yield records, database


@pytest.mark.parametrize("width", [1, 3, 48, 49, "10s", "300s"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("MIN(v", "min(v)"),
        ("MAX(v", "max(v)"),
        ("AVG(v", "avg(v)"),
        ("SUM(v", "sum(v)"),
        ("SUMC(v", "sum(v)"),
        ("COUNT(v", "count(v)"),
        ("COUNT(*", "count(*)"),
        ("COUNT(DISTINCT v", "count(DISTINCT v)"),
        ("STDDEV(v", "stddev_samp(v)"),
        ("FIRST(v", "first_value(v IGNORE NULLS)"),
        ("LAST(v", "last_value(v IGNORE NULLS)"),
        ("QUANTILE(v, 0.9", "quantile_cont(v, 0.9)"),
    ],
)
def test_aggregates_agree_with_duckdb(table, ours, theirs, width):
    records, database = table
    frame, least = (f"ROWS {width - 1}", width) if isinstance(width, int) else (f"RANGE {int(width[:-1]) - 1}", 0)
    expected = database.execute(
        f"SELECT CASE WHEN count(*) OVER w >= {least} THEN {theirs} OVER w END FROM s "
        f"WINDOW w AS (PARTITION BY k ORDER BY ts {frame} PRECEDING) ORDER BY ts"
    ).fetchall()
    assert window(f"{ours} : {width})", records) == pytest.approx([value for (value,) in expected], abs=1e-9)


@pytest.mark.parametrize(
    ("expression", "values", "expected"),
    [
        ("LAG(v : 2)", [1, None, 3, 4, 5], [None, None, 1, None, 3]),
        ("INCREASE(v : 1m)", [5, 8, None, 2, 3], [None, 3, 3, 5, 6]),
        ("INCREASE(v : 2)", [5, 8, 2, 3], [None, 3, 5, 3]),
        ("RATE(v : 1m)", [5, 8, None, 3], [None, 3, 3, 2]),
        ("SUM(v : 2)", [None, None, 1, None, None], [None, None, 1, 1, None]),
        ("COUNT(v : 2)", [None, None, 1], [None, 0, 1]),
        ("MAX(SUM(v : 2) : 2)", [1, 2, 9, -9, 0], [None, 3, 11, 11, 0]),
        ("SUM(v : 2)", [1e308, 1e308, 1, 1], [None, None, 1e308, 2]),
        ("SUM(to_integer(v) : 2)", [2.0**62, 2.0**62, 1], [None, None, 2**62 + 1]),
        ("AVG(to_integer(v) : 2)", [1, 2], [None, 1.5]),
        ("CASE WHEN v > 2 THEN SUM(v : 3) END", [1, 2, 3], [None, None, 6]),
        ("v > 2 AND SUM(v : 3) = 6", [1, 2, 3], [False, False, True]),
    ],
)
def test_worked_examples(expression, values, expected):
    assert window(expression, readings(values)) == expected


@pytest.mark.parametrize("width", [5, 48, 49, 200, "200s"])
@pytest.mark.parametrize(("aggregate", "expected"), [("AVG", 0.25), ("STDDEV", 0), ("INCREASE", 0)])
def test_a_spike_of_1e16_leaves_no_trace(aggregate, expected, width):
    results = window(f"{aggregate}(v : {width})", readings([0.25] * 3 + [1e16] + [0.25] * 500))
    spike_has_left = 3 + (200 if width == "200s" else width)
    assert results[spike_has_left - 1] != expected or aggregate == "INCREASE"
    # INCREASE starts from the sample before the window, so it has the spike for one record more.
    assert set(results[spike_has_left + (aggregate == "INCREASE") :]) == {expected}


def test_a_record_out_of_order_takes_its_place_in_time_unless_it_is_older_than_the_window():
    records = [("a", 100, 1), ("a", 91, 2), ("a", 90, 4), ("a", 109, 8), ("a", 110, 16)]
    driver = Driver(READINGS + "SELECT SUM(v : 10s) AS w STREAM d FROM s").feed(records)
    assert driver.column("d", "w") == [1, 3, 3, 9, 24]
    assert driver.counts == {"records too old for a window": 1}


def test_a_window_sees_what_passed_the_where_and_one_in_the_where_sees_everything():
    driver = Driver(READINGS + "SELECT SUM(v : 2) AS w STREAM d FROM s WHERE v > LAG(v : 1)")
    assert driver.feed(readings([1, 2, 0, 1, 5])).column("d", "w") == [None, 3, 6]


def test_a_counters_growth_is_exact_up_to_64_bits_and_its_rate_goes_past_them():
    declared = READINGS.replace("DOUBLE", "BIGINT")
    driver = Driver(f"{declared} SELECT INCREASE(v : 1m) AS grown, RATE(v : 1m) AS rate STREAM d FROM s")
    driver.feed(readings([-(2**62), 2**62 - 1, 0, 1, 2**63 - 1]))
    assert driver.column("d", "grown") == [None, 2**63 - 1, 2**63 - 1, None, None]
    assert driver.column("d", "rate") == [None, 2.0**63, 2.0**62, 2.0**63 / 3, 2.0**62]
