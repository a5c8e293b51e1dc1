"""The loop of one worker. Each turn polls the consumer group, restores a little, reads, and commits if that is due."""

import gc
import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from threading import Event

from confluent_kafka import KafkaException

from tocsin.common.clock import Every
from tocsin.common.errors import RunError, UsageError
from tocsin.delivery.outbox.dispatcher import Dispatcher
from tocsin.engine.signals.grid import MADE_UP
from tocsin.kafka.changelog.restore import Restorer
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.client.stalls import Stale
from tocsin.kafka.client.transactions import Aborted, Transactions
from tocsin.runner.backfill.thread import BackfillThread
from tocsin.runner.commit.commits import Commits
from tocsin.runner.correlation.host import CorrelatorHost
from tocsin.runner.memory import Memory, trim_heap
from tocsin.runner.monitoring.vitals import Phase, Vitals
from tocsin.runner.partition import Partition
from tocsin.runner.reading.finish_line import FinishLine
from tocsin.runner.reading.gaps import follow_restore
from tocsin.runner.reading.inputs import Inputs
from tocsin.runner.reading.retries import Retries
from tocsin.runner.rescaling.leader import Rescaling
from tocsin.runner.rescaling.scale import Scale
from tocsin.runner.resolutions import Resolutions
from tocsin.runner.startup.set_up import SetUp
from tocsin.runner.watchdog.watchdog import Watchdog

log = logging.getLogger(__name__)

STOPPED_EARLY = "stopped before the end of the input; the app can go on from here"
_RESTORE_SLICE_SECONDS = 0.1
_SECONDS_TO_DELIVER_AT_EXIT = 5.0
_SECONDS_FOR_OTHERS_TO_LEAVE = 5
_IDLE_SECONDS_A_PARTITION, _LONGEST_IDLE_SECONDS = 0.008, 2.0


class _Outdated(Exception):
    """Raised inside the loop when a later plan has been deployed."""


class _NotTheLeader(Exception):
    """Raised inside the loop when the app is being rescaled, and another worker leads that."""


class Worker:
    """Runs the partitions that the consumer group gives it, on one thread.

    It is handed all that it knows of the outside: it reaches Kafka through `app.cluster`, reads the time from
    `app.clock`, and delivers through `dispatcher`. So a test can drive `step` with stand-ins for those.
    """

    def __init__(self, set_up: SetUp, dispatcher: Dispatcher, vitals: Vitals) -> None:
        app, self._partitioning, self._tables, self._deployment, heartbeat = set_up
        options, names, topics, clock, cluster = app.options, app.names, app.topics, app.clock, app.cluster
        self._app, self._clock, self._cluster, self._dispatcher, self._vitals = app, clock, cluster, dispatcher, vitals
        vitals.ends_of = cluster.ends
        self._scale = scale = Scale(app)
        self._rescaling = Rescaling(app, scale) if scale.changes else None
        self._finish_line = FinishLine(app) if options.until_end else None
        identity = f"{names.app}.{options.instance or uuid.uuid4().hex}"
        self._transactions = Transactions(cluster.clients, identity, min(topics.room.values()))
        self._membership = Membership(cluster, names, options.instance, self._on_assign, self._on_revoke, self._on_lost)
        self._open_readers()
        self._assigned: list[int] = []
        self._offered: list[int] = []
        """The partitions that the group has given it. During a rescaling it runs all the state's partitions, or none.
        """
        self._rejoins = Every(_SECONDS_FOR_OTHERS_TO_LEAVE, clock)
        self._partitions: dict[int, Partition] = {}
        self._revoked: dict[int, Partition] = {}
        """Revoked partitions are kept in case they come straight back, since a rebalance revokes everything."""
        self._restoring: Iterator[None] | None = None
        self._commits = Commits(app, self._partitions, self._transactions, self._membership, dispatcher, vitals)
        self._checks, self._complaints, self._reports = Every(5, clock), Every(2, clock), Every(60, clock)
        self._memory = Memory(clock)
        self._backfills = BackfillThread(app)
        self._retries = Retries(app)
        self._resolutions = Resolutions(app)
        self._watchdog = Watchdog(app, heartbeat, self._dispatcher, self._tables)
        self._correlation = CorrelatorHost(app, dispatcher.policy)
        self._surveys, self._looks = Every(0.5, clock), Every(1, clock)

    def run(self, stop: Event) -> None:
        """Blocks until `stop` is set or the work is done, makes a last commit, and closes everything.

        It raises StartOver or Unreachable if a new worker has to be set up, and RunError or UsageError if none would
        help.
        """
        with ExitStack() as closing:
            closing.callback(self._membership.close)
            closing.callback(self._close_readers)
            for part in (self._tables.reader, self._backfills, self._retries, self._watchdog, self._correlation):
                closing.callback(part.close)
            closing.callback(self._dispatcher.close, 1.0)
            closing.push(self._save_deliveries)
            has_no_job = self._app.options.rescaling.is_the_job and not self._rescaling
            while not (stop.is_set() or has_no_job):
                try:
                    if self.step():
                        break
                except _Outdated:
                    self._stand_by(stop)
                except _NotTheLeader:
                    self._leave_it_to_the_leader(stop)
            self._vitals.phase = Phase.STOPPING
            self._wind_down()
            self._inputs.purge(self._partitions)
        if self._finish_line and stop.is_set():
            raise RunError(STOPPED_EARLY)

    def step(self) -> bool:
        """Takes one turn of the loop, and returns whether --until-end is met. It waits up to 2 s for input."""
        self._dispatcher.check()
        self._show(self._phase)
        try:
            self._require_latest(ask=self._looks.due())
            if self._checks.due():
                self._app.topics.verify(self._cluster)
            self._poll_group()
            if self._restoring:
                self._commits.finish()
                self._restore_a_little(self._restoring)
            self._backfills.poll(self._assigned, any(partition.is_warming for partition in self._partitions.values()))
            if self._partitions:
                self._read_and_commit()
            return self._rescale(self._rescaling) if self._rescaling else self._has_finished()
        except Aborted as error:
            log.warning("a commit failed (%s), so going back to the last one", error)
            self._drop_partitions()
            self._restoring = self._restore()
            self._clock.sleep(0.1)
        except Stale as error:
            log.warning("%s, so connecting anew (%s)", error, self._cluster.clients.last_failure)
            self._on_revoke()
            self._close_readers()
            self._open_readers()
            self._restoring = self._restore()
        except KafkaException as error:
            if self._complaints.due():
                log.warning("waiting for Kafka: %s (%s)", describe(error), self._cluster.clients.last_failure)
        return False

    def _require_latest(self, ask: bool = True) -> None:
        if not self._deployment.is_latest(ask):
            raise _Outdated
        self._scale.check()

    def _poll_group(self) -> None:
        """Lets a rebalance happen. During a rescaling, the owner of partition 0 stays in the group, and gets all the
        other partitions as their owners leave it.
        """
        # To join the group would interrupt the leader, and might move all the state to this worker.
        if self._rescaling and not self._membership.has_joined and self._rescaling.has_another_leader():
            raise _NotTheLeader
        self._membership.poll(0 if self._partitions or self._restoring else 0.1)
        if self._rescaling and self._membership.generation is not None and not self._assigned:
            if 0 not in self._offered:
                raise _NotTheLeader
            if self._rejoins.due():
                self._leave()  # A named worker is given the share that it had, even if the state has grown since.

    def _read_and_commit(self) -> None:
        self._watchdog.poll(self._partitions)
        if not self._rescaling:
            self._resolutions.poll(self._partitions.values())
        is_retrying = not self._rescaling and self._retries.poll(self._partitions.values())
        if not (is_retrying and self._finish_line):  # Reading would tell the shuffle that nothing is to come.
            self._read()
        if self._correlation.poll(self._partitions):
            # These alerts have waited already, so they are committed at once even under a backlog.
            self._commits.finish()
            self._commits.policy.hurry()
        self._commits.keep_pace(self._inputs, self._finish_line)
        is_idle = not self._inputs.busy and self._commits.is_up_to_date
        self._memory.poll(self._partitions.values(), self._app.summary.records, is_idle)

    def _has_finished(self) -> bool:
        if not self._finish_line or self._phase not in (Phase.RUNNING, Phase.SPARE) or self._commits.under_way:
            return False
        crossed = self._finish_line.crossed(self._partitions) and not self._retries.are_due(self._partitions.values())
        crossed = crossed and self._correlation.has_finished(self._partitions, self._commits.flush)
        return crossed and self._watchdog.has_told_all(self._partitions, self._commits.flush)

    def _rescale(self, rescaling: Rescaling) -> bool:
        """Takes a rescaling one step further, and returns whether --until-end is met."""
        if self._partitions and not self._restoring:
            rescaling.poll(self._partitions, self._commits)
            if rescaling.decision:
                self._drop_partitions()
                self._restoring = rescaling.move(self._restorer, self._transactions, self._membership)
        return rescaling.is_drained and self._correlation.has_finished(self._partitions, self._commits.flush)

    def _leave_it_to_the_leader(self, stop: Event) -> None:
        """Stays out of the group until the state has moved, or until no other worker is in it."""
        self._leave()
        log.info("standing by: another worker leads the rescaling")
        while not stop.wait(0.5):
            self._show(Phase.RESCALING)
            with suppress(KafkaException):
                if not self._deployment.is_latest():
                    return
                self._scale.check()
                if not self._cluster.members(self._app.names.app):
                    return

    @property
    def _phase(self) -> Phase:
        if self._membership.generation is None or (self._rescaling and not self._assigned):
            return Phase.JOINING
        if self._restoring:
            return Phase.RESTORING
        return Phase.RUNNING if self._partitions else Phase.SPARE

    def _show(self, phase: Phase) -> None:
        """Tells the health and metrics endpoints that the loop is alive, and in which phase."""
        self._vitals.beat()
        if phase != self._vitals.phase or self._surveys.due():
            self._vitals.survey(self._app, list(self._partitions.values()))
            self._vitals.phase = phase

    def _open_readers(self) -> None:
        self._inputs = self._rescaling.open_inputs() if self._rescaling else Inputs(self._app)
        self._restorer = Restorer(self._cluster, self._app.topics, self._deployment.starts)

    def _close_readers(self) -> None:
        self._inputs.close()
        self._restorer.close()

    def _seconds_to_wait(self) -> float:
        """Returns how long to wait for input. Each turn looks at every partition, so an idle worker with many waits
        longer.
        """
        partitions = self._partitions.values()
        if self._restoring or self._finish_line or self._commits.under_way or any(p.is_urgent for p in partitions):
            return 0.005
        idle = min(_IDLE_SECONDS_A_PARTITION * len(partitions), _LONGEST_IDLE_SECONDS)
        if idle < 0.1 or self._rescaling:
            return 0.1
        return 0.1 if any(p.has_changes or p.shuffle.rows_wait or p.outbox.waiting for p in partitions) else idle

    def _read(self) -> None:
        summary, began = self._app.summary, self._clock.monotonic()
        wait = min(self._seconds_to_wait(), self._correlation.seconds_to_wait)
        if not self._finish_line:
            for partition in self._partitions.values():
                partition.idleness.note_outage(self._cluster.outages.seen_at)
        self._inputs.read(self._partitions, wait, self._tables)
        # Signals whose keys never meet are joined with NULLs in the end, and that must not be committed.
        try:
            self._partitioning.check(now=any(p.engine.outputs.counts[MADE_UP] for p in self._partitions.values()))
        except UsageError:
            self._app.topics.verify(self._cluster)  # Keys also part ways when a topic has just gained partitions.
            raise
        if self._commits.first_read_at is None and summary.records:
            self._commits.first_read_at = began
        self._inputs.look(self._partitions)
        if self._reports.due() and summary.records:
            for line in str(summary).splitlines():
                log.info("so far: %s", line)

    def _restore(self) -> Iterator[None]:
        """Starts the assigned partitions, in small steps. A revoked one is used again if nobody wrote to it."""
        began = self._clock.monotonic()
        if self._rescaling:
            self._rescaling.begin()
            if not self._assigned:
                return
        self._transactions.connect()
        revoked = {number: p for number, p in self._revoked.items() if number in self._assigned}
        self._revoked = dict(revoked)
        for number in (yield from self._restorer.untouched({n: p.state_log.end for n, p in revoked.items()})):
            self._start(revoked[number])
        self._revoked = revoked = {}
        gc.collect()  # An engine refers to itself, so only the collector frees one that was dropped.
        missing = [number for number in self._assigned if number not in self._partitions]
        found = yield from self._restorer.restore(missing)
        # A plan is deployed before it writes, so state of a later plan never gets past this.
        yield from self._restorer.answer("the latest plan", self._require_latest)
        yield from self._restorer.answer("the stored rules", self._app.rules.log.catch_up)
        for number, restored in found.items():
            partition = Partition(self._app, number, restored)
            yield from partition.load(restored.records)
            follow_restore(partition, restored)
            self._start(partition)
        trim_heap()
        if not self._assigned:
            log.info("standing by: other workers have all the partitions")
            return
        keys, seconds = sum(p.engine.keys for p in self._partitions.values()), self._clock.monotonic() - began
        self._vitals.restores.add(seconds)
        log.info("running partitions %s with %s keys, ready in %.1f s", self._assigned, f"{keys:,}", seconds)

    def _start(self, partition: Partition) -> None:
        self._partitions[partition.number] = partition
        # Marked as changed, so that the first thing it does is a commit: its offsets are fixed before
        # anything is read, and we know that it is ours before anything is delivered.
        partition.outbox.changed = True
        self._commits.policy.hurry()
        self._inputs.start(partition)

    def _restore_a_little(self, steps: Iterator[None]) -> None:
        """Runs steps of the restore for a moment only, so that the group is still polled."""
        deadline = self._clock.monotonic() + _RESTORE_SLICE_SECONDS
        self._restoring = self._restore()  # If a step raises, begin again.
        for _ in steps:
            if self._clock.monotonic() > deadline:
                self._restoring = steps
                if self._complaints.due():
                    self._restorer.report(self._assigned)
                return
        self._restoring = None

    def _stand_by(self, stop: Event) -> None:
        """Leaves the partitions to the workers of a later plan, until this plan is deployed again."""
        if self._finish_line:
            raise RunError(f"the plan {self._app.deployed.fingerprint} was deployed before this one reached the end")
        self._leave()
        log.info("standing by: the plan %s has replaced this worker's", self._app.deployed.fingerprint)
        while not self._deployment.is_back():
            self._show(Phase.UNATTENDED if self._deployment.is_unattended else Phase.OUTDATED)
            if stop.wait(1):
                return
        log.info("this worker's plan is the latest again")

    def _leave(self) -> None:
        self._on_revoke()
        self._revoked = {}
        self._membership.leave()
        self._backfills.poll((), False)

    def _on_assign(self, numbers: list[int]) -> None:
        self._offered, self._assigned = numbers, self._rescaling.share(numbers) if self._rescaling else numbers
        self._rejoins.reset()
        self._restoring = self._restore()
        self._complaints.reset()

    def _on_revoke(self) -> None:
        try:
            self._commits.hand_over()
            self._revoked |= self._partitions
        except (Aborted, KafkaException) as error:
            log.warning("the commit before a rebalance failed (%s); the next owner repeats that work", error)
        self._drop_partitions()

    def _on_lost(self) -> None:
        log.warning("the group has given our partitions away; what was not committed is dropped")
        self._drop_partitions()
        self._transactions.disconnect()  # The usual cause is an outage, which a producer may not get over.

    def _drop_partitions(self) -> None:
        """Stops delivering and reading, and forgets all that is not committed."""
        self._dispatcher.withdraw()
        self._commits.await_transaction()  # The restore will show how it ended.
        self._inputs.stop()
        self._correlation.drop()
        self._partitions.clear()
        self._restoring = None

    def _wind_down(self) -> None:
        """Commits what was read, and gives deliveries a moment. The next owner does the rest."""
        deadline = self._clock.monotonic() + (0 if self._finish_line else _SECONDS_TO_DELIVER_AT_EXIT)
        partitions = self._partitions.values()
        try:
            self._watchdog.count(self._partitions)
            self._commits.flush()
            while self._clock.monotonic() < deadline and any(p.outbox.waiting or p.has_changes for p in partitions):
                self._clock.sleep(0.1)
                self._commits.flush()
            self._commits.hand_over(stopping=True)
        except (Aborted, KafkaException) as error:
            log.warning("the last commit failed (%s); the next owner repeats that work", error)

    def _save_deliveries(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Commits what was delivered if the loop is left on an error, so that the next owner doesn't page it again."""
        try:
            if isinstance(error, Exception):
                self._commits.hand_over_deliveries()
        except (Aborted, KafkaException, RunError) as failure:
            log.warning("the last commit failed (%s); the next owner repeats the latest deliveries", failure)
