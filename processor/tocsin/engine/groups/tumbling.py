"""This module has the operator for GROUP BY ... EVERY.

A record joins one of its key's open tumbling windows, and a window is flushed when the watermark has passed it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tocsin.columns import Key, Keys
from tocsin.engine.failures import place_of
from tocsin.engine.groups.totals import may_fail
from tocsin.engine.groups.tumbling_state import LACKING, TumblingColumn
from tocsin.engine.operators.reader import Reader
from tocsin.engine.program import basics
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import NULL_WORD, TRUTH, Register, put
from tocsin.engine.shuffle.outlets import REFUSED
from tocsin.engine.shuffle.rows import Rows
from tocsin.engine.state.blocks import ENTRIES
from tocsin.engine.state.columns import SparseColumn
from tocsin.engine.state.key_index import Cursor, KeyIndex, key_object, record_at
from tocsin.engine.state.layout import Layout
from tocsin.engine.state.logs import Log, drop_before, entry, insert, position_after
from tocsin.engine.state.version1 import saved_log
from tocsin.engine.task_state import TaskState
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.timers import in_key_order
from tocsin.engine.windows.folds import Folder, add_items
from tocsin.guards.failures import Listening
from tocsin.kernels import Ints, Object, Struct, kernel
from tocsin.kernels.cpython import Py_DecRef, PyList_Append
from tocsin.kernels.primitives import view
from tocsin.language.model.relations import TumblingWindows
from tocsin.plugin import TIME_MIN

if TYPE_CHECKING:
    from tocsin.engine.planning.pipeline import Pipeline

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


class _Grouping(Struct):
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

    def __init__(self, tumbling: TumblingWindows, state: TaskState) -> None:
        super().__init__(tumbling)
        self.inlet, self._known = state.plan.inlets[tumbling], state.plan.carried(tumbling.inputs[0])
        self._timers, self._lifetimes, self._outputs = state.timers, state.lifetimes, state.outputs
        self._open_for = tumbling.every + tumbling.grace
        self.grouping = _Grouping(entries=self.entries, every=tumbling.every, open_for=self._open_for)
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
        self._kind = state.timers.add(self)
        self._grown = state.table.add_column(_Grown(f"grown:{tumbling.owner}:{tumbling.every}", self._show))
        self._grown_kind = state.timers.add(self._grown, in_idle_time=True)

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


def add_tumbling(tumbling: TumblingWindows, pipeline: "Pipeline", reader: Reader) -> None:
    program, state, cursor, parent = pipeline.program, pipeline.state, pipeline.cursor, tumbling.inputs[0]
    pipeline.add_windows(tumbling.reads)
    with pipeline.operator(f"periods of {tumbling.owner}", parent), program.block() as block:
        column = state.add_tumbling(OpenWindows(tumbling, state))
        grouping = column.grouping
        grouping.offset, grouping.start = column.offset, program.number(0)
        if pipeline.stage.only_passes_on:
            reader.find_key()
        with program.when(_is_new, cursor, grouping, pipeline.time):
            with program.when(_is_unknown, grouping, pipeline.present):
                asked = cursor.slot, grouping.start, pipeline.watermark, pipeline.present
                with program.when(basics.is_false, program.call(column.may_begin, *asked, gives=TRUTH)):
                    known = [pipeline.expressions.value(parent.columns[n].value) for n in state.plan.carried(parent)]
                    program.call(column.refuse, pipeline.key, pipeline.time, program.tuple(known))
                    refusals = pipeline.symptom(REFUSED, f"GROUP BY in {tumbling.owner}", parent)
                    program.add(basics.add_one, refusals)
                    block.leave()
            program.add(_begin, cursor, grouping)
        for n, total in enumerate(tumbling.totals):
            value = pipeline.expressions.value(total.operands[0])
            offset = column.entries.offsets[column.first_fields[n]]
            if n in column.folders:
                program.add(_fold_in, grouping, offset, column.folders[n], pipeline.time, value)
                continue
            with program.when(_counts, grouping, offset, value):
                program.call(column.sketches.add, cursor.slot, grouping.start, total.fingerprint, value)
        with program.when(_was_shown, grouping):
            program.call(column.grown, cursor.slot, grouping.start, pipeline.present)


@step
def _is_new(cursor: Cursor, grouping: _Grouping, time: Register) -> bool:
    """Finds the record's window, unless its key doesn't have that open."""
    log, start = view(Log, cursor.record + grouping.offset), time.word - time.word % grouping.every
    position = position_after(log, grouping.entries, 0, start) - 1
    put(grouping.start, start, False)
    if position < log.first or entry(log, grouping.entries, position)[0] != start:
        return True
    grouping.window = entry(log, grouping.entries, position)
    return False


@step
def _is_unknown(grouping: _Grouping, present: Register) -> bool:
    return grouping.start.word != grouping.known_start or grouping.start.word + grouping.open_for < present.word


@step
def _begin(cursor: Cursor, grouping: _Grouping) -> None:
    log, start = view(Log, cursor.record + grouping.offset), grouping.start.word
    grouping.window = insert(log, grouping.entries, position_after(log, grouping.entries, 0, start))
    grouping.window[0] = start
    key = key_object(cursor.index, cursor.record)
    PyList_Append(grouping.members, key)
    Py_DecRef(key)


@python_step
def _fold_in(grouping: _Grouping, offset: int, folder: Folder, time: Register, value: Register) -> None:
    if not value.null and grouping.window[offset] != LACKING:
        grouping.item[0], grouping.item[1] = time.word, value.word
        add_items(folder, grouping.window + offset, grouping.item + (1 - folder.timed), 0, 1)


@step
def _counts(grouping: _Grouping, offset: int, value: Register) -> bool:
    if value.null or grouping.window[offset] == LACKING:
        return False
    grouping.window[offset] += 1
    return True


@step
def _was_shown(grouping: _Grouping) -> bool:
    return grouping.start.word < grouping.shown_before


@kernel
def _drop_oldest(index: KeyIndex, grouping: _Grouping, slots: Ints, count: int) -> None:
    for n in range(count):
        log = view(Log, record_at(index, slots[n]) + grouping.offset)
        drop_before(log, grouping.entries, log.first + 1)
