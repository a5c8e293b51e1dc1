"""This module keeps each key's open tumbling windows, and flushes them. The operator is in `tumbling.py`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from tocsin.columns import Key, Keys, whole_array
from tocsin.columns.flat import Array
from tocsin.engine.failures import place_of
from tocsin.engine.groups.panes import EMPTY, FLUSHED, STATUS, move_on, open_period
from tocsin.engine.groups.partials import Partials
from tocsin.engine.groups.totals import may_fail
from tocsin.engine.groups.tumbling_state import TumblingColumn
from tocsin.engine.outputs import Outputs
from tocsin.engine.program.values import NULL_WORD, Register
from tocsin.engine.shuffle.rows import Rows
from tocsin.engine.state.blocks import ENTRIES
from tocsin.engine.state.columns import MarkedColumn, SparseColumn
from tocsin.engine.state.key_index import KeyIndex, record_at
from tocsin.engine.state.layout import Layout
from tocsin.engine.state.lifetimes import Lifetimes
from tocsin.engine.state.logs import Log, drop_before
from tocsin.engine.state.table import KeyTable
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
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
    has_panes: bool
    origin: int
    """The start of a period. If periods differ in length, it and the next two are those of the last record's."""
    every: int
    open_for: int
    shown_before: int
    """The present has at some point passed the windows that start before this."""
    known_start: int
    """The start of a window that is sure to be open, so that a key may join it without asking."""
    members: Object
    """The list of that window's keys, as bytes."""
    start: Register
    first_flush: Register
    """The first period whose flush will count the record. Only with OVER can that be later than its own."""
    partials: Partials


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
        self.grouping = Grouping(entries=self.entries, has_panes=self.has_panes)
        self.locate(0)
        self.grouping.shown_before, self.grouping.known_start = NO_WATERMARK, NULL_WORD
        self.grouping.partials = self.partials
        self.retired = MarkedColumn(f"{self.name}:retired")
        """With FILL, this marks the keys that have had a tombstone since their last record."""
        self._rows: list[Rows] = []
        self._members: dict[int, list[bytes]] = {}
        """The keys that have each window open."""
        self.closed_before = NO_WATERMARK
        """No window that starts before this may open. A raised GRACE or a slower partition must not repeat a flush."""
        self.input_ends_at = END_OF_TIME
        """The last watermark of an input that is over for good. OVER and FILL make up no time after it."""
        self.is_watched = False
        """Whether anything has a use for the windows that are shown."""
        self._shown: list[Shown] = []
        self._kind = timers.add(self)
        self._grown = table.add_column(_Grown(f"grown:{tumbling.owner}:{self.periods.id}", self._show))
        self._grown_kind = timers.add(self._grown, in_idle_time=True)

    @property
    def has_open(self) -> bool:
        return any(self._members.values())

    def locate(self, time: int) -> None:
        """Tells the kernels of the period that holds this time."""
        grouping, start = self.grouping, self.calendar.start_of(time)
        grouping.origin, grouping.every = start, self.calendar.end_of(start) - start
        grouping.open_for = grouping.every + self.tumbling.grace

    def closes_at(self, start: int) -> int:
        """Returns the time that the watermark has to pass for this period to be flushed."""
        return self.calendar.end_of(start) + self.tumbling.grace

    def may_begin(self, slot: int, start: int, watermark: int, present: int) -> bool:
        """Returns whether a window that holds this period is still open. If not, the key's record is late."""
        flush = max(start, self.opens_from(min(watermark, self._timers.limit)))
        if self.calendar.first_of(flush) > start:
            self._timers.set(watermark, self._table.keys[slot], self._kind)  # Or a key with nothing open would stay.
            return False
        if self.closes_at(flush) < present:
            self.grouping.shown_before = max(self.grouping.shown_before, self.calendar.end_of(flush))
        if flush == start:
            self.grouping.known_start, self.grouping.members = start, self._keys_in(start)
        else:
            self.grouping.first_flush.word = flush
            self._open(np.array([slot]), flush, is_needed=True)
        return True

    def sketch(self, slot: int, start: int, first_flush: int, name: str, value: Any) -> None:
        """Adds a value to each open hopping window that holds its period, for a total that can't be merged."""
        for flush in self.calendar.flushes_with(start, first_flush):
            self.sketches.add(slot, flush, name, value)

    def refuse(self, key: Key, time: int, row: Sequence[Any]) -> None:
        self._outputs.refuse(self.tumbling.owner, LATE, self.tumbling.inputs[0], key, time, row, self._known)

    def grown(self, slot: int, start: int, present: int) -> None:
        """Schedules another showing, for a record that has joined a window before `shown_before`."""
        deadline = max(self.closes_at(start), present)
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
        while self._members and self.closes_at(start := min(self._members)) < watermark:
            self._flush(start)
        self.closed_before, self.grouping.known_start = self.opens_from(watermark), NULL_WORD

    def resume(self) -> None:
        """Finds the keys of each window, after a restore, a handover or a backfill."""
        slots = self._table.slots
        firsts, _, ends = self.spans(slots)
        places, owners = self._entry_places(slots, firsts, ends - firsts), slots.repeat(ends - firsts)
        if self.has_panes:
            are_open = whole_array(self.entries.column(places, STATUS)) != FLUSHED
            places, owners = places[are_open], owners[are_open]
        starts, self.grouping.known_start = whole_array(self.entries.column(places, 0)), NULL_WORD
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
        return max(self.closed_before, self.calendar.start_of(own - self.tumbling.grace - 1))

    def retire(self, key: Key, watermark: int) -> None:
        """Stops the key's FILL. What was counted is still flushed, and the tombstone goes on after that."""
        if not self.periods.fill:
            return
        if (slot := self._table.slot_of.get(key)) is not None and self.is_used(slot):
            self.retired.values[self._table.touch(slot)] = True
        elif watermark > NO_WATERMARK:
            self._send_tombstones([key], self.watermark(min(watermark, self._timers.limit)))

    def _send_tombstones(self, keys: list[Key], watermark: int) -> None:
        nulls = [column.null for column in self.inlet.columns]
        self._rows.append(Rows.of([(watermark, None, key, *nulls) for key in keys]))

    def _still_coming(self, slot: int, panes: Mapping[str, Sequence[Any]]) -> Iterator[int]:
        """Does as `coming`, but stops a retired key at its last window with a record."""
        if not self.retired.is_used(slot):
            return self.coming(panes)
        statuses = zip(panes["start"], panes["status"], strict=True)
        newest = max((start for start, status in statuses if status != EMPTY), default=NO_WATERMARK)
        return takewhile(lambda start: self.calendar.first_of(start) <= newest, self.coming(panes))

    def _let_retired_go(self, slots: Array, start: int) -> Array:
        """Takes keys whose window is empty. It drops and returns the retired ones that have no later period open."""
        retired = [slot for slot in slots.tolist() if self.retired.is_used(slot)]
        panes = (saved[ENTRIES] for saved in self.saved_values(retired))
        gone = [slot for slot, own in zip(retired, panes, strict=True) if own["start"][-1] == start]
        for slot in gone:
            self.retired.reset(slot)
        if gone:
            self._send_tombstones([self._table.keys[slot] for slot in gone], start)
        return np.array(gone, np.int64)

    def _keys_in(self, start: int) -> list[bytes]:
        if start not in self._members:
            self._members[start] = []
            self._timers.set_shared(self.closes_at(start), partial(self._flush, start))
            if start >= self.grouping.shown_before:
                self._timers.set_shared(self.closes_at(start), partial(self._pass, start), in_idle_time=True)
        return self._members[start]

    def _open(self, slots: Array, start: int, is_needed: bool = False) -> None:
        joined: list[bytes] = []
        self.panes.joined = joined
        open_period(self._table.index, self.panes, slots, len(slots), start, is_needed)
        if joined:
            self._keys_in(start).extend(joined)

    def _in_order(self, members: list[bytes]) -> list[Key]:
        return in_key_order(Keys.split(b"".join(members), len(members)).tolist())

    def _pass(self, start: int) -> None:
        """Shows a window that the present has passed. If the watermark has too, it was flushed just before."""
        if start in self._members and start >= self.grouping.shown_before:
            self.grouping.shown_before = self.calendar.end_of(start)
            self._show(self._in_order(self._members[start]), self.closes_at(start) + 1)

    def _show(self, keys: list[Key], present: int) -> None:
        horizon, watermark = self.opens_from(present), self.watermark(min(self._timers.reached, present))
        slots, after = self._table.find_all(Keys.of(keys)).tolist(), sum(map(len, self._rows))
        for key, slot, saved in zip(keys, slots, self.saved_values(slots), strict=True):
            panes = saved[ENTRIES]
            if self.is_watched and (passed := list(takewhile(horizon.__gt__, self._still_coming(slot, panes)))):
                with self._listening(key):
                    rows = self.so_far(panes, passed, self.sketches.values[slot], self.baselines.values[slot])
                self._shown.append(Shown(after, watermark, key, rows, horizon))
            if (later := next(filter(horizon.__le__, self._still_coming(slot, panes)), None)) is None:
                continue
            # With OVER or FILL, it takes a flush to open the next period, and so to set the timer that shows it.
            is_unopened = self.is_watched and self._timers.reached < present and later not in panes["start"]
            if is_unopened or later < self.grouping.shown_before:
                self.grown(self._table.touch(slot), later, present)

    def _flush(self, start: int) -> None:
        members = self._in_order(self._members.pop(start, []))
        self.grouping.known_start = NULL_WORD
        at_once = 1 if any(map(may_fail, self.totals)) else _AT_ONCE  # So that a failure can name its key.
        for first in range(0, len(members), at_once):
            with self._listening(members[first], max(start, TIME_MIN)):
                self._flush_keys(start, Keys.of(members[first : first + at_once]))

    def _flush_keys(self, start: int, keys: Keys) -> None:
        """Flushes each key's oldest open period. Periods are flushed in order, so that is the one at `start`."""
        slots, no_result, are_wanted = self._table.find_all(keys), self._outputs.no_result, None
        sketches, baselines = [], []
        if self.has_sketches:
            sketches = [self.sketches.take(slot, start) for slot in slots.tolist()]
        if self.tumbling.has_baselines:
            baselines = [self.baselines.values.setdefault(slot, {}) for slot in slots.tolist()]
        if self.has_panes:
            columns, are_empty = self.merged_results(self.logs(slots), start, sketches, baselines, no_result)
            are_gone = np.zeros(len(slots), bool)
            if self.retired.values:
                are_gone = np.isin(slots, self._let_retired_go(slots[are_empty], start))
            are_wanted = ~are_empty if self.calendar.end_of(start) > self.input_ends_at else ~are_gone
            self._move_on(slots[~are_gone], start)
            if len(gone := slots[are_gone]):
                move_on(self._table.index, self.panes, gone, len(gone), start, END_OF_TIME, END_OF_TIME)
        else:
            places = self._entry_places(slots, self.spans(slots)[0], np.ones(len(slots), np.int64))
            columns = self.results(self.entries.columns(places), sketches, baselines, no_result)
            _drop_oldest(self._table.index, self.grouping, slots, len(slots))
        rows = Rows(np.full(len(keys), start), np.full(len(keys), max(start, TIME_MIN)), keys, columns)
        if rows := rows if are_wanted is None or are_wanted.all() else rows.take(are_wanted.nonzero()[0]):
            self._rows.append(rows)
        self._table.touch_all(slots)
        self._lifetimes.release_all(slots[~self.are_used(slots)])

    def _move_on(self, slots: Array, start: int) -> None:
        """Drops the panes that no later window needs, and opens the next period for the keys that have any left."""
        calendar, following = self.calendar, self.calendar.end_of(start)
        first, oldest = calendar.first_of(following), calendar.earlier(following, self.periods.reach - 1)
        move_on(self._table.index, self.panes, slots, len(slots), start, first, oldest)
        if following <= self.input_ends_at:
            self._open(slots, following)

    def _listening(self, key: Key, start: int | None = None) -> Listening:
        owner, outputs = self.tumbling.owner, self._outputs
        return outputs.failures.listening(lambda: place_of(owner, outputs.masker.key(self.inlet, key), start))


@kernel
def _drop_oldest(index: KeyIndex, grouping: Grouping, slots: Ints, count: int) -> None:
    for n in range(count):
        log = view(Log, record_at(index, slots[n]) + grouping.offset)
        drop_before(log, grouping.entries, log.first + 1)
