"""Storms and refused notices on Kafka, and what a worker that stops has to say about its deliveries."""

import time
from collections import Counter
from threading import Event

from tests.support.waiting import wait_for

PLAN = """DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE mild ON s WHEN v = 1 DO ALERT 'hook' SEVERITY 'info'
RULE grave ON s WHEN v = 2 DO ALERT 'hook'"""

REFUSAL = """
from tocsin.common.errors import RunError


def refusing(self, writes, *arguments, real=Transactions.commit):
    if Path("refuse-firings").exists() and any(w.records for w in writes if w.topic.endswith(".firings")):
        Path("refused").touch()
        raise RunError("this commit is refused")
    return real(self, writes, *arguments)


Transactions.commit = refusing
"""


def keys(notices):
    return [notice["key"]["k"] for notice in notices]


def test_a_critical_alert_passes_a_storm_and_a_kill_repeats_only_what_was_under_way(app, hook):
    app.plan(PLAN, partitions=2)
    app.sink("hook", type="webhook", url=hook.url, concurrency=8)
    arrived, calm = [], Event()

    def slow(notice):
        arrived.append(notice)
        if notice is arrived[0]:
            calm.wait(90)  # It keeps its partition's cursor at the very start.
        time.sleep(0 if calm.is_set() else 0.1)

    hook.judge = slow
    worker = app.start("--instance", "a").ready()
    app.send((f"k{n}", {"v": 1}) for n in range(500))
    app.await_commit()
    wait_for(lambda: len(hook.requests) > 20, "notices to pass the one that hangs")
    app.send([("boiler", {"v": 2})])
    wait_for(lambda: "boiler" in keys(arrived), "the critical alert")
    assert keys(arrived).index("boiler") < 475

    answered = keys(hook.accepted)
    for _ in range(2):  # The second commit began after those were settled.
        app.send([("tick", {"v": 0})])
        app.await_commit()
    worker.kill()
    calm.set()
    app.run_to_end("--instance", "a")
    counts = Counter(keys(arrived))
    assert counts.keys() == {"boiler", *(f"k{n}" for n in range(500))}
    assert {counts[key] for key in answered} == {1}
    assert counts[keys(arrived)[0]] == 2


def test_a_notice_that_a_firewall_refuses_goes_to_the_failed_list_while_others_pass(app, hook):
    app.plan(PLAN, partitions=1)
    hook.judge = lambda notice: (403, {}) if notice["key"]["k"] == "<script>" else None
    app.add_plugin("haste", "from tocsin.delivery.sending import attempts\nattempts._LONG_REFUSAL = 1")
    app.send([("<script>", {"v": 2})])
    worker = app.start()
    worker.await_log("answered 403")
    app.send([("a", {"v": 2})])
    wait_for(lambda: keys(hook.accepted) == ["a"], "the other key's alert")
    worker.await_log("is set aside")
    worker.stop()
    [failure] = app.stored("failed")
    assert "403" in failure["reason"]
    assert {request.json["id"] for request in hook.requests if request.status == 403} == {failure["subject"]}


def test_a_worker_that_stops_on_an_error_pages_nothing_again(app, hook):
    app.plan(PLAN, partitions=2)
    with (app.folder / "plugins" / "mischief.py").open("a") as plugin:
        plugin.write(REFUSAL)
    arrived, release = [], Event()

    def hold(notice):
        arrived.append(notice)
        release.wait(90)

    hook.judge = hold
    worker = app.start("--instance", "a")
    app.send((f"k{n}", {"v": 2}) for n in range(11))
    wait_for(lambda: arrived, "the first alert to be under way")
    app.await_commit()

    (app.folder / "refuse-firings").touch()
    app.send([("late", {"v": 2})])
    wait_for((app.folder / "refused").exists, "the error")
    release.set()
    assert worker.wait() == 1
    assert "late" not in keys(arrived)

    (app.folder / "refuse-firings").unlink()
    app.run_to_end("--instance", "a")
    assert sorted(keys(arrived)) == sorted(["late", *(f"k{n}" for n in range(11))])
    assert "all 12 firings" in app.command("verify").output
