"""A worker's TABLEs: loaded before it joins the group, and then kept up to date between batches."""

from collections import deque
from collections.abc import Callable, Mapping

from confluent_kafka import Message

from tocsin.clock import Every
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.formats import Registry
from tocsin.kafka.tables import TableReader
from tocsin.runner.app import App
from tocsin.runner.partition import Partition

_MOST_FAULTS_KEPT = 10_000


class Tables:
    def __init__(self, cluster: Cluster, app: App, registry: Registry, while_loading: Callable[[], None]) -> None:
        self._app = app
        self._faults: deque[tuple[Message, str, str]] = deque(maxlen=_MOST_FAULTS_KEPT)
        """Bad rows, for whenever this worker has partition 0."""
        self._checks = Every(30)
        self._reader = TableReader(cluster, app.names.app, app.lookups, registry)
        self._reader.load(self._refuse, while_loading)

    def follow(self, partitions: Mapping[int, Partition]) -> None:
        if not self._app.lookups:
            return
        digests = {name: lookup.digest for name, lookup in self._app.lookups.items()}
        changes = self._reader.poll(self._refuse)
        for partition in partitions.values():
            partition.journal.follow_tables(digests, changes)
        while self._faults and 0 in partitions:
            partitions[0].refuse_row(*self._faults.popleft())
        if self._checks.due():
            self._reader.find_partitions()

    def close(self) -> None:
        self._reader.close()

    def _refuse(self, message: Message, table: str, reason: str) -> None:
        self._faults.append((message, table, reason))
