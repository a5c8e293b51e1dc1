"""HISTOGRAM_QUANTILE, against worked cases and against Prometheus itself."""

import json
import subprocess
from itertools import accumulate
from random import Random

import pytest

from tests.support.driver import Driver
from tests.support.programs import program
from tocsin.language.errors import PlanError
from tocsin.testing import run_plan
from tocsin_plugins.aggregates.buckets import MOST_BUCKETS

BUCKETS = "DECLARE k STRING KEY, ts TIMESTAMP, le STRING, n DOUBLE STREAM s TOPIC 't' TIME ts\n"
CASES = [
    (0.5, {"0.1": 10, "0.5": 30, "+Inf": 40}, 0.3),
    (0.125, {"0.1": 10, "0.5": 30, "+Inf": 40}, 0.05),  # The first bucket starts at 0,
    (0.125, {"-2": 10, "0.5": 30, "+Inf": 40}, -2),  # unless it ends there or below.
    (0.99, {"0.1": 10, "0.5": 30, "+Inf": 40}, 0.5),  # The last bucket has no end.
    (1, {"1": 10, "2": 40, "4": 40, "+Inf": 40}, 2),
    (0, {"1": 10, "2": 40, "+Inf": 40}, 0),
    (0, {"1": 0, "2": 40, "+Inf": 40}, None),
    (0.75, {"1": 10, "2": 5, "4": 20, "+Inf": 15}, 3),  # A count that falls is taken as level.
    (0.5, {"1": 5, "1.0": 5, "2": 30, "+Inf": 40}, 1.5),
    (0.5, {"1": 10, "junk": 99, "2": 30, "+Inf": 40}, 1.5),
    (0.5, {"1": 0, "+Inf": 0}, None),
    (0.5, {"+Inf": 4}, None),
    (0.5, {"1": 2, "2": 4}, None),
]


def grouped(share, buckets, source=BUCKETS):
    driver = Driver(f"{source} SELECT HISTOGRAM_QUANTILE({share}, le, n) AS p STREAM d FROM s GROUP BY k EVERY 1m")
    records = [("a", 1, le, count) for le, count in reversed(buckets.items())]
    return driver.feed(records[:2]).restart().feed(records[2:]).finish()


@pytest.mark.parametrize(("share", "buckets", "expected"), CASES)
def test_worked_cases(share, buckets, expected):
    assert grouped(share, buckets).column("d", "p") == pytest.approx([expected])


def test_a_series_with_no_bound_is_left_out():
    assert grouped(0.5, {"1": 10, None: 99, "2": 30, "+Inf": 40}).column("d", "p") == [1.5]


@pytest.mark.parametrize("infinity", ["+Inf", None, 1e308])
def test_bounds_as_numbers(infinity):
    plan = BUCKETS.replace("le STRING", "le DOUBLE")
    plan += "SELECT HISTOGRAM_QUANTILE(0.5, le, n) AS p STREAM d FROM s GROUP BY k EVERY 1m"
    records = [{"k": "a", "ts": 1_700_000_000, "le": le, "n": n} for le, n in [(1, 10), (2, 30), (infinity, 40)]]
    assert [record["p"] for record in run_plan(plan, {"s": records}).streams["d"]] == [1.5]


@pytest.mark.parametrize("buckets", [{"1": 2, "2": 4}, dict.fromkeys([*map(str, range(MOST_BUCKETS)), "+Inf"], 1)])
def test_what_is_no_histogram_is_counted(buckets):
    driver = grouped(0.5, buckets)
    assert driver.column("d", "p") == [None]
    assert sum(driver.counts.values()) == sum(grouped(0.5, {"1": 2, "+Inf": 4}).counts.values()) + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("0.99, n", "a share, a bucket's bound and its count"),
        ("99, le, n", "from 0 to 1"),
        ("0.99, n, le", "count is a number"),
        ("0.99, le, RATE(n : 5m)", "an earlier SELECT that has le in its key"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(PlanError, match=message):
        Driver(f"{BUCKETS} SELECT HISTOGRAM_QUANTILE({call}) STREAM d FROM s GROUP BY k EVERY 1m")


def promtool_agrees(folder, series, expected):
    """`series` has each series' value at every minute. `expected` has an expression, a minute and a value or None."""
    tests = []
    for expression, minute, value in expected:
        is_right = f"{expression} != {expression}" if value is None else f"abs({expression} - ({value!r})) < 1e-9"
        sample = {"labels": "{}", "value": 1}
        tests.append({"expr": f"count({is_right})", "eval_time": f"{minute}m", "exp_samples": [sample]})
    given = [{"series": name, "values": " ".join(map(str, values))} for name, values in series.items()]
    case = {"interval": "1m", "input_series": given, "promql_expr_test": tests}
    (folder / "cases.yaml").write_text(json.dumps({"tests": [case]}))
    done = subprocess.run([program("promtool"), "test", "rules", "cases.yaml"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.external
def test_prometheus_agrees_with_the_worked_cases(tmp_path):
    series = {f'h{n}{{le="{le}"}}': [count] for n, case in enumerate(CASES) for le, count in case[1].items()}
    expected = [(f"histogram_quantile({share}, h{n})", 0, value) for n, (share, _, value) in enumerate(CASES)]
    promtool_agrees(tmp_path, series, expected)


@pytest.mark.external
def test_prometheus_agrees_on_the_counters_of_several_pods(tmp_path):
    random, bounds, records, series = Random(3), ["0.05", "0.1", "0.5", "1", "5", "+Inf"], [], {}
    for pod in "abc":
        scrapes = [list(accumulate(random.randrange(3 ** (6 - n)) for n in range(6))) for _ in range(8)]
        for le, increases in zip(bounds, zip(*scrapes, strict=True), strict=True):
            series[f'h{{pod="{pod}",le="{le}"}}'] = counts = list(accumulate(increases))
            records += [("api", pod, le, 60 * minute, count) for minute, count in enumerate(counts)]
    driver = Driver("""
        DECLARE service STRING KEY, pod STRING, le STRING, ts TIMESTAMP, value DOUBLE STREAM s TOPIC 't' TIME ts
        SELECT INCREASE(value) AS n STREAM buckets FROM s GROUP BY service, pod, le EVERY 1m
        SELECT HISTOGRAM_QUANTILE(0.95, le, n) AS p STREAM d FROM buckets GROUP BY service EVERY 1m""")
    first, *found = driver.feed(sorted(records, key=lambda record: record[3])).finish().column("d", "p")
    assert first is None and len(set(found)) == 7
    expression = "histogram_quantile(0.95, sum by (le) (h - h offset 1m))"
    promtool_agrees(tmp_path, series, [(expression, minute, value) for minute, value in enumerate(found, start=1)])


@pytest.mark.parametrize("spike", [1e16, 1.7e308, 5e-324])
@pytest.mark.parametrize("restarts", [False, True])
def test_counts_and_bounds_that_have_left_a_sliding_window_leave_no_trace(spike, restarts):
    driver = Driver(f"{BUCKETS} SELECT HISTOGRAM_QUANTILE(0.5, le, n : 10s) AS p STREAM d FROM s")
    driver.feed([("a", 0, le, spike) for le in ("1", "1", "1.5", "+Inf", "+Inf")] + [("a", 5, "1", 0.1)])
    if restarts:
        driver.restart()
    driver.feed([("a", 9, "2", 0.3), ("a", 9, "+Inf", 0.4), ("a", 11, "junk", 1)])
    assert driver.column("d", "p")[-1] == pytest.approx(1.5)


def test_a_sliding_window_has_a_result_again_once_its_bounds_are_few_enough():
    driver = Driver(f"{BUCKETS} SELECT HISTOGRAM_QUANTILE(0.5, le, n : 10s) AS p STREAM d FROM s")
    driver.feed([("a", 0, str(n), 1) for n in range(MOST_BUCKETS)])
    driver.feed([("a", 9, "1", 10), ("a", 9, "+Inf", 40), ("a", 11, "2", 30)])
    assert driver.column("d", "p")[-2:] == [None, 1.5]
