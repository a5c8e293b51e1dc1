"""A command that comes out of a topic is run only if one of the app's rules holds it."""

import json
from io import BytesIO

import fastavro
import pytest

from tests.support.command import ROOT
from tests.support.driver import built_in
from tests.support.waiting import wait_for
from tocsin.control.rules import RuleCommands

DECLARE = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'\n"


def with_command(firing, command):
    """The bytes of a stored firing, as they would be if someone had written it with another command."""
    [effect] = firing["effects"]
    payload = json.dumps({"command": command, "length": len(command)})
    return encode("firing", firing | {"effects": [effect | {"payload": payload}]})


def encode(schema, record):
    data = BytesIO()
    fastavro.schemaless_writer(data, json.loads((ROOT / f"schemas/{schema}.avsc").read_text()), record)
    return data.getvalue()


def test_a_worker_runs_what_waited_across_an_edit_but_not_what_was_put_into_its_outbox(app):
    app.plan(DECLARE + "RULE r ON s WHEN v = 1 DO SYSTEM 'touch began; test -e go || sleep 5; echo old >> ran'", 1)
    app.send([("a", {"v": 1})])
    worker = app.start("--instance", "a")
    wait_for((app.folder / "began").exists, "the command to begin")
    worker.kill()
    (app.folder / "go").touch()
    [firing] = app.stored("firings")
    firing["effects"][0]["sequence"] += 1  # It takes the place of the rule's next command.
    cluster, names = app.opened()
    cluster.append(names.firings, with_command(firing, "touch forged"))

    app.plan(DECLARE + "RULE r ON s WHEN v = 1 DO SYSTEM 'echo new >> ran'")
    app.send([("b", {"v": 1}), ("c", {"v": 1})])
    log = app.run_to_end("--instance", "a").log
    assert not (app.folder / "forged").exists()
    assert {"old", "new"} == set((app.folder / "ran").read_text().split())
    assert "no deployed plan and no allowed stored rule holds this SYSTEM" in log
    assert [failure["target"] for failure in app.stored("failed")] == ["s.r"]


@pytest.mark.long
@pytest.mark.parametrize("allowed", [True, False])
def test_a_retry_runs_only_the_commands_of_plans_and_allowed_stored_rules(app, allowed):
    app.plan(DECLARE + "RULE planned ON s WHEN v = 1 DO SYSTEM 'test -e go && touch planned'", partitions=1)
    app.settings["rules"] = {"actions": ["SYSTEM"]}
    worker = app.start().ready()
    cluster, names = app.opened()
    rules = RuleCommands(cluster, names, built_in())
    rules.install("RULE stored ON s WHEN v = 1 DO SYSTEM 'test -e go && touch stored'", "tests", None)
    app.send([("a", {"v": 1})])
    wait_for(lambda: len(app.stored("failed")) == 2, "both commands to fail")
    rules.archive("stored", None, "tests", None)
    worker.stop()
    if not allowed:
        app.settings["rules"] = {"actions": []}
        app.run_to_end()
    failure = app.stored("failed")[0]
    forged = with_command(app.stored("firings")[0], "touch forged")
    cluster.append(names.failed, encode("failure", failure | {"subject": "forged", "firing": forged}))

    (app.folder / "go").touch()
    output = app.command("failed", "retry", "--all", code=1).output
    assert {name for name in ("planned", "stored", "forged") if (app.folder / name).exists()} == {
        "planned",
        *["stored"] * allowed,
    }
    assert output.count("no deployed plan and no allowed stored rule holds") == 2 - allowed
