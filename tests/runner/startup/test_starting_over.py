"""Changes to an app's topics that meet a worker at a bad moment, or that come together."""

import json

import pytest

from tests.support.registry import Registry
from tests.support.waiting import wait_for

LIMITED = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
SELECT v, most STREAM judged FROM s LOOKUP limits ON k INTO TOPIC '$APP.out'
RULE high ON judged WHEN v > most EACH DO ALERT 'hook' MESSAGE '{v} {most}'
"""
HIGH = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 0 EACH DO ALERT 'hook' MESSAGE '{v}'
"""
OTHER = """
DECLARE k STRING KEY, v BIGINT STREAM o TOPIC '$APP.other'
RULE other ON o WHEN v > 0 EACH DO ALERT 'hook' MESSAGE '{v}'
"""
GROWS_DURING_THE_SET_UP = """
from tocsin.runner.startup.deployment import Deployment

def set_up(self, app, *arguments, real=Deployment.__init__):
    app.cluster.add_partitions(app.topics.inputs, 3)
    real(self, app, *arguments)

Deployment.__init__ = set_up
"""


def await_told(hook, worker, *messages):
    wait_for(lambda: not worker.running or len(hook.accepted) >= len(messages), "the alerts")
    assert sorted(notice["message"] for notice in hook.accepted) == list(messages)


def start_and_delete_the_table(app, kafka):
    app.plan(LIMITED, partitions=1)
    kafka.create(table := f"{app.name}.limits", 1, {"cleanup.policy": "compact"})
    kafka.send(table, [("a", {"most": 1})])
    worker = app.start().ready()
    kafka.delete(table)
    return worker


def test_a_topic_that_changes_while_a_worker_starts_does_not_stop_it(app, hook):
    app.add_plugin("grows", GROWS_DURING_THE_SET_UP)
    app.plan(HIGH, partitions=2)
    app.send([("a", {"v": 1})])
    app.run_to_end()
    assert [notice["message"] for notice in hook.accepted] == ["1"]


def test_a_worker_that_starts_over_keeps_a_deleted_table_and_creates_a_deleted_output_again(app, kafka, hook):
    worker = start_and_delete_the_table(app, kafka)
    kafka.delete(app.output)
    app.send([("a", {"v": 2})])
    await_told(hook, worker, "2 1")
    assert app.outputs() == [("a", {"v": 2, "most": 1})]
    assert f"the topic {app.output} was deleted" in worker.log


@pytest.mark.long
def test_one_of_two_joined_topics_that_grows_is_not_taken_for_another_partitioner(app, kafka):
    app.plan(
        """DECLARE k STRING KEY, x INTEGER STREAM a, 1 TOPIC '$APP.in'
        DECLARE k STRING KEY, y INTEGER STREAM b, 1 TOPIC '$APP.other'
        SELECT x, y STREAM both FROM a + b INTO TOPIC '$APP.out'""",
        partitions=2,
    )
    kafka.create(other := f"{app.name}.other", 2)
    app.add_plugin("eager", "import tocsin.kafka.inputs.partitioning as p; p._FIRST_WAIT = p._LONGEST_WAIT = 0")
    worker = app.start().ready()
    app.await_commit()
    worker.freeze()
    kafka.grow(app.input, 3)
    app.send([("k", {"x": 1})] * 20, partition=1)
    kafka.send(other, [("k", {"y": 1})] * 20, partition=0)
    worker.thaw()
    worker.await_log("One worker runs the whole app")
    wait_for(lambda: len(app.outputs()) >= 20, "the outputs")
    assert [record for _, record in app.outputs()] == [{"x": 1, "y": 1}] * 20


@pytest.mark.long
def test_a_takeover_goes_on_without_a_deleted_input_that_only_the_old_plan_reads(app, kafka, hook):
    app.settings |= {"kafka": {"session.timeout.ms": 3000}, "app": {"settle": "1s"}}
    app.plan(HIGH + OTHER, partitions=2)
    kafka.create(other := f"{app.name}.other", 2)
    old = app.start().ready()
    app.plan(HIGH)
    new = app.start()
    wait_for(lambda: new.partitions == [0, 1], "the roll")
    kafka.delete(other)
    new.stop()
    app.send([("a", {"v": 1})])
    await_told(hook, old, "1")
    app.await_deliveries()

    kafka.create(other, 3)
    kafka.send(other, [("a", {"v": 2})], partition=2)
    await_told(hook, old, "1", "2")


@pytest.mark.long
def test_an_outdated_worker_that_outlives_a_reset_leaves_the_new_app_alone(app, kafka, hook):
    app.settings["kafka"]["session.timeout.ms"] = 3000
    app.plan(HIGH, partitions=1)
    old = app.start().ready()
    app.plan(HIGH.replace("v > 0", "v > 1"))
    new = app.start()
    old.await_log("has replaced this worker's")
    new.ready()
    old.freeze()
    new.stop()
    app.command("reset", "all", "--yes")
    app.run_to_end()
    old.thaw()
    assert old.wait() == 1
    app.send([("a", {"v": 2})])
    app.run_to_end()
    assert [notice["message"] for notice in hook.accepted] == ["2"]


@pytest.mark.long
def test_rules_can_be_stored_and_the_plan_edited_while_an_input_is_deleted(app, kafka, hook):
    app.plan(HIGH + OTHER, partitions=1)
    kafka.create(other := f"{app.name}.other")
    app.run_to_end()
    kafka.delete(other)
    app.command("rules", "install", "RULE low ON s WHEN MIN(v : 1h) < 0 EACH DO ALERT 'hook' MESSAGE '{v}'")
    app.plan(HIGH.replace("v > 0", "v > 1") + OTHER)
    worker = app.start()
    app.send([("a", {"v": -1})])
    await_told(hook, worker, "-1")


@pytest.mark.long
def test_a_rule_is_warmed_with_the_rows_of_a_deleted_table(app, kafka, hook):
    worker = start_and_delete_the_table(app, kafka)
    app.send([("a", {"v": 0})])
    app.await_commit()
    app.command("rules", "install", "RULE two ON judged WHEN SUM(most : 1h) = 2 EACH DO ALERT 'hook' MESSAGE 'two'")
    worker.await_log("warm after")
    app.send([("a", {"v": 0})])
    await_told(hook, worker, "two")


@pytest.mark.long
def test_starting_over_needs_neither_the_registry_nor_the_plans_files(app, kafka, hook):
    schema = {"type": "record", "name": "Reading", "fields": [{"name": "v", "type": "long"}]}
    (file := app.folder / "reading.avsc").write_text(json.dumps(schema))
    app.plan(
        HIGH.replace(".in'", ".in' FORMAT AVRO")
        + OTHER.replace(".other'", ".other' FORMAT AVRO SCHEMA 'reading.avsc'")
        + "SELECT v STREAM copy FROM s INTO TOPIC '$APP.out' FORMAT AVRO",
        partitions=1,
    )
    kafka.create(f"{app.name}.other")
    with Registry() as registry:
        app.settings["registry"] = {"url": registry.url}
        first, second = registry.serialize(schema, [{"v": 1}, {"v": 2}], topic=app.input)
        worker = app.start()
        app.send([("a", first)])
        await_told(hook, worker, "1")
        registry.status = 503
        file.unlink()
        kafka.grow(app.input, 2)
        app.send([("a", second)])
        await_told(hook, worker, "1", "2")
