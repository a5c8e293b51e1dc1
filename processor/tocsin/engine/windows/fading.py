"""A fading window, such as `EWMA(x : 5m)`, keeps one partial result for each key and none of the values."""

import numpy as np

from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.outputs import Count
from tocsin.engine.program.steps import python_step
from tocsin.engine.program.values import Register, kind_of
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.logs import LOG_WIDTH
from tocsin.engine.windows.folds import Folder, add_items, finish_total, merge
from tocsin.engine.windows.logged import LoggedWindow
from tocsin.engine.windows.window_input import WindowInput
from tocsin.kernels import Ints, Many, Struct
from tocsin.language.model.expressions import Window
from tocsin.plugin import Fold


class _Fading(Struct):
    offset: int
    """This is the offset of the key's count of records. Its partial result follows."""
    timed: int
    folder: Folder
    item: Ints
    """This is room for a time and a value."""


class FadingWindow(LoggedWindow):
    """This column's log stays empty. Its fields are the count of records, and then the partial result."""

    def __init__(self, window: Window, fold: Fold) -> None:
        self._fold, self._kind = fold, kind_of_value(window.operands[0])
        parts = Folder(fold, self._kind, Count()).partials.fields
        super().__init__(window, [], [part._replace(id=f"total:{part.id}") for part in parts])

    def add_step(self, expressions: Expressions, given: WindowInput) -> Register:
        folder = Folder(self._fold, self._kind, expressions.no_results, skips_failures=True)
        fading = _Fading(offset=self.offset + LOG_WIDTH, timed=self.window.timed, folder=folder)
        fading.item = np.zeros(2, np.int64)
        kind = kind_of(self.window.type)
        return expressions.program.result(kind, _fade, given.cursor, fading, given.taken, given.time)


@python_step
def _fade(cursor: Cursor, window: _Fading, taken: Many[Register], time: Register, result: Register) -> None:
    words, folder = cursor.record + window.offset, window.folder
    words[0] += len(taken)
    if len(taken) and not taken[0].null:
        window.item[0], window.item[1] = time.word if window.timed else words[0], taken[0].word
        add_items(folder, words + 1, window.item + (1 - folder.timed), 0, 1)
    merge(folder, folder.total, words + 1)
    finish_total(folder, result)
