"""A stateful function is a window that keeps, for each key, the function's packed state and its last result."""

from operator import itemgetter

import numpy as np

from tocsin.columns.flat import Array
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.operators.storing import read_field, write_fields
from tocsin.engine.program import basics
from tocsin.engine.program.program import Lazy
from tocsin.engine.program.values import OBJECT, Register
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.logs import LOG_WIDTH
from tocsin.engine.windows.logged import LoggedWindow
from tocsin.engine.windows.window_input import WindowInput
from tocsin.guards.states import StatefulCode
from tocsin.language.model.expressions import Window

_STATE, _RESULT = 1, 2


class StatefulWindow(LoggedWindow):
    """This column's log stays empty, and its count is 1 for a key that has had a record."""

    def __init__(self, window: Window, code: StatefulCode) -> None:
        self._code = code
        super().__init__(window, [], [StateField("state", OBJECT), StateField("result", kind_of_value(window))])

    def add_step(self, expressions: Expressions, given: WindowInput) -> Register:
        program, start, fields = expressions.program, self.offset + LOG_WIDTH, self.fields
        field = _STATE if given.taken else _RESULT
        stored = program.result(fields.kinds[field], read_field, given.cursor, start + fields.offsets[field])
        if not given.taken:
            return stored
        both = program.call(self._code, stored, given.taken[0], gives=OBJECT)
        result = program.fetch(expressions.call(self.window.name, itemgetter(1), [both], self.window.type))
        values = [program.number(1), Lazy(OBJECT, basics.item, both, 0), result]
        program.add(write_fields, given.cursor, start, fields, values)
        return result

    def extra_words(self, slots: Array) -> Array:
        states = self.fields.column(self.places(slots), _STATE)
        return np.fromiter((len(state or b"") // 8 for state in states), np.int64, len(slots))
