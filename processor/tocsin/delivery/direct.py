"""Delivery without a broker: a queue in memory and a thread for each destination."""

import logging
import time
from collections import Counter
from contextlib import suppress
from queue import Empty, Queue
from threading import Thread

from tocsin.delivery.attempts import Abandoned
from tocsin.delivery.destinations import STORE, Destinations
from tocsin.delivery.scheduler import QueuedEffect, Scheduler
from tocsin.delivery.sender import store_file
from tocsin.delivery.state import DestinationState
from tocsin.engine.outputs import Address, Outputs
from tocsin.files.container import file_bytes
from tocsin.plugin import Capture

log = logging.getLogger(__name__)

UNDELIVERED = "effects not delivered"
_QUEUE_LENGTH = 100_000
_PATIENCE = 60.0
"""How long a destination may keep failing once the input is over."""

_Item = QueuedEffect | tuple[str, bytes | Capture | None]


class DirectDelivery:
    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        self._lanes: dict[Address, _MemoryLane] = {}

    def send(self, outputs: Outputs) -> None:
        """Blocks while a queue is full, which holds the input back rather than lose an effect."""
        for file in outputs.files.items():
            self._lane(STORE).queue.put(file)
        for fired in outputs.firings:
            for n, (address, payload) in enumerate(fired.effects):
                place = sum(earlier == address for earlier, _ in fired.effects[:n])
                self._lane(address).queue.put(QueuedEffect(fired.firing, payload, place))

    def finish(self) -> Counter[str]:
        for lane in self._lanes.values():
            lane.input_ended = time.monotonic()
        for lane in self._lanes.values():
            lane.thread.join()
        return sum((lane.counts for lane in self._lanes.values()), Counter())

    def _lane(self, address: Address) -> "_MemoryLane":
        if address not in self._lanes:
            self._lanes[address] = _MemoryLane(address, self._destinations)
        return self._lanes[address]


class _MemoryLane:
    """A destination's one lane, with its thread."""

    def __init__(self, address: Address, destinations: Destinations) -> None:
        self.queue: Queue[_Item] = Queue(_QUEUE_LENGTH)
        self.state = DestinationState(address)
        self.counts: Counter[str] = Counter()
        self.input_ended: float | None = None
        self._address = address
        self._store = destinations.store
        self._scheduler = Scheduler(address, destinations)
        self._scheduler.own([self])
        self._first_try = 0.0
        self.thread = Thread(target=self._serve, name=str(address), daemon=True)
        self.thread.start()

    def await_turn(self, not_before: float) -> None:
        now = time.monotonic()
        if not_before <= now:
            self._first_try = now
        elif self.input_ended is not None and not_before - max(self._first_try, self.input_ended) > _PATIENCE:
            raise Abandoned
        else:
            time.sleep(not_before - now)

    def await_commit(self) -> None:
        """Nothing outlives an embedded run."""

    def _serve(self) -> None:
        in_hand = 0
        try:
            while self.input_ended is None or not self.queue.empty():
                if item := self._next():
                    in_hand = 1
                    self._handle(item)
                    in_hand = 0
                self._scheduler.tend()
                self.counts += self.state.take()[2]
            self._scheduler.tend(last_chance=True)
        except Exception as error:
            if not isinstance(error, Abandoned):
                log.error("delivery to %s has stopped: %r", self._address, error)
            self.counts[UNDELIVERED] += in_hand + len(self.state.stages["cleared"])
            while self.input_ended is None or not self.queue.empty():
                self.counts[UNDELIVERED] += self._next() is not None
        self.counts += self.state.take()[2]
        if held := len(self.state.stages["held"]):
            log.warning(
                "%s: the run is over, so alerts that were held back are not sent: %s", self._address, f"{held:,}"
            )

    def _next(self) -> _Item | None:
        with suppress(Empty):
            return self.queue.get(timeout=0.05)
        return None

    def _handle(self, item: _Item) -> None:
        if isinstance(item, QueuedEffect):
            self._scheduler.take(self, item)
        else:
            path, content = item
            store_file(self, self._store, path, None if content is None else file_bytes(content))
