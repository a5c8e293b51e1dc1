import json

from tests.support.correlation import SEVERITY, Correlated, plan_of
from tocsin.delivery.correlation import correlator, records
from tocsin.delivery.policy.routes import Routes
from tocsin_plugins.sinks.route import RouteSink


def grouped(options="", clauses="", **more):
    return Correlated(plan_of(f"GROUP BY site {options}", clauses), **more)


def test_each_site_gets_one_start_and_one_end():
    app = grouped("MESSAGE '{host} is at {load}'")
    for n in range(14):
        app.host(f"h{n:02}", 6, site=["north", None][n % 2]).until(n + 1)
    app.until(100)
    for n in range(14):
        app.host(f"h{n:02}", 1).until(app.now + 1)
    assert app.told() == [(30, "firing", 7), (31, "firing", 7), (112, "resolved", 0), (113, "resolved", 0)]
    (_, _, start, payload), (_, _, null, _), (_, _, end, last), _ = app.sent
    assert payload["message"] == "busy in site=north: 7 alerts (h00, h02, h04, h06, h08 and 2 more). h00 is at 6.0"
    assert last["message"] == "busy in site=north: all 7 alerts have ended"
    assert (start.key, null.key) == ({"site": "north"}, {"site": None})
    assert payload["labels"] == last["labels"] == {"site": "north"}
    assert (end.episode, end.time, app.store) == (start.id, 112_000_000, {})


def test_a_large_group_starts_before_its_members_are_saved_anew_and_survives_a_restart(monkeypatch):
    monkeypatch.setattr(records, "RECORDS_A_COMMIT", 2)
    app, hosts = grouped(), [f"h{n}" for n in range(40)]
    for host in hosts:
        app.host(host, 6)
    app.until(30)
    assert app.told() == [(30, "firing", 40)]
    assert any(status.held == "waiting" for status in app.statuses().values())
    app.host("late", 6).restart()
    for _ in hosts:
        app.poll()
    assert {status.group_episode for status in app.statuses().values()} == {app.sent[0][2].id}
    for host in [*hosts, "late"]:
        app.host(host, 1)
    app.poll()
    assert [(firing.status, payload["group"]["total"]) for _, _, firing, payload in app.sent[1:]] == [("resolved", 41)]
    assert app.store == {}


def test_changes_are_told_at_a_pace_that_slows_down():
    app = grouped("WAIT 5s")
    for n in range(50):
        app.host(f"h{n}", 6).until(20 * n + 20)
    assert [time for time, *_ in app.told()] == [5, 65, 185, 425, 725]
    assert [firing.update for _, _, firing, _ in app.sent] == [0, 1, 2, 3, 4]
    assert len({firing.id for _, _, firing, _ in app.sent}) == 5


def test_a_group_has_its_worst_severity_and_tells_of_a_rise_at_once():
    app = grouped(SEVERITY).host("a", 6).host("b", 6).until(40).host("b", 9).until(41).host("b", 1).until(200)
    app.host("a", 1).poll()
    assert app.told() == [(30, "firing", 2), (40, "updated", 2), (160, "updated", 1), (200, "resolved", 0)]
    assert [payload["severity"] for *_, payload in app.sent] == ["warning", *3 * ["critical"]]


def test_a_worse_member_that_comes_and_goes_with_the_last_is_told_before_the_end():
    app = grouped(SEVERITY).host("a", 6).until(40).host("b", 9).host("b", 1).host("a", 1).poll()
    assert [(f.status, p["severity"]) for _, _, f, p in app.sent[1:]] == [
        ("updated", "critical"),
        ("resolved", "critical"),
    ]


def test_an_outage_that_is_over_within_the_wait_still_pages_and_the_next_is_a_new_incident():
    app = grouped().host("a", 6).host("a", 1, at=3600).until(40).host("a", 6, at=3700).until(70)
    assert app.told() == [(30, "firing", 1), (30, "resolved", 0), (70, "firing", 1)]
    assert app.sent[0][3]["group"]["members"][0]["status"] == "resolved"
    assert app.sent[0][2].episode != app.sent[2][2].episode


def test_silenced_members_are_left_out_until_the_silence_is_over():
    app = grouped()
    app.silenced = frozenset("abc")
    app.host("a", 6).host("b", 6).host("c", 6, site="south").host("d", 6, site="south").until(50).host("b", 1)
    assert sorted(str(status.held) for status in app.statuses().values()) == ["None", "silenced", "silenced"]
    app.until(100).silenced = frozenset()
    assert app.until(200).told() == [(30, "firing", 1), (100, "firing", 1), (100, "updated", 2)]


def test_a_silence_mutes_a_groups_notice_only_if_it_mutes_every_member():
    app = grouped().host("a", 6).host("b", 6).until(35)
    app.silenced = frozenset("a")
    app.until(40).silenced = frozenset("ab")
    app.until(100)
    assert [(time, firing.record["host"]) for time, _, firing, _ in app.sent] == [(30, "a"), (35, "b")]


def test_an_each_rule_gets_a_digest_for_each_wait():
    app = grouped("WAIT 10s", "EACH")
    for n in range(5):
        app.host("a", 6).until(4 * n + 4)
    assert app.until(60).told() == [(10, "fired", 3), (22, "fired", 2)]
    assert app.store == {}


def test_an_escalation_is_the_same_episode_at_another_sink():
    app = grouped("REPEAT 1h ESCALATE TO 'manager' AFTER 15m").host("a", 6).host("b", 6).until(30)
    [(_, _, first, payload), (_, sink, second, escalation)] = app.sent
    assert (first, sink) == (second, "manager")
    assert (payload["repeat"], "after" in payload, escalation["after"]) == (3600_000_000, False, 900_000_000)
    assert {status.group_episode for status in app.statuses().values()} == {first.episode}


def test_a_group_keeps_the_labels_that_its_members_share():
    app = grouped("LABEL gateway LABEL team").host("a", 6, team="db").host("b", 6, team="web").until(30)
    assert [payload["labels"] for *_, payload in app.sent] == [{"site": "north", "gateway": "g"}]


def test_a_group_is_split_so_that_each_member_goes_where_its_route_says():
    entries = [{"match": {"team": "db"}, "to": "dba"}, {"match": {"host": "vip"}, "to": "boss"}]
    routes = Routes({"pager": RouteSink({"default": "rest", "routes": entries})}, {"dba", "boss", "rest"}, {})
    app = grouped("LABEL team", routed_labels=routes.labels_tested)
    for host, team in [("a", "db"), ("b", "web"), ("c", "db"), ("d", "edge"), ("vip", "web")]:
        app.host(host, 6, team=team)
    pages = [(*routes.of_effect("app", *notice), notice[2]["group"]["count"]) for _, *notice in app.until(30).sent]
    assert pages == [("dba", 2), ("rest", 2), ("boss", 1)]


def test_an_escalation_has_the_same_groups_as_its_route_so_that_one_acknowledgement_covers_both():
    route = RouteSink({"default": "rest", "routes": [{"match": {"team": "db"}, "to": "dba"}]})
    routes = Routes({"pager": route}, {"dba", "rest", "boss"}, {})
    app = grouped("LABEL team ESCALATE TO 'boss' AFTER 5m", routed_labels=routes.labels_tested)
    sent = app.host("a", 6, team="db").host("b", 6, team="web").until(30).sent
    paged, escalated = ({firing.episode for _, to, firing, _ in sent if to == sink} for sink in ("pager", "boss"))
    assert len(paged) == 2
    assert escalated == paged


def test_a_masked_field_groups_by_its_pseudonym():
    app = Correlated(plan_of("GROUP BY user")).host("a", 6, user="alice").host("b", 6, user="alice").until(30)
    assert app.told() == [(30, "firing", 2)]
    assert "alice" not in repr(app.sent) + repr(app.store)


def test_a_notice_stays_small_however_many_and_long_its_members_are():
    app, row = grouped(), {"ts": 0, "load": 6, "site": "y" * 2000}
    app.driver.feed([row | {"host": f"{n:0500}"} for n in range(300)], "hosts")
    [(_, _, firing, sent)] = app.host("quiet", 1).until(30).sent
    assert (sent["group"]["count"], len(app.store)) == (300, 301)
    assert len(json.dumps([firing.key, sent])) < 10_000


def test_alerts_past_the_cap_go_out_by_themselves(monkeypatch):
    monkeypatch.setattr(correlator, "MOST_MEMBERS", 1)
    app = grouped().host("a", 6).host("b", 6).until(40).host("b", 1).poll()
    assert app.told() == [(0, "firing", "b"), (30, "firing", 1), (40, "resolved", "b")]
