"""This operator hands a stream's records out in columns. It makes no object for a record, a number or a time."""

from collections.abc import Callable, Sequence

import numpy as np

from tocsin.columns import Column, Numbers
from tocsin.engine.program.program import Program, Value
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import FLOAT, OBJECT, TRUTH, Register, boxed
from tocsin.kernels import Ints, Many, Object, Struct
from tocsin.kernels.cpython import Py_DecRef, PyList_Append, PyList_GetItem

_MOST_VALUES = 2**18
"""A block has room for this many values, or for one record."""


class _Block(Struct):
    count: int
    capacity: int
    words: Ints
    """This has `capacity` words for each column, one column after another. So has `nulls`."""
    nulls: Ints
    lists: Object
    """This is a list with a list for each column. Only the columns of objects use theirs."""


class ColumnTap:
    """This gathers values in a block, and gives its columns to `hand_out` when it is full or `flush` is called."""

    def __init__(self, program: Program, values: Sequence[Value], hand_out: Callable[[list[Column]], None]) -> None:
        self._kinds, self._hand_out = [value.kind for value in values], hand_out
        capacity = max(1, _MOST_VALUES // len(values))
        self._words, self._nulls = (np.empty((len(values), capacity), np.int64) for _ in range(2))
        self._lists: list[list[object]] = [[] for _ in values]
        self._block = _Block(capacity=capacity, words=self._words, nulls=self._nulls, lists=self._lists)
        program.add(_append, list(values), self._block)
        with program.when(_is_full, self._block):
            program.call(self.flush)

    def flush(self) -> None:
        if self._block.count:
            self._hand_out([self._take(place, kind) for place, kind in enumerate(self._kinds)])
            self._block.count = 0

    def _take(self, place: int, kind: int) -> Column:
        if kind == OBJECT:
            objects, self._lists[place] = self._lists[place], []
            return objects
        words, nulls = self._words[place, : self._block.count], self._nulls[place, : self._block.count] != 0
        values = words != 0 if kind == TRUTH else words.view(np.float64 if kind == FLOAT else np.int64).copy()
        return Numbers(values, nulls if nulls.any() else None)


@python_step
def _append(values: Many[Register], block: _Block) -> None:
    for n in range(len(values)):
        value, place = values[n], n * block.capacity + block.count
        if value.kind == OBJECT:
            item = boxed(value.word, value.null, OBJECT)
            PyList_Append(PyList_GetItem(block.lists, n), item)
            Py_DecRef(item)
        else:
            block.words[place], block.nulls[place] = value.word, value.null
    block.count += 1


@step
def _is_full(block: _Block) -> bool:
    return block.count == block.capacity
