"""Makes one try at a backfill. It leaves no trace until its last step, so it may be given up at any point."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from tocsin.engine.backfill.side_engine import SidePlan
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.inputs.tables import TableReader
from tocsin.kafka.logs.grafts import create_grafts_topic, write_grafts
from tocsin.kafka.logs.rules import PlansByEpoch, RuleLog
from tocsin.replay.backfill import Backfill
from tocsin.runner.app import App
from tocsin.runner.backfill.retained import RetainedInput, read_seeds
from tocsin.runner.backfill.survey import Survey, survey

log = logging.getLogger(__name__)

_SECONDS_OF_A_SHORT_LAP = 3.0
_SECONDS_OF_A_HALT = 15.0
"""How long the first halt may last at most. Usually it is over in a second or two."""


class GivenUp(Exception):
    """Raised when the app has changed under the attempt, or this worker no longer leads the backfill."""


class Attempt:
    def __init__(self, cluster: Cluster, app: App, rules: RuleLog, found: Survey, leads: Callable[[], bool]) -> None:
        """`found` has only the suspensions to be lifted, and all partitions have come to their causes."""
        self._cluster, self._app, self._rules, self._found, self._leads = cluster, app, rules, found, leads
        plan = PlansByEpoch(app.plan, rules, app.rules.allowed).plan_at(found.epoch)
        self._plan = SidePlan(plan, [each for standing in found.standings for each in standing.suspensions.all])

    def run(self, with_history: bool) -> None:
        """Reads history, catches up, and grafts the state in. Raises GivenUp, KafkaException or RunError."""
        cluster, app, plan, began = self._cluster, self._app, self._plan, time.monotonic()
        log.info("warming %s", ", ".join(sorted(plan.waiting)) or "state that no rule reads")
        create_grafts_topic(cluster, app.names)
        with ExitStack() as readers:
            past = readers.enter_context(closing(RetainedInput(cluster, app, plan)))
            past.rewind(self._found.standings, with_history)
            past.follow_keys(app.route, app.deployed.starts)
            seeds = [read_seeds(cluster, app.topics, number, plan) for number in range(app.topics.partitions)]
            # The worker changes its own tables while this thread would be reading them.
            lookups = {name: LookupTable(own.table) if own.table.topic else own for name, own in app.lookups.items()}
            history = TableHistory({name: lookup for name, lookup in lookups.items() if lookup.table.topic})
            registry = app.options.registry
            self._tables = TableReader(cluster, app.names.app, lookups, registry, history, may_be_absent=True)
            readers.callback(self._tables.close)
            for name in (name for name, lookup in lookups.items() if lookup.table.topic in self._tables.absent):
                for key, row in list(app.lookups[name].rows.items()):
                    lookups[name].put(key, row)
            self._tables.load(lambda *_: None, self._check)
            self._backfill = Backfill(plan, self._found.standings, seeds, past, app.tables, lookups, history)
            self._go(self._backfill.wake())
            log.info("the warming has read %s records, and is catching up with the app", f"{past.summary.records:,}")
            seconds = _SECONDS_OF_A_HALT
            while not self._join(seconds + 3 * self._catch_up()):
                seconds *= 2
        log.info("warm after %s records and %.1f s", f"{past.summary.records:,}", time.monotonic() - began)

    def _catch_up(self) -> float:
        """Follows the app's commits until it is close behind, or gains no more. Returns the seconds of the last lap."""
        previous = math.inf
        while True:
            began, ends = time.monotonic(), with_retries(lambda: self._cluster.readable_ends(self._app.source_tps))
            while True:
                found = self._look()
                self._go(self._backfill.read_to(found.cuts))
                if all(found.offsets.get(tp, end) >= end for tp, end in ends.items()):
                    break
                time.sleep(0.1)
            if (lap := time.monotonic() - began) < _SECONDS_OF_A_SHORT_LAP or lap > 0.9 * previous:
                return lap
            previous = lap

    def _join(self, seconds: float) -> bool:
        """Halts the app, reads what is left, and hands over the grafts. Returns False if the halt has ended before
        that.
        """
        rules, cluster, deadline = self._rules, self._cluster, time.monotonic() + seconds / 3
        self._look()  # Raises GivenUp, which is better done before the app is halted.
        if (halt := rules.halt(self._app.topics, seconds)) is None:
            return False
        try:
            while (found := self._look()).epoch < halt.seq:
                if rules.changes[-1] is not halt or time.monotonic() > deadline:
                    log.info("not all partitions have halted for the warming in time, so they go on for now")
                    return False
                time.sleep(0.02)
            self._go(self._backfill.read_to(found.cuts))
            offsets = write_grafts(cluster, self._app.names, halt.id, self._backfill.grafts(found.cuts))
            return rules.finish_halt(halt, list(map(str, self._plan.causes)), self._plan.origins, offsets)
        finally:
            rules.end_halt(halt)

    def _go(self, steps: Iterator[None]) -> None:
        self._tables.load(lambda *_: None, self._check)
        for _ in steps:
            self._check()

    def _check(self) -> None:
        if not self._leads():
            raise GivenUp

    def _look(self) -> Survey:
        """Returns a new survey. Raises GivenUp if the plan or a rule has changed, or the work is done already."""
        self._check()
        found, rules = survey(self._cluster, self._app), self._rules.catch_up()
        names = {rule.name for rule in self._plan.stand_ins if rule.installed}
        is_done = not rules.warmed.isdisjoint(map(str, self._plan.causes))
        if found is None or is_done or any(change.name in names for change in rules.changes[self._found.epoch :]):
            raise GivenUp
        return found
