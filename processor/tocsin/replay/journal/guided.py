"""`GuidedPartition` tries any plan with what an app's journal says of tables, idle time and corrected arrivals."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import takewhile

from tocsin.common.arguments import argument
from tocsin.common.errors import UsageError
from tocsin.engine.engine import Engine
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.time.ticks import Tick
from tocsin.kafka.records.journal import Entry, TableReplay
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.language.model.plan import Plan
from tocsin.replay.inputs.topics import TopicInput
from tocsin.replay.journal.partition import Entries, JournalledPartition
from tocsin.replay.journal.table_history import journalled_history, need_history

Journal = Callable[[], Generator[Entry, None, None]]
"""Each call reads the journal from its start."""


class GuidedPartition(JournalledPartition):
    """This partition follows the journal loosely. Its shuffle has its own timing, so the app's is not repeated."""

    def __init__(
        self,
        plan: Plan,
        engines: Callable[[Mapping[str, LookupTable], TableHistory], Sequence[Engine]],
        inputs: Sequence[TopicInput],
        journal: Journal,
        tables: Collection[str],
    ) -> None:
        """`tables` names the tables to follow. `engines` makes the engines, given the tables that the journal has.

        Where it can, a table changes at the very offset at which it did for the app. Otherwise arrivals decide.
        """
        self.lookups: dict[str, LookupTable] = {}
        """These are the tables that the journal has. Each starts with the rows of its first whole copy there."""
        self.too_late: set[str] = set()
        """These tables have their first whole copy only after some of the records that are to be read."""
        self.inputs, self._plan = inputs, plan
        self._followed: set[str] = set()
        self._replay = TableReplay()
        self._paused = False
        if tables:
            self._find_first_copies(journal, tables)
        with closing(journal()) as entries:
            history = journalled_history(plan, need_history(plan) & self.lookups.keys(), entries)
        self._journal = _on_present_offsets(journal)
        super().__init__(engines(self.lookups, history), inputs, Entries(takewhile(self._is_in_range, self._journal)))

    def close(self) -> None:
        self._journal.close()

    def _follow_journal(self) -> bool:
        acted = super()._follow_journal()
        if self._paused and self._entries.peek() is None:
            self._tick(Tick("resume"))  # Or nothing would be due for the rest of the history.
        return acted

    def _is_in_range(self, entry: Entry) -> bool:
        """Tells whether the entry is within the history, which the app may have gone past."""
        return all(entry.offsets.get(input.tp[0], 0) <= input.buffer.end for input in self.inputs)

    def _limit(self, input: TopicInput, coming: Entry | None) -> int:
        return coming.offsets.get(input.tp[0], input.buffer.end) if coming else input.buffer.end

    def _act(self, entry: Entry) -> None:
        fields = entry.fields
        if entry.kind == "PlanStarted" and self.lookups:
            self._require_same_tables(fields["text"], self.lookups)
        elif entry.kind == "TableRows" and ((fields["whole"] and fields["first"]) or fields["table"] in self._followed):
            self._followed.add(fields["table"])
            self._replay.apply(fields, self.lookups)
        elif entry.kind == "Resolved":
            for engine in self.engines:
                engine.resolve(fields["episodes"], fields["reason"])
        elif entry.kind == "IdleTick":
            tick = entry.tick
            if tick.kind in ("pause", "resume"):
                self._tick(Tick(tick.kind))  # For all origins, since this plan may shuffle where the app's didn't.
            elif tick.kind != "hold" and any(source.name == tick.origin for source in self._plan.sources):
                self._tick(tick)

    def _tick(self, tick: Tick) -> None:
        self._paused = tick.kind == "pause" or (self._paused and tick.kind != "resume")
        for engine in self.engines:
            engine.tick(tick)

    def _find_first_copies(self, journal: Journal, tables: Collection[str]) -> None:
        wanted = {name: LookupTable(self._plan.tables[name]) for name in tables}
        with closing(journal()) as entries:
            for entry in entries:
                if entry.kind == "PlanStarted":
                    self._require_same_tables(entry.fields["text"], tables)
                elif entry.kind == "TableRows" and entry.fields["whole"] and (name := entry.fields["table"]) in wanted:
                    if self._replay.apply(entry.fields, wanted):
                        self.lookups[name] = wanted.pop(name)
                        if any(entry.offsets.get(input.tp[0], 0) > input.buffer.position for input in self.inputs):
                            self.too_late.add(name)
                    if not wanted:
                        return

    def _require_same_tables(self, text: str, names: Collection[str]) -> None:
        """Raises UsageError if the app's plan gave a table other fields, since the journal has rows by position."""
        try:
            theirs = check(text, self._plan.catalog, schemas={}).tables
        except PlanError as error:
            raise UsageError(f"the plan that the app ran doesn't check here: {error.mistakes[0].message}") from None
        for name in names:
            ours, other = self._plan.tables[name], theirs.get(name)
            if other and (ours.column_ids, list(ours.keys)) != (other.column_ids, list(other.keys)):
                raise UsageError(
                    f"the app declared the table {name} with other fields, so its journal's rows don't fit: "
                    f"declare it as the app did, give {argument('--input', 'FILE', name)}, "
                    f"or leave out {argument('--app')}"
                )


def _on_present_offsets(journal: Journal) -> Generator[Entry, None, None]:
    """Yields the journal, with entries from before a topic was re-created placed before all its present records."""
    with closing(journal()) as entries:
        recreated = {e.fields["topic"]: n for n, e in enumerate(entries) if e.fields.get("cause") == "recreated"}
    with closing(journal()) as entries:
        for n, entry in enumerate(entries):
            earlier = {topic: 0 for topic, last in recreated.items() if n <= last}
            if not earlier:
                yield entry
            elif entry.kind != "WallArrival" or entry.fields["topic"] not in earlier:
                yield replace(entry, offsets={**entry.offsets, **earlier})
