"""The manual's commands, in order, on the README's example app."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import ROOT, clean_environment
from tests.support.manual import PAGES, blocks, page, shell_commands, shows
from tests.support.serving import Server
from tests.support.waiting import PATIENCE
from tocsin.rules import Rules

# The guide, the routes and the examples have tests of their own, and the rest needs a cluster or takes hours.
ELSEWHERE = [*map(page, ["guide", "routes", "kubernetes", "benchmarks"]), *ROOT.glob("examples/*/README.md")]
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


def test_the_routes_command_shows_the_choice_of_the_pages_settings(run, tmp_path):
    (tmp_path / "tocsin.toml").write_text(blocks("toml", [page("routes")])[0])
    [(line, _)] = shell_commands([page("routes")])
    printed = run(*shlex.split(line)[1:])
    assert "db-pager" in printed
    assert "chat" in printed


@pytest.mark.timeout(600)
def test_the_commands_run_and_print_what_is_shown(app, kafka, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples/fleet", app.folder / "examples/fleet")
    plan = app.folder / "examples/fleet/plan.rql"
    plan.write_text(plan.read_text().replace("TOPIC 'fleet'", f"TOPIC '{app.input}'"))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = {"cwd": app.folder, "env": clean_environment(PATH=path, no_proxy="localhost"), "text": True}
    server = None

    def here(text):
        text = text.replace("127.0.0.1:9092", kafka.address).replace(":8460", f":{server and server.port}")
        return re.sub(r'(?<=APP=)fleet|(?<=name=")fleet', app.name, text)

    for line, shown in shell_commands([each for each in PAGES if each not in ELSEWHERE]):
        line = here(line)
        if line.startswith(("make ", ". .venv")):
            continue
        if line.startswith("export "):
            shell["env"] |= dict(word.split("=") for word in line.split()[1:])
        elif line == "tocsin serve":
            server = server or Server(app).ready()
            shell["env"]["TOKEN"] = server.token
        elif line.startswith("curl -N"):
            with subprocess.Popen(shlex.split(line), stdout=subprocess.PIPE, **shell) as endless:
                first = endless.stdout.readline()
                endless.kill()
            assert first == "event: snapshot\n"
        else:
            done = subprocess.run(["bash", "-c", line], capture_output=True, timeout=PATIENCE, **shell)
            assert done.returncode == 0, (line, done.stderr)
            printed = done.stdout.rstrip("\n") + "\n"
            assert shown is None or shows(_TIME.sub("T", shown), _TIME.sub("T", printed)), (line, printed)

    for query in "".join(blocks("sql")).splitlines():
        assert server.rows(query), query
    monkeypatch.chdir(app.folder)
    exec(here(blocks("python", [ROOT / "README.md"])[0]), names := {})
    assert set(names["result"].firings["device"]) == {"pump-03", "pump-15"}  # At 110, pump-07 is missed.
    assert re.search(r"overheat +pump-07", capsys.readouterr().out)
    exec(here(blocks("python", [page("stored-rules")])[0]), {})
    assert [change["change"] for change in Rules(kafka.address, app.name).history("warm")] == ["install", "update"]
    message = kafka.read(f"{app.name}.firings")[0]
    exec(blocks("python", [page("formats")])[0].replace("schemas/", f"{ROOT}/schemas/"), names := {"message": message})
    assert names["firing"]["version"] == 2
