"""Writes one partition's journal."""

from collections.abc import Mapping, Sequence
from typing import Any

from confluent_kafka import Message

from tocsin.engine.engine import Engine
from tocsin.engine.tables.history import TableChange
from tocsin.engine.time.ticks import Tick
from tocsin.kafka.records.journal import BYTES_AN_ENTRY, Entry, JournalledRow, Merges, table_parts
from tocsin.plugin import DAY
from tocsin.runner.app import App
from tocsin.runner.commit.empty_checkpoint import Checkpoint
from tocsin.runner.commit.outgoing import Outgoing

_OFFSETS_AN_ENTRY = 2000
_MOST_PASSING_CHANGES = 1000
_MOST_COUNTS_IN_A_CHECKPOINT = 32
_BETWEEN_COPIES = 7 * DAY
"""The tables are copied this often, so that the journal's 30 days always have a whole copy."""


class Journal:
    """Records each choice that the input alone doesn't decide, with the offsets at which it was made.

    A replay needs those to repeat the run. The entries go to `outgoing`, so they are committed with their effects.
    """

    def __init__(
        self, app: App, engine: Engine, offsets: dict[str, int], outgoing: Outgoing, saved: Checkpoint
    ) -> None:
        """`offsets` is the partition's own mapping, which moves on."""
        self.tables = {name: digest for name, digest in saved["tables"].items() if name in engine.lookups}
        """The digest of each table, or view of one, as the journal has it."""
        self.tables_copied: int = saved["tables_copied"]
        self._app, self._engine, self._offsets, self._outgoing = app, engine, offsets, outgoing
        self.length: int = saved["journalled"]
        self._merges: Merges = {}
        """Where the merges stood at the last entry that said so."""
        self._ticks: dict[tuple[str, str], Tick] = {}
        """The unwritten ticks that only moved the time, the latest last. Of several in a row, the last does for all."""

    def plan_started(self, before: Merges) -> None:
        """Records the plan and the rows of its files, after an edit or a rescaling, and at the first start."""
        self.tables_copied = 0
        app = self._app
        plan: dict[str, Any] = {"text": app.plan.text, "schemas": app.schemas, "actions": app.rules.allowed}
        plan["partitions"] = app.topics.partitions
        self._append(before, "PlanStarted", plan | {"suspended": sorted(self._engine.suspended)})
        for source, rows in self._app.packed_tables.items():
            for start in range(0, len(rows), BYTES_AN_ENTRY):
                self.write("FileRows", source=source, start=start, data=rows[start : start + BYTES_AN_ENTRY])

    def decide(self, tick: Tick) -> None:
        """Has the engine carry out a tick that the wall clock has decided, and records it."""
        if self._engine.tick(tick) or tick.kind not in ("advance", "idle"):
            self.flush()
            self._write_tick(tick)
        else:
            self._ticks.pop(tick[:2], None)
            self._ticks[tick[:2]] = tick

    def wall_arrivals(self, topic: str, read_at: int, offsets: Sequence[int]) -> None:
        """Records which messages were given the time of their reading as their arrival time."""
        for start in range(0, len(offsets), _OFFSETS_AN_ENTRY):
            records = offsets[start : start + _OFFSETS_AN_ENTRY]
            self._write(None, "WallArrival", {"topic": topic, "wall": read_at, "records": records})

    def rerouted(self, topic: str, read_at: int, messages: Sequence[Message]) -> None:
        """Records where messages came from, before they are judged. With none, it marks where the rerouting begins."""
        self.flush()
        for start in range(0, max(len(messages), 1), _OFFSETS_AN_ENTRY):
            some = messages[start : start + _OFFSETS_AN_ENTRY]
            places = {"partitions": list(map(Message.partition, some)), "offsets": list(map(Message.offset, some))}
            self._write(None, "Rerouted", {"topic": topic, "wall": read_at} | places)

    def merged(self, before: Merges) -> None:
        self._write(before, "Merged", {})

    def merges_for_checkpoint(self) -> Merges:
        """Returns how far the merges have come since the last entry. If that is a lot to repeat, it writes an entry."""
        progress = self._engine.shuffle.progress
        news = self._news_in(progress)
        if sum(len(counts) for each in news.values() for counts in each.taken.values()) <= _MOST_COUNTS_IN_A_CHECKPOINT:
            return news
        self.merged(progress)
        return self._news_in(progress)

    def copy_tables(self) -> None:
        """Copies each table that the journal lacks as it now is, for replays. Compaction erases old rows."""
        if (now := self._app.clock.wall()) - self.tables_copied > _BETWEEN_COPIES:
            self.tables, self.tables_copied = {}, now
        for name, lookup in self._engine.lookups.items():
            if self.tables.get(name) != lookup.digest:
                self._write_rows(name, [(key, row, None) for key, row in lookup.rows.items()], whole=True)

    def table_changed(self, name: str, changes: Sequence[TableChange]) -> None:
        """Records changes of a table. Of very many, it keeps only each key's last, since no record saw the others."""
        if len(changes) > _MOST_PASSING_CHANGES:
            changes = list({change.key: change for change in changes}.values())
        self._write_rows(name, [(change.key, change.row, change.arrival) for change in changes], whole=False)

    def _write_rows(self, name: str, rows: Sequence[JournalledRow], whole: bool) -> None:
        for fields in table_parts(name, rows, whole, BYTES_AN_ENTRY):
            self.write("TableRows", **fields)
        self.tables[name] = self._engine.lookups[name].digest

    def write(self, kind: str, **fields: Any) -> None:
        """Records a choice that concerns the whole engine."""
        self.flush()
        self._write(self._engine.shuffle.progress, kind, fields)

    def flush(self) -> None:
        """Writes the ticks that were put off. Call it before any source or merge moves on, and before a commit."""
        for tick in self._ticks.values():
            self._write_tick(tick)
        self._ticks.clear()

    def _write_tick(self, tick: Tick) -> None:
        merges = None if tick.origin in self._engine.sources else self._engine.shuffle.progress
        self._write(merges, "IdleTick", {"kind": tick.kind, "source": tick.origin, "clock": tick.time})

    def _news_in(self, merges: Merges) -> Merges:
        return {name: progress.since(self._merges.get(name)) for name, progress in merges.items()}

    def _write(self, merges: Merges | None, kind: str, fields: Mapping[str, Any]) -> None:
        self._append(None if merges is None else self._news_in(merges), kind, fields)
        self._merges = merges or self._merges

    def _append(self, merges: Merges | None, kind: str, fields: Mapping[str, Any]) -> None:
        self.length += 1
        offsets = {topic: offset for topic, offset in self._offsets.items() if topic != self._app.names.shuffle}
        self._outgoing.add(self._app.names.journal, Entry(offsets, merges, kind, fields).encode())
