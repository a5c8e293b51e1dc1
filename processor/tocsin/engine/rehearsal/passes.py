"""This module builds the program of one pass of a rehearsal, and runs it on copies of the keys' state."""

from collections.abc import Iterable

import numpy as np

from tocsin.columns import Keys
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.operators.pairs import define_pair, store_partner
from tocsin.engine.operators.reader import Reader, move_time
from tocsin.engine.operators.storing import field_at
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.planning.turns import Turn
from tocsin.engine.program import basics
from tocsin.engine.program.program import Chain, Program, Value
from tocsin.engine.program.steps import execute, step
from tocsin.engine.program.values import BARE, NULL_WORD, TRUTH, Register
from tocsin.engine.rehearsal.scratch import ScratchTable
from tocsin.engine.state.key_index import Cursor, Part, record_at, release_all
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.engine.tables.operator import look_up
from tocsin.engine.windows.sliding import copy_parts
from tocsin.engine.windows.window_input import WindowInput
from tocsin.kernels import Ints, Many, kernel
from tocsin.kernels.cpython import PyErr_Occurred
from tocsin.language.analysis.batch_calls import BatchCalls
from tocsin.language.model.expressions import Expression, FieldValue, FunctionCall, VariableValue, Window
from tocsin.language.model.relations import LookedUp, Paired, Union
from tocsin.language.model.streams import Select, Stream


class _Ahead(Expressions):
    """This takes as NULL whatever a pass doesn't compute, and notes the arguments of the calls that it does."""

    def __init__(self, calls: BatchCalls, number: int) -> None:
        super().__init__(Program())
        self._calls, self._number = calls, number

    def _value(self, expression: Expression) -> Value:
        is_absent = isinstance(expression, FieldValue) and (expression.stream, expression.position) not in self.fields
        is_later = isinstance(expression, FunctionCall) and self._calls.pass_of.get(expression, 0) > self._number
        return Register.of(kind_of_value(expression)) if is_absent or is_later else super()._value(expression)


class PassProgram:
    """This is the program of the pass with that number. The pipeline must be planned first, as this uses its columns.

    It shares the pipeline's cursor, and so may run only before a turn has found its key.
    """

    def __init__(self, pipeline: Pipeline, reader: Reader, calls: BatchCalls, number: int) -> None:
        self._state, self._cursor, self._reader = pipeline.state, pipeline.cursor, reader
        self._own, self._expressions = calls.passes[number - 1], _Ahead(calls, number)
        self._program, self._time = self._expressions.program, Register.of(BARE, 0)
        self._turn = Turn(cursor=self._cursor, time=self._time, watermark=Register.of(BARE, 0))
        self._expressions.fields |= reader.row_fields
        self._expressions.batch_steps = self._add_call
        self._flags: dict[str, Register] = {}
        self._distinct = ScratchTable()
        self._distinct.seal()
        self._parts: dict[tuple[int, int], Part] = {}
        streams = [stream for stream in pipeline.stage.streams.values() if stream in self._own.streams]
        with self._program.writing() as computing:
            for stream in streams:
                self._add_stream(stream)
            for (stream, _), site in self._own.sites.items():
                self._prepare([site])
                with self._program.if_true(self._flags[stream.name]):
                    self._program.fetch(self._expressions.value(site))
        self._add_forgetting(streams, computing)
        self._all_parts = Many(list(self._parts.values()))
        self._saved_parts = Many([part for part in self._all_parts if not part.is_scratch])

    def run(self, keys: Keys, start: int) -> None:
        """Runs the pass for the records of the reader's batch from `start` on, which have these keys.

        It goes key by key, so that only one key's windows are in memory twice.
        """
        table, feed, count = self._state.table, self._reader.feed, len(keys)
        order, owners, slots = np.arange(count), np.zeros(count, np.int64), np.full(1, -1)
        if self._parts:
            owners = self._distinct.find_all(keys, adds=True)
            slots = table.find_all(self._distinct.keys_at(self._distinct.slots))
            order = np.argsort(owners.astype(np.min_scalar_type(count)), kind="stable")  # Narrow numbers sort fastest.
            self._distinct.clear()
        copy, watermarks = np.zeros(table.width + 1, np.int64), np.empty(count, np.int64)
        _running_maximum(feed.watermark, feed.watermarks, start, count, watermarks)
        try:
            self._cursor.record = copy
            rows, parts = (start, count, order, feed.times, watermarks), (self._saved_parts, self._all_parts)
            _run_rows(self._turn, self._program.chain.first, *rows, owners, slots, *parts)
        finally:
            self._cursor.row = start
            release_all(copy, 1, 0, self._all_parts)

    def _add_call(self, call: FunctionCall, values: list[Value]) -> Value:
        return self._state.results_of(call).add_steps(self._expressions, self._cursor, values, None)

    def _add_forgetting(self, streams: list[Stream], computing: Chain) -> None:
        """Adds the steps of each FORGET AFTER around the others, since a key may go and come back within one batch."""
        program, lifetimes, watermark, ending = self._program, self._state.lifetimes, self._turn.watermark, []
        for lifetime in (each for each in lifetimes.by_name.values() if each.written):
            columns = [each for each in (*lifetime.state_columns, *lifetime.variables) if isinstance(each, WordColumn)]
            if parts := [part for each in columns for part in each.parts if (part.offset, part.is_log) in self._parts]:
                ending.append(lifetime)
                seen = self._copied(lifetime.seen).offset
                program.add(_forget_if_overdue, self._cursor, seen, lifetime.duration, watermark, Many(parts))
        program.include(computing)
        for lifetime in ending:
            flags = [self._flags[stream.name] for stream in streams if lifetimes.of(stream) is lifetime]
            with program.if_true(program.result(TRUTH, basics.any_true, flags)):
                program.add(move_time, self._cursor, lifetime.seen.offset, watermark)

    def _add_stream(self, stream: Stream) -> None:
        program, expressions, flags = self._program, self._expressions, self._flags
        wanted = [n for n in range(len(stream.columns)) if (stream.name, n) in self._own.columns]
        if not stream.inputs:
            flags[stream.name] = self._reader.flag_of_row(stream, program)
            return
        parent = stream.inputs[0]
        flag = flags[stream.name] = flags[parent.name]
        adds_columns = bool(wanted) and wanted[-1] >= len(parent.columns)
        if isinstance(stream, Select):
            self._add_select(stream, wanted)
        elif isinstance(stream, Union):
            self._add_union(stream, wanted)
        elif isinstance(stream, LookedUp) and adds_columns:
            self._prepare(stream.match.values)
            with program.if_true(flag):
                look_up(stream, self._state.finder(stream), expressions)
        elif isinstance(stream, Paired) and adds_columns:
            column = self._copied(self._state.partners[stream])
            with program.if_true(flags[stream.inputs[1].name]):
                store_partner(stream, column, self._cursor, expressions)
            define_pair(stream, column, self._cursor, expressions)
        else:
            expressions.define(stream, [column.value for column in parent.columns])
            if adds_columns:  # It is an index's `expired`.
                expressions.fields[stream.name, len(parent.columns)] = program.false

    def _add_select(self, select: Select, wanted: list[int]) -> None:
        program, expressions = self._program, self._expressions
        if select.where:
            self._prepare([select.where])
            flag = program.result(TRUTH, basics.move, program.false)
            with program.if_true(self._flags[select.name]):
                program.add(basics.any_true, [expressions.value(select.where)], flag)
            self._flags[select.name] = flag
        self._prepare(select.expressions[n] for n in wanted)
        with program.if_true(self._flags[select.name]):
            for n in wanted:
                expressions.define(select, [select.expressions[n]], first=n)

    def _add_union(self, union: Union, wanted: list[int]) -> None:
        program, expressions, flags = (
            self._program,
            self._expressions,
            [self._flags[each.name] for each in union.inputs],
        )
        fields = {n: Register.of(kind_of_value(union.columns[n].value)) for n in wanted}
        for flag, side in zip(flags, union.sides, strict=True):
            with program.if_true(flag):
                for n, field in fields.items():
                    program.move(expressions.as_kind(expressions.value(side[n]), field.kind), field)
        expressions.fields |= {(union.name, n): field for n, field in fields.items()}
        self._flags[union.name] = program.result(TRUTH, basics.any_true, flags)

    def _prepare(self, values: Iterable[Expression]) -> None:
        """Reads the variables in these expressions, and has their windows take the record in."""
        program, expressions, cursor = self._program, self._expressions, self._cursor
        for node in (node for value in values for node in value.walk()):
            if isinstance(node, VariableValue) and node.name not in expressions.variables:
                expressions.variables[node.name] = field_at(cursor, self._copied(self._state.variable(node.name)))
            elif isinstance(node, Window) and node.fingerprint not in expressions.windows:
                column = self._state.windows[node.fingerprint]
                self._parts |= {(part.offset, part.is_log): part for part in column.all_parts}
                program.add(move_time, cursor, self._copied(column.latest).offset, self._time)
                with program.if_true(self._flags.get(node.stream, program.false)):
                    taken, now = [expressions.value(node.operands[0])], field_at(cursor, column.latest)
                    result = column.aggregate(expressions, WindowInput(cursor, taken, self._time, now, []))
                expressions.windows[node.fingerprint] = result

    def _copied(self, column: WordColumn) -> WordColumn:
        self._parts |= {(part.offset, part.is_log): part for part in column.parts}
        return column


@kernel
def _running_maximum(least: int, values: Ints, start: int, count: int, maxima: Ints) -> None:
    for n in range(count):
        maxima[n] = least = max(least, values[start + n])


@kernel
def _run_rows(
    turn: Turn,
    first: int,
    start: int,
    count: int,
    order: Ints,
    times: Ints,
    watermarks: Ints,
    owners: Ints,
    slots: Ints,
    saved_parts: Many[Part],
    all_parts: Many[Part],
) -> None:
    """Runs the rows in that order. Each has an owner, whose state is copied from its slot to the cursor's record."""
    index, copy, owner = turn.cursor.index, turn.cursor.record, -1
    for place in range(count):
        n = order[place]
        if owners[n] != owner:
            owner = owners[n]
            release_all(copy, 1, 0, all_parts)
            for word in range(index.width):
                copy[word] = 0
            copy_parts(index.blank if slots[owner] < 0 else record_at(index, slots[owner]), saved_parts, copy)
        turn.cursor.row, turn.time.word, turn.watermark.word = start + n, times[start + n], watermarks[n]
        execute(first)
        if PyErr_Occurred():
            return


@step
def _forget_if_overdue(cursor: Cursor, seen: int, duration: int, watermark: Register, parts: Many[Part]) -> None:
    if cursor.record[seen] != NULL_WORD and cursor.record[seen] + duration < watermark.word:
        release_all(cursor.record, 1, 0, parts)
        copy_parts(cursor.index.blank, parts, cursor.record)
