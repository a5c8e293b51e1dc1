"""Alerts across restarts and edits of the plan."""

from datetime import UTC, datetime, timedelta

import pytest

DECLARE = "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC '$APP.in' TIME ts\n"


def at(minute):
    return (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)).isoformat()


def run(app, hook, minute, **values):
    """Returns what the sink got for these records."""
    app.send((key, {"ts": at(minute), "v": v, "w": 1}) for key, v in values.items())
    seen = len(hook.requests)
    app.run_to_end()
    return sorted((n["rule"], n["key"]["k"], n["status"]) for n in hook.accepted[seen:])


def test_a1_open_and_pending_alerts_survive_a_restart(app, hook):
    app.plan(DECLARE + "RULE hot ON s WHEN v > 80 FOR 5m DO ALERT 'hook'", partitions=2)
    app.send((key, {"ts": at(minute), "v": 90}) for key, minute in [("a", 0), ("b", 0), ("a", 5), ("b", 5), ("c", 6)])
    assert run(app, hook, 10, a=90, b=90, c=90) == [("hot", "a", "firing"), ("hot", "b", "firing")]
    assert run(app, hook, 10.5, a=90, b=70, c=90) == [("hot", "b", "resolved")]
    assert run(app, hook, 11, a=90, b=70, c=90) == [("hot", "c", "firing")]

    opened, resolved = (notice for notice in hook.accepted if notice["key"] == {"k": "b"})
    assert resolved["episode"] == opened["id"]
    assert datetime.fromisoformat(hook.accepted[-1]["time"]) == datetime.fromisoformat(at(11))


@pytest.mark.long
def test_s8_edits_page_no_one_twice_and_resolve_nothing_that_is_true(app, hook):
    doomed = "RULE doomed ON s WHEN v > 80 DO ALERT 'hook'\n"
    plan = f"""{DECLARE}{doomed}
        RULE hot ON s WHEN v > 80 DO ALERT 'hook' MESSAGE 'hot'
        RULE long ON s WHEN MIN(v : 6) > 80 DO ALERT 'hook'"""
    app.plan(plan, partitions=2)
    assert run(app, hook, 0, a=90, b=84) == [(rule, key, "firing") for rule in ("doomed", "hot") for key in "ab"]

    def edit(old, new):
        nonlocal plan
        assert old in plan
        plan = plan.replace(old, new)
        app.plan(plan)

    edit("MESSAGE 'hot'", "MESSAGE 'very hot'")
    assert run(app, hook, 1, a=90, b=84) == []
    edit("hot ON s WHEN v > 80", "hot ON s WHEN v > 85")
    assert run(app, hook, 2, a=90, b=84) == [("hot", "b", "resolved")]
    edit("ts TIMESTAMP,", "ts TIMESTAMP, w BIGINT,")
    assert run(app, hook, 3, a=90, b=84) == []
    edit("TIME ts", "TIME ts FORGET AFTER 1h")
    assert run(app, hook, 4, a=90, b=84) == []
    edit(doomed, "")
    assert run(app, hook, 4) == [("doomed", "a", "resolved"), ("doomed", "b", "resolved")]
    assert all("removed" in notice["reason"] for notice in hook.accepted[-2:])

    # The sixth record fills a window that has lived through every edit.
    assert run(app, hook, 5, a=90, b=84) == [("long", "a", "firing"), ("long", "b", "firing")]
    assert sorted(firing["id"] for firing in app.firings()) == sorted(notice["id"] for notice in hook.accepted)
