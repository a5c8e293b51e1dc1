"""A worker expects the keys of a roster."""

import time

import pytest

from tests.support.waiting import wait_for

PLAN = """
DECLARE host STRING KEY, v INTEGER STREAM beats TOPIC '$APP.in'
DECLARE host STRING KEY, owner STRING TABLE roster TOPIC '$APP.roster'
INDEX seen ON beats TTL 2s EXPECT roster
RULE silent ON seen WHEN expired DO ALERT 'log' MESSAGE '{owner}'
"""


def test_each_silent_key_pages_once_and_a_backlog_invents_nothing(app, kafka):
    app.plan(PLAN, partitions=4)
    kafka.create(roster := f"{app.name}.roster", 1, {"cleanup.policy": "compact"})
    start, never = round(time.time() * 1000) - 60_000, [f"never{n}" for n in range(8)]
    kafka.send(roster, [(host, {"owner": "ann"}) for host in ("old", "gone", *never)], timestamp=start - 1000)
    kafka.send(roster, [("gone", None)], timestamp=start + 10_500)
    kafka.send(roster, [("new", {"owner": "bo"})], timestamp=start + 20_500)
    for second in range(30):
        hosts = ["old", *["gone"] * (second < 12), *["new"] * (second > 21)]
        app.send([(host, {"v": 1}) for host in hosts], timestamp=start + second * 1000, partition=0)

    def told(firings):
        return sorted((firing["key"]["host"], firing["status"]) for firing in firings)

    assert told(app.command("backtest", "plan.rql", "--json").objects) == [(host, "firing") for host in never]
    worker = app.start()
    wait_for(lambda: len(app.stored("firings")) >= 10, "the silence of all")
    kafka.send(roster, [("never0", None), ("later", {"owner": "cy"})])
    wait_for(lambda: len(app.stored("firings")) >= 12, "the roster's changes")
    worker.stop()
    firings = app.firings()
    assert told(firings) == sorted(
        [*((host, "firing") for host in ("old", "new", "later", *never)), ("never0", "resolved")]
    )
    assert [f["annotations"]["message"] for f in firings if f["key"]["host"] == "later"] == ["cy"]
    assert "firings are those of the replay" in app.command("verify").output


@pytest.mark.long
def test_expect_is_added_to_a_running_index_and_outlasts_a_kill_and_more_partitions(app, kafka):
    plan = PLAN.replace("2s", "8s")
    app.plan(plan.replace("EXPECT roster", "").replace("{owner}", "silent"), partitions=2)
    app.settings["app"] = {"settle": "1s"}
    kafka.create(roster := f"{app.name}.roster", 1, {"cleanup.policy": "compact"})
    alive, never = [f"alive{n}" for n in range(6)], [f"never{n}" for n in range(6)]
    kafka.send(roster, [(host, {"owner": "ann"}) for host in (*alive, *never)])

    def beat_until(has_happened, what):
        def beat():
            app.send((host, {"v": 1}) for host in alive)
            time.sleep(0.5)
            return has_happened()

        wait_for(beat, what)

    worker = app.start("--instance", "w")
    beat_until(lambda: worker.partitions, "the start")
    app.await_commit()
    worker.kill()
    app.plan(plan)
    worker = app.start("--instance", "w")
    beat_until(lambda: len(app.stored("firings")) >= 6, "the keys that never reported")
    kafka.grow(app.input, 3)
    beat_until(lambda: worker.partitions == [0, 1, 2], "the rescaling")
    kafka.send(roster, [("later", {"owner": "bo"}), ("never0", None)])
    beat_until(lambda: len(app.stored("firings")) >= 8, "the roster's changes")
    worker.stop()
    expected = [("later", "firing"), ("never0", "resolved"), *((host, "firing") for host in never)]
    assert sorted((firing["key"]["host"], firing["status"]) for firing in app.firings()) == sorted(expected)
    assert "firings are those of the replay" in app.command("verify").output
