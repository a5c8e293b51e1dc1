"""A sweep's current row and its best. Each expected row is worked out from VALUES and INCIDENTS."""

import pytest

from tests.support.command import objects, write

PLAN = """
LET HOT = 80  LET WAIT = 0s  LET SITES = ('north', 'south')
DECLARE ts TIMESTAMP, v DOUBLE, site STRING DEFAULT 'north' STREAM s FILE 's.csv' TIME ts
RULE hot ON s WHEN v > ?HOT AND site IN ?SITES FOR ?WAIT DO ALERT 'log'
"""
# A value for each hour. The incidents are at 10:00 and at 20:00, and 5:00 is a harmless spike.
VALUES = {5: 75, 10: 72, 11: 95, 20: 85}
INCIDENTS = "start,end\n2024-01-01 10:00,2024-01-01 12:00\n2024-01-01 20:00,2024-01-01 21:00"


@pytest.fixture(autouse=True)
def folder(tmp_path):
    rows = [f"2024-01-01 {hour:02}:00,{VALUES.get(hour, 50)}" for hour in range(24)]
    write(tmp_path, plan_rql=PLAN, s_csv="\n".join(["ts,v", *rows]), incidents_csv=INCIDENTS)


def marked(run, mark, *options):
    rows = objects(run("backtest", "plan.rql", "--json", *options))
    return [" ".join(row["set"].values()) + "*" * row[mark] for row in rows]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        pytest.param("70,80,90", ["70", "80*", "90"], id="most caught, then fewest false alarms"),
        pytest.param("71,74,90", ["71*", "74", "90"], id="then soonest"),
        pytest.param("80,82,90", ["80*", "82*", "90"], id="a tie"),
        pytest.param("80,82", ["80", "82"], id="all tie"),
        pytest.param("10,90", ["10", "90*"], id="an alert that never ends catches nothing"),
        pytest.param("10,99", ["10", "99"], id="nothing is caught"),
    ],
)
def test_the_best_row(run, values, expected):
    options = f"--set=HOT={values[:2]}", f"--sweep=HOT={values}", "--incidents=incidents.csv"
    assert marked(run, "best", *options) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--sweep=HOT=70,80.0", ["70", "80.0*"]),
        ("--sweep=HOT=70,90", ["70", "80*", "90"]),
        ("--sweep=HOT=90,70,60", ["90", "80*", "70", "60"]),
        ("--sweep=HOT=90,60,70", ["90", "60", "70", "80*"]),
        ("--sweep=HOT=70,90 --set=HOT=95", ["70", "90", "95*"]),
        ("--sweep=WAIT=60s,1h --set=WAIT=1m", ["60s*", "1h"]),
        ("--sweep=HOT=70,80 --sweep=WAIT=1h", ["70 1h", "80 0s*", "80 1h"]),
        ("--sweep=SITES=(east)", ["(east)", "(north,south)*"]),
    ],
)
def test_the_current_row_is_marked_and_added_if_it_was_not_swept(run, options, expected):
    assert marked(run, "current", *options.split()) == expected


def test_the_table_marks_its_rows_and_says_by_what_rule(run):
    def printed(*options):
        _, *rows, _, verdict = run("backtest", "plan.rql", *options).splitlines()
        return [[word for word in row.split() if word.strip(",") in ("current", "best")] for row in rows], verdict

    marks, verdict = printed("--set=HOT=90", "--sweep=HOT=70,80", "--incidents=incidents.csv")
    assert marks == [[], ["best"], ["current"]]
    assert verdict.startswith("Best means the most incidents caught")
    marks, verdict = printed("--sweep=HOT=70,90")
    assert marks == [[], ["current"], []]
    assert verdict.startswith("No row is called best")
    assert printed("--sweep=HOT=81,82")[1].startswith("All rows have the same figures")
