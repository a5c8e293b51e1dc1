"""The benchmarks' references and plans, on inputs so small that nothing is timed."""

import math
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.data.readings import readings
from benchmarks.data.reference import ByKey, held
from benchmarks.model import Entry, Firing, Measurement, RunError
from benchmarks.wide import cases, interfaces
from benchmarks.workloads import fleet
from tocsin.bootstrap.registry import load_catalog
from tocsin.language.check.plan import check

HOT = Firing("a", 3, "firing")


def test_the_fleet_reference_agrees_with_a_plain_loop():
    history, hot, expected = defaultdict(list), set(), []
    for row in readings(10_000).to_pylist():
        device, temps = row["device"], history[row["device"]]
        temps.append(row["temp"])
        smooth = math.fsum(temps[-20:]) / 20
        if len(temps) >= 20 and (smooth < 80 if device in hot else smooth > 90):
            hot ^= {device}
            expected.append(Firing(device, len(temps) - 1, "firing" if device in hot else "resolved"))
    assert {firing.status for firing in expected} == {"firing", "resolved"}
    assert sorted(fleet.expected_firings(readings(10_000))) == sorted(expected)


def test_the_references_windows_and_episodes_keep_to_their_key():
    own = ByKey(pa.table({"k": list("abaaba"), "ts": [0, 1, 5, 10, 11, 30], "v": [9, 7, 2, 4, 8, 1]}), "k")
    values = own["v"]
    assert values.tolist() == [9, 2, 4, 1, 7, 8]
    assert own.sum(values, own.within(10)).tolist() == [9, 11, 6, 1, 7, 8]
    assert own.max(values, own.last(2)).tolist() == [9, 9, 4, 4, 7, 8]
    assert np.flatnonzero(held(own.keys, own.times, values > 0, 10)).tolist() == [2, 3, 5]
    assert own.firings(values > 3, values == 2) == [
        ("a", 0, "firing"),
        ("a", 1, "resolved"),
        ("a", 2, "firing"),
        ("b", 0, "firing"),
    ]


@pytest.mark.parametrize(
    ("records", "found", "expected", "complaint"),
    [
        (9, [HOT], [HOT], "read 9 records of 10"),
        (10, [], [HOT], "Missing: 1,"),
        (10, [HOT, HOT], [HOT], "Extra: 1,"),
        (10, [], [], "nothing can be checked"),
    ],
)
def test_a_wrong_run_does_not_count(records, found, expected, complaint):
    with pytest.raises(RunError, match=complaint):
        Entry("any", "1", lambda: Measurement(records, 1, 2, found), 10, expected).measure()


def test_every_plan_of_the_wide_table_is_valid():
    catalog = load_catalog()
    for case in cases.CASES:
        if case.family not in ("query", "search") and len(case.text) < 2000:  # The long ones only repeat one rule.
            assert "s" in check(interfaces.plan(case), catalog).streams, case.name


@pytest.mark.long
@pytest.mark.parametrize(
    "command",
    [
        "benchmarks.run --records 60000 --runs 1 --contenders tocsin --only evidence,plans,examples,backtest",
        "benchmarks.wide --records 1000 --only format|output|query",
    ],
)
def test_the_commands_pass_their_own_checks(command):
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-m", *command.split()], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "records/s" in done.stdout
