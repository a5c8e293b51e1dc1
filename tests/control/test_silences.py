"""Silences, on two workers."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.driver import built_in
from tests.support.waiting import wait_for
from tocsin import App
from tocsin.common.errors import UsageError
from tocsin.control.silences import SilenceCommands
from tocsin.kafka.logs.silences import Silence
from tocsin.language.errors import PlanError
from tocsin.plugin import DAY, HOUR, SECOND

PLAN = """DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v = 1 DO ALERT 'hook'
RULE blip ON s WHEN v = 2 EACH DO ALERT 'hook'
"""


def test_a_silence_holds_alerts_through_a_kill_and_sends_those_that_outlast_it(app, hook):
    def send(keys, v, site="north"):
        app.send((key, {"site": site, "v": v}) for key in keys)

    def await_notices(*more):
        expected.update((key, status) for keys, status in more for key in keys)
        wait_for(lambda: expected <= {(n["key"]["k"], n["status"]) for n in hook.accepted}, f"the notices {more}")
        assert {(n["key"]["k"], n["status"]) for n in hook.accepted} == expected

    expected = set()
    app.plan(PLAN, partitions=2)
    workers = [app.start("--instance", name) for name in "ab"]
    app.await_shares(workers)
    silences = SilenceCommands(*app.opened(), built_in())
    send("ab", 1)
    await_notices(("ab", "firing"))

    north = silences.add(None, "site = 'north'", "a new switch", "tests", length=HOUR)
    silences.add("high", None, "tomorrow", "tests", starts=north.time + DAY, length=HOUR)
    send("cdefgh", 1)
    send("ij", 2)
    send("abcd", 0)
    send("klmnop", 1, "south")
    await_notices(("ab", "resolved"), ("klmnop", "firing"))
    wait_for(lambda: sum(worker.metric("held_alerts") for worker in workers) == 4, "the alerts to be held")
    app.await_deliveries()

    workers[0].kill()
    workers[0] = app.start("--instance", "a")
    send("ef", 0)
    send("klmnop", 0, "south")
    await_notices(("klmnop", "resolved"))
    [ended] = app.command("silences", "end", north.id, "--actor", "ops", "--json").objects
    assert (ended["state"], ended["actor"], ended["ended_by"]) == ("ended", "tests", "ops")
    await_notices(("gh", "firing"))

    brief = silences.add("high", "k = 'q'", "a reboot", "tests", length=2 * SECOND)
    send("q", 1)
    wait_for(lambda: hook.accepted[-1]["key"]["k"] == "q", "the silence to expire")
    assert time.time() * SECOND >= brief.until
    await_notices(("q", "firing"))
    assert {f["key"]["k"] for f in app.firings() if f["status"] != "resolved"} == set("abcdefghijklmnopq")
    assert [(s.reason, s.state(brief.until)) for s in silences.current(over_too=True)] == [
        ("a new switch", "ended"),
        ("tomorrow", "pending"),
        ("a reboot", "expired"),
    ]


def test_a_silence_is_checked_before_it_is_stored(app):
    app.plan(PLAN, partitions=1)
    app.run_to_end()
    silences = SilenceCommands(*app.opened(), built_in())
    for rule, where, reason, length, message in [
        (None, None, "why", HOUR, "say what to mute"),
        ("hihg", None, "why", HOUR, "no rule 'hihg': did you mean high"),
        ("high", None, " ", HOUR, "needs a reason"),
        ("high", None, "why", 0, "must end after"),
        ("high", None, "why", 400 * DAY, "within 366 days"),
        (None, "sight = 'x'", "why", HOUR, "condition:1:1: s has no field sight"),
        (None, "site =", "why", HOUR, "ends too early"),
        (None, "AVG(v : 5) > 1", "why", HOUR, "no window"),
        (None, "v DO SYSTEM 'true'", "why", HOUR, "but found 'DO'"),
    ]:
        with pytest.raises((UsageError, PlanError), match=message):
            silences.add(rule, where, reason, "tests", length=length)
    with pytest.raises(UsageError, match="there is no silence"):
        silences.end("nope", "tests")

    said = app.command("silences", "add", "--where", "k = 'a'", "--for", "90m", "--reason", "a new disk").output
    [silence] = silences.current()
    assert (silence.until - silence.time, silence.id in said, said.endswith("for high, blip\n")) == (
        1.5 * HOUR,
        True,
        True,
    )
    assert app.command("silences", "list").output.splitlines()[1].split()[:2] == [silence.id, "active"]


@pytest.mark.long
def test_a_number_is_no_condition_and_one_that_is_stored_already_mutes_nothing(app, hook):
    app.plan(PLAN, partitions=1)
    app.run_to_end()
    cluster, names = app.opened()
    for where in ("1777", "v", "v = 1776 OR 1777"):
        with pytest.raises(PlanError, match="needs a BOOLEAN condition"):
            SilenceCommands(cluster, names, built_in()).add(None, where, "a slip", "tests", length=HOUR)
    now = time.time_ns() // 1000
    cluster.append(names.silences, Silence("old", None, "1777", now, None, now + HOUR, "a slip", "tests").encode())
    app.send([("a", {"v": 1})])
    assert "the silence old mutes nothing: a silence needs a BOOLEAN" in app.run_to_end().log
    assert [notice["key"] for notice in hook.accepted] == [{"k": "a"}]
    assert "the silence old mutes nothing" in app.command("silences", "list").log


@pytest.mark.long
def test_a_recurring_silence_holds_an_alert_until_its_window_is_over(app, hook):
    app.plan(PLAN, partitions=1)
    app.start()
    app.send([("a", {"v": 1})])
    wait_for(lambda: hook.accepted, "the first notice")
    silences, zone = App(app.kafka.address, app.name).silences, ZoneInfo("Asia/Kolkata")
    for wrong, message in [
        ({"every": "Sun 2-6"}, "is not a schedule"),
        ({"zone": "UTC", "duration": timedelta(hours=1)}, "a zone is for a recurring silence"),
        ({"every": f"{datetime.now(UTC) + timedelta(3):%a}", "duration": timedelta(hours=1)}, "before its first"),
    ]:
        with pytest.raises(UsageError, match=message):
            silences.add("why", rule="high", **wrong)

    closes = (datetime.now(zone) + timedelta(seconds=70)).replace(second=0, microsecond=0)
    every = f"{closes - timedelta(hours=1):%a %H:%M}-{closes:%H:%M}"
    said = app.command("silences", "add", "--rule", "high", "--every", every, "--zone", zone.key, "--reason", "backup")
    assert f"until it is ended, for high. It mutes every {every} (Asia/Kolkata)" in said.output
    app.send([("b", {"v": 1}), ("c", {"v": 1}), ("c", {"v": 0})])
    time.sleep(max(0, closes.timestamp() - time.time() - 1))
    assert len(hook.accepted) == 1
    wait_for(lambda: len(hook.accepted) > 1, "the window to close")
    assert [(notice["key"]["k"], notice["status"]) for notice in hook.accepted] == [("a", "firing"), ("b", "firing")]
    [listed] = silences.current()
    assert (listed.state, listed.until, listed.window.until) == ("pending", None, closes + timedelta(7))
    assert every in app.command("silences", "list").output
    assert silences.end(listed.id).state == "ended"
