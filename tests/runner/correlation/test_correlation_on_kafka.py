"""Grouping and inhibition across real workers."""

import json
import time
from collections import Counter

import pytest

from tests.support.waiting import wait_for
from tests.support.webhook import Webhook
from tocsin.kafka.client.partitioners import PARTITIONERS
from tocsin.operations.status import status_of

pytestmark = pytest.mark.long

HOSTS = "DECLARE host STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'\n"
GATEWAY = HOSTS + "RULE gateway ON s WHEN v = 2 DO ALERT 'log'\n"
DOWN = "RULE down ON s WHEN v = 1 DO ALERT 'hook'"
SITES = ("north", "south")


def hosts(numbers, v):
    return [(f"host-{n}", {"site": SITES[n % 2], "v": v}) for n in numbers]


def statuses(hook):
    return [(notice["status"], *notice["key"].values()) for notice in hook.accepted]


def lag_of_correlator(app):
    return [each.lag.get(f"{app.name}.firings") for each in status_of(*app.opened()).partitions]


def open_alerts_of(app):
    return [
        key
        for (_, key), value in {
            (m.partition(), m.key()): m.value() for m in app.kafka.read(f"{app.name}.state")
        }.items()
        if value and key.startswith((b'["delivery","ALERT","hook",', b'["correlation","member"'))
    ]


@pytest.mark.parametrize("point", ["records-sent", "after"])
def test_300_hosts_of_two_sites_are_two_incidents_with_three_workers_and_a_kill(app, hook, point):
    with Webhook() as pagerduty:
        app.sink("pager", type="pagerduty", key="a" * 32, url=pagerduty.url)
        app.plan(f"{HOSTS}{DOWN} GROUP BY site WAIT 5s, ALERT 'pager' GROUP BY site WAIT 5s", partitions=6)
        workers = [app.start() for _ in range(3)]
        app.await_shares(workers)
        [leader] = [worker for worker in workers if 0 in worker.partitions]

        # The correlator's own worker dies inside the commit that has the groups' starts.
        app.send(hosts(range(150), 1))
        app.await_commit()
        leader.set_trap(point)
        wait_for(lambda: not leader.running, "the kill")
        assert (leader.code, hook.accepted) == (-9, [])
        app.send(hosts(range(150, 300), 1))
        app.await_commit()
        wait_for(lambda: len(hook.accepted) >= 2 and len(pagerduty.accepted) >= 2, "the pages")

        app.send(hosts(range(2, 300), 0))
        app.await_commit()
        wait_for(lambda: lag_of_correlator(app) == [0] * 6, "the correlator")
        assert {notice["status"] for notice in hook.accepted} == {"firing"}
        app.send(hosts(range(2), 0))
        wait_for(lambda: sum(notice["status"] == "resolved" for notice in hook.accepted) >= 2, "the ends")
        wait_for(lambda: sum(event["event_action"] == "resolve" for event in pagerduty.accepted) >= 2, "the resolves")
        for worker in workers:
            if worker is not leader:
                worker.stop()

    starts = [notice for notice in hook.accepted if notice["id"] == notice["episode"]]
    ends = [notice for notice in hook.accepted if notice["status"] == "resolved"]
    assert sorted(notice["labels"]["site"] for notice in starts) == list(SITES)
    assert sorted((end["labels"]["site"], end["group"]["total"]) for end in ends) == [(site, 150) for site in SITES]
    assert {notice["episode"] for notice in hook.accepted} == {notice["episode"] for notice in starts}
    incidents = {}
    for event in pagerduty.accepted:
        incidents.setdefault(event["dedup_key"], []).append(event["event_action"])
    assert len(incidents) == 2
    assert all(set(actions[:-1]) == {"trigger"} and actions[-1] == "resolve" for actions in incidents.values())
    assert Counter(firing["status"] for firing in app.firings()) == {"firing": 300, "resolved": 300}
    assert open_alerts_of(app) == []
    app.command("verify")


def test_until_end_sends_the_groups_at_once_and_reset_ends_them(app, hook):
    app.plan(f"{HOSTS}{DOWN} GROUP BY site WAIT 10m", partitions=3)
    app.send(hosts(range(30), 1))
    app.run_to_end()
    assert sorted((n["labels"]["site"], n["group"]["count"]) for n in hook.accepted) == [(site, 15) for site in SITES]
    assert lag_of_correlator(app) == [0, 0, 0]
    app.send(hosts(range(0, 30, 2), 0))
    app.run_to_end()
    assert statuses(hook)[2:] == [("resolved", "north")]
    app.command("reset", "all", "--yes")
    assert statuses(hook)[3:] == [("resolved", "south")]


def test_a_stored_rule_starts_the_correlator_and_its_last_alert_stops_it(app, hook):
    app.plan(GATEWAY, partitions=3)
    workers = [app.start(), app.start()]
    app.await_shares(workers)
    app.send([("router", {"site": "north", "v": 2})], partition=2)
    app.await_commit()
    app.await_deliveries()
    app.kafka.expire(f"{app.name}.firings")
    app.command("rules", "install", f"{DOWN} UNLESS gateway ON site WAIT 1s")
    app.send(hosts(range(2), 1))
    wait_for(lambda: hook.accepted, "the alert that nothing inhibits")
    time.sleep(1)
    assert statuses(hook) == [("firing", "host-1")]

    app.command("rules", "update", DOWN)
    wait_for(lambda: len(hook.accepted) == 2, "the alert that was held")
    app.send(hosts(range(2), 0))
    wait_for(lambda: any("no alert is left to group or inhibit" in worker.log for worker in workers), "the stop")
    wait_for(lambda: len(hook.accepted) == 4, "the ends")
    assert sorted(statuses(hook)) == [(status, f"host-{n}") for status in ("firing", "resolved") for n in range(2)]
    assert not any("aged out" in worker.log for worker in workers)


def test_an_open_transaction_on_one_partition_delays_the_page_and_loses_nobody(app, hook):
    app.plan(f"{HOSTS}{DOWN} GROUP BY site WAIT 1s", partitions=2)
    worker = app.start().ready()
    hanging = app.kafka.begin(f"{app.name}.firings", [("key", b"never committed")], partition=1)
    app.send(hosts([0], 1), partition=0)
    app.send(hosts([1], 1), partition=1)
    wait_for(lambda: hook.accepted, "the page")
    assert statuses(hook) == [("firing", "north")]
    assert "go on without partitions [1]" in worker.log
    assert lag_of_correlator(app)[1] > 0
    hanging.abort_transaction()
    wait_for(lambda: len(hook.accepted) == 2, "the page from behind the transaction")


def test_when_firings_have_aged_out_unread_what_was_inhibited_goes_out(app, hook):
    app.plan(f"{GATEWAY}{DOWN} UNLESS gateway ON site WAIT 1s", partitions=2)
    app.send([("router", {"site": "north", "v": 2}), *hosts([0], 1)])
    app.run_to_end()
    assert hook.accepted == []

    del app.settings["sinks.hook"]
    (app.folder / "edited.rql").write_text(GATEWAY.replace("$APP", app.name))
    assert "with GROUP BY or UNLESS: 1" in app.command("run", "edited.rql", code=2).log
    app.sink("hook", type="webhook", url=hook.url)

    app.kafka.send(f"{app.name}.firings", [("key", b"unread")], partition=1)
    app.kafka.expire(f"{app.name}.firings")
    assert "1 offsets of" in app.run_to_end().log
    assert statuses(hook) == [("firing", "host-0")]


def test_a_rescaling_leaves_groups_and_released_alerts_where_their_ends_come(app, hook):
    rules = f"{DOWN} UNLESS gateway ON site WAIT 1s\nRULE many ON s WHEN v = 1 DO ALERT 'hook' GROUP BY site WAIT 1s"
    app.settings["app"] = {"partitioner": "murmur2"}
    app.sink("hook", type="webhook", url=hook.url, limit="1000/m")  # So the state has a meter's record too.
    app.plan(GATEWAY + rules, partitions=2)

    def send(v, count):
        for key, record in hosts(range(12), v):
            app.send([(key, json.dumps(record))], partition=PARTITIONERS["murmur2"](key.encode(), count))

    send(1, 2)
    app.run_to_end()
    assert len(hook.accepted) == 14
    app.kafka.grow(app.input, 5)
    send(1, 5)
    assert "partitions, and" in app.run_to_end().log
    send(0, 5)
    app.run_to_end()
    assert Counter(status for status, _ in statuses(hook)) == {"firing": 14, "resolved": 14}
    assert open_alerts_of(app) == []
