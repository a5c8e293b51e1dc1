"""Lost state stops an app, and so does a change of its input if the settings ask for that. It says why."""

import pytest

PLAN = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 0 DO ALERT 'hook'
"""


def records(v):
    return [(f"key{n}", {"v": v}) for n in range(40)]


def grow(app):
    app.kafka.grow(app.input, 6)
    for partition in (0, 5):
        app.send(records(1), partition=partition)


def recreate(app):
    app.kafka.delete(app.input)
    app.kafka.create(app.input, 4)
    app.send(records(1) * 3)


def age_out(app):
    # A frozen worker may have a fetch under way. It gets harmless records, and not the last ones.
    for _ in range(3):
        app.send(records(0))
    app.send(records(1))
    app.kafka.expire(app.input)


def delete_state(app):
    del app.settings["app"]  # That stops an app whatever its settings.
    app.kafka.delete(f"{app.name}.state")
    app.send(records(1))


CHANGES = [
    (grow, "from 4 to 6 partitions", "partitions"),
    (recreate, "deleted and re-created", "offsets"),
    (age_out, "that were never read", "offsets"),
    (delete_state, ".state", "all"),
]
each_change = pytest.mark.parametrize(
    ("change", "cause", "remedy"), CHANGES, ids=[change.__name__ for change, *_ in CHANGES]
)


@pytest.fixture(autouse=True)
def _quiet_input(app):
    app.settings["app"] = {"on_input_change": "stop"}
    app.plan(PLAN, partitions=4)
    app.send(records(0))


def assert_stopped(worker, cause, remedy):
    assert worker.wait() == 1
    error = worker.log.splitlines()[-1]
    assert cause in error
    assert f"tocsin reset {remedy}" in error


@each_change
@pytest.mark.long
def test_s7_at_start(app, hook, change, cause, remedy):
    app.run_to_end()
    change(app)
    for _ in range(2):  # A supervisor's restart must not get past it.
        assert_stopped(app.start(), cause, remedy)
    assert app.stored("firings") == hook.requests == []


@each_change
def test_s7_while_running(app, hook, change, cause, remedy):
    worker = app.start()
    app.await_commit()
    worker.freeze()
    change(app)
    worker.thaw()
    assert_stopped(worker, cause, remedy)
    assert app.stored("firings") == hook.requests == []


def test_s7_a_deleted_state_topic_is_noticed_after_the_group_is_forgotten(app, kafka, hook):
    app.send([("a", {"v": 1})])
    app.run_to_end()
    kafka.delete(f"{app.name}.state")
    kafka.forget_group(app.name)
    assert_stopped(app.start("--until-end"), f"{app.name}.state", "all")
    assert len(hook.requests) == 1


@pytest.mark.long
def test_s7_moved_group_offsets(app, kafka, hook):
    app.run_to_end()
    app.send([("a", {"v": 1})], partition=2)
    kafka.move_offset(app.name, app.input, 2, kafka.ends(app.input)[2])
    assert_stopped(app.start(), "moved the offset", "offsets")

    app.command("reset", "offsets", "--yes")
    app.run_to_end()
    assert [notice["key"] for notice in hook.accepted] == [{"k": "a"}]


def test_retention_of_what_was_read_stops_nothing(app, kafka, hook):
    app.run_to_end()
    kafka.expire(app.input)
    app.send([("a", {"v": 1})])
    app.run_to_end()
    assert [notice["key"] for notice in hook.accepted] == [{"k": "a"}]
