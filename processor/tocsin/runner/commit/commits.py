"""The commit, which makes all that a worker has read, changed and fired count exactly once.

`Commits._begin` and `Commits.finish` are its seven steps, in order. `policy.py` decides when one begins.
"""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tocsin.common.errors import RunError
from tocsin.delivery.outbox.dispatcher import Dispatcher
from tocsin.engine.shuffle.batches import encode_shuffle_batch, gathered
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.client.transactions import Aborted, Transactions, Writes
from tocsin.runner.app import App
from tocsin.runner.commit.checkpoint import collect_outputs, confirm, group_offsets, take_checkpoint
from tocsin.runner.commit.delivery_commit import prepare_delivery_commit
from tocsin.runner.commit.policy import CommitPolicy, Pending, is_overdue
from tocsin.runner.monitoring.vitals import Vitals
from tocsin.runner.partition import Partition
from tocsin.runner.reading.finish_line import FinishLine
from tocsin.runner.reading.inputs import Inputs

_SECONDS_FOR_A_QUICK_COMMIT = 0.1
"""Reading pauses no longer for a commit. Idle time counts from when a record is read, so a pause delays the shuffle."""
_SECONDS_TO_END_A_DELIVERY = 2.0
_SECONDS_TO_END_A_LAST_DELIVERY = 10.0
"""A worker that stops holds up no rebalance, so it can wait out a sink's default time-out."""


class _Commit(NamedTuple):
    changed: list[Partition]
    began: float
    records: int
    ends: Future[dict[PartitionId, int]]


@dataclass
class Commits:
    """Runs a worker's commits, one at a time. Only the worker's loop calls it.

    Any method but `await_transaction` can raise Aborted. The worker must then drop its partitions, and restore them.
    """

    app: App
    partitions: Mapping[int, Partition]
    transactions: Transactions
    membership: Membership
    dispatcher: Dispatcher
    vitals: Vitals
    first_read_at: float | None = None

    def __post_init__(self) -> None:
        self.policy, self._clock = CommitPolicy(), self.app.clock
        self._lease_seconds = self.membership.session_seconds / 2
        self._thread = ThreadPoolExecutor(1, "commit")
        self.under_way: _Commit | None = None
        self._records_committed = 0

    def _begin(self) -> None:
        """Takes the commit's first five steps. The transaction is still under way when this returns."""
        began, partitions = self._clock.monotonic(), self.partitions.values()

        # 1. Verify the topics. This comes after the reading, so that nothing is committed that was read from a topic
        #    that has been re-created or has gained partitions.
        self.app.topics.verify(self.app.cluster)

        changed = [partition for partition in partitions if partition.has_changes]
        writes = []
        for partition in changed:
            # 2. Collect the outputs: journal entries, firings, dumps, output records, dead letters and shuffle rows.
            collect_outputs(partition)
            # 3. Take the checkpoint: changed state, input offsets and outbox cursors. It counts the effects and the
            #    journal entries of step 2. It is the last record in the state topic, where it marks the commit's end.
            writes += take_checkpoint(partition)

        # 4. Add the sender reports. They come last, since a watermark vouches for all the rows sent before it.
        writes += self._sender_reports(changed)

        # 5. Write all that, and the group's offsets, in one transaction. The offsets are the fence: Kafka takes them
        #    only from the group's current generation. This runs on a thread, so that reading can go on.
        offsets = [offset for partition in partitions for offset in group_offsets(partition)]
        ends = self._thread.submit(self.transactions.commit, writes, offsets, self.membership.generation)
        self.under_way = _Commit(changed, began, self._records_read, ends)

    def finish(self, deliver: bool = True) -> None:
        """Blocks until the transaction under way has ended, if there is one, and takes the commit's last two steps."""
        if (commit := self.await_transaction()) is None:
            return
        try:
            ends = commit.ends.result()
        except Aborted:
            self.vitals.failed_commits += 1
            raise

        # 6. Confirm the commit to its partitions. Only now can delivery see their new effects, so nobody is paged
        #    for a firing that a restore would take back.
        for partition in commit.changed:
            confirm(partition, ends)

        # 7. Renew the lease to deliver. The fence has shown that the partitions were ours when the commit began, and
        #    the lease ends half a session after that, before the group could drop this worker for its silence.
        if deliver:
            self.dispatcher.allow((p.outbox for p in self.partitions.values()), commit.began + self._lease_seconds)
        self._note_success(commit)

    @property
    def is_up_to_date(self) -> bool:
        """Whether all that was read is committed."""
        return self._records_committed == self._records_read

    def keep_pace(self, inputs: Inputs, finish_line: FinishLine | None) -> None:
        """Begins a commit if one is due, and finishes one that has ended. The loop calls it after each read.

        Under a backlog it returns at once, and else it waits a moment for Kafka. It blocks only if the next commit is
        overdue already, or would be after one more batch. A slow batch would otherwise outlast the commit's lease, and
        nothing would be delivered for as long as the backlog lasts.
        """
        if not self.under_way and self.policy.is_due(self._clock.monotonic(), self._pending(inputs, finish_line)):
            self._begin()
        if commit := self.under_way:
            overdue = is_overdue(self._clock.monotonic() - commit.began + inputs.batch_seconds, self._weight)
            if overdue or self._clock.wait_for(commit.ends, 0 if inputs.busy else _SECONDS_FOR_A_QUICK_COMMIT):
                self.finish()

    def flush(self, deliver: bool = True) -> None:
        """Commits all that has changed, and blocks until that is done."""
        self.finish(deliver)
        if any(partition.has_changes for partition in self.partitions.values()):
            self._begin()
            self.finish(deliver)

    def hand_over(self, stopping: bool = False) -> None:
        """Pauses delivery and makes a last commit, so that the next owner delivers nothing again."""
        self.dispatcher.pause(_SECONDS_TO_END_A_LAST_DELIVERY if stopping else _SECONDS_TO_END_A_DELIVERY)
        self.flush(deliver=False)

    def hand_over_deliveries(self) -> None:
        """Commits what was delivered, but nothing that was read. It follows an error, and can raise KafkaException."""
        self.dispatcher.pause(_SECONDS_TO_END_A_LAST_DELIVERY)
        with suppress(RunError):  # Kafka refused the commit under way, which may be the very error.
            self.finish(deliver=False)
        lasts = [partition.last_commit for partition in self.partitions.values() if partition.last_commit]
        # Outbox cursors whose checkpoint was never committed have had their changes taken, but still hold them.
        changed = [last for last in lasts if last.outbox.changed or last.outbox.checkpoints > last.outbox.confirmed]
        if changed and self.membership.generation is not None:
            writes, offsets = prepare_delivery_commit(self.app, changed)
            if writes:
                self.transactions.commit(writes, offsets, self.membership.generation)

    def await_transaction(self) -> _Commit | None:
        """Blocks until the transaction under way has ended. A caller that ignores its outcome must restore."""
        commit, self.under_way = self.under_way, None
        # A commit gives up by itself once it makes no progress, so a long one is no sign of being stuck.
        while commit and not self._clock.wait_for(commit.ends, 1):
            self.vitals.beat()
        return commit

    def _note_success(self, commit: _Commit) -> None:
        now = self._clock.monotonic()
        self.policy.note_commit(commit.began, now)
        self.vitals.commits.add(now - commit.began)
        if self.first_read_at is not None and commit.records > self._records_committed:
            self._records_committed = commit.records
            self.app.summary.seconds = now - self.first_read_at

    @property
    def _records_read(self) -> int:
        return self.app.summary.records + self.app.summary.shuffled

    @property
    def _weight(self) -> int:
        return sum(partition.weight for partition in self.partitions.values())

    def _pending(self, inputs: Inputs, finish_line: FinishLine | None) -> Pending:
        partitions = self.partitions.values()
        needs_lease = self.dispatcher.lease_left < self._lease_seconds / 2 and any(p.outbox.waiting for p in partitions)
        if not any(partition.has_changes for partition in partitions):
            return Pending(needs_lease)
        is_at_finish_line = finish_line is not None and finish_line.read_by(self.partitions)
        is_urgent = any(partition.is_urgent for partition in partitions)
        is_caught_up = partial(inputs.caught_up, partitions)
        return Pending(needs_lease, True, self._weight, is_at_finish_line, is_urgent, is_caught_up)

    def _sender_reports(self, changed: list[Partition]) -> list[Writes]:
        together = gathered(batch for partition in changed for batch in partition.shuffle.reports)
        if not (records := [(None, encode_shuffle_batch(batch)) for batch in together]):
            return []
        return [Writes(self.app.names.shuffle, receiver, records) for receiver in range(self.app.topics.partitions)]
