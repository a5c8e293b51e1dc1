"""Random chains under a worker's own decisions about time, held against the interpreter, which knows no wall clock.

The whole feed stalls now and then, and Kafka goes away. No stall outlasts the idle allowance, so idle time may open an
episode early, but it must change no record, lose no alert and end no episode. TOCSIN_TEST_EXAMPLES sets how many.
"""

import math
import os
from collections import Counter
from functools import cache
from itertools import zip_longest
from random import Random

import pytest

from tests.reference.chain_interpreter import ChainInterpreter
from tests.reference.chain_trials import Results
from tests.reference.random_chains import random_chain, random_records, text_of
from tests.reference.rules import SECOND
from tests.reference.windows import BY_TIME
from tests.support.simulation import START, Simulation
from tocsin.language.errors import PlanError

EXAMPLES = int(os.environ.get("TOCSIN_TEST_EXAMPLES", "20"))
ALL_STALLS, LAST_SILENCE = 850, 5000
"""In seconds. A partition with few records feels several stalls as one, so together they stay within the allowance."""

pytestmark = pytest.mark.timeout(240 + EXAMPLES)


class Stalling(Simulation):
    """One chain of one source, with input in order. It has no index, for which a stall is real silence."""

    def __init__(self, seed, partitions, restarts=False):
        random = Random(seed)
        while not hasattr(self, "plan"):
            self._try_a_chain(random, partitions, judges_periods=seed % 3 > 0)
        self.results = Results(self.plan)
        records = random_records(random, 40, in_order=True)
        self.expected = ChainInterpreter(self.stages, {"a": records}, records[-1].time + LAST_SILENCE * SECOND)
        delay = 0
        for record in records:
            stall = min(random.choice([0] * 10 + [3, 20, 20, 100, 300]), ALL_STALLS - delay)
            wall = record.time / SECOND + (delay := delay + stall)
            if stall and random.random() < 0.2:
                self.lose_kafka(math.floor(wall))
            self.send([(wall, record.k, record.time / SECOND, record.g, record.v)])
            # A worker looks every second, and a few of those looks stand for all.
            for look in sorted({random.randint(self.now, max(self.now, math.floor(wall))) for _ in range(2)}):
                self._go_to(look, 1, restarts and look % 3 == 0)
            self._go_to(math.ceil(wall), 1, False)
        for wait in (10, 100, LAST_SILENCE, 100, 100):
            self._go_to(self.now + wait, 6, False)

    def _try_a_chain(self, random, partitions, judges_periods):
        self.stages = random_chain(random)
        for stage in self.stages:
            stage.forget = stage.lookup = None
        self.text = text_of(self.stages)
        if judges_periods and not any(keeps_its_episodes(r) for s in self.stages if s.every for r in s.rules):
            return
        if not any(stage.name == "b" or stage.kind == "index" for stage in self.stages):
            try:
                super().__init__(self.text, partitions)
            except PlanError as error:
                assert "variable" in str(error), self.text

    def _go_to(self, second, steps, restart):
        self.now = max(self.now, second)
        # A new worker doesn't know just when an outage ended, so it may end the pause at another second.
        restart = restart and not any(partition.engine.paused for partition in self.partitions)
        self.run(self.now + steps, [self.now] * restart)

    def _collect(self, outputs):
        self.results.add(outputs)

    def rows(self, stage):
        """As found and as wanted, by key."""
        return [
            {key: [(r["k"], r["g"], r["v"]) for r in rows] for (name, key), rows in side.items() if name == stage.name}
            for side in (self.results.rows, self.expected.rows)
        ]

    def firings_of(self, stage, rule):
        """For each key, as found and as wanted. Each is a status, a time and its record's v."""
        for key in self.rows(stage)[1]:
            name = stage.name, rule.name, key
            found = [(status, time - START * SECOND, v) for status, time, _, v in self.results.firings[name]]
            yield found, [(status, time, v) for status, time, _, v in self.expected.firings[name]]


on_one_partition = cache(lambda seed: Stalling(seed, 1))


def episodes(firings):
    times = [time for _, time, _ in firings]
    return list(zip_longest(times[::2], times[1::2], fillvalue=math.inf))


def goes_by_arrival(stage):
    """Flushes share their time, and FIRST and its like break such ties by arrival."""
    has_ties = any(earlier.every for earlier in stage.ancestry - {stage})
    return stage.window or stage.counts or stage.join or (has_ties and (stage.total or "").startswith(BY_TIME))


def keeps_its_episodes(rule):
    """An early firing shifts later episodes if it starts a THROTTLE, or if UNTIL has a FOR or holds along with WHEN."""
    return not (rule.throttle or rule.until_hold or (rule.hold and rule.until and rule.until > rule.above + 1))


def test_stalls_change_no_record():
    for seed in range(EXAMPLES):
        app = on_one_partition(seed)
        assert app.results.refused == app.expected.refused, (seed, app.text)
        for stage in app.stages:
            found, wanted = app.rows(stage)
            assert found == wanted, (seed, stage.name, app.text)


@pytest.mark.long
def test_stalls_change_no_total_of_several_partitions():
    """Idle time lets a shuffle's rows go on in another order, so streams that would notice that are left out."""
    for seed in range(EXAMPLES // 4):
        app = Stalling(seed, 3, restarts=True)
        assert not any(reason == "late" for _, reason in app.results.refused), (seed, app.text)
        for stage in app.stages:
            if not any(map(goes_by_arrival, stage.ancestry)):
                found, wanted = ({key: Counter(rows) for key, rows in side.items()} for side in app.rows(stage))
                assert found == wanted, (seed, stage.name, app.text)


def test_stalls_lose_no_alert_and_end_no_episode():
    early = Counter()
    for seed in range(EXAMPLES):
        app = on_one_partition(seed)
        for stage, rule in ((s, r) for s in app.stages for r in s.rules if keeps_its_episodes(r)):
            for found, wanted in app.firings_of(stage, rule):
                where = seed, stage.name, rule.name, app.text
                early[stage.kind == "periods"] += found != wanted
                if rule.each:
                    fired = Counter(time for _, time, _ in found)
                    assert Counter(time for _, time, _ in wanted) <= fired, where
                    assert stage.kind != "periods" or fired.total() == len(fired), where
                    continue
                for start, end in episodes(wanted):
                    assert any(first <= start and end <= last for first, last in episodes(found)), where
    assert min(early[True], early[False]) >= 2


def test_restarts_change_nothing_that_idle_time_does():
    for seed in range(EXAMPLES // 2):
        calm, rough = on_one_partition(seed), Stalling(seed, 1, restarts=True)
        found, wanted = ({name: f for name, f in app.results.firings.items() if f} for app in (rough, calm))
        assert (found, sorted(rough.results.ids)) == (wanted, sorted(calm.results.ids)), (seed, calm.text)
