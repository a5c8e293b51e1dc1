"""A worker's part in watching the app.

1. Every worker adds what went wrong with it to the tallies of one of its partitions, which commits them.
2. The owner of partition 0 reads all the tallies and offsets back from Kafka, and finds the troubles in them.
3. It commits their episodes with that partition, so each is told once, however many workers have it.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from confluent_kafka import KafkaException

from tocsin.common.clock import Every
from tocsin.common.errors import RunError, UsageError
from tocsin.delivery.outbox.cursors import AGED_OUT
from tocsin.delivery.outbox.dispatcher import Dispatcher
from tocsin.delivery.sending.attempts import SET_ASIDE
from tocsin.delivery.sending.destinations import Destinations
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Address
from tocsin.kafka.records.troubles import DELIVERY, TROUBLES
from tocsin.runner.app import App
from tocsin.runner.partition import Partition
from tocsin.runner.reading.tables import Tables
from tocsin.runner.watchdog import diagnosis, tallies
from tocsin.runner.watchdog.diagnosis import Diagnosis, Observation
from tocsin.runner.watchdog.episodes import address_of
from tocsin.runner.watchdog.heartbeat import Heartbeat
from tocsin.runner.watchdog.observer import Observer
from tocsin.runner.watchdog.tallies import tally_name

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 5.0


def check_watch_settings(destinations: Destinations, notify: str | None, heartbeat: str | None) -> Heartbeat | None:
    """Returns the heartbeat if there is one. Raises UsageError for a mistake in either setting."""
    try:
        if notify:
            destinations.sink(notify)
    except ValueError as error:
        raise UsageError(f"[app] notify: {error}") from None
    return Heartbeat(heartbeat) if heartbeat else None


class Watchdog:
    """Takes those steps for one worker, whose loop calls `poll` at each turn. Only `has_told_all` blocks."""

    def __init__(self, app: App, heartbeat: Heartbeat | None, dispatcher: Dispatcher, tables: Tables) -> None:
        self._app, self._notify, self._heartbeat = app, app.options.notify, heartbeat
        self._dispatcher, self._routes, self._tables = dispatcher, dispatcher.routes, tables
        self._observer, self._diagnosis = Observer(app.cluster.clients, app.topics), Diagnosis(app.names.shuffle)
        self._thread = ThreadPoolExecutor(1, "watchdog")
        self._look: tuple[Partition, Future[Observation]] | None = None
        """The look under way, with partition 0 as it was when the look began."""
        self._counts, self._looks = Every(SECONDS_BETWEEN_LOOKS / 2, app.clock), Every(SECONDS_BETWEEN_LOOKS, app.clock)
        self._counted = _totals(app.summary)
        self._told: set[Address] = set()
        self._has_had_last_look = False

    def poll(self, partitions: Mapping[int, Partition]) -> None:
        if self._counts.due():
            self.count(partitions)
        if self._look and self._look[1].done():
            self._finish_look(partitions)
        elif self._look is None and self._leads(partitions) and self._looks.due():
            self._look = partitions[0], self._thread.submit(self._observer.observe)

    def count(self, partitions: Mapping[int, Partition]) -> None:
        """Adds what has happened since the last call to the next commit."""
        if not (partitions and (self._notify or self._heartbeat)):
            return
        totals = _totals(self._app.summary)
        counts = totals - self._counted
        deleted = [*self._app.deleted_inputs, *self._tables.reader.absent]
        counts.update(tally_name(tallies.DELETED, name) for name in deleted)
        failing, stuck = self._dispatcher.failing_for(diagnosis.PATIENCE)
        # A sink that rejects the app's troubles has no tries that fail. Only the worker that sends those can tell.
        own = self._notified() if 0 in partitions else []
        failing.update(address for address in own if self._dispatcher.has_rejected_for(address, diagnosis.PATIENCE))
        counts.update(tally_name(tallies.FAILING, str(address)) for address in failing)
        counts.update(tally_name(tallies.STUCK, str(address)) for address in stuck)
        partitions[min(partitions)].tallies.add(counts)
        self._counted = totals

    def has_told_all(self, partitions: Mapping[int, Partition], commit: Callable[[], None]) -> bool:
        """Returns whether a run under --until-end may exit. The first call takes a last look, to miss no trouble."""
        if not self._leads(partitions):
            return True
        if not self._has_had_last_look:
            self.count(partitions)
            commit()
            self._look = partitions[0], self._thread.submit(self._observer.observe)
            self._finish_look(partitions, is_last=True)
            commit()
            self._has_had_last_look = True
        return not partitions[0].engine.outputs.firings and self._told.isdisjoint(partitions[0].outbox.waiting)

    def close(self) -> None:
        self._thread.submit(self._observer.close)
        self._thread.shutdown(wait=False)

    def _notified(self) -> list[Address]:
        """Returns the sinks that hear of a failing sink: `notify` or, if that is a route, those that it picks."""
        if not (notify := self._notify) or notify not in self._routes:
            return [address_of(notify)] if notify else []
        labels = {"app": self._app.names.app, "rule": DELIVERY, "severity": TROUBLES[DELIVERY]}
        return list(map(address_of, self._routes.choose(notify, labels)))

    def _leads(self, partitions: Mapping[int, Partition]) -> bool:
        """Returns whether this worker looks for troubles. An episode still gets its end after `notify` is unset."""
        is_wanted = self._notify or self._heartbeat or self._told
        return 0 in partitions and bool(is_wanted or partitions[0].troubles.open)

    def _finish_look(self, partitions: Mapping[int, Partition], is_last: bool = False) -> None:
        assert self._look
        (first, observed), self._look = self._look, None
        try:
            now = observed.result()
        except (KafkaException, RunError) as error:
            log.warning("can't see how the app is doing: %s", error)
            return
        if partitions.get(0) is not first:
            return  # Another owner may have judged later tallies since.
        episodes, notify = first.troubles, self._notify
        findings = self._diagnosis.examine(now, episodes.seen, episodes.open)
        rise = now.tallies - Counter(episodes.seen)
        first.tallies.changed |= now.tallies != Counter(episodes.seen)
        episodes.seen = now.tallies
        firings = list(episodes.follow(findings.troubles, notify, now.time, self._app.clock.wall()))
        if is_last:
            firings += episodes.end_unseen(self._app.clock.wall())
        first.engine.outputs.firings += firings
        sinks = (address.target for fired in firings for address, _ in fired.effects)
        self._told.update(address_of(each) for sink in sinks for each in (sink, *self._routes.reachable([sink])))
        # If the sink for troubles fails, only the missing pings can tell anyone.
        is_mute = notify and all(tally_name(tallies.FAILING, str(address)) in rise for address in self._notified())
        is_sound = not (findings.is_stuck or is_mute)
        if self._heartbeat and self._heartbeat.is_due(tallies.JUDGED in rise, is_sound, now.time):
            self._thread.submit(self._heartbeat.ping)


def _totals(summary: Summary) -> Counter[str]:
    totals = Counter({tally_name(tallies.PLUGIN_FAULTS, name): n for name, n in summary.plugin_failures.items()})
    totals[tallies.RECORDS] = summary.records
    totals[tallies.JUDGED] = summary.judged
    totals[tallies.DEAD_LETTERS] = summary.dead_letters
    totals[tallies.GIVEN_UP] = summary.counts[SET_ASIDE] + summary.counts[AGED_OUT]
    return totals
