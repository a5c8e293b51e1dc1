"""The engine of one partition: a pure function of the plan and of what it is given, in order."""

from collections.abc import Iterable, Iterator, Mapping

from tocsin.engine.intake import Batch
from tocsin.engine.leftovers import Leftovers
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import Changes, SavedSpace, StateWriter, sort_record
from tocsin.engine.space import NO_CLOCK, KeySpace
from tocsin.language.plan import Plan


class Engine:
    """After any exception its state is unknown: throw it away, and restore a new one."""

    def __init__(self, plan: Plan, partition: int = 0, taps: Iterable[str] = ()) -> None:
        """`taps` names the streams whose records go to the outputs."""
        self._plan = plan
        self._changes: Changes = {}
        self.outputs = Outputs(records={stream: [] for stream in taps})
        self._spaces = {f.source.name: KeySpace(plan, f, partition, self.outputs, self._changes) for f in plan.flows}

    def feed(self, source: str, batch: Batch) -> None:
        self._spaces[source].feed(batch)

    def clock(self, source: str) -> int | None:
        clock = self._spaces[source].clock
        return None if clock == NO_CLOCK else clock

    def has_timers(self, source: str) -> bool:
        """Whether the clock can matter at all."""
        return self._spaces[source].timers is not None

    def advance(self, source: str, clock: int) -> None:
        """Moves the clock of an idle source."""
        self._spaces[source].advance(clock)

    def finish(self) -> None:
        """The input is over for good, so open captures get what there is."""
        for space in self._spaces.values():
            space.finish()

    @property
    def keys(self) -> int:
        return sum(len(space.numbers) for space in self._spaces.values())

    @property
    def timers(self) -> int:
        return sum(len(space.timers) for space in self._spaces.values() if space.timers is not None)

    @property
    def unsaved(self) -> int:
        """About how many records a checkpoint would write."""
        tables = [space.table for space in self._spaces.values()]
        return len(self._changes) + sum(len(table.changed) + bool(table.stale) for table in tables)

    def checkpoint(self) -> Changes:
        """The state records that changed since the last call. Commit them with the outputs so far."""
        for space in self._spaces.values():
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
        for space in self._spaces.values():
            yield from space.load(saved.pop(space.name, SavedSpace()))
        for space_name, gone in sorted(saved.items()):
            writer = StateWriter(space_name, self._changes)
            writer.clock(None)
            for key in sorted(gone.keys):
                Leftovers(key, *gone.take(key)).close(self._plan, self.outputs, writer)
                writer.key(key, None)
                yield
