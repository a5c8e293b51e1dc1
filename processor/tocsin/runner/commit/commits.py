"""When a worker commits, and what follows from it."""

import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

from tocsin.common.errors import RunError
from tocsin.delivery.outbox.dispatcher import Dispatcher
from tocsin.engine.shuffle.batches import encode_shuffle_batch, gathered
from tocsin.kafka.client.cluster import Cluster, PartitionId
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.client.transactions import Aborted, Transactions, Writes
from tocsin.runner.app import App
from tocsin.runner.commit.delivery_commit import prepare_delivery_commit
from tocsin.runner.monitoring.vitals import Vitals
from tocsin.runner.partition import Partition
from tocsin.runner.reading.finish_line import FinishLine
from tocsin.runner.reading.inputs import Inputs

COMMIT_SECONDS = 1.0
COMMIT_WEIGHT = 32 * 2**20
_SECONDS_FOR_A_QUICK_COMMIT = 0.1
"""Idle time counts from when a record is read, so a shuffle's rows would wait for as long as reading had paused."""
_SECONDS_TO_END_A_DELIVERY = 2.0
_SECONDS_TO_END_A_LAST_DELIVERY = 10.0
"""A worker that stops holds up no rebalance, so it can wait out a sink's default time-out."""


@dataclass(frozen=True)
class _Commit:
    changed: list[Partition]
    began: float
    records: int
    ends: Future[dict[PartitionId, int]]


class Commits:
    """One at a time, on a thread of their own. Any method but `abandon` can raise Aborted."""

    def __init__(
        self,
        app: App,
        cluster: Cluster,
        partitions: Mapping[int, Partition],
        transactions: Transactions,
        membership: Membership,
        dispatcher: Dispatcher,
        vitals: Vitals,
    ) -> None:
        self.first_read_at: float | None = None
        self._app = app
        self._cluster = cluster
        self._partitions = partitions
        self._transactions = transactions
        self._membership = membership
        self._dispatcher = dispatcher
        self._vitals = vitals
        self._lease_seconds = membership.session_seconds / 2
        self._thread = ThreadPoolExecutor(1, "commit")
        self._under_way: _Commit | None = None
        self._ended_at = self._took = 0.0
        self._records = 0

    @property
    def under_way(self) -> bool:
        return self._under_way is not None

    @property
    def is_up_to_date(self) -> bool:
        """Whether all that was read is committed."""
        return self._records == self._app.summary.records + self._app.summary.shuffled

    def hurry(self) -> None:
        self._ended_at = 0.0

    def keep_pace(self, inputs: Inputs, finish_line: FinishLine | None) -> None:
        """Reading goes on while Kafka works on a commit: at once under a backlog, and else if the commit is slow."""
        if self._under_way is None and self._is_due(inputs, finish_line):
            self._begin()
        if commit := self._under_way:
            overdue = time.monotonic() - commit.began > COMMIT_SECONDS or self._weight >= COMMIT_WEIGHT
            if overdue or wait([commit.ends], 0 if inputs.busy else _SECONDS_FOR_A_QUICK_COMMIT).done:
                self.finish()

    def flush(self, deliver: bool = True) -> None:
        """Commits all that has changed."""
        self.finish(deliver)
        if any(partition.has_changes for partition in self._partitions.values()):
            self._begin()
            self.finish(deliver)

    def hand_over(self, stopping: bool = False) -> None:
        """The last commit. What was delivered after it, the next owner would deliver again."""
        self._dispatcher.pause(_SECONDS_TO_END_A_LAST_DELIVERY if stopping else _SECONDS_TO_END_A_DELIVERY)
        self.flush(deliver=False)

    def hand_over_deliveries(self) -> None:
        """The last commit after an error, when what was read must not be committed. Raises KafkaException too."""
        self._dispatcher.pause(_SECONDS_TO_END_A_LAST_DELIVERY)
        with suppress(RunError):  # Kafka refused the one under way, which may be the very error.
            self.finish(deliver=False)
        outboxes = [(p.outbox, p.last_commit) for p in self._partitions.values()]
        # A ledger whose checkpoint was never committed has had its changes taken, but still holds them.
        changed = [last for g, last in outboxes if last and (g.changed or g.checkpoints > g.confirmed)]
        if changed and self._membership.generation is not None:
            writes, offsets = prepare_delivery_commit(self._app, self._cluster, changed)
            if writes:
                self._transactions.commit(writes, offsets, self._membership.generation)

    def finish(self, deliver: bool = True) -> None:
        """Waits for the one under way."""
        if (commit := self._await()) is None:
            return
        try:
            ends = commit.ends.result()
        except Aborted:
            self._vitals.failed_commits += 1
            raise
        # 3. Only once it has passed may the effects be delivered.
        for partition in commit.changed:
            partition.committed(ends)
        if deliver:
            self._dispatcher.allow((p.outbox for p in self._partitions.values()), commit.began + self._lease_seconds)
        self._ended_at = time.monotonic()
        self._took = self._ended_at - commit.began
        self._vitals.commits.add(self._took)
        if self.first_read_at is not None and commit.records > self._records:
            self._records = commit.records
            self._app.summary.seconds = self._ended_at - self.first_read_at

    def abandon(self) -> None:
        """The restore will show how the one under way ended."""
        self._await()

    def _await(self) -> _Commit | None:
        commit, self._under_way = self._under_way, None
        # A commit gives up by itself once it makes no progress, so a long one is no sign of being stuck.
        while commit and wait([commit.ends], 1).not_done:
            self._vitals.beat()
        return commit

    @property
    def _weight(self) -> int:
        return sum(partition.weight for partition in self._partitions.values())

    def _is_due(self, inputs: Inputs, finish_line: FinishLine | None) -> bool:
        partitions = self._partitions.values()
        waited = time.monotonic() - self._ended_at
        if self._dispatcher.lease_left < self._lease_seconds / 2 and any(p.outbox.waiting for p in partitions):
            return True
        if not any(partition.has_changes for partition in partitions):
            return False
        if waited >= COMMIT_SECONDS or self._weight >= COMMIT_WEIGHT:
            return True
        if finish_line and finish_line.read_by(self._partitions):
            return waited > max(0.05, self._took)
        # Under a backlog, committing for each firing would only make it longer.
        urgent = any(partition.is_urgent for partition in partitions)
        return urgent and waited > self._took and inputs.caught_up(partitions)

    def _reports_of(self, prepared: list[Partition]) -> list[Writes]:
        """They come last in a commit, since a watermark vouches for all the rows that were sent before it."""
        together = gathered(batch for partition in prepared for batch in partition.reports)
        records = [(None, encode_shuffle_batch(batch)) for batch in together]
        receivers = range(self._app.topics.partitions if records else 0)
        return [Writes(self._app.names.shuffle, receiver, records) for receiver in receivers]

    def _begin(self) -> None:
        began, partitions = time.monotonic(), self._partitions.values()
        # 1. Nothing read from a re-created or widened topic may be committed.
        self._app.topics.verify(self._cluster)
        # 2. Firings, dumps, outputs, changed state and offsets go in one fenced transaction.
        changed = [partition for partition in partitions if partition.has_changes]
        writes = [batch for partition in changed for batch in partition.prepare()]
        writes += self._reports_of(changed)
        offsets = [offset for partition in partitions for offset in partition.group_offsets()]
        ends = self._thread.submit(self._transactions.commit, writes, offsets, self._membership.generation)
        self._under_way = _Commit(changed, began, self._app.summary.records + self._app.summary.shuffled, ends)
