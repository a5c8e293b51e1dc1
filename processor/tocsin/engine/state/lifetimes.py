"""This module carries out FORGET AFTER: it decides which of a key's state goes when, and when the key itself does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tocsin.columns import Key
from tocsin.columns.flat import Array
from tocsin.engine.rules.captures import Captures
from tocsin.engine.rules.firing import RuleState
from tocsin.engine.state.columns import SparseColumn, StateColumn
from tocsin.engine.state.key_index import Part
from tocsin.engine.state.removal import Ending, Keepers, end_if_plain, remove_unless_kept, touch_if_kept
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.typed_columns import LogColumn, WholeColumn, WordColumn
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.deadlines import Deadlines
from tocsin.engine.time.timers import Timers
from tocsin.kernels import Many
from tocsin.language.analysis.recomputing import sessions_of
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Stream
from tocsin.plugin import DAY, TIME_MAX

SOURCES = ""
"""This names the lifetime that all streams have, unless a SELECT gives them another or several roots are merged."""


@dataclass(eq=False)
class Lifetime:
    """A lifetime is the state that one FORGET AFTER covers, or the sources' default. It is a timer handler."""

    name: str
    duration: int
    written: bool
    """This says whether the plan spells the duration out."""
    seen: "Seen"
    on_timer: Callable[[int, int], None] = field(init=False)
    deadlines: Deadlines = field(init=False)
    kind: int = 0
    state_columns: list[StateColumn] = field(default_factory=list)
    rules: list[RuleState] = field(default_factory=list)
    variables: dict[StateColumn, list["Seen"]] = field(default_factory=dict)
    """Each variable has the `seen` of every lifetime that uses it, and is reset when the last of them ends."""
    spared_by: list[SparseColumn] = field(default_factory=list)
    """The lifetime doesn't end for a key that has a value in one of these, even if the plan spells its duration out."""
    eviction_callbacks: list[Callable[[int, int], None]] = field(default_factory=list)
    """Each of these is called with the key's slot and the watermark, before the state columns are reset."""

    def deadline(self, slot: int) -> int | None:
        seen: int | None = self.seen[slot]
        return None if seen is None else seen + self.duration

    def waiting(self) -> Iterable[int]:
        return ()  # Sweeps set its timers.

    def keeps(self, slot: int) -> bool:
        """Says whether some state pins the key, which only a duration that the plan spells out overrides."""
        if any(column.values[slot] for column in self.spared_by):
            return True
        return not self.written and any(column.holds(slot) for column in (*self.state_columns, *self.variables))


class Seen(WholeColumn):
    """This column holds the present at each key's last record, from which a lifetime counts."""

    def __init__(self, lifetime: str) -> None:
        super().__init__(f"seen:{lifetime}", None)
        self.watermark = NO_WATERMARK
        """A FORGET AFTER that is new to a key counts from here."""

    def restore_missing(self, slots: Array) -> None:
        self._table.matrix[slots, self.offset] = self.watermark
        self._table.touch_all(slots)


class Lifetimes:
    """These are the lifetimes of one task. The sources have none if their keys are never forgotten."""

    def __init__(self, stage: Stage, longest_duration: int, table: KeyTable, timers: Timers) -> None:
        self._stage, self._table, self._timers = stage, table, timers
        written = self._written()
        # A session comes that long after its start, by which windows and rules go.
        longest_duration += max(sessions.longest if (sessions := sessions_of(root)) else 0 for root in stage.roots)
        self.by_name = {
            name: Lifetime(name, duration or longest_duration + DAY, bool(duration), Seen(name))
            for name, duration in sorted(written.items())
            if duration or _forgets_by_default(stage)
        }
        self._mortal = len(self.by_name) == len(written)
        for lifetime in self.by_name.values():
            lifetime.state_columns.append(table.add_column(lifetime.seen))
            lifetime.deadlines = Deadlines(table, timers, lifetime.seen.offset, lifetime.duration, is_silent=True)
        self.pinned: list[SparseColumn | LogColumn] = []
        """These columns hold groups, which are never forgotten and keep their key for as long as they hold anything."""
        self.lingering: list[tuple[Part, Deadlines]] = []
        """Each of these parts is a time, which keeps its key until its deadline."""
        self.spares: Callable[[int], bool] = lambda slot: False
        """This says whether the key in a slot must not be forgotten just now, whatever FORGET AFTER says."""
        self.drops_keys = stage.only_passes_on

    def of(self, stream: Stream | None) -> Lifetime | None:
        """Returns the lifetime of the stream's state, or for None the sources'. State that never ends has None."""
        return self.by_name.get(self._name_of(stream))

    def arm(self, captures: Captures) -> None:
        """Registers the timer handlers. Call it last, so that timers of the same time fire before the key goes."""
        self._captures, self.keepers = captures, self._find_keepers()
        for part, deadlines in self.lingering if len(self.by_name) <= 1 else ():
            deadlines.fire_by(end_if_plain, Ending(keepers=self.keepers, parts=Many([part]), pins_key=Many([])))
        for lifetime in self.by_name.values():
            lifetime.on_timer = partial(self._on_timer, lifetime)
            lifetime.kind = self._timers.add(lifetime)
            lifetime.deadlines.arm(lifetime.kind)
            # Where lifetimes share variables, or one may dump another's history, the end of one concerns the others.
            shares = self._stage.spans or any(len(users) > 1 for users in lifetime.variables.values())
            if len(self.by_name) == 1 or not shares:
                lifetime.deadlines.fire_by(end_if_plain, self._ending(lifetime))

    def review(self, key: Key) -> None:
        """Sets an overdue key's timers again. Call it when something other than a record may have unpinned the key."""
        if self.by_name and (slot := self._table.slot_of.get(key)) is not None:
            for lifetime, deadline in self._overdue(slot):
                self._timers.set(deadline, key, lifetime.kind)

    def review_in_turn(self, slot: int, watermark: int) -> None:
        """Ends a key's overdue lifetimes at the end of a turn, whose record may have unpinned one that it isn't in.

        A timer would wait for the watermark to move, but not after a restart. The key itself stays, since the record
        has just been seen.
        """
        for lifetime, _ in self._overdue(slot):
            self._on_timer(lifetime, slot, watermark)

    @property
    def shared_variables(self) -> set[StateColumn]:
        """Returns the variables by which one root's record can unpin another root's lifetime."""
        lives = [life for life in self.by_name.values() if self._stage.branches and not life.written]
        return {variable for life in lives for variable, users in life.variables.items() if len(users) > 1}

    def release(self, slot: int) -> None:
        """Removes the key if nothing keeps it any longer. Call it when some of the key's state has gone."""
        if touch_if_kept.raw(self.keepers.address, slot):
            return
        if len(self.by_name) > 1:
            for lifetime in self.by_name.values():
                self._clear(lifetime, slot)  # An expiry can leave state behind after its lifetime is over.
        self._table.remove(slot)

    def release_all(self, slots: Array) -> None:
        """Does what `release` does, for many keys."""
        falling = np.sort(slots)[::-1].copy()
        if len(self.by_name) <= 1:
            remove_unless_kept(self.keepers, falling, len(falling))
            return
        for slot in falling.tolist():
            self.release(slot)

    def _overdue(self, slot: int) -> list[tuple[Lifetime, int]]:
        deadlines = ((lifetime, lifetime.deadline(slot)) for lifetime in self.by_name.values())
        return [(lifetime, due) for lifetime, due in deadlines if due is not None and due < self._timers.reached]

    def _find_keepers(self) -> Keepers:
        lingering = [part.offset for part, _ in self.lingering]
        return Keepers(
            index=self._table.index,
            sparse=self._table.sparse_values,
            is_mortal=self._mortal,
            seen=Many([lifetime.seen.offset for lifetime in self.by_name.values()] + lingering),
            pinning_logs=Many([column.offset for column in self.pinned if isinstance(column, LogColumn)]),
            pinning_sparse=Many([id(column.values) for column in self.pinned if isinstance(column, SparseColumn)]),
        )

    def _ending(self, lifetime: Lifetime) -> Ending:
        typed = [column for column in (*lifetime.state_columns, *lifetime.variables) if isinstance(column, WordColumn)]
        pins_key = [column for column in typed if column.pins_key and not lifetime.written]
        return Ending(
            keepers=self.keepers,
            parts=Many([part for column in typed for part in column.parts]),
            pins_key=Many([word for column in pins_key for word in range(column.offset, column.offset + column.width)]),
        )

    def _on_timer(self, lifetime: Lifetime, slot: int, watermark: int) -> None:
        if lifetime.keeps(slot) or self.spares(slot):
            return  # Only a record can change that, or else something that has it reviewed.
        for callback in lifetime.eviction_callbacks:
            callback(slot, watermark)
        self._clear(lifetime, slot)
        self.release(slot)

    def _clear(self, lifetime: Lifetime, slot: int) -> None:
        streams = self._stage.streams
        time = min(self._table.latest[slot] + lifetime.duration, TIME_MAX)
        if self._stage.branches:  # The latest time may be of a root that has nothing to do with this lifetime.
            time = min(time, lifetime.deadline(slot) or time)
        for rule in lifetime.rules:
            rule.end(slot, time=time, reason="the key was forgotten")
        self._captures.flush(slot, lambda capture: self.of(streams[capture.stream]) is lifetime, keep=False)
        for column in lifetime.state_columns:
            column.reset(slot)
        for variable, users in lifetime.variables.items():
            if all(seen[slot] is None for seen in users):
                variable.reset(slot)

    def _written(self) -> dict[str, int | None]:
        """Returns the plan's FORGET AFTER for each lifetime, by name."""
        stage = self._stage
        if stage.only_passes_on:
            return {}
        owners = [stream for stream in stage.streams.values() if stream.lifetime is stream]
        written = {self._name_of(stream): stream.forgets_after for stream in (*owners, *stage.branches.values())}
        return written if stage.branches else written | {SOURCES: stage.forget_after}

    def _name_of(self, stream: Stream | None) -> str:
        if stream and stream.lifetime:
            return stream.lifetime.name
        return "+".join(sorted(root.name for root in stream.origins)) if stream and self._stage.branches else SOURCES


def _forgets_by_default(stage: Stage) -> bool:
    counted = [window.stream for window in stage.windows.values() if window.pins_key]
    # Behind a WHERE, only the keys that have passed it hold such state.
    lasting = [stage.streams[name].sequence for name in (*counted, *(span.stream for span in stage.spans))]
    return bool(stage.key_types) and not stage.tick and not all(root in lasting for root in stage.roots)
