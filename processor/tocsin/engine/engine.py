"""The engine of one partition: a pure function of the plan and of what it is given, in order."""

from collections.abc import Collection, Iterator, Mapping

from tocsin.compiler.runtime import Table
from tocsin.engine.intake import Batch
from tocsin.engine.leftovers import Leftovers
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import Changes, SavedSpace, StateWriter, sort_record
from tocsin.engine.space import KeySpace
from tocsin.language.plan import Plan


class Engine:
    """After any exception its state is unknown: throw it away, and restore a new one."""

    def __init__(
        self, plan: Plan, partition: int = 0, taps: Collection[str] = (), tables: Mapping[str, Table] | None = None
    ) -> None:
        """`taps` names the streams whose records go to the outputs; `tables` are the files that stand beside others."""
        self._plan = plan
        self._changes: Changes = {}
        self.outputs = Outputs(records={stream: [] for stream in taps})
        self._spaces = [
            KeySpace(plan, flow, partition, tables or {}, self.outputs, self._changes) for flow in plan.flows_for(taps)
        ]
        self._readers = {s.name: [space for space in self._spaces if s in space.drivers] for s in plan.sources}

    def reads(self, source: str) -> bool:
        return bool(self._readers[source])

    def feed(self, source: str, batch: Batch) -> None:
        spaces = self._readers[source]
        # Record by record where that decides the order of firings, which a batch's size must not.
        step = 1 if sum(bool(space.flow.rules) for space in spaces) > 1 else len(batch.keys) or 1
        for start in range(0, len(batch.keys), step):
            for space in spaces:
                space.feed(source, batch if step == len(batch.keys) else batch[start : start + step])

    def clock(self, source: str) -> int | None:
        return max((space.clocks[source] for space in self._readers[source] if source in space.clocks), default=None)

    def has_timers(self, source: str) -> bool:
        """Whether the clock can matter at all."""
        return any(space.timers is not None for space in self._readers[source])

    def advance(self, source: str, clock: int) -> None:
        """Moves the clock of an idle source."""
        for space in self._readers[source]:
            space.advance(source, clock)

    def awaited_by(self, source: str) -> list[str]:
        """The sources that should be read before any more of this one, which is far ahead of them."""
        crowded = [space for space in self._readers[source] if space.grid and space.grid.crowded(source)]
        return [other.name for space in crowded for other in space.drivers if other.name != source]

    def end(self, source: str) -> None:
        """The source is a file, and has no more records."""
        for space in self._readers[source]:
            space.end(source)

    def finish(self) -> None:
        """The input is over for good, so open captures get what there is."""
        for space in self._spaces:
            space.finish()

    @property
    def keys(self) -> int:
        return sum(len(space.numbers) for space in self._spaces)

    @property
    def timers(self) -> int:
        return sum(len(space.timers) for space in self._spaces if space.timers is not None)

    @property
    def unsaved(self) -> int:
        """About how many records a checkpoint would write."""
        tables = [space.table for space in self._spaces]
        return len(self._changes) + sum(len(table.changed) + bool(table.stale) for table in tables)

    def checkpoint(self) -> Changes:
        """The state records that changed since the last call. Commit them with the outputs so far."""
        for space in self._spaces:
            space.save()
        changes = dict(self._changes)
        self._changes.clear()
        return changes

    def restore(self, records: Mapping[bytes, bytes]) -> Iterator[None]:
        """Loads a new engine, in small steps. If the plan was edited, this may leave outputs and changes."""
        saved: dict[str, SavedSpace] = {}
        for name, value in records.items():
            sort_record(name, value, saved)
            yield
        for space in self._spaces:
            yield from space.load(saved.pop(space.name, SavedSpace()))
        for space_name, gone in sorted(saved.items()):
            writer = StateWriter(space_name, self._changes)
            writer.clocks(None)
            for key in sorted(gone.keys):
                Leftovers(key, *gone.take(key)).close(self._plan, self.outputs, writer)
                writer.key(key, None)
                yield
