"""Repeats what an app's journal says of one partition: table rows, idle ticks and corrected arrivals."""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby

from confluent_kafka import Message

from tocsin.backtest.topics.reader import Buffer, offset_of
from tocsin.engine.engine import Engine
from tocsin.engine.lookups import LookupTable
from tocsin.errors import UsageError
from tocsin.kafka.journal import Entry, TableReplay
from tocsin.language.checker import check
from tocsin.language.errors import PlanError
from tocsin.language.plan import Plan

Journal = Callable[[], Generator[Entry, None, None]]
"""Reads it from the start."""


class JournalFollower:
    def __init__(self, journal: Journal, plan: Plan, tables: Collection[str], buffers: Mapping[str, Buffer]) -> None:
        """`tables` are those to follow, and `buffers` the partition's input by topic."""
        self.lookups: dict[str, LookupTable] = {}
        """Those that the journal has. Until it says more, each has the rows of its first whole copy there."""
        self.too_late: set[str] = set()
        """Those whose first whole copy comes after records that are to be read."""
        self._plan, self._buffers = plan, buffers
        self._followed: set[str] = set()
        self._walls: dict[str, dict[int, int]] = {}
        self._replay = TableReplay()
        if tables:
            self._find_first_copies(journal, tables)
        self._entries = journal()
        self._next = self._read_one()

    def limit(self, topic: str) -> int:
        """The offset before which the topic may be read, until the next choice has been made."""
        end = self._buffers[topic].end
        return end if self._next is None else self._next.offsets.get(topic, end)

    def catch_up(self, engines: Sequence[Engine]) -> None:
        while (entry := self._next) and all(
            buffer.position >= entry.offsets.get(topic, 0) for topic, buffer in self._buffers.items()
        ):
            self._apply(entry, engines)
            self._next = self._read_one()

    def by_wall(self, topic: str, messages: list[Message], now: int) -> Iterator[tuple[int, list[Message]]]:
        """In runs, each with the wall time that it is to be read at."""
        if walls := self._walls.get(topic):
            yield from ((wall, list(run)) for wall, run in groupby(messages, lambda m: walls.pop(offset_of(m), now)))
        else:
            yield now, messages

    def close(self) -> None:
        self._entries.close()

    def _read_one(self) -> Entry | None:
        """None too where the app has gone on past the history."""
        entry = next(self._entries, None)
        beyond = entry and any(entry.offsets.get(topic, 0) > buffer.end for topic, buffer in self._buffers.items())
        return None if beyond else entry

    def _apply(self, entry: Entry, engines: Sequence[Engine]) -> None:
        fields = entry.fields
        if entry.kind == "PlanStarted" and self.lookups:
            self._require_same_tables(fields["text"], self.lookups)
        elif entry.kind == "TableRows" and ((fields["whole"] and fields["first"]) or fields["table"] in self._followed):
            self._followed.add(fields["table"])
            self._replay.apply(fields, self.lookups)
        elif entry.kind == "IdleTick" and any(source.name == fields["source"] for source in self._plan.sources):
            for engine in engines:
                engine.tick(entry.tick)
        elif entry.kind == "WallArrival" and (buffer := self._buffers.get(fields["topic"])):
            ahead = (offset for offset in fields["records"] if offset >= buffer.position)
            self._walls.setdefault(fields["topic"], {}).update(dict.fromkeys(ahead, fields["wall"]))

    def _find_first_copies(self, journal: Journal, tables: Collection[str]) -> None:
        wanted = {name: LookupTable(self._plan.tables[name]) for name in tables}
        with closing(journal()) as entries:
            for entry in entries:
                if entry.kind == "PlanStarted":
                    self._require_same_tables(entry.fields["text"], tables)
                elif entry.kind == "TableRows" and entry.fields["whole"] and (name := entry.fields["table"]) in wanted:
                    if self._replay.apply(entry.fields, wanted):
                        self.lookups[name] = wanted.pop(name)
                        if any(
                            entry.offsets.get(topic, 0) > buffer.position for topic, buffer in self._buffers.items()
                        ):
                            self.too_late.add(name)
                    if not wanted:
                        return

    def _require_same_tables(self, text: str, names: Collection[str]) -> None:
        """The journal has rows by position, so under other fields they would be read wrongly."""
        try:
            theirs = check(text, self._plan.catalog).tables
        except PlanError as error:
            raise UsageError(f"the plan that the app ran doesn't check here: {error.mistakes[0].message}") from None
        for name in (name for name in names if name in theirs):
            ours = self._plan.tables[name]
            if (ours.column_ids, list(ours.keys)) != (theirs[name].column_ids, list(theirs[name].keys)):
                raise UsageError(
                    f"the app declared the table {name} with other fields, so its journal's rows don't fit: "
                    f"declare it as the app did, give --input {name}=FILE, or leave out --app"
                )
