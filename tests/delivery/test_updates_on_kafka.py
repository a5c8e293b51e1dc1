"""A rising severity from the input topic to a webhook, the PagerDuty mock and a real Alertmanager, with a kill."""

import pytest

from tests.support.servers import Alertmanager
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook

LEVEL = "SEVERITY CASE WHEN v > 9 THEN 'critical' ELSE 'warning' END LABEL team = 'ops-' + k"
PLAN = f"""DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE busy ON s WHEN v > 5 DO ALERT 'hook' {LEVEL}, ALERT 'duty' {LEVEL}, ALERT 'manager' {LEVEL}"""


@pytest.mark.long
@pytest.mark.external
def test_a_rise_is_one_alert_everywhere(app, hook, tmp_path):
    app.plan(PLAN, partitions=2)
    with Webhook() as duty, Webhook() as behind, Alertmanager(tmp_path / "am", behind.url) as manager:
        app.sink("duty", type="pagerduty", key="0" * 32, url=duty.url)
        app.sink("manager", type="alertmanager", url=manager.start().url, resend=1)

        def at_manager():
            return [(alert["labels"]["severity"], alert["labels"]["team"]) for alert in manager.firing()]

        app.send([("a", {"v": 6})])
        worker = app.start("--instance", "a")
        wait_for(lambda: at_manager() == [("warning", "ops-a")], "the warning")
        app.await_deliveries()
        worker.kill()
        app.send(("a", {"v": v}) for v in (10, 6, 11))
        worker = app.start("--instance", "a")
        wait_for(lambda: at_manager() == [("critical", "ops-a")], "the critical alert alone")
        [row] = app.command("query", "SELECT id, severity FROM alerts", "--json").objects
        app.send([("a", {"v": 0})])
        wait_for(lambda: not at_manager(), "the end")
        worker.stop()

    start, rise, end = (firing["id"] for firing in app.firings())
    assert row == {"id": start, "severity": "critical"}
    assert [request.headers["idempotency-key"] for request in hook.requests] == [start, rise, end]
    assert [(notice["status"], notice.get("update")) for notice in hook.accepted] == [
        ("firing", None),
        ("firing", 1),
        ("resolved", None),
    ]
    assert [event.get("payload", {}).get("severity") for event in duty.accepted] == ["warning", "critical", None]
    assert len({event["dedup_key"] for event in duty.accepted}) == 1
    assert "3 firings are those of the replay" in app.command("verify").output


@pytest.mark.long
def test_a_retry_drops_a_start_that_an_update_has_overtaken(app, hook):
    app.plan(PLAN.partition(", ALERT")[0], partitions=1)
    hook.judge = lambda notice: (400, {})
    app.send(("a", {"v": v}) for v in (6, 10))
    app.run_to_end()
    hook.judge = lambda notice: None
    assert "dropped, since the alert has changed" in app.command("failed", "retry", "--all").output
    assert [notice["severity"] for notice in hook.accepted] == ["critical"]
