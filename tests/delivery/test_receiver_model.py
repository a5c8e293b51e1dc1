"""Whatever happens on the way, a receiver ends up showing exactly the alerts that are open."""

import random

import pytest

from tests.support.delivery import MILD_AND_GRAVE, Rig
from tocsin.plugin import Retry

KEYS, HOLD = "abcde", 20
SEEDS = [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 8)) for seed in range(200)]


class Receiver(Rig):
    """It notes all that arrives, also where the worker then hears of a failure. `shown` is the last word on each."""

    def __init__(self, chance, forgets):
        self.chance, self.forgets, self.failure_rate, self.refused = chance, forgets, 0.0, set()
        self.arrived, self.shown = [], {}
        traits = {"refresh_seconds": 15, "hold_end_seconds": HOLD, "resend_end_seconds": 60} if forgets else {}
        limit, concurrency = chance.choice([None, 3, 100]), chance.choice([1, 4])
        super().__init__(MILD_AND_GRAVE + " REPEAT 2m", limit, concurrency=concurrency, latency=1, **traits)

    def send(self, notice):
        self.refresh([notice])

    def refresh(self, notices):
        firings = [notice.firing for notice in notices if notice.firing.key]
        if any(firing.key["k"] in self.refused for firing in firings):
            raise Retry("403", refused=True)
        if self.chance.random() < self.failure_rate:
            raise self.chance.choice([Retry("503", refused=True, away=True), Retry("429", 3, refused=True)])
        for firing in firings:
            self.arrived.append((self.now, firing))
            self.shown[(firing.rule, firing.key["k"]) if self.forgets else firing.episode] = firing
        if self.chance.random() < self.failure_rate:
            raise Retry("no answer")

    def rebalance(self):
        """The partition goes and comes back, while the tries under way go on."""
        self.scheduler.own([])
        self.commit()
        self._read, self._inherited = 0, len(self._outbox)
        self.scheduler.own([self])


@pytest.mark.parametrize("seed", SEEDS)
def test_through_crashes_rebalances_silences_limits_and_failures(seed):
    chance = random.Random(seed)
    rig, is_steady = Receiver(chance, forgets=seed % 2), seed % 4 < 2
    upsets = 0 if is_steady else 1
    for _ in range(80):
        rig.feed(**{key: chance.randint(0, 2) for key in chance.sample(KEYS, 2)}).wait(chance.choice([0, 1, 2, 9]))
        chance.choices([rig.commit, rig.crash, rig.rebalance, lambda: None], [5, upsets, upsets, 3])[0]()
        if chance.random() < 0.15:
            rig.muted, rig.refused = (set(chance.sample(KEYS, chance.randrange(most))) for most in (3, 2))
            rig.failure_rate = chance.choice([0, 0, 0.3, 1])
    rig.muted, rig.refused, rig.failure_rate = set(), set(), 0
    rig.wait(900, 3).commit()

    failed = {(failure.firing.episode, failure.firing.status) for failure in rig.failures}
    ended = {firing.episode for firing in rig.firings if firing.status == "resolved"}
    still_open = {firing.episode for firing in rig.firings} - ended
    shown = {firing.episode for firing in rig.shown.values() if firing.status == "firing"}
    assert all((episode, "resolved") in failed for episode in shown - still_open), "an end was lost"
    assert all((episode, "firing") in failed for episode in still_open - shown), "a start was lost"
    assert {name[0] for name in rig.state.by_phase["sent"]} == still_open
    assert sum(map(len, rig.state.by_phase.values())) == len(still_open)

    firsts = {}
    for time, firing in rig.arrived:
        firsts.setdefault((firing.episode, firing.status), time)
    for episode in ended:
        start, end = firsts.get((episode, "firing")), firsts.get((episode, "resolved"))
        # A new owner can't know whether a start went out, so it sends the end in any case.
        if is_steady and end and (episode, "firing") not in failed:
            assert start, "an end came without its start"
            assert end >= start + (HOLD if rig.forgets else 0), "an end came too soon"
