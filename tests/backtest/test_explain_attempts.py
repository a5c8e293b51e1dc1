import json

import pytest

from tests.support.command import write

PLAN = """
DECLARE user STRING KEY, ts TIMESTAMP, kind STRING, ip STRING STREAM logins FILE 'data.csv' TIME ts
SEQUENCE takeover ON logins BY ip WITHIN 5m
    STEP guess{2} WHEN kind = 'fail'
    STEP NOT reset WHEN kind = 'reset'
    STEP login WHEN kind = 'ok'
RULE stolen ON takeover WHEN TRUE DO ALERT 'log'
"""
KINDS = {0: "fail", 1: "fail", 2: "reset", 3: "view", 10: "fail", 11: "fail", 12: "ok", 30: "view"}


def at(minute):
    return f"2024-01-01T00:{minute:02}:00Z"


@pytest.fixture
def explain(run, tmp_path):
    rows = "".join(f"ann,{at(minute)},{kind},a\nbob,{at(minute)},fail,b\n" for minute, kind in KINDS.items())
    write(tmp_path, plan_rql=PLAN, data_csv="user,ts,kind,ip\n" + rows)
    return lambda minute, *more: run("explain", "plan.rql", "--key", "a", "--at", at(minute), *more)


def test_it_shows_how_far_the_open_attempts_have_come(explain):
    found = json.loads(explain(1, "--json"))
    assert found["reason"].endswith("no attempt has matched")
    assert found["attempts"]["takeover"]["furthest"] == [
        {"began": at(0), "taken": "2 of 2 guess", "waits": f"needs login by {at(5)}"},
        {"began": at(1), "taken": "1 of 2 guess", "waits": f"needs guess by {at(6)}"},
    ]
    assert f"needs login by {at(5)}" in explain(1)


@pytest.mark.parametrize("minute", [7, 10])
def test_it_says_why_each_ended(explain, minute):
    assert json.loads(explain(minute, "--json"))["attempts"]["takeover"]["ended"] == [
        {"began": at(0), "taken": "2 of 2 guess", "time": at(2), "why": "a record met NOT reset"},
        {"began": at(1), "taken": "1 of 2 guess", "time": at(6), "why": "guess did not come within 5m"},
    ]


def test_a_match_ends_the_attempts_that_share_its_records(explain):
    found = json.loads(explain(12, "--json"))
    attempts = found["attempts"]["takeover"]
    assert (found["outcome"], attempts["open"]) == ("fired", 0)
    assert [(each["began"], each["why"]) for each in attempts["ended"][-2:]] == [
        (at(11), "a record that it needed went to another attempt's match"),
        (at(10), "it matched"),
    ]
