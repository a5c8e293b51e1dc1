"""Limits, retries and the failed list on Kafka, and alerts in a real Alertmanager with dumps in a real S3 store."""

import json
import time
from collections import Counter

import httpx
import pytest

from tests.support.servers import Alertmanager, SeaweedFS
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook

DECLARE = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'\n"


def episodes(notices, status):
    return {notice["episode"] for notice in notices if notice["status"] == status}


def test_a3_a_storm_gives_twenty_notices_and_a_summary_and_a_kill_loses_no_end(app, hook):
    app.plan(DECLARE + "RULE high ON s WHEN v > 0 DO ALERT 'hook'", partitions=3)
    app.sink("hook", type="webhook", url=hook.url, limit="20/h")  # An hour, so that no machine is too slow.
    app.send((f"k{n}", {"v": 1}) for n in range(5000))
    app.run_to_end()
    *first, summary = hook.accepted
    assert len(episodes(first, "firing")) == len(first) == 20
    assert summary["message"].startswith("4,980 more alerts") and len(summary["message"]) < 200

    app.sink("hook", type="webhook", url=hook.url, limit="50/h")
    worker = app.start("--instance", "a")
    wait_for(lambda: len(hook.accepted) > 21, "a held alert")
    worker.kill()
    worker = app.start("--instance", "a")
    wait_for(lambda: len(episodes(hook.accepted, "firing")) >= 50, "as many as the new limit allows")
    app.send((f"k{n}", {"v": 0}) for n in range(5000))
    app.await_commit()
    wait_for(lambda: len(episodes(hook.accepted, "resolved")) >= 50, "their ends")
    worker.stop()
    assert len(episodes(hook.accepted, "firing")) == 50
    assert episodes(hook.accepted, "resolved") == episodes(hook.accepted, "firing")
    assert [notice for notice in hook.accepted if notice["status"] == "fired"] == [summary]
    assert Counter(firing["status"] for firing in app.stored("firings")) == {"firing": 5000, "resolved": 5000}


@pytest.mark.long
def test_a_second_worker_brings_no_second_allowance(app, hook):
    app.plan(DECLARE + "RULE high ON s WHEN v > 0 DO ALERT 'hook'", partitions=2)
    app.sink("hook", type="webhook", url=hook.url, limit="4/h")
    first = app.start().ready()
    app.send(((f"a{n}", {"v": 1}) for n in range(10)), partition=0)
    wait_for(lambda: len(hook.accepted) == 5, "four alerts and a summary")
    app.await_shares([first, app.start()])
    app.send(((f"b{n}", {"v": 1}) for n in range(10)), partition=1)
    app.run_to_end()
    assert len(episodes(hook.accepted, "firing")) == 4


def test_a4_waits_are_honoured_and_a_refusal_is_set_aside_and_sent_again(app, kafka, hook):
    app.plan(DECLARE + "RULE r ON s WHEN v > 0 DO ALERT 'hook', ALERT 'picky', ALERT 'topic'", partitions=1)
    kafka.create(app.output)
    app.sink("topic", type="kafka", topic=app.output, concurrency=1)
    app.sink("hook", type="webhook", url=hook.url, concurrency=1)
    hook.answers = [(429, {"Retry-After": "2"}), (503, {}), (401, {})]
    with Webhook() as picky:
        picky.answers = [(400, {}), (200, {}), (400, {})]
        app.sink("picky", type="webhook", url=picky.url, concurrency=1)
        app.send([("a", {"v": 1}), ("a", {"v": 0}), ("b", {"v": 1})])
        app.run_to_end()

        assert [request.status for request in hook.requests] == [429, 503, 401, 200, 200, 200]
        assert hook.requests[1].time - hook.requests[0].time >= 2
        over, end, still_open = sorted(hook.accepted, key=lambda notice: notice["key"]["k"])
        assert [notice["status"] for notice in (over, end, still_open)] == ["firing", "resolved", "firing"]
        assert [notice for _, notice in app.outputs()] == [over, end, still_open]
        assert json.loads(app.outputs()[0][0]) == [app.name, "s", "r", "a"]
        assert picky.accepted == [end]

        listed = app.command("failed", "list", "--json").objects
        assert [(entry["id"], entry["target"]) for entry in listed] == [
            (over["id"], "picky"),
            (still_open["id"], "picky"),
        ]
        picky.answers = [(503, {})]
        app.command("failed", "retry", "--all", code=1)
        app.command("failed", "retry", "--to", "picky")
        assert picky.accepted == [end, still_open]
        assert app.command("failed", "list", "--json").objects == []


@pytest.mark.external
@pytest.mark.long
def test_alertmanager_shows_an_alert_until_its_end_and_the_link_opens_the_dump(app, hook, tmp_path):
    app.plan(
        """DECLARE k STRING KEY, v BIGINT, "a b" STRING STREAM s TOPIC '$APP.in'
        RULE high ON s WHEN v > 1 DO ALERT 'manager' MESSAGE '{k} is at {v}' LABEL "a b", DUMP -1 TO 1,
        ALERT 'log' REPEAT 1s""",
        partitions=1,
    )
    with Alertmanager(tmp_path / "manager", hook.url) as manager, SeaweedFS(tmp_path / "weed") as store:
        manager.start()
        app.sink("manager", type="alertmanager", url=manager.url, resend=1, dump_link="signed")
        app.settings |= {"dumps": {"url": f"s3://{store.BUCKET}/plant"}, "dumps.options": store.options}
        app.send(("Pump 7/é", {"v": v, "a b": "c"}) for v in (1, 2))

        # The store is not up yet, and the alert doesn't wait for it.
        worker = app.start("--instance", "a")
        [alert] = wait_for(manager.firing, "the alert")
        shown_at = time.monotonic()
        own = {"alertname": "high", "rule": "high", "stream": "s", "app": app.name, "severity": "critical"}
        assert alert["labels"] == own | {"k": "Pump 7/é", "a_b": "c"}
        assert alert["annotations"]["summary"] == "Pump 7/é is at 2"
        worker.await_log("dump store")
        worker.await_log("STILL FIRING high")
        worker.kill()
        store.start()
        time.sleep(max(0, shown_at + 2 * manager.RESOLVE_TIMEOUT - time.monotonic()))
        assert len(manager.firing()) == 1

        # Restarted, it has forgotten the alert, and only the committed state still knows of it.
        manager.kill()
        assert manager.start().firing() == []
        successor = app.start("--instance", "a")
        [alert] = wait_for(manager.firing, "the alert to be sent again")
        wait_for(lambda: manager.firing()[0]["updatedAt"] > alert["updatedAt"], "a resend")

        link = alert["generatorURL"]
        wait_for(lambda: httpx.get(link).is_success, "the dump")
        assert httpx.get(link.partition("?")[0]).status_code == 403
        [listed] = app.command("dump", "list", "--json").objects
        assert f"dump: {listed['address']}" in successor.log + worker.log
        for address in (link, listed["address"]):
            assert [record["v"] for record in app.command("dump", "show", address, "--json").objects] == [1, 2]
        assert "there is no dump" in app.command("dump", "show", listed["address"] + "x", code=2).log

        assert {notice["status"] for notice in hook.accepted} == {"firing"}
        app.send([("Pump 7/é", {"v": 0, "a b": "changed"})])
        wait_for(lambda: hook.accepted[-1]["status"] == "resolved", "Alertmanager to report the end")
        assert manager.firing() == []
        successor.stop()
        assert not any(secret in worker.log + successor.log for secret in (store.SECRET, "Signature"))
