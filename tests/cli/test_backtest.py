import os
import subprocess
import sys

import fastavro
import pytest

from tests.support.command import clean_environment, objects, tocsin, write
from tests.support.reports import content

PLAN = """
DECLARE device STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s FILE 'data.csv' TIME ts
SELECT v, v * 2 AS twice STREAM t FROM s
RULE high ON t WHEN v > 80 UNTIL v < 70 DO ALERT 'pager', DUMP -1 TO 2, SYSTEM 'touch ran'
"""
DATA = """device,ts,v
a,2024-01-01 00:00:00,79
a,2024-01-01 00:00:01,81
b,2024-01-01 00:00:02,10
a,2024-01-01 00:00:03.5,75
a,2024-01-01T02:00:04+02:00,69
"""


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, plan_rql=PLAN, data_csv=DATA)
    return tmp_path


def test_json_has_the_documented_fields_and_nothing_happens_outside(folder):
    done = tocsin(folder, "backtest", "plan.rql", "--json")
    opened, resolved = objects(done.stdout)
    common = {"episode": opened["id"], "rule": "high", "stream": "t", "key": {"device": "a"}}
    first = {"index": 1, "time": "2024-01-01T00:00:01Z", "status": "firing", "record": {"v": 81, "twice": 162}}
    last = {"index": 3, "time": "2024-01-01T00:00:04Z", "status": "resolved", "record": {"v": 69, "twice": 138}}
    assert opened == opened | common | first
    assert resolved == resolved | common | last
    assert resolved["id"] != opened["id"]
    assert done.stderr.startswith("read 5 records")
    assert sorted(path.name for path in folder.iterdir()) == ["data.csv", "plan.rql"]


def test_a_plans_file_is_found_beside_the_plan(folder, tmp_path_factory):
    done = tocsin(tmp_path_factory.mktemp("elsewhere"), "backtest", folder / "plan.rql")
    assert done.stdout.splitlines()[0].split() == [
        *("2024-01-01T00:00:01Z", "firing", "high"),
        *("device=a", "v=81.0", "twice=162.0"),
    ]


def test_out_has_firings_streams_and_a_dump_that_any_avro_reader_opens(folder):
    printed = tocsin(folder, "backtest", "plan.rql", "--json", "--out", "out", "--streams").stdout
    assert (folder / "out/firings.jsonl").read_text() == printed
    assert objects((folder / "out/streams/t.jsonl").read_text())[:2] == [
        {"v": 79, "twice": 158, "_key": {"device": "a"}, "_time": "2024-01-01T00:00:00Z"},
        {"v": 81, "twice": 162, "_key": {"device": "a"}, "_time": "2024-01-01T00:00:01Z"},
    ]
    dump = folder / f"out/dumps/a/t_high_dump_{objects(printed)[0]['id']}.avro"
    with dump.open("rb") as file:
        reader = fastavro.reader(file)
        assert [(r["_index"], r["_time"].second, r["v"]) for r in reader] == [(0, 0, 79), (1, 1, 81), (2, 3, 75)]
        assert (reader.metadata["tocsin.version"], reader.metadata["tocsin.complete"]) == ("2", "true")
    shown = objects(tocsin(folder, "dump", "show", dump, "--json").stdout)
    assert shown == [{"v": v, "twice": 2 * v} for v in (79, 81, 75)]


def test_a_dump_can_be_given_back_and_brings_its_key_and_times(folder):
    opened = objects(tocsin(folder, "backtest", "plan.rql", "--json", "--out", "out").stdout)[0]
    [dump] = folder.glob("out/dumps/a/*.avro")
    assert objects(tocsin(folder, "backtest", "plan.rql", "--json", "--input", f"s={dump}").stdout) == [opened]


def test_a_second_backtest_removes_its_own_old_files_and_no_others(folder):
    tocsin(folder, "backtest", "plan.rql", "--out", "out", "--streams")
    (folder / "out/dumps/mine.avro").write_text("precious")
    write(folder, data_csv="device,ts,v\na,2024-01-01,1\n")
    tocsin(folder, "backtest", "plan.rql", "--out", "out")
    left = {path.name for path in (folder / "out").rglob("[!.]*") if path.is_file()}
    assert left == {"firings.jsonl", "mine.avro"}


def test_bad_records_are_counted_named_and_kept(folder):
    write(folder, data_csv=DATA + "a,2099-01-01,1\n,2024-01-02,1\na,,1\na,sometime,1\na,2024-01-03,99\n")
    done = tocsin(folder, "backtest", "plan.rql", "--json", "--out", "out")
    assert [firing["index"] for firing in objects(done.stdout)] == [1, 3, 4]
    assert "bad records: 4" in done.stderr
    assert "data.csv:10: field ts: 'sometime' is not a time" in done.stderr
    kept = objects((folder / "out/dead-letters.jsonl").read_text())
    assert [(bad["line"], bad["raw"]) for bad in kept] == [
        *((7, "a,2099-01-01,1"), (8, ",2024-01-02,1")),
        *((9, "a,,1"), (10, "a,sometime,1")),
    ]


def test_a_file_of_nothing_but_bad_records_is_a_failure(folder):
    write(folder, data_csv="device,ts,v\na,noon,1\n")
    assert "'noon' is not a time" in tocsin(folder, "backtest", "plan.rql", code=1).stderr


def test_several_files_are_merged_by_time(tmp_path):
    plan = """
        DECLARE ts TIMESTAMP STREAM a FILE 'a.csv' TIME ts   DECLARE ts TIMESTAMP STREAM b FILE 'b.csv' TIME ts
        RULE a ON a WHEN TRUE DO SYSTEM 'true'               RULE b ON b WHEN TRUE DO SYSTEM 'true'
    """
    write(tmp_path, plan_rql=plan, a_csv="ts\n1\n4\n5\n9\n", b_csv="ts\n2\n3\n5\n6\n")
    assert "".join(f["rule"] for f in objects(tocsin(tmp_path, "backtest", "plan.rql", "--json").stdout)) == "abbaabba"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["backtest", "nope.rql"], "can't read nope.rql"),
        (["backtest", "plan.rql", "--input", "s=nope.csv"], "can't read nope.csv"),
        (["backtest", "plan.rql", "--input", "ss=data.csv"], "did you mean s?"),
        (["backtest", "plan.rql", "--input", "data.csv"], "--input s=data.csv"),
        (["backtest", "plan.rql", "--streams"], "--streams needs --out"),
        (["run", "plan.rql"], "there is no sink 'pager'"),
        (["run", "plan.rql", "--brokers", "127.0.0.1:1", "--app", "x"], "a TOPIC"),
        (["feed", "plan.rql", "--input", "s=data.csv"], "s has no TOPIC"),
        (["firings", "--brokers", "127.0.0.1:1"], "give --app"),
        (["dump", "show", "data.csv"], "data.csv is not a dump"),
        (["check", "data.csv"], "data.csv:1:1: expected"),
    ],
)
def test_a_users_mistake_is_exit_2_with_its_cause(folder, arguments, message):
    done = tocsin(folder, *arguments, code=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_check_lists_streams_types_and_modes(folder):
    lines = [" ".join(line.split()) for line in tocsin(folder, "check", "plan.rql").stdout.splitlines()]
    assert "stream t: from s, keyed by device" in lines
    assert "twice DOUBLE" in lines
    assert "rule high on t: fires once an episode, and resolves; does ALERT, DUMP, SYSTEM" in lines


@pytest.mark.parametrize("option", ["--json", "--pages"])
def test_the_report_and_the_folder_are_written_whole_though_nobody_reads_stdout(folder, option):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tocsin", "backtest", "plan.rql", option, "--report=r.html", "--out=out"]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, b"pipe" in done.stderr.lower()) == (0, False)
    assert content(folder / "r.html")["charts"]
    assert len(objects((folder / "out/firings.jsonl").read_text())) == 2 and list(folder.glob("out/dumps/*/*.avro"))
