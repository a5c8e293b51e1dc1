"""The loop of one worker: restore, read, commit."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Event

from confluent_kafka import KafkaException

from tocsin.compiler.runtime import Table
from tocsin.delivery.destinations import Destinations
from tocsin.delivery.dispatcher import Dispatcher
from tocsin.errors import RunError
from tocsin.kafka.clients import describe
from tocsin.kafka.cluster import Cluster, Slot
from tocsin.kafka.deployments import Beginning, deploy
from tocsin.kafka.formats import Registry
from tocsin.kafka.membership import Membership
from tocsin.kafka.partitioning import require_same_partitioning
from tocsin.kafka.restore import Restorer
from tocsin.kafka.topics import Names, find_inputs, prepare_topics
from tocsin.kafka.transactions import Aborted, Transactions
from tocsin.kafka.watching import Stale
from tocsin.language.plan import Plan
from tocsin.runner.app import App
from tocsin.runner.finish_line import FinishLine
from tocsin.runner.inputs import Inputs
from tocsin.runner.pace import Every
from tocsin.runner.partition import Partition
from tocsin.summary import Summary

log = logging.getLogger(__name__)

COMMIT_SECONDS = 1.0
COMMIT_WEIGHT = 32 * 2**20
_RESTORE_SLICE_SECONDS = 0.1
_STALL_SECONDS = 30
_SECONDS_TO_DELIVER_AT_EXIT = 5.0


@dataclass(frozen=True)
class Options:
    beginning: Beginning
    until_end: bool
    instance: str | None
    """A name that stays with this worker through restarts, such as its pod's."""
    registry: Registry


@dataclass(frozen=True)
class _Commit:
    changed: list[Partition]
    began: float
    records: int
    ends: Future[dict[Slot, int]]


class Worker:
    def __init__(
        self,
        plan: Plan,
        tables: Mapping[str, Table],
        cluster: Cluster,
        destinations: Destinations,
        options: Options,
        summary: Summary,
    ) -> None:
        names = Names(destinations.app)
        inputs = find_inputs(cluster, plan)
        require_same_partitioning(cluster, names.app, plan, inputs)
        topics = prepare_topics(cluster, names, plan, inputs)
        self._starts = deploy(cluster, topics, plan.text, options.beginning)
        self._app = App(plan, tables, topics, summary, options.registry)
        self._cluster = cluster
        self._finish_line = FinishLine(cluster, topics) if options.until_end else None
        identity = f"{names.app}.{options.instance or uuid.uuid4().hex}"
        self._transactions = Transactions(cluster.clients, identity, min(topics.room.values()))
        self._dispatcher = Dispatcher(destinations, cluster)
        self._inputs = Inputs(cluster, topics, self._app.can_decode)
        self._membership = Membership(cluster, names, options.instance, self._on_assign, self._on_revoke, self._on_lost)
        self._restorer = Restorer(cluster, topics, self._starts)
        self._assigned: list[int] = []
        self._partitions: dict[int, Partition] = {}
        self._revoked: dict[int, Partition] = {}
        """Kept in case they come straight back, since a rebalance revokes everything."""
        self._restoring: Iterator[None] | None = None
        self._committer = ThreadPoolExecutor(1, "commit")
        self._under_way: _Commit | None = None
        self._committed_at = self._commit_took = 0.0
        self._first_read_at: float | None = None
        self._records_committed = 0
        self._ticks, self._checks, self._progress, self._reports = Every(0.5), Every(5), Every(2), Every(60)
        self._stalls = Every(_STALL_SECONDS)

    def run(self, stop: Event) -> None:
        with ExitStack() as closing:
            for close in (self._membership.close, self._close_readers):
                closing.callback(close)
            closing.callback(self._dispatcher.close, 1.0)
            while not stop.is_set() and not self._step():
                pass
            self._wind_down()
        if self._finish_line and stop.is_set():
            raise RunError("stopped before the end of the input; the app can go on from here")

    def _step(self) -> bool:
        """True once --until-end is met."""
        self._dispatcher.check()
        try:
            self._membership.poll(0 if self._partitions or self._restoring else 0.1)
            if self._restoring:
                self._end_commit()
                self._restore_a_little(self._restoring)
            if self._partitions:
                self._read()
                self._commit_if_due()
            settled = self._membership.generation is not None and not (self._restoring or self._under_way)
            if self._finish_line and settled:
                return self._finish_line.crossed(self._partitions, self._membership)
        except Aborted as error:
            log.warning("a commit failed (%s), so going back to the last one", error)
            self._drop_partitions()
            self._restoring = self._restore()
            time.sleep(0.1)
        except Stale as error:
            log.warning("%s, so connecting anew (Kafka's last error: %s)", error, self._last_error)
            self._on_revoke()
            self._renew_readers()
            self._restoring = self._restore()
        except KafkaException as error:
            log.log(
                logging.WARNING if self._progress.due() else logging.DEBUG,
                "waiting for Kafka: %s",
                describe(error),
            )
        return False

    @property
    def _last_error(self) -> str:
        return self._cluster.clients.last_error or "none"

    def _close_readers(self) -> None:
        self._inputs.close()
        self._restorer.close()

    def _renew_readers(self) -> None:
        self._close_readers()
        self._inputs = Inputs(self._cluster, self._app.topics, self._app.can_decode)
        self._restorer = Restorer(self._cluster, self._app.topics, self._starts)

    def _read(self) -> None:
        summary, began = self._app.summary, time.monotonic()
        impatient = self._restoring or self._finish_line or any(p.has_firings for p in self._partitions.values())
        self._inputs.read(self._partitions, 0.005 if impatient else 0.05)
        if self._first_read_at is None and summary.records:
            self._first_read_at = began
        if self._checks.due():
            self._app.topics.verify(self._cluster)
        if self._finish_line is None and self._ticks.due():
            self._inputs.tick(self._partitions)
        if self._reports.due() and summary.records:
            log.info("so far: %s", summary)

    def _commit_if_due(self) -> None:
        """Under a backlog, reading goes on while Kafka works on a commit."""
        if self._under_way is None and self._commit_is_due():
            self._begin_commit()
        if commit := self._under_way:
            overdue = time.monotonic() - commit.began > COMMIT_SECONDS or self._weight >= COMMIT_WEIGHT
            if commit.ends.done() or overdue or self._restoring or not self._inputs.busy:
                self._end_commit()

    @property
    def _weight(self) -> int:
        return sum(partition.weight for partition in self._partitions.values())

    def _commit_is_due(self) -> bool:
        partitions = self._partitions.values()
        waited = time.monotonic() - self._committed_at
        if self._dispatcher.lease_left < self._lease_seconds / 2 and any(p.ledger.waiting for p in partitions):
            return True
        if not any(partition.has_changes for partition in partitions):
            return False
        if waited >= COMMIT_SECONDS or self._weight >= COMMIT_WEIGHT:
            return True
        if self._finish_line and self._finish_line.read_by(self._partitions):
            return waited > max(0.05, self._commit_took)
        # Under a backlog, committing for each firing would only make it longer.
        urgent = any(partition.has_firings for partition in partitions)
        return urgent and waited > self._commit_took and self._inputs.caught_up(partitions)

    @property
    def _lease_seconds(self) -> float:
        return self._membership.session_seconds / 2

    def _commit(self) -> None:
        self._begin_commit()
        self._end_commit()

    def _begin_commit(self) -> None:
        began, partitions = time.monotonic(), self._partitions.values()
        # 1. Nothing read from a re-created or widened topic may be committed.
        self._app.topics.verify(self._cluster)
        # 2. Firings, dumps, outputs, changed state and offsets go in one fenced transaction.
        changed = [partition for partition in partitions if partition.has_changes]
        writes = [batch for partition in changed for batch in partition.prepare()]
        offsets = [offset for partition in partitions for offset in partition.group_offsets()]
        ends = self._committer.submit(self._transactions.commit, writes, offsets, self._membership.generation)
        self._under_way = _Commit(changed, began, self._app.summary.records, ends)

    def _end_commit(self) -> None:
        if (commit := self._under_way) is None:
            return
        self._under_way = None
        ends = commit.ends.result()
        # 3. Only once it has passed may the effects be delivered.
        for partition in commit.changed:
            partition.committed(ends)
        self._dispatcher.allow((p.ledger for p in self._partitions.values()), commit.began + self._lease_seconds)
        self._committed_at = time.monotonic()
        self._commit_took = self._committed_at - commit.began
        if self._first_read_at is not None and commit.records > self._records_committed:
            self._records_committed = commit.records
            self._app.summary.seconds = self._committed_at - self._first_read_at

    def _restore(self) -> Iterator[None]:
        began = time.monotonic()
        self._transactions.connect()
        revoked = {number: p for number, p in self._revoked.items() if number in self._assigned}
        self._revoked = dict(revoked)
        for number in (yield from self._restorer.untouched({n: p.state_log.end for n, p in revoked.items()})):
            self._start(revoked[number])
        self._revoked = revoked = {}
        missing = [number for number in self._assigned if number not in self._partitions]
        for number, restored in (yield from self._restorer.restore(missing)).items():
            partition = Partition(self._app, number, restored)
            yield from partition.load(restored.records)
            self._start(partition)
        keys = sum(partition.engine.keys for partition in self._partitions.values())
        if self._assigned:
            log.info(
                "running partitions %s with %s keys, ready in %.1f s",
                self._assigned,
                f"{keys:,}",
                time.monotonic() - began,
            )
        else:
            log.info("standing by: other workers have all the partitions")

    def _start(self, partition: Partition) -> None:
        self._partitions[partition.number] = partition
        # Marked as changed, so that the first thing it does is a commit: its offsets are fixed before
        # anything is read, and we know that it is ours before anything is delivered.
        partition.ledger.changed = True
        self._committed_at = 0.0
        self._inputs.start(partition)

    def _restore_a_little(self, steps: Iterator[None]) -> None:
        deadline = time.monotonic() + _RESTORE_SLICE_SECONDS
        self._restoring = self._restore()  # If a step raises, begin again.
        for _ in steps:
            if time.monotonic() > deadline:
                self._restoring = steps
                if self._progress.due():
                    self._report_restore()
                return
        self._restoring = None

    def _report_restore(self) -> None:
        read = self._restorer.records_read
        waiting = f"; waiting for {self._restorer.waiting_for}" if self._restorer.seconds_stalled > 1 else ""
        log.info("restoring partitions %s: %s state records read%s", self._assigned, f"{read:,}", waiting)
        if self._restorer.seconds_stalled > _STALL_SECONDS and self._stalls.due():
            log.warning(
                "the restore stands still (Kafka's last error: %s). If a transaction has outlasted its time-out, "
                "end it with kafka-transactions.sh (find-hanging, then abort)",
                self._last_error,
            )

    def _on_assign(self, numbers: list[int]) -> None:
        self._assigned = numbers
        self._restoring = self._restore()
        self._progress.reset()

    def _on_revoke(self) -> None:
        try:
            self._end_commit()
            if any(partition.has_changes for partition in self._partitions.values()):
                self._commit()
            self._revoked |= self._partitions
        except (Aborted, KafkaException) as error:
            log.warning("the commit before a rebalance failed (%s); the next owner repeats that work", error)
        self._drop_partitions()

    def _on_lost(self) -> None:
        log.warning("the group has given our partitions away; what was not committed is dropped")
        self._drop_partitions()
        self._transactions.disconnect()  # The usual cause is an outage, which a producer may not get over.

    def _drop_partitions(self) -> None:
        self._dispatcher.withdraw()
        if commit := self._under_way:
            self._under_way = None
            commit.ends.exception()  # Waits. The restore will show how it ended.
        self._inputs.stop()
        self._partitions, self._restoring = {}, None

    def _wind_down(self) -> None:
        """Commits what was read, and gives deliveries a moment. The next owner does the rest."""
        deadline = time.monotonic() + (0 if self._finish_line else _SECONDS_TO_DELIVER_AT_EXIT)
        partitions = self._partitions.values()
        try:
            self._end_commit()
            while True:
                waiting = any(partition.ledger.waiting for partition in partitions)
                if any(partition.has_changes for partition in partitions):
                    self._commit()
                elif not waiting:
                    return
                if time.monotonic() > deadline:
                    return
                time.sleep(0.1)
        except (Aborted, KafkaException) as error:
            log.warning("the last commit failed (%s); the next owner repeats that work", error)
