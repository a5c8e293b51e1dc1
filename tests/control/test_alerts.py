"""Acknowledging and resolving, with a real worker on a Kafka in memory."""

import pytest

from tests.support.driver import Driver, built_in
from tests.support.local_worker import LocalWorker
from tests.support.queried import Queried
from tocsin.common.errors import RunError, UsageError
from tocsin.control.alerts import AlertCommands
from tocsin.control.open_alerts import OpenAlert, alerts_of, find_alert
from tocsin.control.rules import Conflict
from tocsin.delivery.correlation.correlator import Correlator
from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import Firing

SOURCE = "DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC 'in'\n"
HIGH = "RULE high ON s WHEN v = 1 DO ALERT 'log' SEVERITY 'warning', ALERT 'log' SEVERITY 'error'\n"


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr("tocsin.control.alerts.await_readers", lambda: None)


def started(rules=HIGH, keys="ab"):
    worker = LocalWorker(SOURCE + rules, partitions=2)
    for n, key in enumerate(keys):
        worker.send(key, n % 2, site="north", v=1)
    worker.run(3)
    return worker, AlertCommands(Cluster(worker.kafka), Names("app"), built_in())


def test_the_first_to_acknowledge_keeps_the_alert_by_whichever_id():
    worker, alerts = started()
    id = next(firing.id for firing in worker.firings() if firing.key == {"k": "b"})
    first = alerts.acknowledge(id[:6].upper(), "ann", " on it ").to_json()
    expected = {"kind": "ack", "episode": id, "rule": "high", "key": {"k": "b"}, "severity": "error", "actor": "ann"}
    assert first == expected | {"note": "on it", "duplicate": False, "time": first["time"]}
    for given in (id, f"app/{id}", f"{id}-3", f" {id}\n"):
        assert alerts.acknowledge(given, "bob").to_json() == first | {"duplicate": True}
    assert len(worker.kafka.values("app.acknowledgements")) == 1
    assert list(alerts.acknowledgements()) == [id]


def test_an_alert_that_has_risen_is_acknowledged_anew_by_its_updates_id():
    rule = "RULE high ON s WHEN v > 0 DO ALERT 'x', ALERT 'y' SEVERITY CASE WHEN v > 1 THEN 'error' ELSE 'info' END"
    worker, alerts = started(rule, keys="a")
    assert alerts.acknowledge(worker.firings()[0].id, "ann").acknowledgement.severity == "info"
    worker.send("a", v=2)
    worker.run(3)
    start, rise = worker.firings()
    again = alerts.acknowledge(rise.id[:8], "bob").to_json()
    assert (again["episode"], again["severity"], again["actor"]) == (start.id, "error", "bob")


def test_what_names_no_open_alert_is_refused_with_the_cause():
    worker, alerts = started(HIGH + "RULE blip ON s WHEN v = 0 EACH DO ALERT 'log'")
    worker.send("a", 0, v=0)
    worker.run(3)
    ids = {(firing.rule, firing.key["k"], firing.status): firing.id for firing in worker.firings()}
    for id, error, words in [
        (ids["high", "a", "firing"], Conflict, "high for k=a has ended already, at "),
        (ids["high", "a", "resolved"], Conflict, "high for k=a has ended already, at "),
        (ids["blip", "a", "fired"], Conflict, "fires on EACH record"),
        ("0" * 32, UsageError, "has no open alert"),
        (ids["high", "b", "firing"][:5], UsageError, "first 6 characters"),
        ("", UsageError, "not an alert's id"),
        (f"other/{ids['high', 'b', 'firing']}", UsageError, "of the app other"),
    ]:
        for command in (alerts.acknowledge, alerts.resolve):
            with pytest.raises(error, match=words):
                command(id, "ann")
    with pytest.raises(UsageError, match="at most 1,000 characters"):
        alerts.acknowledge(ids["high", "b", "firing"], "ann", "x" * 1001)
    with pytest.raises(UsageError, match="who you are"):
        alerts.acknowledge(ids["high", "b", "firing"], " ")
    assert not worker.kafka.values("app.acknowledgements")


def test_a_prefix_of_two_alerts_names_both():
    alerts = {
        id: OpenAlert(Firing(id, id, "r", "s", {"k": id[-1]}, 0, 0, "firing", {})) for id in ("abcdef1", "abcdef2")
    }
    with pytest.raises(UsageError, match="abcdef1 is r for k=1; abcdef2 is r for k=2"):
        find_alert(None, Names("app"), lambda _: alerts, "abcdef")


def test_an_app_that_may_not_create_the_topic_runs_and_has_no_acknowledgements(monkeypatch, caplog):
    def refusing(cluster, requests):
        if any(request.topic == "app.acknowledgements" for request in requests):
            raise RunError("can't create the topic app.acknowledgements: Authorization failed")
        create(cluster, requests)

    create = Cluster._create
    with monkeypatch.context() as patched:
        patched.setattr(Cluster, "_create", refusing)
        worker, alerts = started()
    assert "No alert can be acknowledged" in caplog.text
    assert alerts.acknowledgements() == {}
    with pytest.raises(RunError, match="restart them on this version"):
        alerts.acknowledge(worker.firings()[0].id, "ann")
    assert "app.acknowledgements" not in worker.kafka.partitions
    worker.restart()
    assert not alerts.acknowledge(worker.firings()[0].id, "ann").duplicate


@pytest.mark.parametrize(
    "rules",
    [HIGH, "SELECT v STREAM by_site FROM s PARTITION BY site, k\nRULE high ON by_site WHEN v = 1 DO ALERT 'log'"],
    ids=["a source's stage", "a shuffled stage"],
)
def test_a_resolved_episode_ends_once_across_crashes_and_a_new_one_may_open(rules):
    def story():
        return [(firing.status, firing.reason) for firing in worker.firings() if firing.key["k"] == "b"]

    worker, alerts = started(rules)
    worker.run(10)
    id = next(firing.id for firing in worker.firings() if firing.key["k"] == "b")
    alerts.acknowledge(id, "bob")
    assert not alerts.resolve(id, "ann", "scrapped").duplicate
    assert alerts.resolve(id, "bob").acknowledgement.actor == "ann"
    for _ in range(2):
        worker.restart()
        worker.run(3)
    assert story() == [("firing", None), ("resolved", "resolved by ann: scrapped")]
    with pytest.raises(Conflict, match="resolved by ann"):
        alerts.resolve(id, "bob")
    worker.send("b", 1, site="north", v=1)
    worker.run(10)
    worker.restart()
    worker.run(3)
    assert story()[2:] == [("firing", None)]
    assert len({firing.episode for firing in worker.firings()}) == 3
    assert len(worker.firings()) == 4


def test_a_member_acknowledges_its_group_and_a_group_resolves_its_members(monkeypatch):
    def correlated(now):
        for firing in driver.firings[len(taken) :]:
            effects = [(Address(*effect[1:3]), effect[3]) for effect in driver.effects if effect[0] == firing.id]
            correlator.take(Fired(firing, effects), now)
            taken.append(firing)
        return [fired.firing for fired in correlator.poll(now + 60)]

    rule = "RULE high ON s WHEN v = 1 DO ALERT 'log' GROUP BY site ESCALATE TO 'boss' AFTER 15m"
    driver = Driver(f"DECLARE k STRING KEY, ts TIMESTAMP, site STRING, v BIGINT STREAM s TOPIC 'in' TIME ts {rule}")
    correlator, taken = Correlator(), []
    driver.feed([("a", 1, "north", 1), ("b", 2, "north", 1), ("c", 3, "south", 1)]).checkpoint()
    groups = {firing.key["site"]: firing.id for firing in correlated(0)}
    state = driver.store | correlator.changes()
    monkeypatch.setattr("tocsin.control.alerts.alert_records", lambda *_: [state])
    (a, b, c), alerts = (firing.id for firing in driver.firings), started(keys="")[1]
    for id, in_groups, members in [(a, "north", []), (c, "south", []), (groups["north"], "north", [a, b])]:
        [(episode, found)] = alerts_of([state], built_in(), id[:6]).items()
        assert (episode, [group.firing.id for group in found.groups]) == (id, [groups[in_groups]])
        assert sorted(member.firing.id for member in found.members) == sorted(members)

    alerts.acknowledge(c, "bob")
    assert alerts.acknowledge(groups["south"], "ann").duplicate
    outcome = alerts.resolve(groups["north"][:8], "ann")
    assert (str(outcome.alert), outcome.duplicate) == ("the group high for site=north", False)
    done = alerts.acknowledgements()
    assert {id: each.kind for id, each in done.items()} == {
        c: "ack",
        groups["south"]: "ack",
        a: "resolve",
        b: "resolve",
    }

    driver.engine.resolve([a, b], done[a].reason)
    driver.advance(4)
    ends = {(firing.episode, firing.status, firing.reason) for firing in correlated(100)}
    assert ends == {(groups["north"], "resolved", "resolved by ann")}


def test_an_episode_that_a_later_block_has_ended_is_not_found_and_the_view_has_the_highest_severity():
    app = Queried(SOURCE + HIGH).commit(("a", "north", 1), ("b", "north", 1)).commit(("a", "north", 0))
    ended, still_open = (firing.id for firing in app.driver.firings[:2])
    assert alerts_of([app.driver.store], built_in(), ended[:6]) == {}
    assert alerts_of([app.driver.store], built_in(), still_open[:6])[still_open].severity == "error"
    assert app.rows("SELECT id, severity FROM alerts") == [(still_open, "error")]
