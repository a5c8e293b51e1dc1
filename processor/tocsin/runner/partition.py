"""One partition of an app: its engine, its place in each input, and its outbox."""

from collections.abc import Iterator, Mapping, Sequence

from confluent_kafka import Message, TopicPartition

from tocsin import avro
from tocsin.delivery.ledger import Ledger
from tocsin.engine.engine import Engine
from tocsin.engine.outputs import Address
from tocsin.kafka.cluster import Slot
from tocsin.kafka.decoding import Arrived
from tocsin.kafka.messages import encode_choice
from tocsin.kafka.restore import Restored
from tocsin.kafka.state import CHECKPOINT_KEY
from tocsin.kafka.transactions import Writes
from tocsin.runner.app import App
from tocsin.runner.outgoing import Outgoing

CORRECTED = "times replaced by the arrival"
TOMBSTONES = "tombstones skipped"
_OFFSETS_AN_ENTRY = 2000
_BYTES_AN_ENTRY = 16_384


class Partition:
    def __init__(self, app: App, number: int, restored: Restored) -> None:
        self.number = number
        self.offsets = restored.offsets
        self.engine = Engine(app.plan, number, app.plan.outputs, app.tables)
        saved = restored.checkpoint or {"plan": None, "reads": (), "cursors": ()}
        self.ledger = Ledger(number, app.topics, saved["cursors"], restored.outbox_ends)
        self.state_log = restored.log
        self.delivered_to: dict[str, int] | None = None
        """Offsets up to which the input is committed and all its effects are settled."""
        self._app = app
        self._outgoing = Outgoing(app, number)
        self._bytes_read = 0
        self._committed_offsets = dict(self.offsets) if restored.checkpoint else None
        sources = {source.name for source in app.plan.sources}
        self._last_reads = {r["source"]: (r["clock"], r["wall"]) for r in saved["reads"] if r["source"] in sources}
        self._ticks: dict[str, int] = {}
        self._milestone: tuple[dict[str, int], dict[Address, int]] | None = None
        if saved["plan"] != app.fingerprint:
            self._journal("PlanStarted", text=app.plan.text)
            for source, rows in app.packed_tables.items():
                for start in range(0, len(rows), _BYTES_AN_ENTRY):
                    self._journal("FileRows", source=source, start=start, data=rows[start : start + _BYTES_AN_ENTRY])

    def load(self, records: dict[bytes, bytes]) -> Iterator[None]:
        self.ledger.load(records)
        yield from self.engine.restore(records)
        records.clear()

    def take(self, topic: str, messages: Sequence[Message], wall: int) -> None:
        summary = self._app.summary
        self._journal_ticks()
        arrived = Arrived(messages, wall)
        for decoder in self._app.decoders[topic] if arrived.messages else ():
            source = decoder.source.name
            batch, refused, corrected = decoder.decode(arrived)
            self.engine.feed(source, batch)
            for n, reason in sorted(refused.items()):
                self._outgoing.refuse(arrived.messages[n], source, reason)
            summary.counts[CORRECTED] += corrected
            if (clock := self.engine.clock(source)) is not None:
                self._last_reads[source] = clock, wall
        for start in range(0, len(arrived.by_the_wall), _OFFSETS_AN_ENTRY):
            offsets = arrived.by_the_wall[start : start + _OFFSETS_AN_ENTRY]
            self._journal("WallArrival", topic=topic, wall=wall, records=offsets)
        self.offsets[topic] = (messages[-1].offset() or 0) + 1
        self._bytes_read += arrived.size
        summary.records += len(messages)
        summary.counts[TOMBSTONES] += len(messages) - len(arrived.messages)

    def reach(self, topic: str, offset: int) -> None:
        """Nothing but transaction markers and aborted records lies before this offset."""
        self.offsets[topic] = max(self.offsets[topic], offset)

    def awaited_by(self, topic: str) -> set[str]:
        """The topics whose signals this one's are far ahead of."""
        sources = {name for d in self._app.decoders[topic] for name in self.engine.awaited_by(d.source.name)}
        return {source.topic for source in self._app.plan.sources if source.name in sources and source.topic} - {topic}

    def timed_sources(self, topic: str) -> list[str]:
        names = (decoder.source.name for decoder in self._app.decoders[topic])
        return [name for name in names if name in self._last_reads and self.engine.has_timers(name)]

    def idle(self, topic: str, wall: int) -> None:
        """The topic was read to its very end at this time."""
        for source in self.timed_sources(topic):
            clock, read_at = self._last_reads[source]
            clock += wall - read_at
            if (now := self.engine.clock(source)) is not None and clock > now:
                self.engine.advance(source, clock)
                self._ticks[source] = clock  # Ticks in a row do what the last alone would.

    @property
    def has_firings(self) -> bool:
        return bool(self.engine.outputs.firings) or self.ledger.urgent

    @property
    def has_changes(self) -> bool:
        """An idle tick that did nothing is no reason to commit."""
        outputs = self.engine.outputs
        moved = self.offsets != self._committed_offsets
        return bool(
            moved
            or self.engine.unsaved
            or outputs.firings
            or outputs.files
            or self._outgoing.size
            or self.ledger.changed
        )

    @property
    def weight(self) -> int:
        """About how many bytes of work the next commit will be."""
        outputs = self.engine.outputs
        records = self.engine.unsaved + len(outputs.firings) + sum(map(len, outputs.records.values()))
        return self._bytes_read // 4 + self._outgoing.size + 256 * records + 65_536 * len(outputs.files)

    def prepare(self) -> list[Writes]:
        """Everything since the last commit. If the commit fails, this partition is thrown away."""
        app = self._app
        self._committed_offsets, self._bytes_read = dict(self.offsets), 0
        self._journal_ticks()
        outputs = self.engine.outputs.take()
        app.summary.add(outputs)
        self._outgoing.add_outputs(outputs, self.ledger)
        cursors, failures, counts = self.ledger.checkpoint()
        app.summary.counts.update(counts)
        self._outgoing.add_failures(failures)
        self._note_progress({Address(c["action"], c["target"]): c for c in cursors})
        changes = self.engine.checkpoint() | self.ledger.state_changes()
        changes[CHECKPOINT_KEY] = avro.encode(
            "checkpoint",
            plan=app.fingerprint,
            inputs=[{"topic": t, "topic_id": app.topics.inputs[t].id, "offset": n} for t, n in self.offsets.items()],
            reads=[{"source": s, "clock": clock, "wall": wall} for s, (clock, wall) in self._last_reads.items()],
            cursors=cursors,
        )
        state = list(self.state_log.split(changes, app.topics.room[app.names.state]))
        return [*self._outgoing.take(), Writes(app.names.state, self.number, state)]

    def group_offsets(self) -> list[TopicPartition]:
        """An offset's metadata tells other workers how far delivery has come."""
        delivered = self.delivered_to or {}
        offsets = [TopicPartition(t, self.number, n, str(delivered.get(t, ""))) for t, n in self.offsets.items()]
        # Without any offset, a commit would not be fenced.
        return offsets or [TopicPartition(self._app.names.state, self.number, self.state_log.end)]

    def committed(self, ends: Mapping[Slot, int]) -> None:
        self.ledger.confirm(ends)
        self.state_log.end = ends[self._app.names.state, self.number]

    def _note_progress(self, cursors: Mapping[Address, Mapping[str, int]]) -> None:
        """Waits for one milestone at a time, so that a steady flow of effects can't hide the progress."""
        now = dict(self.offsets), {address: cursor["emitted"] for address, cursor in cursors.items()}
        for offsets, emitted in (self._milestone or now, now):
            if self.ledger.busy or any(cursors[address]["settled"] < count for address, count in emitted.items()):
                self._milestone = offsets, emitted
                return
            self.delivered_to, self._milestone = offsets, None

    def _journal_ticks(self) -> None:
        for source, clock in self._ticks.items():
            self._journal("IdleTick", source=source, clock=clock)
        self._ticks.clear()

    def _journal(self, kind: str, **fields: object) -> None:
        self._outgoing.add(self._app.names.journal, encode_choice(self.offsets, kind, **fields))
