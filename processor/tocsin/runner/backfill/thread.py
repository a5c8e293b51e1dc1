"""The thread on which a worker backfills what is cold in the whole app, if that falls to it."""

import logging
import time
from collections.abc import Collection
from contextlib import suppress
from threading import Event, Thread

from confluent_kafka import KafkaException

from tocsin.common.errors import RunError
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.stalls import Stale
from tocsin.kafka.logs.rules import RuleLog
from tocsin.runner.app import App
from tocsin.runner.backfill.attempt import Attempt, GivenUp
from tocsin.runner.backfill.survey import Survey, survey

log = logging.getLogger(__name__)

_TRIES_WITH_HISTORY = 3


class BackfillThread:
    """Leads the backfill if this worker owns the first cold partition, and else only ends a halt that lasts too long.

    Two workers may think that they lead. That does no harm, since the log of stored rules takes only one's result.
    """

    def __init__(self, app: App) -> None:
        self._app = app
        self._owned: Collection[int] = ()
        self._is_wanted = False
        self._thread: Thread | None = None
        self._stop = Event()
        self._error: BaseException | None = None
        self._failures = 0
        self._halts_seen: dict[str, float] = {}

    def poll(self, owned: Collection[int], is_wanted: bool) -> None:
        """Starts the thread if it is wanted, and raises whatever has crashed it. The loop calls it at each turn."""
        self._owned, self._is_wanted = owned, is_wanted
        if self._error:
            raise self._error
        if is_wanted and not (self._thread and self._thread.is_alive()):
            self._thread = Thread(target=self._run, name="warming", daemon=True)
            self._thread.start()

    def close(self) -> None:
        """Stops the thread. It waits a moment, so that a halt which is under way is ended."""
        self._stop.set()
        if self._thread:
            self._thread.join(5)

    def _run(self) -> None:
        try:
            cluster = Cluster(self._app.cluster.clients)
            rules = RuleLog(cluster, self._app.names)
            while self._is_wanted and not self._stop.wait(self._turn(cluster, rules)):
                pass
        except (KafkaException, Stale, RunError) as error:
            log.warning("the warming waits for Kafka: %s", error)
            self._stop.wait(1)
        except BaseException as error:
            self._error = error

    def _turn(self, cluster: Cluster, rules: RuleLog) -> float:
        """Ends a stale halt or makes an attempt, and returns the seconds until the next turn."""
        found = survey(cluster, self._app)
        found = found and _due(found, rules.catch_up())
        cold = [number for number, standing in enumerate(found.standings) if standing.suspensions] if found else []
        first = min(cold, default=0)
        if halt := rules.catch_up().open_halt:
            waited = time.monotonic() - self._halts_seen.setdefault(halt.id, time.monotonic())
            if first in self._owned or waited > halt.seconds:
                rules.end_halt(halt)
        elif found and cold and first in self._owned:
            return self._attempt(cluster, rules, found, first)
        return 0.1 if first in self._owned else 1.0

    def _attempt(self, cluster: Cluster, rules: RuleLog, found: Survey, first: int) -> float:
        def leads() -> bool:
            return first in self._owned and not self._stop.is_set()

        try:
            with suppress(GivenUp):
                Attempt(cluster, self._app, rules, found, leads).run(with_history=self._failures < _TRIES_WITH_HISTORY)
                self._failures = 0
            return 0.1
        except KafkaException as error:
            log.warning("the warming starts over: %s", describe(error))
        except RunError as error:
            cluster.topic_names()  # If Kafka is away, this raises too, and the failure doesn't count.
            self._failures += 1
            # A plugin may fail on some old record. Cold rules are better than none.
            how = " without reading history" if self._failures >= _TRIES_WITH_HISTORY else ""
            log.error("the warming has failed, and starts over%s: %s", how, error)
        return 1.0 if self._failures <= _TRIES_WITH_HISTORY else 30.0


def _due(found: Survey, rules: RuleLog) -> Survey:
    """Keeps in the survey only the suspensions that every partition has come to, and no backfill has lifted yet."""
    for standing in found.standings:
        for origin, suspensions in list(standing.suspensions.by_origin.items()):
            later = {str(each.cause) for each in suspensions if each.cause.epoch > found.epoch}
            standing.suspensions.lift(origin, later | rules.warmed)
    return found
