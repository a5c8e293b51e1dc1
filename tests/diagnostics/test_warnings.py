"""Likely mistakes are told, and a healthy plan is left in peace."""

import json

import pytest

from tests.support.command import tocsin, write
from tests.support.driver import Driver
from tocsin.diagnostics.summary import Summary

SOURCE = "DECLARE k STRING KEY, site STRING, v DOUBLE STREAM s TOPIC 'in'\n"
TABLE = "DECLARE k STRING KEY, most DOUBLE TABLE limits TOPIC 'limits' SELECT * STREAM t FROM s LOOKUP limits ON k\n"
RECORDS = [(f"key{n % 200}", "north", 1.0) for n in range(200)]


class Watched(Driver):
    def __init__(self, text):
        super().__init__(SOURCE + text + " DO ALERT 'log'")

    def symptoms(self, records):
        self.engine.feed("s", self._batch(self.plan.streams["s"], records, None))
        (summary := Summary()).add(self.engine.outputs.take())
        return sorted(name for (name, _), watch in summary.watches.items() if watch.raised or watch.shows_overall)


@pytest.mark.parametrize(
    "text",
    [
        "RULE r ON s WHEN AVG(v : 20) > 5",
        "RULE r ON s WHEN RATE(v : 5m) > 5",
        "SELECT v - LAG(v : 1) AS step STREAM t FROM s RULE r ON t WHEN step > 5",
        "SELECT site, MAX(v : 3) AS m STREAM t FROM s SELECT m STREAM u FROM t PARTITION BY k, site "
        "RULE r ON u WHEN m > 5",
        TABLE + "RULE r ON t WHEN v > COALESCE(most, 90)",
        TABLE + "RULE r ON t WHEN most IS NOT NULL",
        TABLE + "SELECT v, most STREAM u FROM t PARTITION BY k, site RULE r ON u WHEN v > COALESCE(most * 2, 90)",
    ],
)
def test_windows_that_fill_and_tables_of_overrides_are_no_mistake(text):
    assert Watched(text).symptoms(RECORDS) == []


def test_a_rule_that_cant_fire_is_told_of():
    assert Watched("RULE r ON s WHEN v > 5").symptoms([("a", "north", None)] * 200) == ["null_conditions"]
    unguarded = Watched(TABLE + "RULE r ON t WHEN COALESCE(v, 0) > most")
    assert unguarded.symptoms(RECORDS) == ["lookup_misses", "null_conditions"]


def test_a_backtest_tells_of_a_window_that_never_filled(tmp_path):
    rules = "RULE late ON s WHEN AVG(v : 200) > 5 DO ALERT 'log' RULE never ON s WHEN AVG(v : 201) > 5 DO ALERT 'log'"
    write(tmp_path, plan_rql=SOURCE + rules, s_jsonl=(json.dumps({"k": "a", "site": "x", "v": 1}) + "\n") * 200)
    log = tocsin(tmp_path, "backtest", "plan.rql", "--input", "s=s.jsonl").stderr
    assert "rule never on s was NULL for 200 of 200 records" in log
    assert "rule late" not in log
