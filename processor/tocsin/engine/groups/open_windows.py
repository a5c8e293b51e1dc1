"""This module keeps each key's open tumbling windows, and flushes them. The operator is in `tumbling.py`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tocsin.columns import Key, Keys
from tocsin.engine.failures import place_of
from tocsin.engine.groups.totals import may_fail
from tocsin.engine.groups.tumbling_state import TumblingColumn
from tocsin.engine.outputs import Outputs
from tocsin.engine.program.values import NULL_WORD, Register
from tocsin.engine.shuffle.rows import Rows
from tocsin.engine.state.blocks import ENTRIES
from tocsin.engine.state.columns import SparseColumn
from tocsin.engine.state.key_index import KeyIndex, record_at
from tocsin.engine.state.layout import Layout
from tocsin.engine.state.lifetimes import Lifetimes
from tocsin.engine.state.logs import Log, drop_before
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.version1 import saved_log
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.timers import Timers, in_key_order
from tocsin.guards.failures import Listening
from tocsin.kernels import Ints, Object, Struct, kernel
from tocsin.kernels.primitives import view
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import TumblingWindows
from tocsin.plugin import TIME_MIN

LATE = "late"
_AT_ONCE = 4096


class Shown(NamedTuple):
    """A key's windows that the present has passed, for the rules to judge ahead of the flushes."""

    after: int
    """How many of the sender's rows come before this."""
    watermark: int
    """The watermark of the flushes at this point."""
    key: Key
    rows: list[tuple[Any, ...]]
    horizon: int
    """The start of the first window that idle time has not passed."""


class Grouping(Struct):
    """What the kernels need to find a record's window."""

    offset: int
    entries: Layout
    every: int
    open_for: int
    shown_before: int
    """The present has at some point passed the windows that start before this."""
    known_start: int
    """The start of a window that is sure to be open, so that a key may join it without asking."""
    members: Object
    """The list of that window's keys, as bytes."""
    start: Register
    window: Ints
    """The open window that the current record has joined."""
    item: Ints
    """Room for a time and a value, and for a WHOLE's second word."""


class _Grown(SparseColumn):
    """Holds when to show a key's windows again, after a record has joined one that the present had passed."""

    def __init__(self, name: str, show: Callable[[list[Key], int], None]) -> None:
        super().__init__(name)
        self._show = show

    def deadline(self, slot: int) -> int | None:
        return self.values[slot]  # type: ignore[no-any-return]

    def waiting(self) -> Iterable[int]:
        return self.values

    def on_timer(self, slot: int, present: int) -> None:
        self.reset(self._table.touch(slot))
        self._show([self._table.keys[slot]], present)


class OpenWindows(TumblingColumn):
    """Keeps the open windows and sends their flushes. It is also the timer handler that frees a key with none open.

    A window is flushed once, when the watermark has passed it. If the present gets there first, it is only shown.
    """

    def __init__(
        self,
        tumbling: TumblingWindows,
        plan: Plan,
        table: KeyTable,
        timers: Timers,
        lifetimes: Lifetimes,
        outputs: Outputs,
    ) -> None:
        super().__init__(tumbling)
        self.inlet, self._known = plan.inlets[tumbling], plan.carried(tumbling.inputs[0])
        self._timers, self._lifetimes, self._outputs = timers, lifetimes, outputs
        self._open_for = tumbling.every + tumbling.grace
        self.grouping = Grouping(entries=self.entries, every=tumbling.every, open_for=self._open_for)
        self.grouping.shown_before, self.grouping.known_start = NO_WATERMARK, NULL_WORD
        self.grouping.item = np.zeros(3, np.int64)
        self._rows: list[Rows] = []
        self._members: dict[int, list[bytes]] = {}
        """The keys that have each window open."""
        self.closed_before = NO_WATERMARK
        """No window that starts before this may open. A raised GRACE or a slower partition must not repeat a flush."""
        self.is_watched = False
        """Whether anything has a use for the windows that are shown."""
        self._shown: list[Shown] = []
        self._kind = timers.add(self)
        self._grown = table.add_column(_Grown(f"grown:{tumbling.owner}:{tumbling.every}", self._show))
        self._grown_kind = timers.add(self._grown, in_idle_time=True)

    @property
    def has_open(self) -> bool:
        return any(self._members.values())

    def may_begin(self, slot: int, start: int, watermark: int, present: int) -> bool:
        """Returns whether a key may open the window. If not, its record is late."""
        if start + self._open_for < min(watermark, self._timers.limit) or start < self.closed_before:
            self._timers.set(watermark, self._table.keys[slot], self._kind)  # Or a key with nothing open would stay.
            return False
        if start + self._open_for < present:
            self.grouping.shown_before = max(self.grouping.shown_before, start + self.tumbling.every)
        self.grouping.known_start, self.grouping.members = start, self._keys_in(start)
        return True

    def refuse(self, key: Key, time: int, row: Sequence[Any]) -> None:
        self._outputs.refuse(self.tumbling.owner, LATE, self.tumbling.inputs[0], key, time, row, self._known)

    def grown(self, slot: int, start: int, present: int) -> None:
        """Schedules another showing, for a record that has joined a window before `shown_before`."""
        deadline = max(start + self._open_for, present)
        if self._grown.values[slot] is None or deadline < self._grown.values[slot]:
            self._grown.values[slot] = deadline
            self._timers.set(deadline, self._table.keys[slot], self._grown_kind)

    def deadline(self, slot: int) -> int | None:
        return TIME_MIN if self._lifetimes.drops_keys and not self.is_used(slot) else None

    def on_timer(self, slot: int, watermark: int) -> None:
        self._lifetimes.release(slot)

    def waiting(self) -> list[int]:
        return (~self.are_used(self._table.slots)).nonzero()[0].tolist() if self._lifetimes.drops_keys else []

    def close_to(self, watermark: int) -> None:
        """Flushes and closes what this watermark would, though the task's own has not come so far."""
        for start in sorted(start for start in self._members if start + self._open_for < watermark):
            self._flush(start)
        self.closed_before, self.grouping.known_start = self.opens_from(watermark), NULL_WORD

    def resume(self) -> None:
        """Finds the keys of each window, after a restore, a handover or a backfill."""
        slots = self._table.slots
        firsts, _, ends = self.spans(slots)
        starts = np.asarray(self.entries.column(self._entry_places(slots, firsts, ends - firsts), 0).values)  # type: ignore[attr-defined]
        owners, self.grouping.known_start = slots.repeat(ends - firsts), NULL_WORD
        for start in np.unique(starts).tolist():
            keys = self._table.keys_at(owners[starts == start])
            data, offsets = keys.data.tobytes(), keys.offsets.tolist()
            self._keys_in(start)[:] = map(data.__getitem__, map(slice, offsets, offsets[1:]))

    def take(self) -> Rows:
        rows, self._rows = self._rows, []
        return Rows.joined(rows)

    def take_shown(self) -> list[Shown]:
        """Returns the windows that were shown since the last call. Call it along with `take`."""
        shown, self._shown = self._shown, []
        return shown

    def watermark(self, own: int) -> int:
        """Returns the start of the earliest window that may yet be flushed. A moved key may bring an old one."""
        return min([self.opens_from(own), *self._members])

    def opens_from(self, own: int) -> int:
        """Returns the start of the earliest window that a key may yet open, at this watermark."""
        return max(self.closed_before, -((self._open_for - own) // self.tumbling.every) * self.tumbling.every)

    def retire(self, key: Key, watermark: int) -> None:
        """Does nothing, since a tombstone doesn't undo what was counted."""

    def _keys_in(self, start: int) -> list[bytes]:
        if start not in self._members:
            self._members[start] = []
            self._timers.set_shared(start + self._open_for, partial(self._flush, start))
            if start >= self.grouping.shown_before:
                self._timers.set_shared(start + self._open_for, partial(self._pass, start), in_idle_time=True)
        return self._members[start]

    def _in_order(self, members: list[bytes]) -> list[Key]:
        return in_key_order(Keys.split(b"".join(members), len(members)).tolist())

    def _pass(self, start: int) -> None:
        """Shows a window that the present has passed. If the watermark has too, it was flushed just before."""
        if start in self._members and start >= self.grouping.shown_before:
            self.grouping.shown_before = start + self.tumbling.every
            self._show(self._in_order(self._members[start]), start + self._open_for + 1)

    def _show(self, keys: list[Key], present: int) -> None:
        horizon, watermark = self.opens_from(present), self.watermark(min(self._timers.reached, present))
        slots, after = self._table.find_all(Keys.of(keys)).tolist(), sum(map(len, self._rows))
        for key, slot, saved in zip(keys, slots, self.saved_values(slots), strict=True):
            starts = saved[ENTRIES]["start"]
            if (passed := sum(start < horizon for start in starts)) and self.is_watched:
                some = saved_log(0, {id: column[:passed] for id, column in saved[ENTRIES].items()})
                with self._listening(key):
                    rows = self.so_far(some, self.sketches.values[slot], self.baselines.values[slot])
                self._shown.append(Shown(after, watermark, key, rows, horizon))
            if later := [start for start in starts if horizon <= start < self.grouping.shown_before]:
                self.grown(self._table.touch(slot), min(later), present)

    def _flush(self, start: int) -> None:
        members = self._in_order(self._members.pop(start, []))
        self.grouping.known_start = NULL_WORD
        at_once = 1 if any(map(may_fail, self.totals)) else _AT_ONCE  # So that a failure can name its key.
        for first in range(0, len(members), at_once):
            with self._listening(members[first], max(start, TIME_MIN)):
                self._flush_keys(start, Keys.of(members[first : first + at_once]))

    def _flush_keys(self, start: int, keys: Keys) -> None:
        """Flushes the oldest window of each key. Windows are flushed in order, so that is the one at `start`."""
        slots, index = self._table.find_all(keys), self._table.index
        entries = self.entries.columns(self._entry_places(slots, self.spans(slots)[0], np.ones(len(slots), np.int64)))
        _drop_oldest(index, self.grouping, slots, len(slots))
        sketches, baselines = [], []
        if len(self.folders) < len(self.totals):
            sketches = [self.sketches.take(slot, start) for slot in slots.tolist()]
        if self.tumbling.has_baselines:
            baselines = [self.baselines.values.setdefault(slot, {}) for slot in slots.tolist()]
        columns = self.results(entries, sketches, baselines, self._outputs.no_result)
        self._rows.append(Rows(np.full(len(keys), start), np.full(len(keys), max(start, TIME_MIN)), keys, columns))
        self._table.touch_all(slots)
        self._lifetimes.release_all(slots[~self.are_used(slots)])

    def _listening(self, key: Key, start: int | None = None) -> Listening:
        owner, outputs = self.tumbling.owner, self._outputs
        return outputs.failures.listening(lambda: place_of(owner, outputs.masker.key(self.inlet, key), start))


@kernel
def _drop_oldest(index: KeyIndex, grouping: Grouping, slots: Ints, count: int) -> None:
    for n in range(count):
        log = view(Log, record_at(index, slots[n]) + grouping.offset)
        drop_before(log, grouping.entries, log.first + 1)
