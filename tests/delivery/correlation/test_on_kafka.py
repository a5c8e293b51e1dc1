"""Groups and inhibitors with the rest of the delivery policy, in a real worker."""

import pytest

from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

HOSTS = "DECLARE host STRING KEY, site STRING, team STRING, v BIGINT STREAM s TOPIC '$APP.in'\n"


def test_a_routed_group_leaves_out_what_is_silenced_and_reminds_of_its_latest_form(app, hook):
    severity = "SEVERITY CASE WHEN v > 1 THEN 'critical' ELSE 'warning' END"
    rule = f"RULE down ON s WHEN v > 0 DO ALERT 'teams' {severity} LABEL team GROUP BY site WAIT 1s REPEAT 2s"
    app.sink("teams", type="route", default="log")
    app.settings |= {"[sinks.teams.routes]": {"to": "hook"}, "sinks.teams.routes.match": {"team": "db"}}
    app.plan(HOSTS + rule, partitions=3)
    app.await_shares([app.start()])
    app.command("silences", "add", "--rule", "down", "--where", "host = 'a'", "--for", "1h", "--reason", "work")
    teams = {"a": "db", "b": "db", "c": "db", "d": "web"}
    app.send([(host, {"site": "north", "team": team, "v": 1}) for host, team in teams.items()])
    wait_for(lambda: hook.accepted, "the start")
    assert [member["key"]["host"] for member in hook.accepted[0]["group"]["members"]] in (["b", "c"], ["c", "b"])

    app.send([("c", {"site": "north", "team": "db", "v": 2})])
    wait_for(lambda: any(n["reminder"] and n["severity"] == "critical" for n in hook.accepted), "the rise's reminder")
    app.send([(host, {"site": "north", "team": "db", "v": 0}) for host in "bc"])
    wait_for(lambda: hook.accepted[-1]["status"] == "resolved", "the end")
    assert {(n["episode"], n["labels"]["team"]) for n in hook.accepted} == {(hook.accepted[0]["id"], "db")}


def test_a_stored_rule_goes_on_alerting_once_its_inhibitor_is_archived(app, hook):
    app.plan(HOSTS, partitions=2)
    worker = app.start()
    app.await_shares([worker])
    app.command("rules", "install", "RULE cause ON s WHEN v = 2 DO ALERT 'log'")
    app.command("rules", "install", "RULE down ON s WHEN v = 1 DO ALERT 'hook' UNLESS cause ON site WAIT 1s")
    app.send(
        [("router", {"site": "north", "v": 2}), ("a", {"site": "north", "v": 1}), ("b", {"site": "south", "v": 1})]
    )
    wait_for(lambda: hook.accepted, "the alert that nothing holds")
    assert [notice["key"]["host"] for notice in hook.accepted] == ["b"]
    app.command("rules", "archive", "cause")
    app.send([("c", {"site": "north", "v": 1})])
    wait_for(lambda: len(hook.accepted) == 3, "the others")
    assert sorted((n["key"]["host"], n["status"]) for n in hook.accepted) == [(host, "firing") for host in "abc"]
