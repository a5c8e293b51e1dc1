"""Keeps a worker's TABLEs up to date between batches."""

from collections import deque
from collections.abc import Callable, Mapping

from confluent_kafka import Message

from tocsin.common.clock import Every
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.inputs.tables import TableReader
from tocsin.plugin import SECOND
from tocsin.runner.app import App
from tocsin.runner.partition import Partition

_MOST_FAULTS_KEPT = 10_000
_POLLS_AT_ONCE = 100


class Tables:
    """Making one blocks until the tables are loaded. In a worker that starts over, one whose topic is gone keeps its
    rows.
    """

    def __init__(self, app: App, while_loading: Callable[[], None]) -> None:
        self._app = app
        self._faults: deque[tuple[Message, str, str]] = deque(maxlen=_MOST_FAULTS_KEPT)
        """Bad rows wait here until this worker has partition 0, which makes their dead letters."""
        self._checks = Every(min(30, max(1, app.options.waits.allowance / SECOND)), app.clock)
        self._searches = Every(1, app.clock)
        self._milestone: tuple[int, dict[PartitionId, int]] | None = None
        """A time, and the ends that the sources had then."""
        cluster, registry, may_be_absent = app.cluster, app.options.registry, app.options.has_run
        self.reader = TableReader(cluster, app.names.app, app.lookups, registry, app.table_history, may_be_absent)
        for lookup in app.table_history.tables.values():
            if lookup.table.topic not in self.reader.absent:
                lookup.clear()  # A worker that starts over reads it from its start again.
        self.reader.load(self._refuse, while_loading)

    def follow(self, partitions: Mapping[int, Partition]) -> None:
        """Reads the tables' changes. Raises KafkaException in an outage.

        Call it between fetching a batch and judging it, so that the changes from before its records are known.
        """
        if not self._app.lookups:
            return
        polls, checking = 0, self._checks.due()
        while polls < _POLLS_AT_ONCE and self.reader.poll(self._refuse):
            polls += 1
        if polls or checking:
            for partition in partitions.values():
                partition.follow_tables()
        while self._faults and 0 in partitions:
            partitions[0].refuse_row(*self._faults.popleft())
        if self._searches.due():
            self.reader.find_partitions()
        if checking:
            self.reader.forget_removed_keys()
            self._forget_old_rows()

    def _refuse(self, message: Message, table: str, reason: str) -> None:
        self._faults.append((message, table, reason))

    def _forget_old_rows(self) -> None:
        """Drops the history that no record can need any more.

        It goes by the whole app's offsets, since a partition that is behind may yet come to this worker. The allowance
        leaves time for the records that are still in the shuffle.
        """
        app, history = self._app, self._app.table_history
        if not history.changes or history.changes[0].due > app.clock.wall() - app.options.waits.allowance:
            return
        if self._milestone:
            time, ends = self._milestone
            committed = {tp: found.offset for tp, found in app.cluster.committed(app.names.app, app.source_tps).items()}
            if any(committed.get(tp, 0) < end for tp, end in ends.items()):
                return
            history.forget(time - app.options.waits.allowance)
        self._milestone = app.clock.wall(), app.cluster.ends(app.source_tps)
