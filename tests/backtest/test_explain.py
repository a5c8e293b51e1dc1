import json

import pytest

from tests.support.command import objects, write
from tocsin.errors import UsageError

PLAN = """
LET HOT = 80
VAR TRIPS = 0
DECLARE device STRING KEY, ts TIMESTAMP, v DOUBLE, mode STRING STREAM s FILE 'data.csv' TIME ts
SELECT v, mode, AVG(v : 2) AS smooth STREAM t FROM s WHERE mode != 'off'
RULE hot ON t WHEN smooth > ?HOT AND (mode IN ('on', 'eco') OR ?TRIPS * 2 > 5) FOR 2m UNTIL v < 60 THROTTLE 10m
DO ALERT 'log', SET ?TRIPS = ?TRIPS + 1
INDEX seen ON s TTL 3m
RULE silent ON seen WHEN expired FOR 1m DO ALERT 'log'
"""
A = [70, 80, 90, 90, 90, 70, 50, 120, 90, 90]
ROWS = [("a", minute, v, "on") for minute, v in enumerate(A)]
ROWS += [("a", 10, 90, "off"), ("b", 10, 90, "off"), ("c", 30, 1, "on")]


def at(minute):
    return f"2024-01-01T00:{minute:02}:00Z"


@pytest.fixture
def explain(run, tmp_path):
    data = "device,ts,v,mode\n" + "".join(f"{k},{at(minute)},{v},{mode}\n" for k, minute, v, mode in ROWS)
    write(tmp_path, plan_rql=PLAN, data_csv=data)
    return lambda minute, key="a", rule="hot": json.loads(
        run("explain", "plan.rql", "--rule", rule, "--key", key, "--at", at(minute), "--json")
    )


@pytest.mark.parametrize(
    ("minute", "outcome", "reason"),
    [
        (0, "did not fire", "smooth > ?HOT is NULL"),
        (1, "did not fire", "smooth > ?HOT is false"),
        (3, "did not fire", f"has held for 1m, since {at(2)}, and FOR asks for 2m"),
        (4, "fired", f"has held for 2m, since {at(2)}"),
        (5, "still firing", f"open since {at(4)}"),
        (6, "resolved", "UNTIL is true"),
        (9, "did not fire", f"THROTTLE holds the rule back until {at(14)}"),
    ],
)
def test_the_verdict_names_what_decided(explain, minute, outcome, reason):
    found = explain(minute)
    assert (found["outcome"], found["time"], found["index"]) == (outcome, at(minute), minute)
    assert reason in found["reason"]


def test_it_shows_each_part_with_the_windows_variables_and_records(explain, run):
    found = explain(5)
    assert [(part["depth"], part["text"], part["value"], part["values"]) for part in found["when"]] == [
        (0, "smooth > ?HOT AND (mode IN ('on', 'eco') OR ?TRIPS * 2 > 5)", False, {}),
        (1, "smooth > ?HOT", False, {"smooth": 80, "?HOT": 80}),
        (1, "mode IN ('on', 'eco') OR ?TRIPS * 2 > 5", True, {}),
        (2, "mode IN ('on', 'eco')", True, {"mode": "on"}),
        (2, "?TRIPS * 2 > 5", False, {"?TRIPS * 2": 2, "?TRIPS": 1}),
    ]
    assert (found["windows"], found["variables"]) == ({"AVG(v : 2)": 80}, {"TRIPS": 1})
    assert [each["record"]["v"] for each in found["records"]["s"]] == A[:6]
    assert [each["when"] for each in found["records"]["t"]] == [None, False, True, True, True, False]
    assert [found["before"], found["after"]] == objects(run("backtest", "plan.rql", "--json"))[:2]
    text = " ".join(run("explain", "plan.rql", "--rule=hot", "--key=device=a", f"--at={at(5)}").split())
    assert "false smooth > ?HOT smooth = 80, ?HOT = 80" in text


def test_it_tells_of_a_where_a_timer_and_an_unknown_key(explain):
    found = explain(11, "b")
    assert (found["outcome"], found["filtered"][0]["parts"][0]["values"]) == ("no record", {"mode": "off"})
    assert explain(11)["filtered"][0]["time"] == at(10)
    assert "FOR asks for 1m" in explain(13, rule="silent")["reason"]
    assert f"stood until {at(14)}" in explain(20, rule="silent")["reason"]
    assert "check the key" in explain(11, "nobody")["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("", "it has hot, silent"), ("--rule=hott", "did you mean hot?"), ("--rule=hot", "give --key device=VALUE")],
)
def test_a_mistake_is_refused(explain, run, arguments, message):
    with pytest.raises(UsageError) as error:
        run("explain", "plan.rql", *arguments.split())
    assert message in str(error.value)
