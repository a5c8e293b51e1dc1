"""The inputs of `run_plan`."""

import polars as pl
import pytest

from tocsin import BacktestWarning, UsageError
from tocsin.testing import run_plan

PLAN = """DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC 't' TIME ts
DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC 'l'
SELECT v, most STREAM d FROM s LOOKUP limits ON k
"""
RECORDS = [{"k": "a", "ts": "2025-03-02", "v": 1}, {"k": "a", "ts": "2025-03-01", "v": 2}]


@pytest.mark.parametrize("kind", [list, iter, pl.DataFrame])
def test_tables_and_frames_are_taken_in_the_given_order(kind):
    result = run_plan(PLAN, {"s": kind(RECORDS), "limits": kind([{"k": "a", "most": 5}])})
    assert result.streams["d"] == [{"v": 1, "most": 5}, {"v": 2, "most": 5}]


def test_a_table_that_is_left_out_is_empty_with_a_warning_but_a_stream_is_needed():
    with pytest.warns(BacktestWarning, match="the table limits was given no rows") as told:
        assert [row["most"] for row in run_plan(PLAN, {"s": RECORDS}).streams["d"]] == [None, None]
    assert told[0].filename == __file__
    with pytest.raises(UsageError, match="give records for each declared stream"):
        run_plan(PLAN, {"limits": []})
