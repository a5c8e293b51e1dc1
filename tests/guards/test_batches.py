"""What a batch function is given, and what comes of each thing that it may return or raise."""

from datetime import UTC, datetime
from itertools import count

import numpy as np
import pandas as pd
import pytest

from tocsin import BacktestWarning, Plan
from tocsin.common.errors import RunError, UsageError
from tocsin.language.errors import PlanError
from tocsin.plugin import Type, batch
from tocsin.testing import run_plan

DECLARE = "DECLARE k STRING KEY, x DOUBLE, n BIGINT, on_ BOOLEAN, name STRING, at TIMESTAMP STREAM s TOPIC 't'\n"


def computed(code, arguments="x", records=range(4), **options):
    """Returns the results of `f(arguments)`, and the number of failures."""

    def f(*columns):
        return code(*columns)

    rows = [{"k": "a", **(record if isinstance(record, dict) else {"x": record})} for record in records]
    result = run_plan(DECLARE + f"SELECT f({arguments}) AS v STREAM d FROM s", {"s": rows}, [batch(**options)(f)])
    return [row["v"] for row in result.streams["d"]], result.failures.total()


@pytest.mark.parametrize(
    ("nulls", "dtypes", "rows"),
    [
        (False, "float64 int64 bool object datetime64[us] int64", 1),
        (True, "float64 " * 3 + "object datetime64[us] float64", 2),
    ],
)
def test_each_argument_is_an_array_and_rows_with_null_come_only_if_asked_for(nulls, dtypes, rows):
    given, time = [], datetime(2025, 3, 1, tzinfo=UTC)
    records = [{"x": 1.5, "n": 2, "on_": True, "name": "é", "at": time}, {}]
    results = computed(lambda *c: given.append(c) or c[-1], "x, n, on_, name, at, 7", records, nulls=nulls)
    assert results == ([7, 7 if nulls else None], 0)
    assert " ".join(str(column.dtype) for column in given[0]) == dtypes
    assert [column.tolist()[0] for column in given[0]] == [1.5, 2, True, "é", time.replace(tzinfo=None), 7]
    assert [pd.isna(column).tolist() for column in given[0][:-1]] == [[False, True][:rows]] * 5


@pytest.mark.parametrize(
    ("code", "returns", "expected", "failures"),
    [
        (lambda x: np.where(x == 1, np.nan, x), float, [0, None, 2, 3], 0),
        (lambda x: np.where(x == 1, np.inf, x), float, [0, None, 2, 3], 0),
        (lambda x: np.ma.masked_equal(x, 1), float, [0, None, 2, 3], 0),
        (lambda x: pd.Series(x, dtype="float32"), float, [0, 1, 2, 3], 0),
        (lambda x: x[:, None], float, [0, 1, 2, 3], 0),
        (lambda x: x > 1, float, [0, 0, 1, 1], 0),
        (lambda x: [[0.5, None, "2", 3][int(v)] for v in x], float, [0.5, None, None, 3], 1),
        (lambda x: x / 2, int, [0, None, 1, None], 2),
        (lambda x: np.where(x == 3, np.nan, x), bool, [False, True, None, None], 1),
        (lambda x: np.where(x > 1, "high", "low"), str, ["low", "low", "high", "high"], 0),
        (
            lambda x: x.astype(int).astype("datetime64[s]"),
            Type.TIMESTAMP,
            [f"1970-01-01T00:00:0{n}Z" for n in range(4)],
            0,
        ),
        (lambda x: np.c_[x, x], float, [None] * 4, 4),
        (lambda x: x[1:], float, [None] * 4, 4),
        (lambda x: None, float, [None] * 4, 4),
    ],
)
def test_results(code, returns, expected, failures):
    assert computed(code, returns=returns) == (expected, failures)


def test_a_function_may_change_its_columns_and_is_never_called_for_no_rows():
    assert computed(lambda x, same: np.add(x, 1, out=x) * same, "x, x") == ([0, 2, 6, 12], 0)
    assert computed(lambda x: 1 / 0, records=[None, None]) == ([None, None], 0)


def test_only_equal_rows_share_a_result():
    given, names = [], [{"name": name} for name in ("ab", "abc", "ab", "")]
    assert computed(lambda name: given.append(len(name)) or list(map(len, name)), "name", names)[0] == [2, 3, 2, 0]
    assert given[0] == 3
    assert computed(np.signbit, records=[-0.0, 0.0])[0] == [1, 0]
    told_apart = computed(lambda x: list(map(str, x)), records=[-0.0, None, 0.0], nulls=True, returns=str)
    assert told_apart[0] == ["-0.0", "nan", "0.0"]
    extremes = [{"n": n} for n in (-(2**63), None, 0)]
    assert computed(lambda n: np.nan_to_num(n, nan=1), "n", extremes, nulls=True)[0] == [-(2**63), 1, 0]


@pytest.mark.parametrize(("bad", "most_calls"), [({700}, 25), (set(range(1000)), 1500)], ids=["one", "all"])
def test_a_bad_row_costs_only_its_own_value(bad, most_calls, caplog):
    calls = []

    def fussy(x):
        calls.append(len(x))
        if not bad.isdisjoint(x.tolist()):
            raise ValueError("out of range")
        return x

    assert computed(fussy, records=range(1000)) == ([None if n in bad else n for n in range(1000)], len(bad))
    assert len(calls) <= most_calls
    assert "ValueError in line" in caplog.text


@pytest.mark.parametrize(
    ("code", "alone"),
    [
        (lambda x: x - x.mean(), lambda v: 0),
        (np.cumsum, lambda v: v),
        (lambda x: 1.0 if x > 5 else 0.0, lambda v: v > 5),
    ],
    ids=["mean", "running sum", "scalar"],
)
def test_a_function_that_is_not_for_each_row_is_called_row_by_row_with_a_warning(code, alone, caplog):
    assert computed(code, records=range(20)) == (list(map(alone, range(20))), 0)
    assert caplog.text.count("now called row by row") == 1


@pytest.mark.parametrize(
    ("rows", "failing_call"), [(4, 1), (20, 2)], ids=["a small batch", "a row that is tried alone"]
)
def test_a_passing_failure_does_not_end_the_batching(rows, failing_call, caplog):
    calls = count(1)

    def remote(x):
        if next(calls) == failing_call:
            raise TimeoutError
        return x

    assert computed(remote, records=range(rows)) == (list(range(rows)), 0)
    assert "row by row" not in caplog.text


def test_a_stream_that_no_rule_reads_tells_of_its_faults_when_it_is_looked_at():
    @batch
    def broken(x):
        return x.missing

    @batch
    def centred(x):
        return x - x.mean()

    plan = Plan(DECLARE + "SELECT broken(x) AS a, centred(x) AS b STREAM d FROM s", plugins=[broken, centred])
    others = {"k": "a", "n": 0, "on_": True, "name": "", "at": "2025-03-01T00:00:00Z"}
    result = plan.backtest([others | {"x": x} for x in range(3)])
    with pytest.warns(BacktestWarning, match="(?s)row by row.*broken in the stream d: 3.*AttributeError in line"):
        assert result.streams["d"]["a"] == [None] * 3
    assert len(result.warnings) == 3


def test_input_that_had_to_be_sorted_comes_in_large_batches():
    sizes = []

    @batch
    def same(x):
        sizes.append(len(x))
        return x

    plan = Plan(
        "DECLARE ts TIMESTAMP, x DOUBLE STREAM s TOPIC 't' TIME ts SELECT same(x) AS v STREAM d FROM s", plugins=[same]
    )
    frame = pd.DataFrame({"ts": pd.date_range("2025-03-01", periods=2000, freq="s", tz="UTC"), "x": range(2000)})
    assert plan.backtest(frame[::-1]).streams["d"]["v"] == list(range(2000))
    assert set(sizes) == {1, 2000}  # Single rows are the test that it works row by row.


def test_mistakes_are_found_before_any_record():
    def score(x, y=1):
        return x

    def rate(x):
        return x

    for call, message in [("score(x, x, x)", "too many"), ("score()", "at least one"), ("score(x : 5m)", "no")]:
        with pytest.raises(PlanError, match=f"score: .*{message}"):
            run_plan(DECLARE + f"SELECT {call} STREAM d FROM s", {"s": []}, [batch(score)])
    with pytest.raises(UsageError, match="offers nothing: mark a function with @batch"):
        run_plan(DECLARE, {"s": []}, [rate])
    with pytest.raises(RunError, match="would hide RATE: rename it"):
        run_plan(DECLARE, {"s": []}, [batch(rate)])
    with pytest.raises(TypeError, match="returns is float, int"):
        batch(returns=list)(score)
    assert score(2) == 2
