"""Delivery without a broker: a queue in memory and a thread for each destination."""

import time
from collections import Counter
from functools import partial
from queue import Queue
from threading import Lock, Thread

from tocsin.delivery.attempts import DELIVERED, SET_ASIDE, Abandoned, Attempt
from tocsin.delivery.destinations import STORE, Destinations
from tocsin.engine.outputs import Address, Outputs
from tocsin.files.container import file_bytes
from tocsin.plugin import Capture

UNDELIVERED = "effects not delivered"
_QUEUE_LENGTH = 100_000
_PATIENCE = 60.0
"""How long a destination may keep failing once the input is over."""


class DirectDelivery:
    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        self._queues: dict[Address, Queue[Attempt]] = {}
        self._counts: Counter[str] = Counter()
        self._lock = Lock()
        self._input_ended: float | None = None

    def send(self, outputs: Outputs) -> None:
        """Blocks while a queue is full, which holds the input back rather than lose an effect."""
        destinations = self._destinations
        for path, content in outputs.files.items():
            self._enqueue(Attempt(STORE, path, partial(self._put, path, content)))
        for fired in outputs.firings:
            for address, payload in fired.effects:
                self._enqueue(destinations.attempt(address, fired.firing, payload))

    def finish(self) -> Counter[str]:
        self._input_ended = time.monotonic()
        for queue in self._queues.values():
            queue.join()
        return self._counts

    def _put(self, path: str, content: bytes | Capture | None) -> None:
        self._destinations.store.put(path, None if content is None else file_bytes(content))

    def _enqueue(self, attempt: Attempt) -> None:
        if attempt.address not in self._queues:
            queue = self._queues[attempt.address] = Queue(_QUEUE_LENGTH)
            Thread(target=self._serve, args=[queue], name=str(attempt.address), daemon=True).start()
        self._queues[attempt.address].put(attempt)

    def _serve(self, queue: Queue[Attempt]) -> None:
        outcome = DELIVERED
        while True:
            attempt = queue.get()
            try:
                if outcome != UNDELIVERED:
                    outcome = (
                        SET_ASIDE if attempt.run(partial(self._await_turn, time.monotonic())) is not None else DELIVERED
                    )
            except Abandoned:
                outcome = UNDELIVERED
            with self._lock:
                self._counts[outcome] += 1
            queue.task_done()

    def _await_turn(self, began: float, not_before: float) -> None:
        if self._input_ended is not None and not_before - max(began, self._input_ended) > _PATIENCE:
            raise Abandoned
        time.sleep(max(0.0, not_before - time.monotonic()))
