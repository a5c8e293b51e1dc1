"""Other people's plugins in a worker."""

import json
import shutil
import subprocess
import sys
import venv

import pytest

from tests.support.command import ROOT
from tests.support.waiting import wait_for

EXAMPLE = ROOT / "examples/plugin"


def pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def new_environment(folder):
    """Built from copies, since a build litters its source."""
    for name in ("processor", "plugins", "examples/plugin"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    pip("wheel", "--no-deps", "--wheel-dir", folder, folder)
    venv.create(folder / "env")
    python = folder / "env/bin/python"
    pip("--python", python, "install", "--no-compile", *folder.glob("*.whl"), folder / "examples/plugin")
    return python


def lines(file):
    """The first of each id."""
    written = file.read_text().split("\n")[:-1] if file.exists() else []
    return list({line["id"]: line for line in map(json.loads, written)}.values())


@pytest.mark.timeout(600)
@pytest.mark.long
def test_the_example_installed_beside_the_wheel_keeps_its_state_through_a_kill(app, tmp_path):
    app.python = new_environment(tmp_path / "source")
    app.plan((EXAMPLE / "plan.rql").read_text().replace("'ovens'", "'$APP.in'"), partitions=2)
    app.sink("notices", type="file", path="notices.jsonl")
    [listed] = [plugin for plugin in app.command("plugins", "--json").objects if plugin["package"] == "tocsin-example"]
    assert "/env/" in listed["file"]

    worker = app.start("--instance", "a")
    app.send(("a", {"celsius": celsius}) for celsius in (100, 100, 200, 200, 200))
    wait_for(lambda: lines(app.folder / "tickets.jsonl"), "the first ticket")
    app.await_commit()
    worker.kill()
    app.send([("a", {"celsius": 150})])
    app.run_to_end("--instance", "a")

    assert [ticket["number"] for ticket in lines(app.folder / "tickets.jsonl")] == [1, 2]
    messages = [notice["message"] for notice in lines(app.folder / "notices.jsonl")]
    assert messages == ["a swings by 180.0 F", "a swings by 0.0 F", "a swings by 90.0 F"]


BUGGY = """
from tocsin.plugin import Action, Aggregate, Fold, Type, hookimpl

class Note(Action):
    name = "NOTE"
    def fire(self, call, context):
        context.annotate("note", {1: "one", 2: "two", 4: "four", 5: "five"}[context.firing.record["v"]])

total = Aggregate("TOTAL", lambda _: Fold(Type.BIGINT, lambda a, b: a + b if b != 4 else b.oops))
register_aggregates = hookimpl(lambda: [total])
register_actions = hookimpl(lambda: [Note()])
"""


def test_a_worker_goes_on_past_the_records_that_plugins_raise_on(app):
    plugins = app.folder / "plugins"
    (plugins / "mischief-0.dist-info/entry_points.txt").write_text("[tocsin]\nbuggy = buggy\n")
    (plugins / "buggy.py").write_text(BUGGY)
    app.plan(
        """DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
        SELECT v, TOTAL(v : 1h) AS total STREAM totals FROM s INTO TOPIC '$APP.out'
        RULE each ON totals WHEN TRUE DO NOTE""",
        partitions=1,
    )
    app.send(("a", {"v": v}) for v in range(1, 6))
    worker = app.start()
    worker.await_log(f'the aggregate TOTAL failed at {app.input} partition 0 offset 3 (key {{"k":"a"}}')
    worker.await_log(f'the action NOTE failed at {app.input} partition 0 offset 2 (key {{"k":"a"}}')
    app.await_commit()
    assert worker.metric("plugin_failures_total", plugin="aggregate TOTAL") == 1
    assert worker.metric("plugin_failures_total", plugin="action NOTE") == 1
    worker.stop()

    assert [record["total"] for _, record in app.outputs()] == [1, 3, 6, None, 11]
    [failed] = app.command("failed", "list", "--json").objects
    assert (failed["action"], failed["firing"]["record"]["v"]) == ("NOTE", 3)
    assert "KeyError in line 7 of buggy.py" in failed["reason"]
    assert "can only be dropped" in app.command("failed", "retry", "--all", code=1).output
    verified = app.command("verify")
    assert "all 5 firings" in verified.output
    assert f"the aggregate TOTAL failed at {app.input} partition 0 offset 3" in verified.log
