"""Rings are short windows of records on floats, the commonest kind. They lie in the key's record, and are folded
afresh.
"""

import numpy as np

from tocsin.columns.flat import Array
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import FLOAT, Register, kind_of, put, write
from tocsin.engine.state.blocks import KeyState
from tocsin.engine.state.key_index import Cursor, Part
from tocsin.engine.state.layout import Layout, StateField
from tocsin.engine.state.typed_columns import places_in
from tocsin.engine.state.version1 import OldKey, saved_log
from tocsin.engine.windows.folds import Folder, add_ring, finish_total
from tocsin.engine.windows.sliding import WindowColumn
from tocsin.engine.windows.window_input import WindowInput
from tocsin.kernels import Many
from tocsin.language.model.expressions import Window
from tocsin.plugin import Fold

MAX_WIDTH = 48
_UNSAVED_BITS = 8
_UNSAVED = (1 << _UNSAVED_BITS) - 1


def fits_ring(window: Window) -> bool:
    """Says whether the window can be kept as a ring."""
    fold, is_short = window.aggregate, not window.timed and window.reach <= MAX_WIDTH
    is_plain = isinstance(fold, Fold) and fold.compiled and not fold.timed
    return is_short and is_plain and kind_of_value(window.operands[0]) == FLOAT


class RingColumn(WindowColumn):
    """This column's first word counts the key's records and, in its low bits, the unsaved ones. The ring follows."""

    def __init__(self, window: Window) -> None:
        super().__init__(f"ring:{window.fingerprint}", [], pins_key=True)
        self.window, self.entries, self.width = window, Layout([StateField("value", FLOAT)]), 1 + window.reach

    def _parts(self) -> list[Part]:
        return [Part(offset=self.offset, shape=Layout([StateField(str(n)) for n in range(self.width)]))]

    def add_step(self, expressions: Expressions, given: WindowInput) -> Register:
        window, program = self.window, expressions.program
        assert isinstance(window.aggregate, Fold)
        folder = Folder(window.aggregate, FLOAT, expressions.no_results)
        return program.result(kind_of(window.type), _turn, given.cursor, self.offset, window.reach, folder, given.taken)

    def is_used(self, slot: int) -> bool:
        return bool(self._table.words[slot * self._table.width + self.offset])

    def spans(self, slots: Array) -> tuple[Array, Array, Array]:
        words = self._table.matrix[:, self.offset][slots]
        ends = words >> _UNSAVED_BITS
        firsts = np.maximum(ends - self.window.reach, 0)
        return firsts, np.maximum(ends - (words & _UNSAVED), firsts), ends

    def set_saved(self, slots: Array, saved: bool) -> None:
        words = self._table.matrix[:, self.offset]
        before = words[slots]
        words[slots] = before & ~_UNSAVED if saved else np.where(before, before | _UNSAVED, 0)

    def upgraded(self, old: OldKey) -> KeyState:
        if (found := old.window(self.window)) is None:
            return {}
        count, by_stamp = found[0], dict(zip(*found[1:], strict=True))
        first = max(count - self.window.reach, 0)
        return {self.name: saved_log(first, {"value": [by_stamp.get(n + 1) for n in range(first, count)]})}

    def _entry_places(self, slots: Array, starts: Array, sizes: Array) -> Array:
        return places_in(self.places(slots) + 8, starts, sizes, 1, self.window.reach)

    def _make_room(self, slots: Array, firsts: Array, starts: Array, sizes: Array) -> Array:
        self._table.matrix[:, self.offset][slots] = starts + sizes << _UNSAVED_BITS
        return self._entry_places(slots, starts, sizes)


@step
def _turn(cursor: Cursor, offset: int, width: int, folder: Folder, taken: Many[Register], result: Register) -> None:
    header, values = cursor.record + offset, cursor.record + offset + 1
    count = header[0] >> _UNSAVED_BITS
    oldest = count % width
    if len(taken):
        write(values + oldest, FLOAT, taken[0].word, taken[0].null)
        count, oldest = count + 1, oldest + 1
        header[0] = count << _UNSAVED_BITS | min((header[0] & _UNSAVED) + 1, _UNSAVED)
    if count < width:
        put(result, 0, True)
        return
    add_ring(folder, folder.total, values, 1, width, oldest)
    finish_total(folder, result)
