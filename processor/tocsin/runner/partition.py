"""One partition of an app: its engine, its place in each input, and all that it has to commit."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from confluent_kafka import Message

from tocsin.delivery.outbox.cursors import OutboxCursors
from tocsin.delivery.timeline import event_of_member
from tocsin.engine.engine import Engine
from tocsin.engine.shuffle.sender_reports import SenderStatus
from tocsin.kafka.changelog.restore import Restored
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.feeding import between_table_changes, feed_messages
from tocsin.kafka.records.journal import decode_merges
from tocsin.plugin import TIME_MIN
from tocsin.replay.back_pressure import held_back
from tocsin.runner.app import App
from tocsin.runner.backfill.cold_state import ColdState
from tocsin.runner.commit.delivery_commit import LastCommit
from tocsin.runner.commit.delivery_progress import DeliveryProgress
from tocsin.runner.commit.dump_weight import DumpWeight
from tocsin.runner.commit.empty_checkpoint import EMPTY_CHECKPOINT
from tocsin.runner.commit.journal import Journal
from tocsin.runner.commit.outgoing import Outgoing
from tocsin.runner.correlation.contribution import Contribution
from tocsin.runner.correlation.state import CorrelatorState
from tocsin.runner.reading.idleness import Idleness
from tocsin.runner.shuffle_link import ShuffleLink
from tocsin.runner.watchdog.episodes import Episodes
from tocsin.runner.watchdog.tallies import Tallies

_ROWS_BETWEEN_MERGES = 16_384


class Partition:
    """Feeds one engine with its input, and has each change of stored rules take effect at its place in that input.

    Only the worker's loop calls it. `commit/checkpoint.py` gathers its changes, and `shuffle_link.py` is its end of the
    shuffle. It is thrown away if a commit fails, since it is then ahead of Kafka.
    """

    def __init__(self, app: App, number: int, restored: Restored) -> None:
        self.app, self.number = app, number
        self.offsets = restored.offsets
        """The next offset to read of each input topic."""
        self.added = restored.added
        """During a rescaling, partition 0 keeps here the next offsets of the input partitions that the state lacks."""
        self.saved = saved = restored.checkpoint or EMPTY_CHECKPOINT
        self.cold = ColdState(app, saved, self.offsets, self.added)
        plan, count, suspended = app.plan, app.topics.partitions, self.cold.suspensions.waiting
        self.engine = Engine(plan, number, plan.outputs, app.tables, app.lookups, count, suspended, app.table_history)
        self.unjudged: deque[tuple[str, Messages | int]] = deque()
        """What was fetched past a halt, by topic: messages, and offsets to `reach`."""
        self.outbox = OutboxCursors(number, app.topics, saved["cursors"], restored.outbox_ends, app.priority)
        self.state_log = restored.log
        self.outgoing = Outgoing(app, number)
        self.journal = Journal(app, self.engine, self.offsets, self.outgoing, saved)
        self.idleness = Idleness(self.engine, self.journal.decide, saved["reads"], app.options.waits)
        self.shuffle = ShuffleLink(app, self.engine, self.journal, self.outgoing, self.cold)
        self.delivery = DeliveryProgress()
        self.contribution = Contribution(app, self.engine, self.outbox, saved)
        self.correlation = CorrelatorState(app, saved["correlator"])
        self.correlation.correlator.on_event = lambda *event: self.outbox.note(event_of_member(*event))
        self.tallies, self.troubles = Tallies(saved["tallies"]), Episodes(saved["troubles"])
        self.retried: int = saved["retried"]
        """The offset in this partition of the dead letters up to which they have been retried."""
        self.table_faults: dict[str, int] = dict(saved["table_faults"])
        """For each partition of each table, the offset of the last bad row that became a dead letter."""
        self.resume_at = dict(self.offsets)
        """The input offsets in the last checkpoint. The shuffle's stays at the oldest row that waits in a merge."""
        self.checkpoint = b""
        """The last checkpoint that was taken, which may not be committed yet."""
        self.last_commit: LastCommit | None = None
        self._checkpointed_offsets = (dict(self.offsets), dict(self.added)) if restored.checkpoint else None
        self._has_recreated_input = bool(restored.gaps)
        self._started_at = app.clock.wall()
        self._bytes_read = 0
        self._dumps = DumpWeight()
        self._has_taken_rules = False

    def load(self, records: dict[bytes, bytes]) -> Iterator[None]:
        """Loads the restored state records, and empties the dict. It yields often, so that the loop can poll."""
        self.outbox.load(records)
        self.correlation.correlator.load(records)
        # Records that are sent again to a re-created topic see the rows of their own time.
        if not self._has_recreated_input:
            for origin, arrival in self.saved["table_arrivals"].items():
                self.engine.arrive(origin, arrival)
        for origin, epoch in self.saved["epochs"].items():
            self.engine.take_rules(origin, epoch, self.app.rules.plan_at(epoch))
        yield from self.engine.restore(records)
        records.clear()
        self.cold.note_cuts(self.engine)
        is_edited = (self.saved["plan"], self.saved["actions"]) != (self.app.fingerprint, self.app.rules.allowed)
        if is_edited or self.saved["rescaled"]:
            self.journal.plan_started(decode_merges(self.saved["merges"]))
        self.engine.views.on_change = self.journal.table_changed
        self.follow_tables()

    def wait_after_gap(self, topic: str) -> None:
        """Pauses the timers, until the keys of the topic have had time to show up again."""
        self.idleness.note_gap(self.app.sources_of[topic], self.app.clock.wall())

    def follow_tables(self) -> None:
        """Takes the table changes that wait for no record: first rows, and those past the history's horizon."""
        self.journal.copy_tables()
        for origin in self.engine.views.origins:
            self.engine.arrive(origin, TIME_MIN)

    def take(self, topic: str, messages: Messages, wall: int) -> None:
        """Judges a run of messages, cut at each change of stored rules. Those past a halt wait in `unjudged`."""
        if topic == self.app.names.shuffle:
            self._take_shuffle_batches(messages)
            return
        while not self.waits_with(topic):
            if (change := self._next_change(topic)) is None or change >= messages.end:
                self._feed(topic, messages, wall)
                return
            before = messages.before(change)
            self._feed(topic, messages[:before], wall)
            self.reach(topic, change)
            self._follow_sources()
            messages = messages[before:]
        self.unjudged.append((topic, messages))

    def take_rerouted(self, topic: str, messages: Sequence[Message], wall: int) -> None:
        """Judges messages from any of the topic's partitions. The caller keeps the offsets and the epochs."""
        for run in between_table_changes([self.engine], self.app.decoders[topic], messages, wall):
            self.journal.rerouted(topic, wall, run)
            self.judge(self.app.decoders[topic], run, wall)

    def waits_with(self, topic: str) -> bool:
        """Returns whether the topic's records have to wait for the end of a backfill's halt."""
        is_halted = not self.cold.halted(self.engine).isdisjoint(self.app.sources_of[topic])
        return is_halted or any(topic == waiting for waiting, _ in self.unjudged)

    @property
    def is_warming(self) -> bool:
        return bool(self.cold.suspensions or self.cold.halted(self.engine))

    def follow_rules(self) -> None:
        """Applies the changes of stored rules that are due, and judges what waited. Raises KafkaException."""
        self._follow_sources()
        unjudged, self.unjudged = self.unjudged, deque()
        for topic, fetched in unjudged:
            if isinstance(fetched, int):
                self.reach(topic, fetched)
            else:
                self.take(topic, fetched, self.app.clock.wall())
        if self.engine.shuffle.halted:
            self.shuffle.merge()  # The halt may be over.
        for task_name, merge in self.engine.shuffle.merges.items():
            while merge.next_epoch > merge.epoch:
                self._take_rules(task_name, merge.next_epoch)
                self.shuffle.merge()

    def refuse_row(self, message: Message, table: str, reason: str) -> None:
        """Makes a dead letter of a table's bad row, only once, though each start reads the table anew."""
        place, offset = f"{table} {message.partition()}", message.offset() or 0
        if offset > self.table_faults.get(place, -1):
            self.table_faults[place] = offset
            self.outgoing.refuse(message, table, reason)

    def note_retried(self, offset: int) -> None:
        """Moves the cursor of retried dead letters. What was delivered no longer covers all that was judged."""
        self.retried, self.outbox.changed = offset, True
        self.delivery.reset()

    def reach(self, topic: str, offset: int) -> None:
        """Moves to an offset before which only transaction markers and aborted records are left."""
        if topic == self.app.names.shuffle:
            self._read_shuffle_to(max(self.offsets[topic], offset))
        elif not self.waits_with(topic):
            self.offsets[topic] = max(self.offsets[topic], offset)
        else:
            self.unjudged.append((topic, offset))

    def look(self, ends: Mapping[PartitionId, int], wall: int) -> None:
        """Lets idle time pass in the sources that are read to their `ends`, or that lack this partition."""
        if self.cold.halted(self.engine):
            return
        until_end = self.app.options.until_end
        places = {
            source.name: (self.offsets.get(source.topic, 0), ends.get((source.topic, self.number), 0))
            for source in self.app.plan.sources
            if source.topic and self.engine.has_timers(source.name)
        }
        self._catch_up_with_tables({source for source, (offset, end) in places.items() if offset >= end}, wall)
        self.idleness.look(places, wall, until_end)
        self.shuffle.pace.note_look(wall)
        self.shuffle.pace.has_worked |= until_end or self.shuffle.rows_wait or self.is_warming

    def held_back(self, unread: Callable[[], Collection[str]]) -> set[str]:
        """Returns the topics that should not be read for now. `unread` returns those that have records left to read."""
        sources = {topic: self.app.sources_of[topic] for topic in self.offsets}
        return held_back([self.engine], sources, unread)

    @property
    def is_urgent(self) -> bool:
        """Whether a commit would get an alert on its way."""
        to_send = self.engine.shuffle.waiting or (self.idleness.news and self.shuffle.rows_wait)
        return bool(self.engine.outputs.firings or self.outbox.urgent or to_send or self._has_taken_rules)

    @property
    def has_changes(self) -> bool:
        """Whether there is anything to commit. The mere passing of time counts only if it must be reported."""
        outputs, shuffle = self.engine.outputs, self.engine.shuffle
        return bool(
            (self.offsets, self.added) != self._checkpointed_offsets
            or self.engine.unsaved
            or outputs.firings
            or outputs.files
            or self.outgoing.size > self.shuffle.size_that_can_wait
            or self.shuffle.has_changes
            or self.outbox.changed
            or self.tallies.changed
            or self.contribution.changed
            or self.correlation.changed
            or (shuffle.buffers and (shuffle.waiting or (self.idleness.news and self.shuffle.pace.is_due)))
        )

    @property
    def weight(self) -> int:
        """About how many bytes of work the next commit will be."""
        outputs = self.engine.outputs
        records = self.engine.unsaved + len(outputs.firings) + len(outputs.refused)
        records += sum(map(len, outputs.records.values())) + self.engine.shuffle.waiting // 4
        return self._bytes_read // 4 + self.outgoing.size + 256 * records + self._dumps.of(outputs.files)

    def reset_changes(self) -> None:
        """Starts afresh to track what has changed. A commit calls it just before it collects the outputs."""
        self._checkpointed_offsets = dict(self.offsets), dict(self.added)
        self._bytes_read, self._has_taken_rules = 0, False
        self._dumps.note_commit(self.engine.outputs.files)

    def _catch_up_with_tables(self, at_end: Collection[str], wall: int) -> None:
        """Applies the table changes that no record has brought on, once all the input before them has been judged."""
        for origin in self.engine.views.origins:
            merge = self.engine.shuffle.merges.get(origin)
            status = merge.status(wall) if merge else self.idleness.statuses.get(origin, SenderStatus(0))
            drained = wall if origin in at_end else status.drained
            if drained >= self._started_at:  # An older report knows nothing of what was written while the app was down.
                self.engine.arrive(origin, drained)

    def _read_shuffle_to(self, offset: int) -> None:
        """Moves the shuffle's offset. That alone is no change, or each round of reports would commit twice."""
        topic = self.app.names.shuffle
        self.offsets[topic] = offset
        if self._checkpointed_offsets:
            self._checkpointed_offsets[0][topic] = offset

    def _take_shuffle_batches(self, messages: Sequence[Message]) -> None:
        rows = 0
        for count, message in enumerate(messages, 1):
            rows += self.shuffle.receive(message)
            self._read_shuffle_to((message.offset() or 0) + 1)
            # Under a backlog, this keeps few rows in hand at a time.
            if rows >= _ROWS_BETWEEN_MERGES or count == len(messages):
                self.shuffle.merge()
                rows = 0

    def _feed(self, topic: str, messages: Sequence[Message], wall: int) -> None:
        for run in between_table_changes([self.engine], self.app.decoders[topic], messages, wall):
            self.journal.flush()
            self.journal.wall_arrivals(topic, wall, self.judge(self.app.decoders[topic], run, wall))
            self.offsets[topic] = run.end

    def judge(self, decoders: Sequence[SourceDecoder], messages: Sequence[Message], wall: int) -> list[int]:
        """Feeds the decoders' sources. Returns the offsets whose arrival time was `wall`, for the caller to journal."""
        watermarks = {decoder.source.name: self.engine.watermark(decoder.source.name) for decoder in decoders}
        size, undated = feed_messages([self.engine], decoders, messages, wall, self.app.summary, self.outgoing.refuse)
        self._bytes_read += size
        self.shuffle.pace.has_worked = True
        for source, before in watermarks.items():
            self.idleness.note_read(source, before, wall)
        return undated

    def _next_change(self, topic: str) -> int | None:
        """Returns the offset in the topic at which the next change of stored rules takes effect, if there is one."""
        epoch = min(self.engine.epochs.get(source, 0) for source in self.app.sources_of[topic])
        return self.app.rules.next_change(epoch, self.app.topics.inputs[topic], self.number)

    def _follow_sources(self) -> None:
        rules = self.app.rules
        if not rules.log.changes:
            return
        for source in self.app.plan.sources:
            if topic := self.app.topics.inputs.get(source.topic or ""):
                epoch = began = self.engine.epochs.get(source.name, 0)
                offset = self.offsets.get(topic.name, 0)
                while (change := rules.next_change(epoch, topic, self.number)) is not None and change <= offset:
                    epoch += 1
                if epoch > began:
                    self._take_rules(source.name, epoch)

    def _take_rules(self, origin: str, epoch: int) -> None:
        plan, before = self.app.rules.plan_at(epoch), self.engine.epochs.get(origin, 0)
        self.cold.follow(origin, range(before, epoch), plan)
        suspended = self.cold.suspensions.waiting
        self.journal.write("RulesTookEffect", origin=origin, epoch=epoch, suspended=sorted(suspended))
        self.app.rules.log.take_effect(self.engine, origin, epoch, plan, suspended)
        self.cold.note_cuts(self.engine)
        if origin in self.engine.sources:
            self.idleness.note_warmed(origin, self.app.clock.wall())
        self._has_taken_rules = self.shuffle.pace.has_worked = True
