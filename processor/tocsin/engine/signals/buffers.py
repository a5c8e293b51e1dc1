"""A buffer holds an operand's recent records, which the operators of the stream algebra read by position."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tocsin.columns import as_list
from tocsin.engine.expressions.arrays import View
from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.expressions.reducers import Reducer, Slider
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program.basics import assign_new
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import OBJECT, Register, assign, boxed, kind_of, made, read, unboxed, write
from tocsin.engine.state.blocks import KeyState
from tocsin.engine.state.columns import ScratchColumn
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.layout import Layout, StateField, store
from tocsin.engine.state.logs import Log, append, drop_before, entry, start_over
from tocsin.engine.state.typed_columns import LogColumn
from tocsin.engine.state.version1 import OldKey, item_columns, saved_log
from tocsin.kernels import Many
from tocsin.kernels.cpython import Py_DecRef, PyList_New, PyList_SetItem, PySequence_GetItem
from tocsin.kernels.primitives import view
from tocsin.language.model.streams import Feed

_WIDEST_FOLDED_ANEW = 64
"""Up to this width, going through a window is quicker than keeping a running result."""


class BufferColumn(LogColumn):
    """This column holds each key's buffer. An entry is one record's values or, for `@`, a single value."""

    def __init__(self, feed: Feed) -> None:
        kinds = [kind_of(feed.values[0].type)] if feed.span else list(map(kind_of_value, feed.values))
        fields = [StateField(str(n), kind) for n, kind in enumerate(kinds)]
        super().__init__(f"buffer:{feed.fingerprint}", fields, pins_key=True)
        self.feed = feed

    def add_steps(self, pipeline: Pipeline, kept: int) -> None:
        """Adds the steps that store the operand's record. At least `kept` entries before it stay."""
        program, feed, at = pipeline.program, self.feed, (pipeline.cursor, self.offset, self.entries)
        program.add(_make_room, *at, pipeline.index(feed.stream), feed.per_record, kept)
        if not feed.span:
            program.add(_store, *at, list(map(pipeline.expressions.value, feed.values)))
            return
        for value in feed.values:
            found = pipeline.expressions.value(value)
            if value.length:
                program.add(_store_each, *at, found, value.length)
            else:
                program.add(_store, *at, [pipeline.expressions.as_kind(found, self.entries.kinds[0])])

    def field(self, cursor: Cursor, end: Value, back: int = 1, position: int = 0) -> Lazy:
        """Returns a field of the entry that lies `back` before the position `end`."""
        operands = cursor, self.offset, self.entries, end, back, self.entries.offsets[position]
        return Lazy(self.entries.kinds[position], _read_entry, *operands)

    def values_between(self, slot: int, start: int, stop: int) -> list[Any]:
        return as_list(self.entries.column(self.log(slot).places(self.entries, start, stop), 0))

    def upgraded(self, old: OldKey) -> KeyState:
        if self.name not in old.key_state:
            return {}
        first, _, items = old.log(self.name)
        return {self.name: saved_log(first, item_columns(items, self.entries.fields))}


class BufferWindow(View):
    """This is an `@` window: the entries of a buffer that stop before the position `end`."""

    def __init__(self, column: BufferColumn, pipeline: Pipeline, end: Value, width: int, newest_first: bool) -> None:
        super().__init__(OBJECT, _read_window, pipeline.cursor, column.offset, column.entries, end, width, newest_first)
        self._column, self._pipeline = column, pipeline
        self._end, self._width, self._newest_first = end, width, newest_first

    def at(self, position: int) -> Value:
        back = position + 1 if self._newest_first else self._width - position
        return self._column.field(self._pipeline.cursor, self._end, back)

    def sliding(self, reducer: Reducer) -> tuple[Callable[..., Any], list[Value]] | None:
        if self._width <= _WIDEST_FOLDED_ANEW:
            return None
        column, width, state = self._column, self._width, self._pipeline.state
        sliders = state.add(ScratchColumn(f"scratch:{len(state.table.state_columns)}"), column.feed.stream).values

        def reduce(slot: int, end: int, newest: Any) -> Any:
            slider = sliders[slot] or sliders.setdefault(slot, Slider(reducer, width))
            return slider.reduce(end, newest, partial(column.values_between, slot))

        return reduce, [self._pipeline.cursor.slot, self._end, column.field(self._pipeline.cursor, self._end)]


@step
def _make_room(cursor: Cursor, offset: int, entries: Layout, index: Register, per_record: int, kept: int) -> None:
    """Drops old entries, or all of them if the record is not the sequel of those in the buffer."""
    log = view(Log, cursor.record + offset)
    if index.word * per_record != log.end:
        start_over(log, entries, index.word * per_record)
    elif log.end - log.first > kept * 2 + 16:
        drop_before(log, entries, log.end - kept)


@step
def _store(cursor: Cursor, offset: int, entries: Layout, values: Many[Register]) -> None:
    store(append(view(Log, cursor.record + offset), entries), entries, 0, values)


@python_step
def _store_each(cursor: Cursor, offset: int, entries: Layout, values: Register, count: int) -> None:
    for n in range(count):
        value = PySequence_GetItem(values.word, n)
        if not value:
            return
        word, null = unboxed(value, entries.kinds[0])
        write(append(view(Log, cursor.record + offset), entries), entries.kinds[0], word, null)
        Py_DecRef(value)


@step
def has_entries(cursor: Cursor, offset: int, end: Register, count: int) -> bool:
    log = view(Log, cursor.record + offset)
    return log.first + count <= end.word <= log.end


@step
def _read_entry(
    cursor: Cursor, offset: int, entries: Layout, end: Register, back: int, word: int, result: Register
) -> None:
    value, null = read(entry(view(Log, cursor.record + offset), entries, end.word - back) + word, result.kind)
    assign(result, value, null)


@step
def _read_window(
    cursor: Cursor, offset: int, entries: Layout, end: Register, width: int, newest_first: bool, result: Register
) -> None:
    values, log = made(PyList_New(width)), view(Log, cursor.record + offset)
    for n in range(width):
        word, null = read(entry(log, entries, end.word - width + n), entries.kinds[0])
        PyList_SetItem(values, width - 1 - n if newest_first else n, boxed(word, null, entries.kinds[0]))
    assign_new(result, values)
