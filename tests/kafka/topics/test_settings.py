"""Topics whose settings would lose data, and logs that have lost some."""

import json

import pytest

from tests.support.doctor import findings
from tests.support.driver import built_in
from tests.support.waiting import wait_for
from tocsin.control.rules import RuleCommands
from tocsin.kafka.logs.rules import RuleLog
from tocsin.operations.status import status_of

PLAN = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 100 DO ALERT 'hook'
"""
WITH_TABLES = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
DECLARE k STRING KEY, least BIGINT TABLE floors TOPIC '$APP.floors'
SELECT v, most STREAM capped FROM s LOOKUP limits ON k
SELECT v, least STREAM floored FROM s LOOKUP floors ON k
RULE high ON capped WHEN v > most DO ALERT 'hook'
RULE low ON floored WHEN v < least DO ALERT 'hook'
"""


def install(app, name, least):
    RuleCommands(*app.opened(), built_in()).install(f"RULE {name} ON s WHEN v > {least} DO ALERT 'hook'", "me", None, 0)


def pages(hook):
    return [(notice["rule"], notice["status"]) for notice in hook.accepted]


def test_feed_compacts_a_tables_topic_and_one_that_is_not_is_named(app, kafka):
    app.plan(WITH_TABLES, partitions=1)
    kafka.create(floors := f"{app.name}.floors")
    (app.folder / "limits.jsonl").write_text(json.dumps({"k": "freezer", "most": -15}))
    app.command("feed", "plan.rql", "--input", "limits=limits.jsonl")
    assert kafka.settings(f"{app.name}.limits")["cleanup.policy"] == "compact"

    for said in (app.run_to_end().log, findings(app)["warning"]["tables"]):
        assert f"the topic {floors} holds a table, but has cleanup.policy=delete with retention.ms=604800000" in said
        assert f"{app.name}.limits holds a table" not in said
    assert kafka.settings(floors)["cleanup.policy"] == "delete"


def test_topics_that_were_created_beforehand_are_mended(app, kafka):
    app.plan(PLAN, partitions=1)
    for kind in ("state", "rules", "plans", "firings"):
        kafka.create(f"{app.name}.{kind}")
    kafka.create(f"{app.name}.silences", 1, {"retention.bytes": "1000000", "max.message.bytes": "2000"})
    kafka.create(f"{app.name}.journal", 1, {"cleanup.policy": "compact"})
    kafka.create(f"{app.name}.dead-letters", 1, {"retention.ms": "3600000"})

    def setting(kind, name):
        return kafka.settings(f"{app.name}.{kind}")[name]

    assert f"{app.name}.rules, {app.name}.silences has retention.ms=604800000" in findings(app)["warning"]["own topics"]
    assert setting("rules", "retention.ms") == "604800000"

    log = app.run_to_end().log
    assert {setting(kind, f"retention.{by}") for kind in ("rules", "plans", "silences") for by in ("ms", "bytes")} == {
        "-1"
    }
    assert (setting("state", "cleanup.policy"), setting("journal", "cleanup.policy")) == ("compact", "delete")
    assert int(setting("silences", "max.message.bytes")) > 1_000_000
    assert setting("firings", "retention.ms") == str(30 * 24 * 3600 * 1000)
    assert setting("dead-letters", "retention.ms") == "3600000"  # That was someone's choice, and is only named.
    assert f"{app.name}.dead-letters has retention.ms=3600000" in log


@pytest.mark.parametrize("lose", ["expire", pytest.param("delete", marks=pytest.mark.long)])
def test_stored_rules_that_are_lost_end_no_alert(app, kafka, hook, lose):
    app.plan(PLAN, partitions=1)
    worker = app.start().ready()
    install(app, "warm", 10)
    app.send([("a", {"v": 50})])
    wait_for(lambda: hook.accepted, "the alert")
    worker.stop()

    getattr(kafka, lose)(rules := f"{app.name}.rules")
    assert f"{rules} has lost changes" in app.run_to_end(code=1).log.splitlines()[-1]
    assert f"{rules} has lost changes" in status_of(*app.opened()).troubles[0]
    assert f"{rules} has lost changes" in findings(app, code=1)["failed"]["logs"]
    assert pages(hook) == [("warm", "firing")]


@pytest.mark.long
def test_a_running_worker_writes_lost_rules_back_and_lost_plans_and_silences_stop_nothing(app, kafka, hook):
    app.plan(PLAN, partitions=1)
    worker = app.start().ready()
    install(app, "warm", 10)
    install(app, "hot", 60)
    app.send([("a", {"v": 50})])
    wait_for(lambda: hook.accepted, "the alert")
    app.command("silences", "add", "--rule", "hot", "--for", "1h", "--reason", "tests")

    kafka.expire(f"{app.name}.rules", {0: 1})
    kafka.expire(f"{app.name}.plans")
    kafka.expire(f"{app.name}.silences")
    worker.await_log("has been written back")
    worker.stop()
    assert [change.name for change in RuleLog(*app.opened()).catch_up().changes] == ["warm", "hot"]

    app.send([("a", {"v": 70})])
    log = app.run_to_end().log
    assert pages(hook) == [("warm", "firing"), ("hot", "firing")]
    for said in (log, findings(app)["warning"]["logs"]):
        assert f"{app.name}.plans has lost its first" in said
        assert f"{app.name}.silences has lost its first" in said


@pytest.mark.long
def test_own_topics_that_hold_no_state_are_created_again_under_a_running_worker(app, kafka, hook):
    app.plan(PLAN, partitions=1)
    worker = app.start().ready()
    for pages_so_far, kind in enumerate(("rules", "plans", "dead-letters")):
        kafka.delete(f"{app.name}.{kind}")
        worker.await_log(f"{app.name}.{kind} was deleted")
        app.send([("bad", b"no JSON"), (kind, {"v": 101})])
        wait_for(lambda count=pages_so_far: len(hook.accepted) > count, "the alert")
    assert [notice["key"]["k"] for notice in hook.accepted] == ["rules", "plans", "dead-letters"]
