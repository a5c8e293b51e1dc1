"""Alerts on their way through a route: on a clock of the test's, in an embedded run, and on Kafka."""

import json
import random
from collections import defaultdict
from functools import partial
from operator import call
from pathlib import Path

import pytest

from tests.support.command import tocsin, write
from tests.support.driver import READINGS, Driver, built_in
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook
from tocsin.delivery.policy.policy import MUTED, DeliveryPolicy
from tocsin.delivery.policy.routes import Routes
from tocsin.delivery.scheduling.effects import QueuedEffect
from tocsin.delivery.scheduling.scheduler import Scheduler
from tocsin.delivery.scheduling.state import DestinationState
from tocsin.delivery.sending.destinations import Destinations
from tocsin.engine.outputs import Address
from tocsin.files.dumps.store import FolderStore
from tocsin.plugin import RateLimit, Retry, Sink
from tocsin_plugins.sinks.route import RouteSink

RISING = "RULE high ON s WHEN v > 0 DO ALERT 'oncall' SEVERITY CASE WHEN v > 1 THEN 'critical' ELSE 'warning' END"
BY_SEVERITY = {"default": "chat", "routes": [{"min_severity": "error", "to": "pager"}]}
BOTH = {"default": ["chat", "pager"]}


class Inbox(Sink):
    def __init__(self):
        self.told, self.is_down = [], False

    def send(self, notice):
        if self.is_down:
            raise Retry("it is down", refused=True, away=True)
        self.told.append(f"{notice.firing.key.get('k')} {notice.firing.status} {notice.severity}")


class Queue:
    """One destination's part of the outbox and of the state topic."""

    def __init__(self, worker, address):
        self._worker, self._address = worker, address
        self.effects, self.records, self._saved = [], {}, set()
        self.restart()

    def restart(self):
        self.state, self._inherited = DestinationState(self._address), len(self.effects)
        self._read, self._settled = 0, set(self._saved)
        for key, value in self.records.items():
            self.state.load(json.loads(key)[3:], value)
        worker = self._worker
        self._scheduler = Scheduler(self._address, worker.destinations, lambda: worker.now, lambda: worker.now)
        self._scheduler.own([self])

    def work(self):
        for n in sorted(set(range(self._read, len(self.effects))) - self._settled):
            self._scheduler.take(
                self, QueuedEffect(*self.effects[n], n < self._inherited, partial(self._settled.add, n))
            )
        self._read = len(self.effects)
        self._scheduler.poll()

    def commit(self):
        records, *_, forwards = self.state.take()
        self.records = {key: value for key, value in (self.records | dict(records)).items() if value}
        self._saved = set(self._settled)
        return [(fired.firing, fired.effects) for fired in forwards]

    def may_send(self):
        return True

    def request_commit(self):
        return self._worker.commits + 1

    def is_committed(self, request):
        return self._worker.commits >= request


class Worker(DeliveryPolicy):
    def __init__(self, rules, route, **limits):
        self.others = {}
        self.now, self.commits, self.muted, self.queues = 1_700_000_000.0, 0, set(), {}
        self.chat, self.pager, self.oncall = Inbox(), Inbox(), Inbox()
        self._limits = {sink: RateLimit(count, 60) for sink, count in limits.items()}
        self._driver = Driver(READINGS + rules)
        self._fed = 0, 0
        self.restart(route)

    def restart(self, route):
        """With None for the route, its name is an ordinary sink's."""
        routes = {"oncall": RouteSink(route)} if route else {}
        sinks = {"chat": self.chat, "pager": self.pager, "oncall": self.oncall} | self.others | routes
        self.destinations = Destinations(
            built_in(), "app", FolderStore(Path()), sinks, limits=self._limits, policy=self
        )
        self.destinations.routes = Routes(routes, sinks, {})
        self.destinations.submitter = lambda address: call
        for queue in self.queues.values():
            queue.restart()
        return self

    def feed(self, seconds=4, **values):
        driver = self._driver.feed([(key, self.now, value) for key, value in values.items()])
        firings, effects = driver.firings[self._fed[0] :], driver.effects[self._fed[1] :]
        self._fed = len(driver.firings), len(driver.effects)
        each = len(effects) // max(len(firings), 1)
        for n, firing in enumerate(firings):
            self._enter(firing, [(Address("ALERT", e[-2]), e[-1]) for e in effects[n * each : (n + 1) * each]])
        return self.wait(seconds)

    def wait(self, seconds):
        for _ in range(seconds):
            self.work()
            self.commits += 1
            for forward in [forward for queue in self.queues.values() for forward in queue.commit()]:
                self._enter(*forward)
        return self

    def work(self):
        self.now += 1
        for queue in self.queues.values():
            queue.work()

    @property
    def saved(self):
        return [key for queue in self.queues.values() for key in queue.records if len(json.loads(key)) > 3]

    def _enter(self, firing, effects):
        for n, (address, payload) in enumerate(effects):
            queue = self.queues[address] = self.queues.get(address) or Queue(self, address)
            queue.effects.append((firing, payload, sum(earlier == address for earlier, _ in effects[:n])))

    def catch_up(self):
        return frozenset(self.muted)

    def stop_reason(self, address, firing, place):
        return MUTED if firing.key["k"] in self.muted else None


def test_a_rise_adds_a_sink_and_the_end_goes_to_both_whatever_the_settings_say():
    worker = Worker(RISING, BY_SEVERITY).feed(a=1, b=1, c=2).feed(a=2)
    worker.restart({"default": "chat"}).feed(a=0, b=0).restart(None).feed(c=0)
    assert worker.chat.told == [
        *("a firing warning", "b firing warning", "a firing critical", "a resolved critical", "b resolved warning")
    ]
    assert worker.pager.told == ["c firing critical", "a firing critical", "a resolved critical", "c resolved critical"]
    assert (worker.oncall.told, worker.saved) == ([], [])


def test_each_sink_has_its_own_retries_and_limit():
    worker = Worker(RISING, BOTH, chat=1)
    worker.pager.is_down = True
    worker.feed(a=1, b=1).feed(b=0)
    assert [told for told in worker.chat.told if told[0] in "ab"] == ["a firing warning"]
    worker.pager.is_down = False
    assert sorted(worker.wait(40).pager.told) == ["a firing warning", "b firing warning", "b resolved warning"]


def test_a_silenced_alert_is_routed_afterwards_by_the_severity_that_it_has_then():
    worker = Worker(RISING, BY_SEVERITY)
    worker.muted = {"a", "b"}
    worker.feed(a=1, b=1).feed(a=2, b=0).muted = set()
    assert (worker.wait(4).chat.told, worker.pager.told) == ([], ["a firing critical"])


def test_a_waiting_escalation_does_not_swallow_an_alert_that_is_routed_to_its_sink():
    worker = Worker("RULE high ON s WHEN v > 0 DO ALERT 'oncall' ESCALATE TO 'pager' AFTER 1m", BOTH).feed(a=1)
    assert worker.pager.told == ["a firing critical"]
    assert worker.feed(a=0).wait(70).pager.told == ["a firing critical", "a resolved critical"]


def test_an_escalation_to_a_route_waits_for_its_time():
    worker = Worker("RULE high ON s WHEN v > 0 DO ALERT 'chat' ESCALATE TO 'oncall' AFTER 1m", BY_SEVERITY)
    assert worker.feed(a=1, b=1).feed(b=0).wait(45).pager.told == []
    assert worker.wait(15).pager.told == ["a firing critical"]


def test_a_notice_with_no_episode_is_routed():
    worker = Worker("RULE blip ON s WHEN v > 0 EACH DO ALERT 'oncall'", BOTH).feed(a=1)
    assert worker.chat.told == worker.pager.told == ["a fired critical"]
    assert worker.saved == []


def test_the_open_alerts_of_a_sink_that_becomes_a_route_get_their_ends_even_if_their_starts_are_held():
    worker = Worker(RISING, None).feed(a=2, b=2)
    worker.muted = {"b"}
    worker.restart(BY_SEVERITY).wait(3).feed(a=0, b=0)
    assert worker.pager.told == ["a firing critical", "a resolved critical", "b resolved critical"]


@pytest.mark.parametrize("seed", range(5))
def test_through_crashes_and_edits_every_open_alert_is_told_and_every_told_one_ends(seed):
    chance, worker, values = random.Random(seed), Worker(RISING, BY_SEVERITY), {}
    for _ in range(40):
        values |= (change := {chance.choice("abcd"): chance.randrange(3)})
        worker.feed(chance.randrange(3), **change)
        if chance.random() < 0.3:
            worker.work()
            worker.restart(chance.choice([BY_SEVERITY, BOTH, {"default": "pager"}]))

    def open_keys():
        last = [dict(told.split()[:2] for told in sink.told) for sink in (worker.chat, worker.pager)]
        return {key for statuses in last for key, status in statuses.items() if status == "firing"}

    worker.wait(5)
    assert open_keys() == {key for key, value in values.items() if value}
    worker.feed(**dict.fromkeys("abcd", 0))
    assert (open_keys(), worker.saved) == (set(), [])


PLAN = """DECLARE k STRING KEY, team STRING, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 0 DO ALERT 'oncall' SEVERITY CASE WHEN v > 1 THEN 'critical' ELSE 'warning' END LABEL team
"""
ROUTES = '[{ match = { team = "db" }, min_severity = "error", to = ["db", "hook"] }]'


def told(hook):
    by_key = defaultdict(list)
    for notice in {notice["id"]: notice for notice in hook.accepted}.values():
        by_key[notice["key"]["k"]].append(f"{notice['status']} {notice['severity']}")
    return by_key


def test_an_embedded_run_routes(tmp_path, hook):
    with Webhook() as db:
        sinks = "".join(
            f'[sinks.{n}]\ntype = "webhook"\nurl = "{s.url}"\n' for n, s in {"db": db, "hook": hook}.items()
        )
        route = f'[sinks.oncall]\ntype = "route"\ndefault = "hook"\nroutes = {ROUTES}\n'
        rows = "k,team,v\na,db,1\nb,web,2\na,db,2\na,db,0\n"
        write(tmp_path, plan_rql=PLAN.replace("$APP", "app"), tocsin_toml=sinks + route, s_csv=rows)
        tocsin(tmp_path, "run", "plan.rql", "--input", "s=s.csv")
    assert told(db) == {"a": ["firing critical", "resolved critical"]}
    assert told(hook) == {"a": ["firing warning", "firing critical", "resolved critical"], "b": ["firing critical"]}


@pytest.mark.long
def test_on_kafka_an_end_follows_its_start_through_a_kill_and_an_edit(app, hook):
    with Webhook() as db:
        app.sink("db", type="webhook", url=db.url)
        app.sink("oncall", type="route", default=["db", "hook"])
        app.plan(PLAN, partitions=2)
        db.status = 503
        worker = app.start()
        app.send((key, {"team": "db", "v": 1}) for key in "abcd")
        wait_for(lambda: len(told(hook)) == 4, "the sink that works to get all")
        worker.kill()
        db.status = 200
        app.sink("oncall", type="route", default="hook")
        app.send([("a", {"team": "db", "v": 2}), *((key, {"team": "db", "v": 0}) for key in "abcde")])
        app.send([("e", {"team": "db", "v": 2})])
        app.run_to_end()
    expected = {key: ["firing warning", "resolved warning"] for key in "bcd"}
    expected["a"] = ["firing warning", "firing critical", "resolved critical"]
    assert told(db) == expected
    assert told(hook) == expected | {"e": ["firing critical"]}
    assert len(app.firings()) == 10


@pytest.mark.long
def test_troubles_the_doctor_and_a_reset_go_through_a_route(app, hook):
    app.sink("oncall", type="route", default="hook")
    app.settings["app"] = {"notify": "oncall"}
    app.plan(PLAN, partitions=1)
    app.send([("a", {"team": "db", "v": 1}), ("b", b"{")])
    app.run_to_end()
    assert sorted(notice["rule"] for notice in hook.accepted) == ["high", "tocsin_dead_letters"]
    examined = app.command("doctor", "plan.rql").output
    assert "shows where it sends an alert" in examined and "is still needed" not in examined
    app.command("reset", "all", "--yes")
    ends = [notice["rule"] for notice in hook.accepted if notice["status"] == "resolved"]
    assert sorted(ends) == ["high", "tocsin_dead_letters"]
