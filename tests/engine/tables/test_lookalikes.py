"""A key that a spreadsheet or a Mac has respelt matches no record, and users are told why."""

import pytest

from tests.support.command import objects, write
from tests.support.driver import READINGS, Driver

PLAN = """
DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s FILE 's.csv' TIME ts
DECLARE k STRING KEY, most DOUBLE TABLE limits FILE 'limits.csv'
SELECT * STREAM t FROM s LOOKUP limits ON k
RULE high ON t WHEN v > COALESCE(most, 90) DO ALERT 'log'
"""
RESPELT = [("007", "7"), ("7", "007"), ("007", "'007"), ("a", "'a"), ("\xe9", "e\u0301"), ("e\u0301", "\xe9")]


def lookalikes(driver, keys):
    driver.engine.feed("s", driver._batch(driver.plan.streams["s"], [(key, 0, 1) for key in keys], None))
    return sum(count for name, _, count, _ in driver.engine.outputs.take().symptoms if name == "lookalike_keys")


def looking_up(keys, declared="name STRING KEY", on="k"):
    table = f"DECLARE {declared} TABLE t TOPIC 't' SELECT name STREAM d FROM s LOOKUP t ON {on}"
    return Driver(READINGS + table, lookups={"t": {key: key if isinstance(key, tuple) else (key,) for key in keys}})


@pytest.mark.parametrize(("recorded", "saved"), RESPELT)
def test_a_miss_counts_only_while_the_table_has_a_lookalike(recorded, saved):
    driver = looking_up([saved, "70"])
    assert lookalikes(driver, [recorded, saved, "70", "700", "0", "cafe", "b"]) == 1
    driver.engine.lookups["t"].put(saved, None)
    assert lookalikes(driver, [recorded]) == 0


def test_lookalikes_that_each_have_a_row_are_different_keys():
    driver = looking_up(["7", "007"])
    assert lookalikes(driver, ["7", "007"]) == 0
    assert driver.feed([("007", 1, 1), ("07", 2, 1)]).column("d", "name") == ["007", None]


def test_a_key_of_several_fields_has_lookalikes_too():
    driver = looking_up([("7", "x")], "name STRING KEY, site STRING KEY", "name = k AND site = 'x'")
    assert lookalikes(driver, ["007", "7", "8"]) == 1


def test_a_backtest_tells_of_lookalikes_in_a_table_of_overrides_and_in_incidents(run, tmp_path, caplog):
    records = "k,ts,v\n007,2025-03-01 12:00,95\nb,2025-03-01 12:01,1\n"
    incidents = "key,start,end\n7,2025-03-01 12:00,2025-03-01 13:00\n"
    write(tmp_path, plan_rql=PLAN, s_csv=records, limits_csv="k,most\n7,99\n", incidents_csv=incidents)
    [totals] = objects(run("backtest", "plan.rql", "--json", "--incidents=incidents.csv"))
    assert (totals["caught"], totals["false_alarms"]) == (0, 1)
    assert "LOOKUP of limits in t found no row for 1 of 2 records whose key differs from a row's only in" in caplog.text
    assert "the incidents' key '7' doesn't match '007', which has fired" in caplog.text
