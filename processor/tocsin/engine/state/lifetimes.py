"""FORGET AFTER: which state goes when."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tocsin.columns import Key
from tocsin.columns.flat import Array
from tocsin.engine.rules.captures import Captures
from tocsin.engine.rules.firing import RuleState
from tocsin.engine.state.columns import SparseColumn, StateColumn
from tocsin.engine.state.keepers import Ending, Keepers, end_if_plain, remove_unless_kept, touch_if_kept
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.typed_columns import LogColumn, WholeColumn, WordColumn
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.deadlines import Deadlines
from tocsin.engine.time.timers import Timers
from tocsin.kernels import Many
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Stream
from tocsin.plugin import DAY, TIME_MAX

SOURCES = ""
"""The name of the lifetime that all streams have unless a SELECT gives them another, or several roots are merged."""


@dataclass(eq=False)
class Lifetime:
    """The state that one stream's FORGET AFTER covers, or the sources' lack of one. It is an alarm."""

    name: str
    duration: int
    written: bool
    """Whether the plan gives the duration."""
    seen: "Seen"
    on_timer: Callable[[int, int], None] = field(init=False)
    kind: int = 0
    state_columns: list[StateColumn] = field(default_factory=list)
    rules: list[RuleState] = field(default_factory=list)
    variables: dict[StateColumn, list["Seen"]] = field(default_factory=dict)
    """Each with the `seen` of every lifetime that uses it. It goes with the last of them."""
    farewells: list[Callable[[int, int], None]] = field(default_factory=list)
    """Each is given the key's number and the clock, before the cells are reset."""

    def deadline(self, number: int) -> int | None:
        seen: int | None = self.seen[number]
        return None if seen is None else seen + self.duration

    def waiting(self) -> Iterable[int]:
        return ()  # Sweeps set its timers.

    def keeps(self, number: int) -> bool:
        return not self.written and any(column.holds(number) for column in (*self.state_columns, *self.variables))


class Seen(WholeColumn):
    """The present at each key's last record."""

    def __init__(self, lifetime: str) -> None:
        super().__init__(f"seen:{lifetime}", None)
        self.watermark = NO_WATERMARK
        """A FORGET AFTER that is new to a key counts from here."""

    def restore_missing(self, slots: Array) -> None:
        self._table.matrix[slots, self.offset] = self.watermark
        self._table.touch_all(slots)


class Lifetimes:
    """Those of one flow. The sources have none if their keys are never forgotten."""

    def __init__(self, stage: Stage, longest_duration: int, table: KeyTable, timers: Timers) -> None:
        self._stage, self._table, self._timers = stage, table, timers
        written = self._written()
        self.by_name = {
            name: Lifetime(name, duration or longest_duration + DAY, bool(duration), Seen(name))
            for name, duration in sorted(written.items())
            if duration or _forgets_by_default(stage)
        }
        self._mortal = len(self.by_name) == len(written)
        for lifetime in self.by_name.values():
            lifetime.state_columns.append(table.add_column(lifetime.seen))
        self._deadlines = {
            life: Deadlines(table, timers, life.seen.offset, life.duration, is_silent=True)
            for life in self.by_name.values()
        }
        self.pinned: list[SparseColumn | LogColumn] = []
        """Groups: they are never forgotten, and keep their key for as long as they hold anything."""
        self.spares: Callable[[int], bool] = lambda number: False
        """Whether a key must not be forgotten just now, whatever FORGET AFTER says."""
        self.drops_keys = stage.only_passes_on

    def of(self, stream: Stream | None) -> Lifetime | None:
        return self.by_name.get(self._name_of(stream))

    def arm(self, captures: Captures) -> None:
        """Last, so that what else is due at the same time comes before the key goes."""
        self._captures, self._keepers = captures, self._find_keepers()
        for lifetime in self.by_name.values():
            lifetime.on_timer = partial(self._on_timer, lifetime)
            lifetime.kind = self._timers.add(lifetime)
            self._deadlines[lifetime].arm(lifetime.kind)
            # Where lifetimes share variables, or one may dump another's history, the end of one concerns the others.
            shares = self._stage.spans or any(len(users) > 1 for users in lifetime.variables.values())
            if len(self.by_name) == 1 or not shares:
                self._deadlines[lifetime].ring_by(end_if_plain, self._ending(lifetime))

    def watch(self, lifetime: Lifetime) -> Deadlines:
        return self._deadlines[lifetime]

    def review(self, key: Key) -> None:
        """To be called when something other than a record has changed a key, which may have been all that kept it."""
        if self.by_name and (number := self._table.slot_of.get(key)) is not None:
            for lifetime, deadline in self._overdue(number):
                self._timers.set(deadline, key, lifetime.kind)

    def review_in_turn(self, number: int, watermark: int) -> None:
        """The same, for the end of a record's turn. That record may be of no concern to a lifetime that it has freed.

        A timer would wait for the clock to move, but not for that after a restart. The key itself stays, since the
        record has just been seen.
        """
        for lifetime, _ in self._overdue(number):
            self._on_timer(lifetime, number, watermark)

    @property
    def shared_variables(self) -> set[StateColumn]:
        """Those by which one root's record can free another root's lifetime."""
        lives = [life for life in self.by_name.values() if self._stage.branches and not life.written]
        return {variable for life in lives for variable, users in life.variables.items() if len(users) > 1}

    def release(self, number: int) -> None:
        """Something of the key's has gone. If nothing is left, so does the key."""
        if touch_if_kept.raw(self._keepers.address, number):
            return
        for lifetime in self.by_name.values() if len(self.by_name) > 1 else ():
            self._clear(lifetime, number)  # An expiry can leave state behind after its lifetime is over.
        self._table.remove(number)

    def release_all(self, numbers: Array) -> None:
        falling = np.sort(numbers)[::-1].copy()
        if len(self.by_name) <= 1:
            remove_unless_kept(self._keepers, falling, len(falling))
            return
        for number in falling.tolist():
            self.release(number)

    def _overdue(self, number: int) -> list[tuple[Lifetime, int]]:
        deadlines = ((lifetime, lifetime.deadline(number)) for lifetime in self.by_name.values())
        return [
            (life, deadline) for life, deadline in deadlines if deadline is not None and deadline < self._timers.reached
        ]

    def _find_keepers(self) -> Keepers:
        table, lives = self._table, self.by_name.values()
        return Keepers(
            index=table.index,
            sparse=table.sparse_values,
            is_mortal=self._mortal,
            seen=Many([life.seen.offset for life in lives]),
            pinning_logs=Many([column.offset for column in self.pinned if isinstance(column, LogColumn)]),
            pinning_sparse=Many([id(column.values) for column in self.pinned if isinstance(column, SparseColumn)]),
        )

    def _ending(self, lifetime: Lifetime) -> Ending:
        typed = [column for column in (*lifetime.state_columns, *lifetime.variables) if isinstance(column, WordColumn)]
        pins_key = [column for column in typed if column.pins_key and not lifetime.written]
        return Ending(
            keepers=self._keepers,
            parts=Many([part for column in typed for part in column.parts]),
            pins_key=Many([word for column in pins_key for word in range(column.offset, column.offset + column.width)]),
        )

    def _on_timer(self, lifetime: Lifetime, number: int, watermark: int) -> None:
        if lifetime.keeps(number) or self.spares(number):
            return  # Only a record can change that, or else something that has it reviewed.
        for farewell in lifetime.farewells:
            farewell(number, watermark)
        self._clear(lifetime, number)
        self.release(number)

    def _clear(self, lifetime: Lifetime, number: int) -> None:
        streams = self._stage.streams
        time = min(self._table.latest[number] + lifetime.duration, TIME_MAX)
        if self._stage.branches:  # The latest time may be of a root that has nothing to do with this lifetime.
            time = min(time, lifetime.deadline(number) or time)
        for rule in lifetime.rules:
            rule.end(number, time=time, reason="the key was forgotten")
        self._captures.flush(number, lambda capture: self.of(streams[capture.stream]) is lifetime, keep=False)
        for column in lifetime.state_columns:
            column.reset(number)
        for variable, users in lifetime.variables.items():
            if all(seen[number] is None for seen in users):
                variable.reset(number)

    def _written(self) -> dict[str, int | None]:
        """The plan's FORGET AFTER for each lifetime."""
        stage = self._stage
        if stage.only_passes_on:
            return {}
        streams = [
            *(stream for stream in stage.streams.values() if stream.lifetime is stream),
            *stage.branches.values(),
        ]
        written = {self._name_of(stream): stream.forgets_after for stream in streams}
        return written if stage.branches else written | {SOURCES: stage.forget_after}

    def _name_of(self, stream: Stream | None) -> str:
        if stream and stream.lifetime:
            return stream.lifetime.name
        return "+".join(sorted(root.name for root in stream.origins)) if stream and self._stage.branches else SOURCES


def _forgets_by_default(stage: Stage) -> bool:
    counted = [window.stream for window in stage.windows.values() if not window.timed]
    # Behind a WHERE, only the keys that have passed it hold such state.
    lasting = [stage.streams[name].sequence for name in (*counted, *(span.stream for span in stage.spans))]
    return bool(stage.key_types) and not stage.tick and not all(root in lasting for root in stage.roots)
