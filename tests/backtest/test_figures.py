"""--set, --sweep, --against, --incidents, --from and --to. Each expected figure is worked out from DATA."""

import pytest

from tests.support.command import objects, tocsin, write
from tocsin.common.errors import UsageError
from tocsin.files.inputs.parts import trees
from tocsin.language.errors import PlanError

PLAN = """
LET HOT = 80
LET WAIT = 0s
LET SITE = 'north'
VAR SEEN = 0
DECLARE device STRING KEY, ts TIMESTAMP, site STRING DEFAULT 'north', v DOUBLE STREAM s FILE 'data.csv' TIME ts
RULE hot ON s WHEN v > ?HOT AND site = ?SITE FOR ?WAIT DO ALERT 'log', DUMP 0 TO 1
"""
# A record an hour, from 00:00 to 12:00.
VALUES = {"a": [70, 85, 95, 70, 70, 85, 70, 70, 95, 95, 95, 70, 70], "b": [*[70] * 11, 99, 99], "c": [70] * 13}
DATA = "device,ts,v\n" + "".join(f"{k},2024-01-01 {h:02}:00,{v[h]}\n" for h in range(13) for k, v in VALUES.items())


def at(hour, minute=0):
    return f"2024-01-01T{hour:02}:{minute:02}:00Z"


@pytest.fixture(autouse=True)
def folder(tmp_path):
    write(tmp_path, plan_rql=PLAN, data_csv=DATA)
    return tmp_path


def openings(output):
    return [(f["key"]["device"], int(f["time"][11:13])) for f in objects(output) if f["status"] == "firing"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], [("a", 1), ("a", 5), ("a", 8), ("b", 11)]),
        (["HOT=90.5"], [("a", 2), ("a", 8), ("b", 11)]),
        (["HOT=-1"], [("a", 0), ("b", 0), ("c", 0)]),
        (["?WAIT=1h", "HOT=90"], [("a", 9), ("b", 12)]),
        (["SITE=it's south"], []),
        (["SITE='north'", "WAIT=2h"], [("a", 10)]),
    ],
)
def test_set_overrides_a_let(run, settings, expected):
    assert openings(run("backtest", "plan.rql", "--json", *(f"--set={s}" for s in settings))) == expected


def test_a_sweep_tries_every_combination_on_one_read(run, monkeypatch):
    opened, open_input = [], trees.open_input
    monkeypatch.setattr(trees, "open_input", lambda path: opened.append(path) or open_input(path))
    rows = objects(run("backtest", "plan.rql", "--json", "--sweep", "HOT=80,90", "--sweep", "WAIT=0s, 1h"))
    assert [(*row["set"].values(), row["firings"], row["keys"], row["seconds_firing"] / 3600) for row in rows] == [
        *(("80", "0s", 4, 2, 2 + 1 + 3 + 1), ("80", "1h", 3, 2, 1 + 2 + 0)),
        *(("90", "0s", 3, 2, 1 + 3 + 1), ("90", "1h", 2, 2, 2 + 0)),
    ]
    for_the_sweep = len(opened)
    run("backtest", "plan.rql")
    assert 0 < for_the_sweep == len(opened) - for_the_sweep


def test_against_lists_firings_added_removed_and_moved(run, folder):
    old = PLAN.replace("FOR ?WAIT", "").replace("v > ?HOT", "v BETWEEN 80 AND 96")
    write(folder, old_rql=old + "RULE gone ON s WHEN v > 98 EACH THROTTLE 5h DO SYSTEM 'true'")
    *changes, new, old, gone, both = objects(run("backtest", "plan.rql", "--json", "--set=HOT=90", "--against=old.rql"))
    assert [(c["kind"], c["rule"], c["key"]["device"], c["now"], c["was"]) for c in changes] == [
        ("moved", "hot", "a", {"time": at(2), "end": at(3)}, {"time": at(1), "end": at(3)}),
        ("removed", "hot", "a", None, {"time": at(5), "end": at(6)}),
        ("added", "hot", "b", {"time": at(11), "end": None}, None),
        ("removed", "gone", "b", None, {"time": at(11), "end": None}),
    ]
    assert new == new | {"plan": "plan.rql", "firings": 3, "added": 1, "removed": 1, "moved": 1}
    assert [(row["rule"], row["firings"]) for row in (old, gone, both)] == [("hot", 3), ("gone", 1), ("(all)", 4)]
    text = run("backtest", "plan.rql", "--set=HOT=90", "--against=old.rql")
    assert text.splitlines()[1].split() == [at(2), "moved", "hot", "device=a", "fires", "1h", "later"]


def test_a_plan_that_declares_other_fields_gets_its_own_read_even_of_a_pipe(folder):
    write(folder, old_rql=PLAN.replace("v DOUBLE", "v BIGINT").replace("HOT = 80", "HOT = 98"))
    done = tocsin(folder, "backtest", "plan.rql", "--input=s=-", "--against=old.rql", "--json", stdin=DATA)
    assert [row["kind"] for row in objects(done.stdout)] == ["added"] * 3 + ["totals"] * 2
    assert "read 39 records" in done.stderr


def test_incidents_are_caught_or_missed_and_other_firings_are_false_alarms(run, folder, caplog):
    incidents = [
        *(("a", at(0, 30), at(2)), ("a", at(1), at(1))),  # One firing catches both.
        *(("a", at(5, 30), at(6)), ("a", at(9, 30), at(10))),  # Episodes are open: one for not too long, one longer.
        ("c", at(4), at(6)),
        *(("", at(10, 30), at(12)), ("nobody", at(1), at(2)), ("a", "2023-01-01", "2023-01-02")),
    ]
    write(folder, incidents_csv="Key,Start,End,note\n" + "".join(f"{','.join(row)},x\n" for row in incidents) + "\n")
    *outcomes, totals = objects(run("backtest", "plan.rql", "--json", "--incidents=incidents.csv"))
    assert [(o["kind"], o["start"], o["seconds_to_detect"], o["already_firing"]) for o in outcomes] == [
        *(("caught", at(0, 30), 1800, False), ("caught", at(1), 0, False), ("missed", at(4), None, False)),
        *(("caught", at(5, 30), 0, True), ("caught", at(9, 30), None, True), ("caught", at(10, 30), 1800, True)),
    ]
    assert totals == totals | {"caught": 5, "standing": 1, "missed": 1, "false_alarms": 1, "false_alarms_a_day": 2}
    assert totals["seconds_to_detect"] == 900
    assert "outside the time of the records: 1 incident" in caplog.text
    assert "no record has their key, such as 'nobody': 1 incident" in caplog.text


def test_an_incident_is_matched_by_the_key_fields_that_a_rule_has(run, folder):
    by_site = "SELECT site, MAX(v) AS most STREAM sites FROM s GROUP BY site EVERY 1h\n"
    write(folder, plan_rql=PLAN + by_site + "RULE site_hot ON sites WHEN most > 98 DO ALERT 'log'")
    rows = [f"north,b,{at(11)},{at(12)},", f"south,a,{at(8)},{at(12)},", f",,{at(5)},{at(6)},site_hot"]
    write(folder, incidents_csv="\n".join(["site,device,start,end,rule", *rows]))
    totals = objects(run("backtest", "plan.rql", "--json", "--incidents=incidents.csv"))[-3:]
    assert [(t["rule"], t["caught"], t["missed"], t["false_alarms"]) for t in totals] == [
        *(("hot", 2, 0, 2), ("site_hot", 1, 2, 0), ("(all)", 2, 1, 2)),
    ]


def test_from_and_to_choose_among_the_firings_of_the_whole_history(run, folder, caplog):
    whole = objects(run("backtest", "plan.rql", "--json", "--set=WAIT=1h"))
    part = run("backtest", "plan.rql", "--json", "--set=WAIT=1h", "--from", at(3), "--to", at(12), "--out=out")
    assert objects(part) == [firing for firing in whole if at(3) <= firing["time"] < at(12)]
    assert openings(part) == [("a", 9)]
    assert len(list(folder.glob("out/dumps/*/*.avro"))) == 1
    assert "open before the start, and so are not counted as firings: 1" in caplog.text
    assert run("backtest", "plan.rql", "--from", "7d ago") == ""
    assert "no record is in the range" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set=HOTT=1", "did you mean HOT?"),
        ("--set=SEEN=1", "it is a VAR"),
        ("--set=HOT", "NAME=VALUE"),
        ("--set=HOT=1 --set=HOT=2", "names HOT twice"),
        ("--set=HOT=warm", "plan.rql:2:11: HOT can't be set to 'warm'"),
        ("--set=HOT=1;LET\tX=2", "not one literal"),
        ("--set=HOT=?WAIT", "can't be set"),
        ("--set=WAIT=5", "expected a duration"),
        ("--sweep=HOT=", "from 1 to 100 combinations"),
        (f"--sweep=HOT={','.join(map(str, range(101)))}", "from 1 to 100 combinations"),
        ("--from=yesterday", "--from takes a time"),
        ("--from=1d --to=2d", "--to must be later"),
        ("--incidents=data.csv", "data.csv has no column start"),
        ("--incidents=backwards.csv", "backwards.csv:2: the incident ends before it starts"),
        ("--incidents=nope.csv", "can't read nope.csv"),
        ("--report=plan.rql", "ends in .html"),
        ("--report=nowhere/report.html", "can't write"),
        ("--warm-up=1h", "is for reading topics"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(run, folder, arguments, message):
    write(folder, backwards_csv="key,start,end\na,2024-01-02,2024-01-01")
    with pytest.raises((UsageError, PlanError)) as error:
        run("backtest", "plan.rql", *arguments.split(" "))
    assert message in str(error.value)
