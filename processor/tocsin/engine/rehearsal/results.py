"""This module keeps a batch function's results by their arguments, for as long as one batch is worked on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tocsin.columns import Column, Numbers
from tocsin.engine.expressions.planner import Expressions
from tocsin.engine.program import basics
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import BARE, OBJECT, Register, assign, kind_of, read, write
from tocsin.engine.rehearsal.scratch import ScratchTable
from tocsin.engine.state.key_index import Cursor, KeyIndex, add, find, hash_of, record_at
from tocsin.engine.state.layout import Layout, StateField
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.guards.batches import BatchCode
from tocsin.guards.failures import Failure, report
from tocsin.kernels import Bytes, Ints, Many
from tocsin.kernels.primitives import view

MOST_ROWS = 2**15
"""A rehearsal takes no more records than this."""
_OPEN, _KNOWN = 0, 1
"""A row is open until it is computed. One that has failed stays open, so that each record with it is reported."""


class Results:
    """This is a table whose keys are rows of arguments, as words. Rows are entered one by one, and computed together.

    The word for a text is the address of the first such text that was entered.
    """

    def __init__(self, code: BatchCode) -> None:
        self.missed: Callable[[], None] = lambda: None
        """This is told of each row that a rehearsal should have foreseen."""
        self._code, self._table, self._computed = code, ScratchTable(), 0
        fields = [StateField("status"), StateField("result", kind_of(code.type))]
        self._column = self._table.add_column(WordColumn("result", fields))
        self._table.seal()
        self._arguments = Layout([StateField(str(n), kind_of(type)) for n, type in enumerate(code.types)])
        self._row = np.zeros(self._arguments.width, np.int64)
        self._guesses = np.zeros(MOST_ROWS, np.int64)
        """These are the slots that the batch's records last entered. To try that one first saves a search."""
        self._texts: dict[Any, Any] = {}
        self._failures: dict[int, Failure] = {}

    def add_steps(
        self, expressions: Expressions, cursor: Cursor, values: list[Value], if_open: Callable[[int], None] | None
    ) -> Value:
        """Adds the steps that enter a row, and returns its result. That is NULL until the row has been computed.

        `if_open` is `settle` or `settle_missed`, or None to leave the row for `compute_new`.
        """
        program, index, offset = expressions.program, self._table.index, self._column.offset
        result = program.result(kind_of(self._code.type), basics.move, Register.of(kind_of(self._code.type)))
        with program.block() as block:
            for value in () if self._code.takes_null else values:
                block.leave_if(basics.is_null, value)
            first = self._texts.setdefault
            values = [program.call(first, v, v, gives=OBJECT) if v.kind == OBJECT else v for v in values]
            slot = program.result(BARE, _enter, index, self._arguments, values, self._row, cursor, self._guesses)
            if if_open:
                with program.when(_is_open, index, slot, offset):
                    program.call(if_open, slot)
            program.add(_read_result, index, slot, offset, expressions.no_results, result)
        return expressions.fitted(result, self._code.type)

    def compute_new(self) -> None:
        """Calls the function for the rows that have been entered since it was last called."""
        first, table = self._computed, self._table
        if first == len(table):
            return
        slots, self._computed = np.arange(first, len(table)), len(table)
        places = table.index.key_bytes_address + slots * (self._arguments.width * 8)
        results, failures = self._code.compute(list(self._arguments.columns(places).values()))
        statuses = np.full(len(slots), _KNOWN)
        statuses[list(failures)] = _OPEN
        self._failures |= {first + row: failure for row, failure in failures.items()}
        columns: dict[str, Column] = {"status": Numbers(statuses), "result": results}
        self._column.fields.fill(self._column.places(slots), columns)

    def settle(self, slot: int) -> None:
        """Computes an open row, or reports its failure."""
        self.compute_new()
        if slot in self._failures:
            report(self._failures[slot])

    def settle_missed(self, slot: int) -> None:
        if slot >= self._computed:
            self.missed()
        self.settle(slot)

    def clear(self) -> None:
        self._table.clear()
        self._texts.clear()
        self._failures.clear()
        self._computed = 0


@python_step
def _enter(
    index: KeyIndex, layout: Layout, values: Many[Register], row: Ints, cursor: Cursor, guesses: Ints, slot: Register
) -> None:
    for n in range(len(values)):
        if layout.kinds[n] == OBJECT:  # The row owns no reference.
            row[layout.offsets[n]] = values[n].word
        else:
            write(row + layout.offsets[n], layout.kinds[n], values[n].word, values[n].null)
    guess, key, size = guesses + (cursor.row & MOST_ROWS - 1), view(Bytes, row), layout.width * 8
    if not _holds(index, guess[0], row, layout.width):
        found = find(index, key, size, hash_of(index, key, size))
        guess[0] = add(index, key, size) if found < 0 else found
    slot.word, slot.null = guess[0], False


def _holds(index: KeyIndex, slot: int, row: Ints, width: int) -> bool:
    """Returns whether the slot has that row. All rows are of one width, and lie in the order of their slots."""
    if not 0 <= slot < index.count:
        return False
    words, differences = view(Ints, index.key_bytes) + slot * width, 0
    for n in range(width):
        differences |= words[n] ^ row[n]
    return not differences


@step
def _is_open(index: KeyIndex, slot: Register, offset: int) -> bool:
    return bool(record_at(index, slot.word)[offset] == _OPEN)


@step
def _read_result(index: KeyIndex, slot: Register, offset: int, no_results: Ints, result: Register) -> None:
    words = record_at(index, slot.word) + offset
    word, null = read(words + 1, result.kind)
    no_results[0] += null and words[0] == _KNOWN
    assign(result, word, null)
