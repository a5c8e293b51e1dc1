"""This module has what all sliding windows share: their place in a pipeline, and copies for a rule to try values on."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np

from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.groups.totals import zero_of
from tocsin.engine.program import basics
from tocsin.engine.program.program import Function, Lazy, Program, Value
from tocsin.engine.program.values import BARE, OBJECT, Register
from tocsin.engine.state import key_index
from tocsin.engine.state.key_index import Cursor, Part
from tocsin.engine.state.layout import retain
from tocsin.engine.state.logs import Log, copy_log
from tocsin.engine.state.typed_columns import SequenceColumn, WholeColumn
from tocsin.engine.windows.offsets import DelayLine, Earliest
from tocsin.engine.windows.window_input import WindowInput
from tocsin.kernels import Ints, Many, kernel
from tocsin.kernels.primitives import copy_bytes, view
from tocsin.language.model.expressions import Window
from tocsin.plugin import Fold


class WindowColumn(SequenceColumn):
    """This state column holds one window for all keys."""

    window: Window
    latest: WholeColumn
    """This is the key's latest time, as the window's stream has it."""
    line: DelayLine | None = None
    earliest: Earliest | None = None
    """These are the columns of an OFFSET and of FULL. They lie before this one in a key's record."""

    @abstractmethod
    def add_step(self, expressions: Expressions, given: WindowInput) -> Register:
        """Adds the step that takes in the record's value, if there is one, and returns the aggregate's register."""

    def aggregate(self, expressions: Expressions, given: WindowInput) -> Value:
        """Adds the window's steps, and returns its result fitted to the window's type."""
        program, slide = expressions.program, partial(self.add_step, expressions)
        result = self.line.feed(program, given, slide) if self.line else slide(given)
        if self.earliest:
            result = self.earliest.screen(program, given, result)
        return expressions.fitted(result, self.window.type)

    @property
    def timed_logs(self) -> list[tuple[SequenceColumn, int]]:
        """Returns the logs whose size goes by time, each with the age at which a record leaves it."""
        window = self.window
        own: list[tuple[SequenceColumn, int]] = [(self, window.span)] if window.timed else []
        return [*own, (self.line, window.delay)] if self.line and window.delay else own

    @cached_property
    def on_copies(self) -> tuple[Cursor, Function, Function]:
        """Returns a cursor for a copy, a function that takes a value in, and one that only reads.

        Each function gets a tuple of a value, its time and the key's latest time.
        """
        cursor, functions = Cursor(), []
        for takes in (True, False):
            program, argument = Program(), Register.of(OBJECT)
            value = Lazy(kind_of_value(self.window.operands[0]), basics.item, argument, 0)
            time, now = (Lazy(BARE, basics.item, argument, place) for place in (1, 2))
            result = self.aggregate(Expressions(program), WindowInput(cursor, [value] if takes else [], time, now, []))
            functions.append(Function(program, program.chain, argument, program.fetch(result)))
        return cursor, functions[0], functions[1]

    @cached_property
    def all_parts(self) -> Many[Part]:
        return Many([part for column in (self.line, self.earliest, self) if column for part in column.parts])

    @cached_property
    def saved_parts(self) -> Many[Part]:
        return Many([part for part in self.all_parts if not part.is_scratch])


class WindowCopy:
    """This is a copy of one key's window. Whatever is done to it leaves no trace."""

    def __init__(self, column: WindowColumn, slot: int) -> None:
        self._column, self._window, self._latest = column, column.window, column.latest[slot]
        self._record = np.zeros(column.offset + column.width, np.int64)
        copy_parts(column.place(slot) - column.offset * 8, column.saved_parts, self._record)

    def push(self, time: int, value: Any) -> Any:
        """Takes a record in, as the window itself would, and returns the aggregate."""
        cursor, take, _ = self._column.on_copies
        cursor.record = self._record
        return take((value, time, max(time, self._latest)))

    def read(self, moment: int, newest: int) -> Any:
        """Returns the aggregate at a moment with no record. `newest` is the time of the last record that there was."""
        cursor, _, read = self._column.on_copies
        window, now = self._window, max(moment, self._latest)
        cursor.record = self._record
        result = read((None, moment, now))
        if window.empties and newest <= now - window.width and not window.delay and isinstance(window.aggregate, Fold):
            log = Log.at(cursor.record_address + self._column.offset * 8)
            return zero_of(window.aggregate) if log.first == log.end else result
        return result

    def __del__(self) -> None:
        key_index.release_all(self._record, 1, 0, self._column.all_parts)


@kernel
def copy_parts(record: Ints, parts: Many[Part], copy: Ints) -> None:
    for n in range(len(parts)):
        offset, shape = parts[n].offset, parts[n].shape
        if parts[n].is_log:
            copy_log(view(Log, record + offset), shape, view(Log, copy + offset))
        else:
            copy_bytes(copy + offset, record + offset, shape.width * 8)
            retain(copy + offset, shape, 1)
