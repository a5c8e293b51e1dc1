"""One partition of an app: its engine, its place in each input, and its outbox."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from confluent_kafka import Message, TopicPartition

from tocsin.common.clock import wall
from tocsin.delivery.outbox.cursors import Milestone, OutboxCursors
from tocsin.engine.engine import Engine
from tocsin.engine.shuffle.batches import EVERYONE, ShuffleBatch, decode_shuffle_batch
from tocsin.kafka.changelog.restore import Restored
from tocsin.kafka.changelog.state import CHECKPOINT_KEY
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.client.transactions import Writes
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.feeding import between_table_changes, feed_messages
from tocsin.kafka.records.journal import decode_merges, encode_merges
from tocsin.plugin import TIME_MIN
from tocsin.replay.back_pressure import held_back
from tocsin.runner.app import App
from tocsin.runner.backfill.cold_state import ColdState
from tocsin.runner.commit.delivery_commit import LastCommit
from tocsin.runner.commit.dump_weight import DumpWeight
from tocsin.runner.commit.journal import Journal
from tocsin.runner.commit.outgoing import Outgoing
from tocsin.runner.reading.idleness import Idleness
from tocsin.runner.reading.report_pace import ReportPace
from tocsin.runner.watchdog.episodes import Episodes
from tocsin.runner.watchdog.tallies import Tallies
from tocsin.schemas import avro

_ROWS_BETWEEN_MERGES = 16_384
_NEW: Mapping[str, Any] = {
    "plan": None,
    "reads": (),
    "cursors": (),
    "tables": {},
    "tables_copied": 0,
    "merges": {},
    "table_faults": {},
    "table_arrivals": {},
    "epochs": {},
    "journalled": 0,
    "retried": 0,
    "actions": (),
    "inputs": (),
    "warming": None,
    "tallies": {},
    "troubles": None,
    "rescaled": False,
}


class Partition:
    def __init__(self, app: App, number: int, restored: Restored) -> None:
        self.number = number
        self.offsets = restored.offsets
        self.added = restored.added
        """In partition 0, during a rescaling: the next offsets of the inputs' partitions that the state lacks."""
        self._saved = saved = restored.checkpoint or _NEW
        self.cold = ColdState(app, saved, self.offsets, self.added)
        self.engine = Engine(
            app.plan,
            number,
            app.plan.outputs,
            app.tables,
            app.lookups,
            app.topics.partitions,
            self.cold.suspensions.waiting,
            app.table_history,
        )
        self.unjudged: deque[tuple[str, Messages | int]] = deque()
        """What was fetched past a halt: messages, and offsets to `reach`."""
        self.outbox = OutboxCursors(number, app.topics, saved["cursors"], restored.outbox_ends, app.priority)
        self.last_commit: LastCommit | None = None
        self.state_log = restored.log
        self.outgoing = Outgoing(app, number)
        self.journal = Journal(app, self.engine, self.offsets, self.outgoing, saved)
        self.delivered_to: dict[str, int] | None = None
        """Offsets up to which the input is committed and all its effects are settled. For the shuffle, a wall time."""
        self.rows_sent = 0
        """How many rows it has handed to the shuffle."""
        self.reports: list[ShuffleBatch] = []
        """What `prepare` has left for every receiver of the shuffle. They go with those of the other partitions."""
        self.shuffle_done = 0
        """A committed offset, before which no parcel is needed any more."""
        self.tallies, self.troubles = Tallies(saved["tallies"]), Episodes(saved["troubles"])
        self.retried: int = saved["retried"]
        """The offset in this partition of the dead letters up to which they have been retried."""
        self._app = app
        self._idleness = Idleness(self.engine, self.journal.decide, saved["reads"], app.waits)
        self._pace = ReportPace(app.topics.partitions)
        self._table_faults: dict[str, int] = dict(saved["table_faults"])
        self._has_new_input = bool(restored.gaps)
        deleted = {topic.name for topic in app.topics.inputs.values() if not topic.partitions}
        self._deleted_inputs = [entry for entry in saved["inputs"] if entry["topic"] in deleted]
        """These stay in the checkpoint, so that the gap is seen when their topics are back."""
        self._started_at = wall()
        self._bytes_read = 0
        self._dumps = DumpWeight()
        self._has_taken_rules = False
        self._has_shuffled = False
        """Whether it has received or merged rows, or been asked for its watermarks, since it was last prepared."""
        self._size_that_can_wait = 0
        """Of the journal's entries that merging has made."""
        self._prepared_offsets = (dict(self.offsets), dict(self.added)) if restored.checkpoint else None
        self._resume_at = dict(self.offsets)
        self._milestone: tuple[dict[str, int], Milestone] | None = None
        self._checkpoint = b""

    def load(self, records: dict[bytes, bytes]) -> Iterator[None]:
        self.outbox.load(records)
        # Records that are sent again to a re-created topic see the rows of their own time.
        for origin, arrival in () if self._has_new_input else self._saved["table_arrivals"].items():
            self.engine.arrive(origin, arrival)
        for origin, epoch in self._saved["epochs"].items():
            self.engine.take_rules(origin, epoch, self._app.rules.plan_at(epoch))
        yield from self.engine.restore(records)
        records.clear()
        self.cold.note_cuts(self.engine)
        is_edited = (self._saved["plan"], self._saved["actions"]) != (self._app.fingerprint, self._app.rules.allowed)
        if is_edited or self._saved["rescaled"]:
            self.journal.plan_started(decode_merges(self._saved["merges"]))
        self.engine.views.on_change = self.journal.table_changed
        self.follow_tables()

    def wait_after_gap(self, topic: str) -> None:
        self._idleness.note_gap([decoder.source.name for decoder in self._app.decoders[topic]], wall())

    def follow_tables(self) -> None:
        """Takes in the changes that wait for no record: a key's first row, and those past the history's horizon."""
        self.journal.copy_tables()
        for origin in self.engine.views.origins:
            self.engine.arrive(origin, TIME_MIN)

    def take(self, topic: str, messages: Messages, wall: int) -> None:
        if topic == self._app.names.shuffle:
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
        """Takes messages from any of the topic's partitions. The caller keeps the offsets, and minds stored rules."""
        for run in between_table_changes([self.engine], self._app.decoders[topic], messages, wall):
            self.journal.rerouted(topic, wall, run)
            self.judge(self._app.decoders[topic], run, wall)

    def take_waiting_rows(self) -> None:
        """Takes the shuffle's rows that wait for a slower sender."""
        if self.rows_wait:
            for merge in self.engine.shuffle.merges.values():
                merge.stop_waiting()
            self._merge()
            self.outbox.changed = True  # The merges have moved on, although no offset has.

    def waits_with(self, topic: str) -> bool:
        """Whether the topic's records have to wait for the end of a halt."""
        halted = self.cold.halted(self.engine)
        is_halted = bool(halted) and any(decoder.source.name in halted for decoder in self._app.decoders[topic])
        return is_halted or any(topic == waiting for waiting, _ in self.unjudged)

    @property
    def is_warming(self) -> bool:
        return bool(self.cold.suspensions or self.cold.halted(self.engine))

    def follow_rules(self) -> None:
        """Changes of stored rules take effect wherever the input has come to them. Raises KafkaException."""
        self._follow_sources()
        unjudged, self.unjudged = self.unjudged, deque()
        for topic, fetched in unjudged:
            self.reach(topic, fetched) if isinstance(fetched, int) else self.take(topic, fetched, wall())
        if self.engine.shuffle.halted:
            self._merge()  # The halt may be over.
        for task, merge in self.engine.shuffle.merges.items():
            while merge.next_epoch > merge.epoch:
                self._take_rules(task, merge.next_epoch)
                self._merge()

    def refuse_row(self, message: Message, table: str, reason: str) -> None:
        """Every worker reads a table anew at each start, but a bad row is a dead letter once."""
        place, offset = f"{table} {message.partition()}", message.offset() or 0
        if offset > self._table_faults.get(place, -1):
            self._table_faults[place] = offset
            self.outgoing.refuse(message, table, reason)

    def note_retried(self, offset: int) -> None:
        """What was delivered up to now no longer covers all that this partition has judged."""
        self.retried, self.outbox.changed = offset, True
        self.delivered_to = self._milestone = None

    def reach(self, topic: str, offset: int) -> None:
        """Nothing but transaction markers and aborted records lies before this offset."""
        if topic == self._app.names.shuffle:
            self._read_shuffle_to(max(self.offsets[topic], offset))
        elif not self.waits_with(topic):
            self.offsets[topic] = max(self.offsets[topic], offset)
        else:
            self.unjudged.append((topic, offset))

    def look(self, ends: Mapping[PartitionId, int], wall: int, until_end: bool) -> None:
        """A topic that has no such partition is as idle as can be."""
        if self.cold.halted(self.engine):
            return
        places = {
            source.name: (self.offsets.get(source.topic, 0), ends.get((source.topic, self.number), 0))
            for source in self._app.plan.sources
            if source.topic and self.engine.has_timers(source.name)
        }
        self._catch_up_with_tables({source for source, (offset, end) in places.items() if offset >= end}, wall)
        self._idleness.look(places, wall, until_end)
        self._pace.note_look(wall)
        self._pace.has_worked |= until_end or self.rows_wait or self.is_warming

    def note_outage(self, seen_at: int) -> None:
        self._idleness.note_outage(seen_at)

    def held_back(self, unread: Callable[[], Collection[str]]) -> set[str]:
        """The topics that should not be read for now. `unread` gives those that have records yet to be read."""
        sources = {topic: [decoder.source.name for decoder in self._app.decoders[topic]] for topic in self.offsets}
        return held_back([self.engine], sources, unread)

    @property
    def rows_wait(self) -> bool:
        """Whether rows of the shuffle wait for word from some sender."""
        return any(merge.holds_rows for merge in self.engine.shuffle.merges.values())

    @property
    def is_urgent(self) -> bool:
        """Whether a commit would get an alert on its way."""
        to_send = self.engine.shuffle.waiting or (self._idleness.news and self.rows_wait)
        return bool(self.engine.outputs.firings or self.outbox.urgent or to_send or self._has_taken_rules)

    @property
    def has_changes(self) -> bool:
        """An idle tick or a watermark that only moved the time is no reason to commit, unless it has to be told."""
        outputs, shuffle = self.engine.outputs, self.engine.shuffle
        return bool(
            (self.offsets, self.added) != self._prepared_offsets
            or self.engine.unsaved
            or outputs.firings
            or outputs.files
            or self.outgoing.size > self._size_that_can_wait
            or self._has_shuffled
            or self.outbox.changed
            or self.tallies.changed
            or (shuffle.buffers and (shuffle.waiting or (self._idleness.news and self._pace.is_due)))
        )

    @property
    def weight(self) -> int:
        """About how many bytes of work the next commit will be."""
        outputs = self.engine.outputs
        records = self.engine.unsaved + len(outputs.firings) + len(outputs.refused)
        records += sum(map(len, outputs.records.values())) + self.engine.shuffle.waiting // 4
        return self._bytes_read // 4 + self.outgoing.size + 256 * records + self._dumps.of(outputs.files)

    def prepare(self) -> list[Writes]:
        """Everything since the last commit. If the commit fails, this partition is thrown away."""
        app, shuffle = self._app, self.engine.shuffle
        self._prepared_offsets = dict(self.offsets), dict(self.added)
        self._has_shuffled, self._size_that_can_wait = False, 0
        self._bytes_read, self._has_taken_rules = 0, False
        self.rows_sent += shuffle.waiting
        self.journal.flush()
        if shuffle.sends_on:
            self.journal.merged(shuffle.progress)
        outputs = self.engine.outputs.take()
        self._dumps.note_commit(outputs.files)
        app.summary.add(outputs)
        self.outgoing.add_outputs(outputs, self.outbox)
        self._send()
        merges = encode_merges(self.journal.merges_for_checkpoint())
        cursors, failures, counts = self.outbox.checkpoint()
        app.summary.counts.update(counts)
        self.outgoing.add_failures(failures)
        for message in self.outbox.forwarded():
            self.outgoing.add(app.names.firings, message)
        self._note_progress()
        held = [offset for merge in shuffle.merges.values() if (offset := merge.oldest_held) is not None]
        self._resume_at = self.offsets | ({app.names.shuffle: min(held)} if held else {})
        inputs = [{"topic": t, "topic_id": app.topics.inputs[t].id, "offset": n} for t, n in self._resume_at.items()]
        changes = self.engine.checkpoint() | self.outbox.state_changes()
        changes[CHECKPOINT_KEY] = self._checkpoint = avro.encode(
            "checkpoint",
            plan=app.fingerprint,
            actions=app.rules.allowed,
            journalled=self.journal.length,
            retried=self.retried,
            epochs=self.engine.epochs,
            inputs=[*inputs, *self._deleted_inputs],
            added=[
                {"topic": topic, "topic_id": app.topics.inputs[topic].id, "partition": number, "offset": offset}
                for (topic, number), offset in self.added.items()
            ],
            reads=self._idleness.saved,
            cursors=cursors,
            tables=self.journal.tables,
            tables_copied=self.journal.tables_copied,
            table_faults=self._table_faults,
            table_arrivals=self.engine.views.arrivals,
            merges=merges,
            warming=self.cold.save(self.engine),
            tallies=self.tallies.save(),
            troubles=self.troubles.save(),
        )
        state = self.state_log.split(changes, app.topics.room[app.names.state])
        return [*self.outgoing.take(), Writes(app.names.state, self.number, state)]

    def group_offsets(self) -> list[TopicPartition]:
        """An offset's metadata tells other workers how far delivery has come."""
        delivered = self.delivered_to or {}
        offsets = [TopicPartition(t, self.number, n, str(delivered.get(t, ""))) for t, n in self._resume_at.items()]
        offsets += [TopicPartition(*tp, offset) for tp, offset in self.added.items()]
        # Without any offset, a commit would not be fenced.
        return offsets or [TopicPartition(self._app.names.state, self.number, self.state_log.end)]

    def committed(self, ends: Mapping[PartitionId, int]) -> None:
        self.outbox.confirm(ends)
        self.state_log.end = ends[self._app.names.state, self.number]
        self.last_commit = LastCommit(self.outbox, self._checkpoint, self.group_offsets(), deepcopy(self.state_log))
        self.shuffle_done = self._resume_at.get(self._app.names.shuffle, 0)

    def _send(self) -> None:
        shuffle, self.reports = self.engine.shuffle, []
        asks = bool(self._pace.has_worked or shuffle.waiting or self.rows_wait)
        if not (asks or self._pace.is_due):
            return
        for receiver, batch in shuffle.send(wall(), self._idleness.statuses, more_may_come=True, asks=asks):
            self.reports.append(batch) if receiver == EVERYONE else self.outgoing.add_shuffle_batch(receiver, batch)
        self._pace.note_told()
        self._idleness.news = False

    def _catch_up_with_tables(self, at_end: Collection[str], wall: int) -> None:
        """Where no record brings on a table's change, having judged all that came before the change does."""
        for origin in self.engine.views.origins:
            merge = self.engine.shuffle.merges.get(origin)
            status = merge.status(wall) if merge else self._idleness.statuses.get(origin)
            drained = wall if origin in at_end else status.drained if status else 0
            if drained >= self._started_at:  # An older word knows nothing of what was written while the app was down.
                self.engine.arrive(origin, drained)

    def _read_shuffle_to(self, offset: int) -> None:
        """That alone is no change, or every beat of the watermarks would take a second commit."""
        topic = self._app.names.shuffle
        self.offsets[topic] = offset
        if self._prepared_offsets:
            self._prepared_offsets[0][topic] = offset

    def _take_shuffle_batches(self, messages: Sequence[Message]) -> None:
        rows = 0
        for count, message in enumerate(messages, 1):
            batch = decode_shuffle_batch(message.value() or b"")
            self.engine.shuffle.receive(batch, _offset(message))
            self._read_shuffle_to(_offset(message) + 1)
            self._has_shuffled |= batch.asks or bool(batch.rows)
            if batch.asks:
                self._pace.note_asked()
            # Under a backlog, this keeps few rows in hand at a time.
            if (rows := rows + len(batch.rows)) >= _ROWS_BETWEEN_MERGES or count == len(messages):
                self._merge()
                rows = 0

    def _feed(self, topic: str, messages: Sequence[Message], wall: int) -> None:
        for run in between_table_changes([self.engine], self._app.decoders[topic], messages, wall):
            self.journal.flush()
            self.journal.wall_arrivals(topic, wall, self.judge(self._app.decoders[topic], run, wall))
            self.offsets[topic] = run.end

    def judge(self, decoders: Sequence[SourceDecoder], messages: Sequence[Message], wall: int) -> list[int]:
        """Feeds the decoders' streams, and gives the offsets whose arrival was the wall. The caller journals it."""
        summary = self._app.summary
        watermarks = {decoder.source.name: self.engine.watermark(decoder.source.name) for decoder in decoders}
        size, by_the_wall = feed_messages([self.engine], decoders, messages, wall, summary, self.outgoing.refuse)
        self._bytes_read += size
        self._pace.has_worked = True
        for source, before in watermarks.items():
            self._idleness.note_read(source, before, wall)
        return by_the_wall

    def _next_change(self, topic: str) -> int | None:
        epoch = min(self.engine.epochs.get(decoder.source.name, 0) for decoder in self._app.decoders[topic])
        return self._app.rules.next_change(epoch, self._app.topics.inputs[topic], self.number)

    def _follow_sources(self) -> None:
        rules = self._app.rules
        for source in self._app.plan.sources if rules.log.changes else ():
            if topic := self._app.topics.inputs.get(source.topic or ""):
                epoch = began = self.engine.epochs.get(source.name, 0)
                offset = self.offsets.get(topic.name, 0)
                while (change := rules.next_change(epoch, topic, self.number)) is not None and change <= offset:
                    epoch += 1
                if epoch > began:
                    self._take_rules(source.name, epoch)

    def _take_rules(self, origin: str, epoch: int) -> None:
        plan, before = self._app.rules.plan_at(epoch), self.engine.epochs.get(origin, 0)
        self.cold.follow(origin, range(before, epoch), plan)
        suspended = self.cold.suspensions.waiting
        self.journal.write("RulesTookEffect", origin=origin, epoch=epoch, suspended=sorted(suspended))
        self._app.rules.log.take_effect(self.engine, origin, epoch, plan, suspended)
        self.cold.note_cuts(self.engine)
        if origin in self.engine.sources:
            self._idleness.note_warmed(origin, wall())
        self._has_taken_rules = self._pace.has_worked = True

    def _merge(self) -> None:
        self.engine.shuffle.halted = self.cold.halted(self.engine) & self.engine.shuffle.merges.keys()
        size, shuffled = self.outgoing.size, self._app.summary.shuffled
        self._merge_once()
        while self.engine.pass_table_changes():
            self._merge_once()
        self._size_that_can_wait += self.outgoing.size - size
        self._has_shuffled |= self._app.summary.shuffled > shuffled

    def _merge_once(self) -> None:
        shuffle = self.engine.shuffle
        self.journal.flush()
        for tick in list(shuffle.holds(merged=False)):
            self.journal.decide(tick)
        before = shuffle.progress
        self._app.summary.shuffled += shuffle.merge()
        if any(merge.went_back for merge in shuffle.merges.values()):
            self.journal.merged(before)
        for tick in list(shuffle.holds(merged=True)):
            self.journal.decide(tick)

    def _note_progress(self) -> None:
        """Waits for one milestone at a time, so that a steady flow of effects can't hide the progress."""
        if self.is_warming or self._idleness.waits_after_a_gap:
            self.delivered_to = self._milestone = None  # Some rules are yet to judge what has been read.
            return
        drained = [merge.status(0).drained for merge in self.engine.shuffle.merges.values()]
        read = self.offsets | ({self._app.names.shuffle: min(drained)} if drained else {})
        now = read, self.outbox.milestone()
        for offsets, emitted in (self._milestone or now, now):
            if not self.outbox.has_reached(emitted):
                self._milestone = offsets, emitted
                return
            self.delivered_to, self._milestone = offsets, None


def _offset(message: Message) -> int:
    return message.offset() or 0
