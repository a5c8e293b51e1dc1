"""One partition of an app, run again from its input and its journal."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import takewhile

from confluent_kafka import Message

from tocsin.compiler.runtime import Table
from tocsin.engine.engine import Engine
from tocsin.engine.outputs import Outputs
from tocsin.engine.parcels import Parcel
from tocsin.engine.records import unpack
from tocsin.errors import RunError
from tocsin.kafka.cluster import Cluster, Slot, patiently
from tocsin.kafka.decoding import SourceDecoder
from tocsin.kafka.feeding import feed_messages
from tocsin.kafka.formats import Registry
from tocsin.kafka.journal import Entry, Merges, TableReplay
from tocsin.kafka.logs.rules import PlansByEpoch
from tocsin.kafka.reading import read_to
from tocsin.plugin import TIME_MAX
from tocsin.summary import Summary

_AT_ONCE = 1000


class _Input:
    """One partition of a source topic."""

    def __init__(self, cluster: Cluster, group: str, topic: str, partition: int, offset: int) -> None:
        slot = (topic, partition)
        if (first := patiently(lambda: cluster.starts([slot]))[slot]) > offset:
            raise RunError(
                f"can't verify: the app read {topic} partition {partition} from offset {offset}, "
                f"but retention has deleted all before {first}"
            )
        self.offset = offset
        self._batches = self._read(cluster, group, slot)
        self._held: deque[Message] = deque()

    def take(self, end: int) -> list[Message]:
        """Some of the messages before that offset. It has got there once there are none."""
        if not self._held:
            self._held += next(filter(None, self._batches), [])
        taken = list(takewhile(lambda message: (message.offset() or 0) < end, self._held))[:_AT_ONCE]
        for _ in taken:
            self._held.popleft()
        self.offset = (taken[-1].offset() or 0) + 1 if taken else end
        return taken

    def close(self) -> None:
        self._batches.close()

    def _read(self, cluster: Cluster, group: str, slot: Slot) -> Generator[list[Message], None, None]:
        with closing(cluster.clients.reader(group, queued_max_messages_kbytes=4096)) as consumer:
            yield from read_to(consumer, {slot: self.offset}, patiently(lambda: cluster.readable_ends([slot])))


class ExactReplay:
    engine: Engine

    def __init__(
        self,
        cluster: Cluster,
        app: str,
        place: tuple[int, int],
        entries: Iterator[Entry],
        plans_by_epoch: Callable[[Entry], PlansByEpoch],
        registry: Registry,
        summary: Summary,
    ) -> None:
        """`place` is the partition, and how many there are. `entries` start with a plan, and end in a full stand."""
        self._open = partial(_Input, cluster, app, partition=place[0])
        self._place, self._entries, self._plans_by_epoch = place, entries, plans_by_epoch
        self._registry, self._summary = registry, summary
        self._ahead: deque[Entry] = deque()
        self._inputs: dict[str, _Input] = {}
        self._state: dict[bytes, bytes] = {}
        self._parcels: deque[tuple[int, Parcel]] = deque()
        """Those that an engine of another plan would read again."""
        self._received = 0
        self._tables = TableReplay()
        self.outputs: list[Outputs] = []
        self.unsent: list[tuple[int, Parcel]] = []
        self._start(next(entries), {})

    @property
    def done(self) -> bool:
        return self._peek(0) is None

    @property
    def coming(self) -> Entry | None:
        return self._peek(0)

    def close(self) -> None:
        for source in self._inputs.values():
            source.close()

    def save(self) -> dict[bytes, bytes]:
        """The engine's state records as of now."""
        changed = self._state | self.engine.checkpoint()
        self._state = {name: value for name, value in changed.items() if value is not None}
        return self._state

    def receive(self, parcel: Parcel) -> None:
        self._parcels.append((self._received, parcel))
        self.engine.shuffle.receive(parcel, self._received)
        self._received += 1

    def step(self, hold_back: bool) -> bool:
        """Goes a little toward the next entry, or acts on it. False if it has to wait for another partition."""
        if (entry := self._peek(0)) is None:
            return False
        shuffle = self.engine.shuffle
        before = shuffle.progress
        moved = self._read_toward(entry.offsets, hold_back)
        script = self._script()
        shuffle.merge(script)
        there = all(self._inputs[topic].offset >= entry.offsets.get(topic, 0) for topic in self._inputs)
        if there and (entry.merges is None or all(script.get(n, p) == p for n, p in shuffle.progress.items())):
            self._act(self._ahead.popleft())
            moved = True
        self._hand_out()
        return moved or shuffle.progress != before

    def _read_toward(self, offsets: Mapping[str, int], hold_back: bool) -> bool:
        behind = [topic for topic, source in self._inputs.items() if source.offset < offsets.get(topic, 0)]
        for topic in behind:
            names = [decoder.source.name for decoder in self._decoders[topic]]
            crowds = len(behind) > 1 and any(map(self.engine.awaited_by, names))
            if not (hold_back and (crowds or any(map(self.engine.shuffle.far_ahead, names)))):
                self._feed(topic, self._inputs[topic].take(offsets[topic]), TIME_MAX)
                return True
        return False

    def _feed(self, topic: str, messages: list[Message], wall: int) -> None:
        if messages:
            feed_messages([self.engine], self._decoders[topic], messages, wall, self._summary, lambda *_: None)

    def _script(self) -> Merges:
        """The next stand of the merges that the journal knows of."""
        n = 0
        while self.engine.shuffle.merges and (entry := self._peek(n)):
            if entry.merges is not None:
                return entry.merges
            n += 1
        return {}

    def _peek(self, n: int) -> Entry | None:
        while len(self._ahead) <= n and (entry := next(self._entries, None)):
            self._ahead.append(entry)
        return self._ahead[n] if n < len(self._ahead) else None

    def _act(self, entry: Entry) -> None:
        fields, engine = entry.fields, self.engine
        match entry.kind:
            case "IdleTick":
                engine.tick(entry.tick)
            case "WallArrival":
                source, end = self._inputs[fields["topic"]], max(fields["records"]) + 1
                while source.offset < end:
                    self._feed(fields["topic"], source.take(end), fields["wall"])
            case "TableRows":
                self._tables.apply(fields, engine.lookups)
            case "RulesTookEffect":
                origin, epochs = fields["origin"], slice(engine.epochs.get(fields["origin"], 0), fields["epoch"])
                engine.take_rules(origin, epochs.stop, self._by_epoch.plan_at(epochs.stop))
                self._by_epoch.log.warm(engine, origin, epochs)
            case "PlanStarted":
                self._hand_out()
                self.save()
                self._start(entry, engine.epochs)

    def _start(self, entry: Entry, epochs: Mapping[str, int]) -> None:
        parts: dict[str, bytes] = {}
        while (following := self._peek(0)) and following.kind == "FileRows":
            fields = self._ahead.popleft().fields
            parts[fields["source"]] = parts.get(fields["source"], b"") + fields["data"]
        self._by_epoch = self._plans_by_epoch(entry)
        plan = self._by_epoch.plan_at(0)
        files = {source.name: source for source in plan.sources}
        tables = {name: Table(unpack(data), not files[name].oneshot) for name, data in parts.items()}
        self.engine = Engine(plan, self._place[0], plan.outputs, tables, partitions=self._place[1])
        for origin, epoch in epochs.items():
            self.engine.take_rules(origin, epoch, self._by_epoch.plan_at(epoch))
        for _ in self.engine.restore(self._state):
            pass
        for offset, parcel in self._parcels:
            self.engine.shuffle.receive(parcel, offset)
        self._decoders = {
            topic: [SourceDecoder(source, self._registry) for source in plan.sources if source.topic == topic]
            for topic in entry.offsets
        }
        for topic in self._inputs.keys() - entry.offsets.keys():
            self._inputs[topic].close()
        self._inputs = {t: self._inputs.get(t) or self._open(t, offset=offset) for t, offset in entry.offsets.items()}

    def _hand_out(self) -> None:
        shuffle = self.engine.shuffle
        self.outputs.append(self.engine.outputs.take())
        self.unsent += shuffle.send(0, {})
        held = [offset for merge in shuffle.merges.values() if (offset := merge.oldest_held) is not None]
        while self._parcels and self._parcels[0][0] < min(held, default=self._received):
            parcel = self._parcels[0][1]
            if parcel.rows and (parcel.flow, parcel.root) not in shuffle.posts:
                break  # Its sender is on a plan that this partition has yet to get to.
            self._parcels.popleft()
