"""Delivery without a broker: a queue in memory and a scheduler for each destination."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import Empty, Queue
from threading import Lock, Thread

from tocsin.delivery.scheduling.effects import QueuedEffect, QueuedFile
from tocsin.delivery.scheduling.scheduler import Scheduler
from tocsin.delivery.scheduling.state import DestinationState
from tocsin.delivery.sending.destinations import STORE, Destinations
from tocsin.engine.outputs import Address, Outputs
from tocsin.files.dumps.container import file_bytes
from tocsin.plugin import Capture

log = logging.getLogger(__name__)

UNDELIVERED = "effects not delivered"
_MOST_WAITING = 100_000
_BATCH = 1000
_PATIENCE = 60.0
"""How long a destination may keep failing once the input is over."""


class DirectDelivery:
    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        self._lanes: dict[Address, _MemoryLane] = {}
        self._waiting_files: dict[str, bytes | Capture | None] = {}
        """A file that is replaced while it waits for its turn is never encoded."""
        self._lock = Lock()

    def send(self, outputs: Outputs) -> None:
        """Blocks while a queue is full, which holds the input back rather than lose an effect."""
        for path, content in outputs.files.items():
            with self._lock:
                is_queued, self._waiting_files[path] = path in self._waiting_files, content
            if not is_queued:
                self._lane(STORE).put(QueuedFile(path, self._latest(path)))
        for fired in outputs.firings:
            for n, (address, payload) in enumerate(fired.effects):
                place = sum(earlier == address for earlier, _ in fired.effects[:n])
                self._lane(address).put(QueuedEffect(fired.firing, payload, place))

    def finish(self) -> Counter[str]:
        for lane in self._lanes.values():
            lane.input_ended = time.monotonic()
        for lane in self._lanes.values():
            lane.thread.join()
        return sum((lane.counts for lane in self._lanes.values()), Counter())

    def _latest(self, path: str) -> Callable[[], bytes | None]:
        @cache  # For a second try.
        def take() -> bytes | Capture | None:
            with self._lock:
                return self._waiting_files.pop(path)

        return lambda: None if (content := take()) is None else file_bytes(content)

    def _lane(self, address: Address) -> "_MemoryLane":
        if address not in self._lanes:
            self._lanes[address] = _MemoryLane(address, self._destinations)
        return self._lanes[address]


class _MemoryLane:
    """A destination's one lane, with its scheduler's thread. Nothing outlives an embedded run, so nothing commits."""

    def __init__(self, address: Address, destinations: Destinations) -> None:
        self.state = DestinationState(address)
        self.counts: Counter[str] = Counter()
        self.input_ended: float | None = None
        self._address = address
        self._inbox: Queue[QueuedEffect | QueuedFile] = Queue(_BATCH)
        self._given = self._settled = 0
        self._scheduler = Scheduler(address, destinations)
        self._scheduler.own([self])
        self.thread = Thread(target=self._run, name=str(address), daemon=True)
        self.thread.start()

    def put(self, item: QueuedEffect | QueuedFile) -> None:
        self._given += 1
        self._inbox.put(item._replace(settle=self._settle))

    def may_send(self) -> bool:
        return True

    def request_commit(self) -> int:
        return 0

    def is_committed(self, request: int) -> bool:
        return True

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
        stages = self.state.stages
        self.counts += self.state.take()[2]
        self.counts[UNDELIVERED] += self._given - self._settled + len(stages["cleared"]) + len(stages["ending"])
        if held := len(stages["held"]):
            log.warning(
                "%s: the run is over, so alerts that were held back are not sent: %s", self._address, f"{held:,}"
            )

    def _serve(self) -> None:
        scheduler = self._scheduler
        while self._more_may_come or scheduler.queue.size:
            if not self._step():
                return
        if ends := len(self.state.stages["ending"]):
            log.info("%s: the input is over, but these ends are still held: %s", self._address, f"{ends:,}")
        scheduler.tend(last_chance=True)
        while (scheduler.queue.size or self.state.stages["ending"]) and self._step():
            pass

    def _step(self) -> bool:
        """False once the input is over and the destination has failed for too long."""
        scheduler, taken = self._scheduler, 0
        with suppress(Empty):
            while taken < _BATCH and scheduler.queue.size < _MOST_WAITING:
                scheduler.take(self, self._inbox.get(timeout=0 if taken or scheduler.is_sending else 0.02))
                taken += 1
        if scheduler.queue.size >= _MOST_WAITING and not scheduler.is_sending:
            time.sleep(0.02)
        scheduler.tend(wait=0 if taken else 0.02)
        self.counts += self.state.take()[2]
        ended, failing = self.input_ended, scheduler.health.failing_since
        return ended is None or failing is None or time.monotonic() - max(ended, failing) < _PATIENCE

    @property
    def _more_may_come(self) -> bool:
        return self.input_ended is None or not self._inbox.empty()
