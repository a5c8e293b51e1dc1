"""Acknowledgements and escalations, at one sink on a clock of the test's."""

import random

import pytest

from tests.support.delivery import PAGER, Rig
from tests.support.driver import READINGS, Driver
from tocsin.kafka.logs.acknowledgements import Acknowledgement
from tocsin.language.errors import PlanError
from tocsin.plugin import Retry

ESCALATES = "RULE high ON s WHEN v > 0 DO ALERT 'first' MESSAGE 'hot' ESCALATE TO 'pager' AFTER 15m"


class Acknowledging(Rig):
    """The rig's sink gets only its own effects, and its policy knows of acknowledgements."""

    def __init__(self, *arguments, **options):
        self.acknowledged = {}
        super().__init__(*arguments, **options)
        self.began = self.now

    def feed(self, **values):
        driver = self._driver.feed([(key, self.now, value) for key, value in values.items()])
        by_id = {firing.id: firing for firing in driver.firings}
        self._outbox = [(by_id[id], payload) for id, _, sink, payload in driver.effects if sink == PAGER.target]
        return self.work()

    def acknowledge(self, key, severity="critical"):
        episode = [firing.episode for firing in self.firings if firing.key["k"] == key][-1]
        self.acknowledged[episode] = Acknowledgement("ack", episode, "high", severity, 0, "ann")
        return self

    def catch_up(self):
        return super().catch_up(), tuple(self.acknowledged.values())

    def is_acknowledged(self, firing, payload):
        return firing.episode in self.acknowledged and self.acknowledged[firing.episode].holds_for(firing, payload)

    def minutes(self, count):
        return self.wait(count * 60, step=10)

    @property
    def story(self):
        return [(int(at - self.began) // 60, n.firing.key["k"], n.firing.status) for at, n in self.sent]


def test_only_what_is_open_and_unacknowledged_escalates_and_its_end_follows():
    rig = Acknowledging(ESCALATES).feed(a=1, b=1, c=1).minutes(14)
    rig.acknowledge("b").feed(c=0).minutes(6)
    assert rig.state.held_back(rig.now) == 0
    rig.acknowledge("a").feed(a=0, b=0).minutes(30)
    assert rig.story == [(15, "a", "firing"), (20, "a", "resolved")]
    assert [n.message for _, n in rig.sent] == ["hot (escalated: not acknowledged within 15m)", "hot"]
    assert rig.state.take()[2].keys() == {"effects delivered"}
    assert not any(rig.state.by_phase.values())


def test_an_acknowledgement_stops_reminders_until_the_next_episode():
    rig = Acknowledging("RULE high ON s WHEN v > 0 DO ALERT 'pager' REPEAT 10m").feed(a=1).minutes(15)
    rig.acknowledge("a").minutes(30).feed(a=0).feed(a=1).minutes(11)
    statuses = "firing", "firing", "resolved", "firing", "firing"
    assert rig.story == [(at, "a", status) for at, status in zip((0, 10, 45, 45, 55), statuses, strict=True)]


RISING = "SEVERITY CASE WHEN v > 9 THEN 'critical' ELSE 'warning' END"


def test_a_rise_brings_the_reminders_back_until_it_is_acknowledged_too():
    rig = Acknowledging(f"RULE high ON s WHEN v > 0 DO ALERT 'pager' {RISING} REPEAT 10m").feed(a=1)
    rig.acknowledge("a", "warning").minutes(30).feed(a=10).minutes(25).acknowledge("a", "critical").minutes(30)
    assert [at for at, *_ in rig.story] == [0, 30, 40, 50]


def test_a_rise_begins_the_wait_anew_only_if_the_alert_was_acknowledged():
    rig = Acknowledging(f"{ESCALATES} {RISING}").feed(a=1, b=1).acknowledge("a", "warning").minutes(10)
    rig.feed(a=10, b=10).minutes(30)
    assert rig.story == [(15, "b", "firing"), (25, "a", "firing")]
    assert {notice.severity for _, notice in rig.sent} == {"critical"}


def test_a_fixed_severity_stays_acknowledged_beside_a_computed_one():
    rig = Acknowledging(f"RULE high ON s WHEN v > 0 DO ALERT 'other' {RISING}, ALERT 'pager' REPEAT 10m").feed(a=1)
    assert rig.acknowledge("a", "warning").minutes(30).story == [(0, "a", "firing")]


def test_the_wait_begins_anew_after_a_silence():
    rig = Acknowledging(ESCALATES)
    rig.muted = {"a"}
    rig.feed(a=1, b=1).minutes(10)
    rig.muted = {"a", "b"}
    rig.minutes(50).commit()
    rig.crash()
    rig.muted = set()
    assert rig.minutes(20).story == [(75, "a", "firing"), (75, "b", "firing")]


def test_a_crash_neither_restarts_the_wait_nor_sends_the_end_of_what_never_escalated():
    rig = Acknowledging(ESCALATES).feed(a=1, b=1)
    rig.crash()  # Nothing was committed, so the next owner reads both again.
    rig.work().minutes(10).commit()
    rig.crash()
    assert rig.feed(b=0).minutes(10).story == [(15, "a", "firing")]


def test_an_acknowledgement_stops_an_escalation_that_is_being_retried():
    rig = Acknowledging(ESCALATES, judge=lambda notice: Retry("down", away=True)).feed(a=1).minutes(16)
    assert rig.tried
    rig.acknowledge("a").judge = lambda notice: None
    assert rig.minutes(30).story == []


def test_escalations_keep_to_the_rate_limit():
    rig = Acknowledging(ESCALATES, limit=1).feed(a=1).minutes(14).feed(b=1, c=1).minutes(15).wait(30)
    assert rig.keys("firing") == ["a", "b"]
    assert rig.state.held_back(rig.now) == 1
    assert rig.minutes(2).keys("firing") == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(5))
def test_whenever_it_crashes_each_neglected_alert_escalates_and_no_other(seed):
    chance = random.Random(seed)
    rig = Acknowledging(ESCALATES)

    def maybe_crash():
        if chance.random() < 0.04:
            rig.is_killed = True
            raise SystemExit

    rig.before_send = rig.after_send = maybe_crash
    fates = {f"k{n}": (chance.choice(["ack", "end"]), chance.choice([2, 9, 14, 22, 25])) for n in range(12)}
    rig.feed(**dict.fromkeys(fates, 1)).commit()
    for minute in range(1, 30):
        rig.minutes(1)
        for key in (key for key, (_, at) in fates.items() if at == minute):
            rig.acknowledge(key) if fates[key][0] == "ack" else rig.feed(**{key: 0})
        chance.choice([rig.crash, rig.commit])()
    rig.feed(**dict.fromkeys(fates, 0)).minutes(10)
    neglected = {key for key, (_, at) in fates.items() if at > 15}
    assert set(rig.keys("firing")) == set(rig.keys("resolved")) == neglected


def test_each_escalation_is_an_alert_of_its_own_with_the_same_options():
    rule = "RULE r ON s WHEN v > 0 DO ALERT 'a' SEVERITY 'error' ESCALATE TO 'b' AFTER 1m ESCALATE TO 'c' AFTER 1h"
    effects = Driver(READINGS + rule).feed([("k", 0, 1), ("k", 1, 0)]).effects
    found = [(sink, payload["severity"], payload.get("after")) for *_, sink, payload in effects]
    assert found[:3] == [("a", "error", None), ("b", "error", 60_000_000), ("c", "error", 3_600_000_000)]
    assert found[3:] == [(sink, "error", None) for sink in "abc"]


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("DO ALERT 'a' ESCALATE TO 'b'", "how long to wait"),
        ("DO ALERT 'a' ESCALATE TO 'b' AFTER 10ms", "at least 1s"),
        ("DO ALERT 'a' ESCALATE TO 'a' AFTER 1m", "goes to 'a' already"),
        ("DO ALERT 'a' ESCALATE TO 'b' AFTER 1m ESCALATE TO 'b' AFTER 2m", "goes to 'b' already"),
        ("EACH DO ALERT 'a' ESCALATE TO 'b' AFTER 1m", "no open alert to escalate"),
    ],
)
def test_an_escalation_that_makes_no_sense_is_refused(rest, words):
    with pytest.raises(PlanError, match=words):
        Driver(f"{READINGS} RULE r ON s WHEN v > 0 {rest}")
