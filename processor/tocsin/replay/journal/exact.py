"""One partition of an app is run again here from its input and its journal, with its plan edits and shuffle order."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from confluent_kafka import Message

from tocsin.common.errors import RunError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.engine import Engine
from tocsin.engine.outputs import Outputs
from tocsin.engine.shuffle.batches import ShuffleBatch
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.tables.views import view_names
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.feeding import feed_messages
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.inputs.gaps import Gap
from tocsin.kafka.logs.rules import PlansByEpoch
from tocsin.kafka.records.journal import Entry, Merges, TableReplay
from tocsin.language.model.plan import Plan
from tocsin.plugin import TIME_MAX
from tocsin.replay.inputs.reader import RangeReader
from tocsin.replay.inputs.rerouted import ReroutedRecords
from tocsin.replay.inputs.retried import RetriedMessages
from tocsin.replay.inputs.topics import TopicInput
from tocsin.replay.journal.partition import Entries, JournalledPartition
from tocsin.schemas.msgpack import unpack


class NoExactReplay(RunError):
    """Something that the app's run rested on is gone. The message says what."""


class Inspector(Protocol):
    """An inspector looks inside the engines of a replay, and changes nothing of what they do."""

    def watched(self, plan: Plan) -> Plan:
        """Returns the plan to run in place of this one."""

    def attach(self, engine: Engine) -> None:
        """Hooks into the engine. It is called again whenever the engine has taken other rules."""


@dataclass(frozen=True)
class ReplayContext:
    """The context holds what all partitions of one exact replay share."""

    cluster: Cluster
    reader: RangeReader
    rerouted: ReroutedRecords
    retried: RetriedMessages
    plans_by_epoch: Callable[[Entry], PlansByEpoch]
    """This returns the plans of a PlanStarted entry."""
    registry: Registry
    summary: Summary
    inspector: Inspector | None = None


@dataclass(frozen=True)
class InitialState:
    """A partition starts with this state, which is empty unless the app has just been rescaled."""

    state: Mapping[bytes, bytes] = field(default_factory=dict)
    epochs: Mapping[str, int] = field(default_factory=dict)
    next_batch: int = 0


class ExactPartition(JournalledPartition):
    """This partition repeats an app's exactly.

    Only the journal moves its idle time and its merges. Its sources never end, since the app's didn't.
    """

    def __init__(self, context: ReplayContext, number: int, entries: Iterator[Entry], initial: InitialState) -> None:
        """`entries` must start with a plan, and the last must say where the merges stood."""
        self.kinds: set[str] = set()
        """These are the kinds of entry that have been acted on."""
        self.number, self.inputs, self._context = number, [], context
        self._entries = Entries(entries)
        self.moves: list[Entry] = []
        """These are the KeysMoved entries that have been reached."""
        self._state = dict(initial.state)
        self._batches: deque[tuple[int, ShuffleBatch]] = deque()
        """These are the shuffle batches that an engine of another plan would read again, with their offsets."""
        self._tables = TableReplay()
        self._aged_out: dict[str, Gap] = {}
        """This has, for each input, the offsets from where the app stood that retention has deleted since."""
        self._outputs: list[Outputs] = []
        self._unsent: list[tuple[int, int, ShuffleBatch]] = []
        """These batches, like `_outputs`, were left by the engines of earlier plans."""
        self._start(self._entries.pop(), initial.epochs)
        super().__init__(self.engines, self.inputs, self._entries)
        self._next_batch = initial.next_batch

    @property
    def final_state(self) -> InitialState:
        return InitialState(self.save(), self.engine.epochs, self._next_batch)

    @property
    def engine(self) -> Engine:
        return self.engines[0]

    @property
    def unread(self) -> bool:
        return self._entries.peek() is not None

    @property
    def shuffles(self) -> int:
        return max(super().shuffles, bool(self._unsent))

    def watermark(self, plan_index: int, source: str) -> int:
        """Returns no watermark, since no ended source follows it and the plan may no longer have the source."""
        return NO_WATERMARK

    def catch_up(self) -> bool:
        return self._follow_journal()

    def send(self) -> Iterator[tuple[int, int, ShuffleBatch]]:
        unsent, self._unsent = [*self._unsent, *super().send()], []
        return iter(unsent)

    def receive(self, plan_index: int, batch: ShuffleBatch) -> None:
        self._batches.append((self._next_batch, batch))
        super().receive(plan_index, batch)

    def merge(self) -> bool:
        shuffle = self.engine.shuffle
        before = shuffle.progress
        shuffle.merge(self._next_merges())
        held = [offset for merge in shuffle.merges.values() if (offset := merge.oldest_held) is not None]
        while self._batches and self._batches[0][0] < min(held, default=self._next_batch):
            batch = self._batches[0][1]
            if batch.rows and (batch.stage, batch.root) not in shuffle.buffers:
                break  # Its sender is on a plan that this partition has yet to get to.
            self._batches.popleft()
        return shuffle.progress != before

    def take_outputs(self) -> list[Outputs]:
        """Returns the outputs of each plan that has run since the last call."""
        outputs, self._outputs = [*self._outputs, *super().take_outputs()], []
        return outputs

    def save(self) -> dict[bytes, bytes]:
        """Checkpoints the engine, and returns all its state records."""
        changed = self._state | self.engine.checkpoint()
        self._state = {name: value for name, value in changed.items() if value is not None}
        return self._state

    def _has_reached(self, entry: Entry) -> bool:
        for gap in self._aged_out.values():
            if entry.offsets.get(gap.topic, 0) > gap.start:
                raise NoExactReplay(
                    f"the app read {gap.topic} partition {self.number} from offset {gap.start}, "
                    f"but retention has deleted all before {gap.end}"
                )
        if not super()._has_reached(entry):
            return False
        if entry.merges is None:
            return True
        self.merge()
        progress = self.engine.shuffle.progress
        return all(progress[name].agrees_with(goal) for name, goal in entry.merges.items() if name in progress)

    def _limit(self, input: TopicInput, coming: Entry | None) -> int:
        return coming.offsets.get(input.tp[0], 0) if coming and input.tp[0] not in self._aged_out else 0

    def _next_merges(self) -> Merges:
        """Returns the next positions of the merges that the journal has."""
        n = 0
        while self.engine.shuffle.merges and (entry := self._entries.peek(n)):
            if entry.merges is not None:
                return entry.merges
            n += 1
        return {}

    def _act(self, entry: Entry) -> None:
        fields, engine = entry.fields, self.engine
        self.kinds.add(entry.kind)
        match entry.kind:
            case "IdleTick":
                engine.tick(entry.tick)
            case "TableRows":
                self._tables.apply(fields, engine.lookups)
            case "RulesTookEffect":
                origin, epoch = fields["origin"], fields["epoch"]
                self._by_epoch.log.take_effect(engine, origin, epoch, self._plan_at(epoch), fields["suspended"])
                self._inspect(engine)
            case "Rerouted":
                self._take_rerouted(fields)
            case "Retried":
                self._take_retried(fields)
            case "Resolved":
                engine.resolve(fields["episodes"], fields["reason"])
            case "KeysMoved":
                self.moves.append(entry)
            case "Gap" if not self._is_rerouted:
                topic = fields["topic"]
                self._read_from(topic, fields["offset"])
                self.inputs = [*(i for i in self.inputs if i.tp[0] != topic), self._input(engine.plan, topic)]
            case "PlanStarted":
                self._outputs = self.take_outputs()
                self._unsent = list(self.send())
                self._state = self.save()
                self._start(entry, engine.epochs)

    def _take_rerouted(self, fields: Mapping[str, Any]) -> None:
        context, topic = self._context, fields["topic"]
        self.inputs = self._open(self.engine.plan, {})
        self._is_rerouted = True
        self._aged_out.clear()
        if messages := context.rerouted.find(topic, fields["partitions"], fields["offsets"]):
            if topic not in self._decoders:
                self._decoders[topic] = _decoders(self.engine.plan, topic, context)
            feed_messages(self.engines, self._decoders[topic], messages, fields["wall"], context.summary, _ignore)
        if (lost := len(messages)) < len(fields["offsets"]):
            raise NoExactReplay(
                f"the app read offset {fields['offsets'][lost]} of {topic} partition {fields['partitions'][lost]}, "
                "which Kafka no longer has"
            )

    def _take_retried(self, fields: Mapping[str, Any]) -> None:
        context, topic, offsets = self._context, fields["topic"], fields["offsets"]
        messages = context.rerouted.find(topic, [fields["partition"]] * len(offsets), offsets)
        if len(messages) < len(offsets):
            raise NoExactReplay(
                f"the app retried the dead letter of offset {offsets[len(messages)]} of {topic} partition "
                f"{fields['partition']}, which Kafka no longer has"
            )
        if messages := context.retried.last_tries(fields["stream"], messages):
            [source] = (source for source in self.engine.plan.sources if source.name == fields["stream"])
            decoders = [SourceDecoder(source, context.registry)]
            feed_messages(self.engines, decoders, messages, fields["wall"], context.summary, _ignore)

    def _start(self, entry: Entry, epochs: Mapping[str, int]) -> None:
        """Starts a new engine on the plan of a PlanStarted entry, and restores the saved state into it."""
        parts: dict[str, bytes] = {}
        while (following := self._entries.peek()) and following.kind == "FileRows":
            fields = self._entries.pop().fields
            parts[fields["source"]] = parts.get(fields["source"], b"") + fields["data"]
        self._by_epoch = self._context.plans_by_epoch(entry)
        plan = self._plan_at(0)
        files = {source.name: source for source in plan.sources}
        tables = {name: Table(unpack(data), not files[name].oneshot) for name, data in parts.items()}
        lookups = {name: LookupTable(table) for name, table in plan.tables.items()}
        lookups |= {name: LookupTable(plan.tables[table]) for (table, _), name in view_names(plan).items()}
        partitions, suspended = entry.fields["partitions"], entry.fields["suspended"]
        engine = Engine(plan, self.number, plan.outputs, tables, lookups, partitions, suspended)
        self._inspect(engine)
        for origin, epoch in epochs.items():
            engine.take_rules(origin, epoch, self._plan_at(epoch))
            self._inspect(engine)
        for _ in engine.restore(self._state):
            pass
        for offset, batch in self._batches:
            engine.shuffle.receive(batch, offset)
        self.engines, self.inputs = [engine], self._open(plan, entry.offsets)
        self._is_rerouted = False  # If it still is under this plan, the journal says so before any record.
        self._decoders: dict[str, list[SourceDecoder]] = {}

    def _plan_at(self, epoch: int) -> Plan:
        plan, inspector = self._by_epoch.plan_at(epoch), self._context.inspector
        return inspector.watched(plan) if inspector else plan

    def _inspect(self, engine: Engine) -> None:
        if self._context.inspector:
            self._context.inspector.attach(engine)

    def _open(self, plan: Plan, offsets: Mapping[str, int]) -> Sequence[TopicInput]:
        before = {input.tp[0] for input in self.inputs}
        for topic in before - offsets.keys():
            self._context.reader.cut_short((topic, self.number))
        for topic, offset in offsets.items():
            if topic not in before:
                self._read_from(topic, offset)
        return [self._input(plan, topic) for topic in offsets]

    def _read_from(self, topic: str, offset: int) -> None:
        """Starts to read the topic. Deleted offsets matter only if a later entry shows that the app read them."""
        cluster, tp = self._context.cluster, (topic, self.number)
        first, end = with_retries(lambda: (cluster.starts([tp])[tp], cluster.readable_ends([tp])[tp]))
        self._aged_out.pop(topic, None)
        if first > offset:
            self._aged_out[topic] = Gap(*tp, "aged_out", offset, first)
        self._context.reader.add(tp, range(max(offset, first), end))

    def _input(self, plan: Plan, topic: str) -> TopicInput:
        context = self._context
        decoders = _decoders(plan, topic, context)
        input = TopicInput(context.reader, (topic, self.number), decoders, context.summary, _ignore)
        input.wall = TIME_MAX  # The journal names every record whose arrival was the wall-clock time.
        return input


def _decoders(plan: Plan, topic: str, context: ReplayContext) -> list[SourceDecoder]:
    return [context.retried.decoder(source, context.registry) for source in plan.sources if source.topic == topic]


def _ignore(message: Message, stream: str, reason: str) -> None:
    """Ignores a refused message, of which the app has made a dead letter."""
