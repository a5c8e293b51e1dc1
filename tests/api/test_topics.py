"""Backtests of topics from Python."""

import subprocess
import sys
import time

from tests.support.command import clean_environment, write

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
