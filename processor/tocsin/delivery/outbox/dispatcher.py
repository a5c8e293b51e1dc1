"""Runs an outbox reader, on a thread, for each destination that has had anything to deliver."""

import math
import time
from collections.abc import Collection, Iterable
from itertools import product
from threading import Thread

from tocsin.common.errors import RunError
from tocsin.delivery.outbox.cursors import OutboxCursors
from tocsin.delivery.outbox.queues import Ownership
from tocsin.delivery.outbox.reader import OutboxReader
from tocsin.delivery.policy.kafka_policy import KafkaPolicy
from tocsin.delivery.policy.routes import Routes
from tocsin.delivery.sending.destinations import Destinations
from tocsin.engine.outputs import Address
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.model.plan import Plan


class Dispatcher:
    """The dispatcher is the worker's handle on delivery.

    Only the worker's thread calls it, unless a method says otherwise.
    """

    def __init__(self, destinations: Destinations, cluster: Cluster, plan: Plan, allowed: Collection[str]) -> None:
        """Sets up the delivery policy, which blocks on Kafka. `allowed` are the actions that stored rules may use."""
        self.policy = destinations.policy = KafkaPolicy(cluster, Names(destinations.app), plan, allowed)
        self._destinations = destinations
        self._cluster = cluster
        self._ownership = Ownership({})
        self._threads: dict[Address, Thread] = {}
        self._readers: dict[Address, OutboxReader] = {}
        self._limited: set[Address] = set()
        self._failure: RunError | None = None

    @property
    def lease_left(self) -> float:
        """Returns for how many more seconds tries may begin without another commit."""
        return self._ownership.until - time.monotonic()

    @property
    def routes(self) -> Routes:
        return self._destinations.routes

    def failing_for(self, seconds: float) -> tuple[set[Address], set[Address]]:
        """Returns the destinations at which every try has failed for so long, and the others at which one effect has.

        Any thread may ask.
        """
        before = time.monotonic() - seconds
        schedulers = [(address, reader.scheduler) for address, reader in self._readers.copy().items()]
        failing = {address for address, each in schedulers if (each.health.failing_since or math.inf) < before}
        stuck = {address for address, each in schedulers if (each.stuck_since or math.inf) < before}
        return failing, stuck - failing

    def has_rejected_for(self, address: Address, seconds: float) -> bool:
        """Returns whether the destination rejected an effect at least so long ago, and has taken nothing since.

        Any thread may ask.
        """
        since = reader.scheduler.health.rejecting_since if (reader := self._readers.get(address)) else None
        return since is not None and since < time.monotonic() - seconds

    def allow(self, outboxes: Iterable[OutboxCursors], until: float) -> None:
        """Lets these partitions deliver until a monotonic time, and starts the readers that they need.

        Call it after each commit. A commit that has passed the fence shows that the partitions are ours for a while
        yet.
        """
        owned = {outbox.partition: outbox for outbox in outboxes}
        new = {address for outbox in owned.values() for address in outbox.waiting} - set(self._threads)
        self._limited |= {address for address in new if (pager := self._destinations.pager(address)) and pager.limit}
        # What a limit has counted is spread over all partitions, also those that have had nothing to send.
        for address, outbox in product(self._limited, owned.values()):
            outbox.open(address)
        self._ownership.outboxes, self._ownership.until = owned, until
        for address in new:
            self._threads[address] = Thread(target=self._run, args=[address], name=str(address), daemon=True)
            self._threads[address].start()

    def pause(self, patience: float) -> None:
        """Stops new tries until the next `allow`. It blocks while any try is under way that is under `patience` seconds
        old.
        """
        self._ownership.until, paused_at = 0.0, time.monotonic()
        while any(time.monotonic() < min(at, paused_at) + patience for at in self._ownership.sending.copy().values()):
            time.sleep(0.005)

    def withdraw(self) -> None:
        """Takes all partitions from the readers, and doesn't wait for tries that are under way."""
        self._ownership.until, self._ownership.outboxes = 0.0, {}

    def check(self) -> None:
        """Raises RunError if a reader's thread has died."""
        if self._failure:
            raise self._failure

    def close(self, patience: float) -> None:
        """Stops the readers, and waits up to `patience` seconds for them. A delivery that hangs is left behind."""
        self._ownership.closed = True
        deadline = time.monotonic() + patience
        for thread in self._threads.values():
            thread.join(max(0.0, deadline - time.monotonic()))

    def _run(self, address: Address) -> None:
        try:
            self._readers[address] = OutboxReader(address, self._ownership, self._destinations, self._cluster)
            self._readers[address].run()
        except BaseException as error:
            self._failure = RunError(f"delivery to {address} has stopped: {error}")
