"""Backtests of topics and of an object store from Python."""

import json
import subprocess
import sys
import time
from functools import partial

import pytest

import tocsin
from tests.support.command import clean_environment, write
from tests.support.reports import content
from tests.support.servers import SeaweedFS
from tocsin.files.dumps.object_store import ObjectStore

PLAN = """DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT, card STRING MASK STREAM s TOPIC '$APP.in' TIME ts
RULE high ON s WHEN v > 5 DO ALERT 'log'
"""
SCRIPT = """
import sys, tocsin
from tocsin.plugin import Action

class Note(Action):
    name = "NOTE"
    def fire(self, call, context):
        pass

print("began")
plan = tocsin.Plan.load("plan.rql", plugins=[Note()])
for processes in (1, 2):
    result = plan.backtest(brokers=sys.argv[1], start="1h", processes=processes)
    print(sorted(result.firings["k"]), sorted(result.streams["s"]["v"]), result.refused["record"])
result.report("report.html")
"""


def test_a_script_needs_no_guard_and_its_own_plugins_reach_every_process(app, kafka):
    declare = "DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC '$APP.in' TIME ts"
    app.plan(f"{declare} RULE high ON s WHEN v > 5 DO NOTE", partitions=2)
    now = int(time.time()) * 1000
    for partition, (key, value) in enumerate([("a", 6), ("b", 7)]):
        app.send([(key, {"k": key, "ts": now, "v": v}) for v in (1, value)], partition=partition)
    app.send([("a", b"not json")], partition=0)
    write(app.folder, script_py=SCRIPT)
    command = [sys.executable, "script.py", kafka.address]
    done = subprocess.run(command, cwd=app.folder, env=clean_environment(), capture_output=True, text=True, timeout=100)
    assert done.stdout == "began\n" + "['a', 'b'] [1, 1, 6, 7] ['not json']\n" * 2, done.stderr
    assert "BacktestWarning: refused 1 record" in done.stderr and (app.folder / "report.html").exists()


def test_a_second_read_has_the_records_of_the_first_or_says_that_it_has_not(app, kafka, run, tmp_path):
    app.plan(PLAN, partitions=1)
    topic, now = f"{app.name}.in", int(time.time()) * 1000
    app.send([("a", {"ts": now + n, "v": v, "card": "4111"}) for n, v in enumerate((1, 6, 2))])
    app.run_to_end("--from", "start")
    backtest = partial(tocsin.Plan(PLAN.replace("$APP", app.name)).backtest, brokers=kafka.address, start="7d")
    grown, aged, gone, as_the_app = backtest(), backtest(), backtest(), backtest(app=app.name)
    with tocsin.App(kafka.address, app.name) as opened:
        live = opened.firings()
    assert (live["status"], live["severity"]) == (["firing", "resolved"], ["critical"] * 2)
    assert all(as_the_app.firings[name] == live[name] for name in ("id", "time", "status", "severity"))
    assert as_the_app.streams["s"][0]["card"] == json.loads(live[0]["record"])["card"] != grown.firings[0]["card"]

    kafka.grow(topic, 2)
    for partition, key in enumerate("ab"):
        app.send([(key, {"ts": now + 9, "v": 9})], partition=partition)
    assert (grown.streams["s"]["v"], grown.warnings) == ([1, 6, 2], [])

    kafka.expire(topic, {0: 1})
    with pytest.warns(tocsin.BacktestWarning, match="retention has removed records"):
        aged.report(tmp_path / "r.html")
        assert aged.streams["s"]["v"] == [6, 2]
    assert len(aged.warnings) == 1 and aged.warnings[0] in content(tmp_path / "r.html")["notes"]

    kafka.delete(topic)
    kafka.create(topic)
    with pytest.raises(tocsin.RunError, match="created again"):
        gone.streams["s"]


@pytest.mark.long
def test_an_object_that_has_been_replaced_is_not_read_again(tmp_path):
    with SeaweedFS(tmp_path / "weed") as server:
        server.start()
        store = ObjectStore(url := f"s3://{server.BUCKET}", server.options, retries=5)
        write(tmp_path, s3_toml="[dumps.options]\n" + "".join(f'{k} = "{v}"\n' for k, v in server.options.items()))
        store.put("s.csv", b"k,ts,v,card\na,2025-03-01,6,x")
        result = tocsin.Plan(PLAN.replace("$APP.", ""), config=tmp_path / "s3.toml").backtest(f"{url}/s.csv")
        store.put("s.csv", b"k,ts,v,card\na,2025-03-01,7,x")
        with pytest.raises(tocsin.RunError, match=r"run that again: can't read s3://\w+/s\.csv"):
            result.streams["s"]
        assert "the report can't be drawn" in result._repr_html_() and result.firings["v"] == [6]
