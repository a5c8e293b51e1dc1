"""The reader starts every pipeline. It loops over a batch, moves the watermark, and finds each record's key."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tocsin.columns import Column, Keys
from tocsin.columns.flat import Array
from tocsin.columns.keys import decode_key
from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.operators.storing import KeyPart, key_at
from tocsin.engine.outputs import OVER_A_CAP
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.basics import assign_new, invoke, packed
from tocsin.engine.program.inputs import Input, value_at
from tocsin.engine.program.program import Lazy, Program, Value
from tocsin.engine.program.steps import execute, python_step, step
from tocsin.engine.program.values import BARE, OBJECT, TRUTH, Register, assign, boxed, made, put
from tocsin.engine.state.key_index import AHEAD, Cursor, add, fetch_ahead, find, record_at, touch
from tocsin.engine.state.layout import Layout
from tocsin.engine.state.logs import Log, entry
from tocsin.engine.time.agenda import Agenda, catch_up, is_due
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.kernels import Bytes, Ints, Object, Struct, kernel
from tocsin.kernels.cpython import Py_DecRef, PyBytes_FromStringAndSize, PyErr_Occurred
from tocsin.kernels.primitives import view
from tocsin.language import limits
from tocsin.language.model.carried import COORDINATE_RIDERS
from tocsin.language.model.expressions import KEY
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Stream

_LATEST = 1
"""This is the offset of a key's latest time, which is every table's first state column."""


class _Feed(Struct):
    """This holds the batch and the times that the loop over it works with."""

    cursor: Cursor
    times: Ints
    watermarks: Ints
    key_offsets: Ints
    keys: Bytes
    roots: Ints
    hashes: Ints
    """These are the hashes of the keys that were last fetched ahead."""
    watermark: int
    present: int
    idled_to: int
    """This is how far idle time had come before the next record."""
    timers: Agenda
    expire: Object
    """This runs the timers that are due. It is called with the old watermark and the new one."""
    time_now: Register
    watermark_now: Register
    present_now: Register
    idled_to_now: Register


class Reader:
    """A reader feeds batches to a pipeline. It reads a column only where a step needs it, so an unused one is free."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._program, self._cursor = pipeline, pipeline.program, pipeline.cursor
        self.feed = feed = _Feed(cursor=pipeline.cursor, timers=pipeline.state.timers)
        feed.time_now, feed.watermark_now, feed.present_now = pipeline.time, pipeline.watermark, pipeline.present
        feed.idled_to_now, feed.hashes = pipeline.idled_to, np.zeros(AHEAD, np.int64)
        self.columns: list[_FromColumn] = []
        self.row_fields: dict[tuple[str, int], Value] = {}
        """These are the roots' columns and the key's parts as the batch has them, before a turn has found its key."""
        self._batch: tuple[Any, ...] = ()
        # A stage that only passes records on has their keys in its table only where a group has put them there.
        stage = pipeline.stage
        key_of_row = Lazy(OBJECT, _read_key, feed, decode_key)
        pipeline.key = key_of_row if stage.only_passes_on else key_at(self._cursor)
        keys = max((list(root.keys.values()) for root in stage.roots), key=len)
        for n, part in enumerate(keys):
            pipeline.expressions.fields[KEY, n] = KeyPart(pipeline.key, kind_of_value(part), n, len(keys) > 1)
            self.row_fields[KEY, n] = KeyPart(key_of_row, kind_of_value(part), n, len(keys) > 1)
        if not stage.tick:
            for root in stage.roots:
                self.define(root)

    def define(self, root: Stream) -> None:
        """Says that the root's carried columns, and then its riders, are the next of a batch's."""
        fields = self._pipeline.expressions.fields
        key_places = list(root.key_places) if isinstance(root, Source) else []
        for place in self._pipeline.state.plan.carried(root, self._pipeline.stage):
            column = _FromColumn(kind_of_value(root.columns[place].value), self._cursor)
            self.columns.append(column)
            self.row_fields[root.name, place] = column
            fields[root.name, place] = fields[KEY, key_places.index(place)] if place in key_places else column
        is_direct = isinstance(root, Source) and not self._pipeline.stage.shuffled
        for rider in COORDINATE_RIDERS if is_direct else self._pipeline.state.plan.riders(root):
            self.columns.append(_FromColumn(kind_of_value(rider.like), self._cursor))
            self._pipeline.riders[root.name, rider.id] = self.columns[-1]

    def run(self, keys: Keys, times: Array, watermarks: Array, columns: Sequence[Column], roots: Array | None) -> None:
        """Runs the pipeline for each record. The caller sets the times in `feed` first, and reads them afterwards."""
        feed = self.feed
        feed.key_offsets, feed.keys = keys.offsets, keys.data
        feed.times, feed.watermarks, feed.roots = times, watermarks, roots
        self._batch = keys, columns, roots
        read = [(own.input, column) for own, column in zip(self.columns, columns, strict=False) if own.is_read]
        for input, column in read:
            input.show(column)
        _run_rows.raw(feed.address, len(times), self._program.chain.first)
        feed.key_offsets = feed.keys = feed.times = feed.watermarks = feed.roots = None
        self._batch = ()
        for input, _ in read:
            input.clear()

    def flag_of_row(self, root: Stream, program: Program) -> Register:
        """Adds, to another program, the step that says whether the row is a record of this root."""
        roots = self._pipeline.stage.roots
        return program.result(TRUTH, _is_of_root, self.feed, roots.index(root)) if roots[1:] else program.true

    def begin_turn(self) -> None:
        """Adds the steps that start a record's turn: they flag its root, find its key and check the caps."""
        pipeline, program, state = self._pipeline, self._program, self._pipeline.state
        for n, root in enumerate(pipeline.stage.roots):
            if (flag := pipeline.flags[root]) is not None:
                program.add(_is_of_root, self.feed, n if len(pipeline.stage.roots) > 1 else -1, flag)
        if pipeline.stage.only_passes_on:
            return
        self.find_key()
        for column, span in (log for window in state.windows.values() for log in window.timed_logs):
            log = self._cursor, column.offset, column.entries
            with program.when(_is_full, *log, span, limits.WINDOW_RECORDS, pipeline.time):
                self._refuse(f"over the cap of {limits.WINDOW_RECORDS:,} records in one key's time window")
        if wakes := state.wakes:
            # A record shows that its key was quiet until then, so those moments are judged before anything moves.
            with program.when(_is_after, self._cursor, wakes.offset, pipeline.time):
                for root in pipeline.stage.roots:
                    with program.if_true(pipeline.flag(root)):
                        program.call(wakes.catch_up, self._cursor.slot, pipeline.time, root, pipeline.present)
        pipeline.see(None)
        self.move_latest()

    def move_latest(self) -> None:
        """Adds the step that moves the key's latest time up to the record's."""
        self._program.add(move_time, self._cursor, _LATEST, self._pipeline.time)

    def find_key(self) -> None:
        """Adds the step that finds or adds the record's key, and refuses the record if the table is full."""
        with self._program.when(_has_no_room, self.feed, limits.KEYS):
            self._refuse(f"over the cap of {limits.KEYS:,} keys in a partition; see FORGET AFTER")

    def move_timelines(self) -> None:
        """Adds the steps that move the key's latest time for streams that go by only some of the stage's records."""
        pipeline = self._pipeline
        for names, column in pipeline.timelines.items():
            streams = [pipeline.stage.streams[name] for name in names]
            flags = [pipeline.expiring[s] if s.makes_records else pipeline.flag(s) for s in streams]
            with self._program.if_true(self._program.result(TRUTH, basics.any_true, flags)):
                self._program.add(move_time, self._cursor, column.offset, pipeline.time)

    def _refuse(self, reason: str) -> None:
        self._program.call(self._over_a_cap, reason)
        self._program.stop()

    def _over_a_cap(self, reason: str) -> None:
        keys, columns, roots = self._batch
        row, state = self._cursor.row, self._pipeline.state
        place = 0 if roots is None else int(roots[row])
        root, first = state.stage.roots[place], 0
        if not state.stage.tick:  # A batch of signals has the columns of just its own source.
            first = sum(len(state.plan.row_nulls(other, state.stage)) for other in state.stage.roots[:place])
        places = state.plan.carried(root, state.stage)
        values = [column[row] for column in columns[first : first + len(places)]]
        state.outputs.refuse(root.title, reason, root, keys[row], self._pipeline.time.word, values, places)
        state.outputs.add_one(OVER_A_CAP)


class _FromColumn(Lazy):
    def __init__(self, kind: int, cursor: Cursor) -> None:
        self.input, self.is_read = Input(kind=kind), False
        super().__init__(kind, _read_column, cursor, self.input)

    def on_fetch(self) -> None:
        self.is_read = True


@kernel
def _run_rows(feed: _Feed, count: int, first: int) -> None:
    cursor = feed.cursor
    for row in range(count):
        if not row % AHEAD:
            fetch_ahead(cursor.index, feed.key_offsets + row, feed.keys, min(count - row, AHEAD), feed.hashes)
        cursor.row, watermark = row, feed.watermarks[row]
        if watermark > feed.watermark:
            if is_due(feed.timers, watermark):
                if not catch_up(feed.timers, feed.watermark, watermark):
                    watermarks = packed((boxed(feed.watermark, False, BARE), boxed(watermark, False, BARE)))
                    Py_DecRef(invoke(feed.expire, watermarks))
                if PyErr_Occurred():
                    return
            feed.watermark = feed.present = watermark
        feed.time_now.word = feed.times[row]
        feed.watermark_now.word, feed.present_now.word = feed.watermark, feed.present
        feed.idled_to_now.word, feed.idled_to = feed.idled_to, NO_WATERMARK
        execute(first)
        if PyErr_Occurred():
            return


def _key_of_row(feed: _Feed) -> tuple[Bytes, int]:
    start = feed.key_offsets[feed.cursor.row]
    return feed.keys + start, feed.key_offsets[feed.cursor.row + 1] - start


@python_step
def _has_no_room(feed: _Feed, most: int) -> bool:
    """Unless the key is new and the table is full, this moves the cursor to it and marks it as changed."""
    cursor, index, (key, size) = feed.cursor, feed.cursor.index, _key_of_row(feed)
    slot = find(index, key, size, feed.hashes[cursor.row % AHEAD])
    if slot < 0:
        slot = add(index, key, size) if index.count < most else -1
        if slot < 0:
            return True
        record_at(index, slot)[_LATEST] = feed.time_now.word
    touch(index, slot)
    cursor.record, cursor.slot.word = record_at(index, slot), slot
    return False


@python_step
def _read_key(feed: _Feed, decode: Object, result: Register) -> None:
    key, size = _key_of_row(feed)
    assign_new(result, invoke(decode, packed((made(PyBytes_FromStringAndSize(key, size)),))))


@step
def _read_column(cursor: Cursor, column: Input, result: Register) -> None:
    word, null = value_at(column, cursor.row)
    assign(result, word, null)
    if result.kind == OBJECT:
        Py_DecRef(word)


@step
def _is_of_root(feed: _Feed, root: int, flag: Register) -> None:
    put(flag, root < 0 or feed.roots[feed.cursor.row] == root, False)


@step
def _is_full(cursor: Cursor, offset: int, entries: Layout, width: int, most: int, time: Register) -> bool:
    log, now = view(Log, cursor.record + offset), max(time.word, cursor.record[_LATEST])
    return log.end - log.first >= most and bool(entry(log, entries, log.first)[0] > now - width)


@step
def _is_after(cursor: Cursor, offset: int, time: Register) -> bool:
    return bool(time.word > cursor.record[offset])


@step
def move_time(cursor: Cursor, offset: int, time: Register) -> None:
    cursor.record[offset] = max(cursor.record[offset], time.word)
