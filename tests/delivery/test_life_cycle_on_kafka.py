"""A group's whole life on Kafka, as each type of sink sees it."""

import json
from pathlib import Path

import pytest

from tests.support.servers import Alertmanager
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook

pytestmark = pytest.mark.long

PLAN = """
DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
RULE busy ON s WHEN v > 5
DO ALERT 'oncall' SEVERITY CASE WHEN v > 9 THEN 'critical' ELSE 'warning' END GROUP BY site WAIT 2s
"""
EXAMPLE = Path(__file__).parents[2] / "examples/plugin/tocsin_example.py"
DEAF = """
from pathlib import Path
from tocsin.delivery.correlation.correlator import Correlator

if Path("deaf").exists():
    Correlator.take = lambda *_: None
"""


def loads(**values):
    return [(key, {"site": "north", "v": v}) for key, v in values.items()]


@pytest.mark.external
def test_a_group_that_rises_and_is_resolved_by_hand_is_one_alert_at_every_sink(app, hook, tmp_path):
    app.plan(PLAN, partitions=2)
    app.add_plugin("example_sinks", EXAMPLE.read_text())
    app.kafka.create(app.output)
    file = tmp_path / "notices.jsonl"
    with Webhook() as duty, Webhook() as chat, Alertmanager(tmp_path / "am", hook.url) as manager:
        app.sink("oncall", type="route", default=["duty", "manager", "chat", "topic", "file"])
        app.sink("duty", type="pagerduty", key="0" * 32, url=duty.url)
        app.sink("manager", type="alertmanager", url=manager.start().url, resend=1)
        app.sink("chat", type="apprise", url=chat.url.replace("http", "json"))
        app.sink("topic", type="kafka", topic=app.output)
        app.sink("file", type="file", path=str(file))

        def at_manager():
            return [(alert["labels"]["severity"], alert["labels"]["site"]) for alert in manager.firing()]

        app.send(loads(a=6, b=6, c=6))
        worker = app.start("--instance", "a")
        wait_for(lambda: at_manager() == [("warning", "north")] and duty.accepted and chat.accepted, "the warning")
        app.await_deliveries()
        worker.kill()
        app.send(loads(d=10))
        worker = app.start("--instance", "a")
        wait_for(lambda: at_manager() == [("critical", "north")], "the critical alert alone")
        assert "the group busy" in app.command("alerts", "ack", duty.accepted[0]["dedup_key"]).output
        app.command("alerts", "resolve", duty.accepted[0]["dedup_key"], "--note", "scrapped")
        wait_for(lambda: not at_manager(), "the end")
        app.await_deliveries()
        worker.stop()

    assert [event.get("payload", {}).get("severity") for event in duty.accepted] == ["warning", "critical", None]
    assert len({event["dedup_key"] for event in duty.accepted}) == 1
    assert [text["title"].split()[0] for text in chat.accepted] == ["[FIRING]", "[UPDATED]", "[RESOLVED]"]
    assert "scrapped" in chat.accepted[-1]["message"]
    written = list(map(json.loads, file.read_text().splitlines()))
    assert [(n["status"], n["group"]["count"]) for n in written] == [("firing", 3), ("firing", 4), ("resolved", 0)]
    assert [notice["id"] for notice in written] == [notice["id"] for _, notice in app.outputs()]


def test_resolving_a_group_ends_it_though_a_members_end_was_lost(app, hook):
    app.plan(PLAN.replace("oncall", "hook"), partitions=2)
    app.add_plugin("deafness", DEAF)
    app.send(loads(a=6, b=6))
    app.run_to_end()
    (app.folder / "deaf").touch()
    app.send(loads(a=0))
    app.run_to_end()
    (app.folder / "deaf").unlink()
    app.kafka.send(f"{app.name}.firings", [("key", b"unread")], partition=1)
    app.kafka.expire(f"{app.name}.firings")
    assert "resolved by hand" in app.run_to_end().log

    app.command("alerts", "resolve", hook.accepted[0]["id"])
    worker = app.start()
    wait_for(lambda: len(hook.accepted) > 1, "the end")
    app.await_deliveries()
    worker.stop()
    assert [(n["status"], n["group"]["total"]) for n in hook.accepted] == [("firing", 2), ("resolved", 2)]
