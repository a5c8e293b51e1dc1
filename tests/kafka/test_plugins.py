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
    for name in ("processor", "plugins", "schemas", "examples/plugin"):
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
from tocsin.plugin import Aggregate, Fold, Type, hookimpl
register_aggregates = hookimpl(lambda: [Aggregate("TOTAL", lambda _: Fold(Type.BIGINT, lambda a, b: %s))])
"""


def test_a_plugin_that_raises_in_the_slot_commits_nothing_and_the_mended_one_goes_on(app):
    plugins = app.folder / "plugins"
    (plugins / "mischief-0.dist-info/entry_points.txt").write_text("[tocsin]\nbuggy = buggy\n")
    (plugins / "buggy.py").write_text(BUGGY % "a + b if b != 4 else b.oops")
    app.plan(
        """DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
        SELECT TOTAL(v : 1h) AS total STREAM totals FROM s INTO TOPIC '$APP.out'""",
        partitions=1,
    )
    app.send(("a", {"v": v}) for v in range(1, 6))
    assert "the aggregate TOTAL (plugin buggy) failed: AttributeError" in app.run_to_end("--instance", "a", code=1).log
    (plugins / "buggy.py").write_text(BUGGY % "a + b")
    app.run_to_end("--instance", "a")
    assert [record["total"] for _, record in app.outputs()] == [1, 3, 6, 10, 15]
