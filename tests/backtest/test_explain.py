import json

import pytest

from tests.support.command import objects, write
from tocsin.common.errors import UsageError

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


DOORS = "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s FILE 'data.csv' TIME ts\n"
COUNTS = "SELECT COUNT(*) AS n, MAX(v) AS top STREAM c FROM s GROUP BY k EVERY 1m\n"


@pytest.fixture
def story(run, tmp_path):
    """The records of the key `a` are minutes with their values, in the order of their arrival. Time runs to 50."""

    def ask(rule, records, minute, form="--json"):
        rows = [f"a,{at(when)},{'' if v is None else v}\n" for when, v in records] + [f"other,{at(50)},0\n"]
        write(tmp_path, plan_rql=f"{DOORS}{rule} DO ALERT 'log'", data_csv="k,ts,v\n" + "".join(rows))
        output = run("explain", "plan.rql", "--key=a", f"--at={at(minute)}", "--order=file", *[form] * bool(form))
        return json.loads(output) if form else output

    return ask


HIGH = "RULE r ON s WHEN v > 5"
STORIES = {
    "a stale record raises an alert": (HIGH, [(9, 1), (3, 8)], 3, "fired", f"{at(3)} came out of order"),
    "and the newest ends it": (HIGH, [(9, 1), (3, 8)], 9, "resolved", "newest record was judged again"),
    "a run of them pages once": (HIGH, [(9, 1), (3, 8), (4, 8)], 4, "still firing", "a run of such records"),
    "a stale record clears none": (HIGH, [(1, 8), (9, 8), (3, 1)], 3, "still firing", "such a record ends none"),
    "and starts no FOR": (f"{HIGH} FOR 2m", [(9, 1), (3, 8)], 3, "did not fire", "only a record that is in order"),
    "but restarts one": (
        *(f"{HIGH} FOR 9m", [(1, 8), (5, 8), (3, 1)], 6),
        *("did not fire", f"began at {at(1)} starts again from {at(5)}"),
    ),
    "which is told later too": (
        *(f"{HIGH} FOR 9m", [(1, 8), (5, 8), (3, 1), (11, 8)], 11),
        *("did not fire", f"held for 6m, since {at(5)}, and FOR asks for 9m; the FOR that began at {at(1)} stopped"),
    ),
    "quiet has yet to complete a FOR": (f"{HIGH} FOR 5m", [(1, 8)], 5, "did not fire", "FOR asks for 5m"),
    "quiet completes a FOR": (f"{HIGH} FOR 5m", [(1, 8)], 6, "fired", "quiet for 5m; the condition has held for 5m"),
    "a window empties": (
        *("RULE r ON s WHEN COUNT(* : 3m) >= 2", [(1, 0), (2, 0)], 9),
        *("resolved", "its window of 3m had emptied; the condition is false"),
    ),
    "an emptied window is NULL": (
        *("RULE r ON s WHEN MAX(v : 3m) > 5", [(1, 8), (4, 8), (5, 8)], 20),
        *("still firing", "a NULL leaves it open"),
    ),
    "a period is empty": (
        *(f"{COUNTS}RULE r ON c WHEN n >= 2", [(1, 0), (1, 0)], 9),
        *("resolved", f"the period of {at(2)} passed with no record; the condition is false"),
    ),
    "an empty period stops a FOR": (
        *(f"{COUNTS}RULE r ON c WHEN top > 5 FOR 3m", [(1, 8), (2, 8)], 9),
        *("did not fire", f"top > 5 is NULL, which fires nothing, and that stopped the FOR that began at {at(1)}"),
    ),
    "a NULL stops a FOR": (
        *(f"{HIGH} FOR 5m", [(1, 8), (2, None)], 3),
        *("did not fire", f"is NULL, which fires nothing, and that stopped the FOR that began at {at(1)}"),
    ),
    "and is remembered": (
        *(f"{HIGH} FOR 5m", [(1, 8), (2, None), (3, 8), (6, 8)], 6),
        *("did not fire", f"the FOR that began at {at(1)} stopped, since it was NULL at {at(2)}"),
    ),
    "UNTIL has yet to hold": (
        *(f"{HIGH} UNTIL v < 2 FOR 5m", [(1, 8), (2, 4)], 2),
        *("still firing", "ends once UNTIL has held for 5m"),
    ),
    "UNTIL holds": (
        *(f"{HIGH} UNTIL v < 2 FOR 5m", [(1, 8), (2, 1), (4, 1)], 4),
        *("still firing", f"UNTIL has held for 2m, since {at(2)}, and its FOR asks for 5m"),
    ),
    "UNTIL has held": (
        *(f"{HIGH} UNTIL v < 2 FOR 5m", [(1, 8), (2, 1), (4, 1), (7, 1)], 7),
        *("resolved", f"UNTIL has held for 5m, since {at(2)}"),
    ),
    "UNTIL has held in quiet": (
        *(f"{HIGH} UNTIL v < 2 FOR 5m", [(1, 8), (2, 1)], 7),
        *("resolved", "quiet for 5m; UNTIL has held for 5m"),
    ),
    "a record is late": (
        *(f"{COUNTS}RULE r ON c WHEN top > 5", [(1, 0), (9, 0), (1, 8)], 1),
        *("did not fire", "top > 5 is false; c refused 1 record of the key: late"),
    ),
}


@pytest.mark.parametrize(("rule", "records", "minute", "outcome", "reason"), STORIES.values(), ids=STORIES)
def test_the_verdict_follows_disorder_and_quiet(story, rule, records, minute, outcome, reason):
    found = story(rule, records, minute)
    assert found["outcome"] == outcome, found["reason"]
    assert reason in found["reason"]


def test_it_shows_the_values_with_which_a_quiet_key_was_judged_again(story):
    rule = "RULE r ON s WHEN COUNT(* : 3m) >= 2 UNTIL COUNT(* : 3m) = 0 FOR 1m"
    found = story(rule, [(1, 0), (2, 0)], 9)
    assert found["text"] == "WHEN COUNT(* : 3m) >= 2 UNTIL COUNT(* : 3m) = 0 FOR 1m"
    assert (found["time"], found["when"][0]["values"]) == (at(2), {"COUNT(* : 3m)": 2})
    assert found["again"]["time"] == found["before"]["time"] == "2024-01-01T00:06:30Z"
    assert (found["again"]["until"][0]["value"], found["again"]["when"][0]["values"]) == (True, {"COUNT(* : 3m)": 0})
    assert "UNTIL, as judged with no record at 2024-01-01T00:06:30Z" in story(rule, [(1, 0), (2, 0)], 9, form=None)


def test_a_having_that_kept_a_flush_out_is_shown(run, tmp_path):
    plan = """DECLARE k STRING KEY, ts TIMESTAMP STREAM s FILE 'data.csv' TIME ts
    SELECT COUNT(*) AS n STREAM g FROM s GROUP BY k EVERY 1m OVER 2m HAVING n > 1
    RULE r ON g WHEN TRUE DO ALERT 'log'"""
    write(tmp_path, plan_rql=plan, data_csv=f"k,ts\na,{at(0)}\na,{at(1)}\nb,{at(9)}\n")
    found = json.loads(run("explain", "plan.rql", "--rule", "r", "--key", "a", "--at", at(3), "--json"))
    assert (found["outcome"], found["filtered"][0]["clause"], found["filtered"][0]["time"]) == (
        "resolved",
        "HAVING",
        at(2),
    )
