"""Delivers without a broker, for embedded runs. Each destination has a delivery queue in memory, and a scheduler."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from queue import Empty, Queue
from threading import Lock, Thread

from tocsin.delivery.correlation.embedded import EmbeddedCorrelation
from tocsin.delivery.scheduling.effects import QueuedEffect, QueuedFile, queued_effects
from tocsin.delivery.scheduling.jobs import UnsavedQueue
from tocsin.delivery.scheduling.scheduler import Scheduler
from tocsin.delivery.scheduling.state import DestinationState
from tocsin.delivery.sending.destinations import STORE, Destinations
from tocsin.engine.outputs import Address, Fired, Outputs
from tocsin.files.dumps.container import file_bytes
from tocsin.language.analysis.inhibitors import needs_correlator
from tocsin.language.model.rules import Rule
from tocsin.plugin import Capture

log = logging.getLogger(__name__)

UNDELIVERED = "effects not delivered"
_MOST_WAITING = 100_000
_BATCH = 1000
_PATIENCE = 60.0
"""A destination may keep failing for this many seconds once the input is over."""


class DirectDelivery:
    """This takes the place of the outbox and the dispatcher. Only the thread that runs the engine calls it."""

    def __init__(self, destinations: Destinations, rules: Sequence[Rule] = ()) -> None:
        self._destinations = destinations
        self._queues: dict[Address, _MemoryQueue] = {}
        self._waiting_files: dict[str, bytes | Capture | None] = {}
        """A file that is replaced while it waits for its turn is never encoded."""
        self._lock = Lock()
        self._correlation: EmbeddedCorrelation | None = None
        if needs_correlator(rules):
            self._correlation = EmbeddedCorrelation(rules, destinations.routes, self._queue_effects)

    def send(self, outputs: Outputs) -> None:
        """Queues the outputs' effects and files. It blocks while a queue is full, rather than lose an effect."""
        for path, content in outputs.files.items():
            with self._lock:
                is_queued = path in self._waiting_files
                self._waiting_files[path] = content
            if not is_queued:
                self._queue(STORE).put(QueuedFile(path, self._latest(path)))
        if self._correlation:
            self._correlation.take(outputs.firings)
        else:
            for fired in outputs.firings:
                self._queue_effects(fired)

    def finish(self) -> Counter[str]:
        """Blocks until every destination has delivered all it has or has failed for too long. Returns the counts."""
        counts = self._correlation.finish() if self._correlation else Counter[str]()
        is_route = self._destinations.routes.is_route
        for of_routes in (True, False):  # What a route passes on is input to the others.
            queues = [queue for address, queue in self._queues.copy().items() if is_route(address) == of_routes]
            for queue in queues:
                queue.input_ended = time.monotonic()
            for queue in queues:
                queue.thread.join()
        return sum((queue.counts for queue in self._queues.values()), counts)

    def _queue_effects(self, fired: Fired) -> None:
        for address, effect in queued_effects(fired):
            self._queue(address).put(effect)

    def _latest(self, path: str) -> Callable[[], bytes | None]:
        @cache  # A second try needs the same content.
        def take() -> bytes | Capture | None:
            with self._lock:
                return self._waiting_files.pop(path)

        return lambda: None if (content := take()) is None else file_bytes(content)

    def _queue(self, address: Address) -> "_MemoryQueue":
        with self._lock:
            if address not in self._queues:
                self._queues[address] = _MemoryQueue(address, self._destinations, self._queue_effects)
            return self._queues[address]


class _MemoryQueue(UnsavedQueue):
    """This is a destination's only delivery queue, with its thread."""

    def __init__(self, address: Address, destinations: Destinations, forward: Callable[[Fired], None]) -> None:
        self.state = DestinationState(address)
        self.counts: Counter[str] = Counter()
        self.input_ended: float | None = None
        self._address, self._forward = address, forward
        self._inbox: Queue[QueuedEffect | QueuedFile] = Queue(_BATCH)
        self._given = self._settled = 0
        self._lock = Lock()
        self._scheduler = Scheduler(address, destinations)
        self._scheduler.own([self])
        self.thread = Thread(target=self._run, name=str(address), daemon=True)
        self.thread.start()

    def put(self, item: QueuedEffect | QueuedFile) -> None:
        with self._lock:
            self._given += 1
        self._inbox.put(item._replace(settle=self._settle))

    def _settle(self) -> None:
        self._settled += 1

    def _run(self) -> None:
        try:
            self._serve()
        except Exception as error:
            log.error("delivery to %s has stopped: %r", self._address, error)
        while self._more_may_come:  # The input must not wait for a queue that nobody serves.
            with suppress(Empty):
                self._inbox.get(timeout=0.05)
        by_phase = self.state.by_phase
        self.counts += self.state.take()[2]
        self.counts[UNDELIVERED] += self._given - self._settled + len(by_phase["committed"]) + len(by_phase["ending"])
        if held := self.state.held_back(time.time()):
            message = "%s: the run is over, so alerts that were held back are not sent: %s"
            log.warning(message, self._address, f"{held:,}")

    def _serve(self) -> None:
        scheduler = self._scheduler
        while self._more_may_come or scheduler.pending.size:
            if not self._step():
                return
        if ends := len(self.state.by_phase["ending"]):
            log.info("%s: the input is over, but these ends are still held: %s", self._address, f"{ends:,}")
        scheduler.poll(last_chance=True)
        while (scheduler.pending.size or self.state.by_phase["ending"]) and self._step():
            pass

    def _step(self) -> bool:
        """Takes a batch and polls the scheduler. Returns False if the input is over and the destination has failed too
        long.
        """
        scheduler, taken = self._scheduler, 0
        with suppress(Empty):
            while taken < _BATCH and scheduler.pending.size < _MOST_WAITING:
                scheduler.take(self, self._inbox.get(timeout=0 if taken or scheduler.is_sending else 0.02))
                taken += 1
        if scheduler.pending.size >= _MOST_WAITING and not scheduler.is_sending:
            time.sleep(0.02)
        scheduler.poll(wait=0 if taken else 0.02)
        _, _, counts, _, forwards = self.state.take()
        self.counts += counts
        for fired in forwards:
            self._forward(fired)
        ended, failing = self.input_ended, scheduler.health.failing_since
        return ended is None or failing is None or time.monotonic() - max(ended, failing) < _PATIENCE

    @property
    def _more_may_come(self) -> bool:
        return self.input_ended is None or not self._inbox.empty()
