"""This module has the operator for JOIN. Each record waits under its key, and is paired with the other side's.

The steps that test and give a pair are chains of their own, which the kernels run for each partner that they find.
"""

from collections.abc import Sequence
from typing import Any

from tocsin.columns import Key
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.groups.open_windows import LATE
from tocsin.engine.joins import matching
from tocsin.engine.joins.sender import PairSender, fills_up
from tocsin.engine.joins.waiting import Waiting
from tocsin.engine.operators.reader import Reader
from tocsin.engine.operators.storing import KeyPart, field_at, key_at
from tocsin.engine.outputs import OVER_A_CAP
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.values import BARE, TIME, Register
from tocsin.engine.shuffle.outlets import REFUSED, has_null
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.logs import Log
from tocsin.language import limits
from tocsin.language.model.expressions import KEY, FieldValue
from tocsin.language.model.joins import Join
from tocsin.language.model.relations import Inlet
from tocsin.language.model.streams import Stream


def add_join(join: Join, pipeline: Pipeline, reader: Reader) -> None:
    """Adds the steps that take each side's records. The stream has none in this stage: its rows go to an inlet."""
    state, program, inlet = pipeline.state, pipeline.program, pipeline.state.plan.inlets[join]
    stored = [[value for value in side if value.stream != KEY] for side in join.sides]
    fields = [[_field(side, value) for value in own] for side, own in zip(join.inputs, stored, strict=True)]
    with pipeline.operator(f"join for {join.owner}"):
        waiting = state.add_waiting(Waiting(join, fields, state.table, state.timers))
        state.senders.append(sender := PairSender(inlet, state.plan.carried(inlet), state.outputs))
        matcher = waiting.matcher
        matcher.turn, matcher.late, matcher.passes = pipeline.turn, Log(), program.true
        matcher.time, matcher.lone_from = Register.of(BARE, 0), Register.of(TIME)
        if join.condition:
            with program.writing() as chain:
                matcher.passes = program.fetch(_pair(join, waiting, pipeline).value(join.condition))
            matcher.test = chain.first
        matcher.give_pair = _giving(join, sender, _pair(join, waiting, pipeline), matcher, pipeline)
        if join.is_left:
            matcher.give_lone = _giving(join, sender, _pair(join, waiting, pipeline, is_lone=True), matcher, pipeline)
            with program.writing() as chain:
                program.add(matching.run_out, matcher)
                _watch_lone(waiting, pipeline)
            waiting.ending.run_out = chain.first
        for number, values in enumerate(stored):
            with program.if_true(pipeline.flag(join.inputs[number])):
                _add_side(join, number, values, waiting, pipeline, reader)


def _field(side: Stream, value: FieldValue) -> StateField:
    return StateField(side.column_ids[value.position], kind_of_value(value), side.columns[value.position].null)


def _add_side(
    join: Join, number: int, stored: Sequence[FieldValue], waiting: Waiting, pipeline: Pipeline, reader: Reader
) -> None:
    program, outputs, matcher, stream = pipeline.program, pipeline.state.outputs, waiting.matcher, join.inputs[number]
    own, other = (matcher.right, matcher.left) if number else (matcher.left, matcher.right)
    values = list(map(pipeline.expressions.value, stored))
    places = [value.position for value in stored]

    def refuse(reason: str, key: Key, time: int, row: Sequence[Any]) -> None:
        outputs.refuse(join.owner, reason, stream, key, time, row, places)

    def show(key: Key, time: int, row: Sequence[Any]) -> None:
        waiting.witness(number, key, time, lambda: outputs.shown(stream, row, places))

    record = pipeline.key, pipeline.time, program.tuple(values)
    with program.block() as block:
        if number and stream.inputs and any(isinstance(root, Inlet) for root in stream.origins):
            # No outlet has dropped the NULL keys that a ROLLUP or an earlier LEFT JOIN gives.
            block.leave_if(has_null, list(map(pipeline.expressions.value, stream.keys.values())))
        if pipeline.stage.only_passes_on:
            reader.find_key()
        with program.when(matching.is_full, matcher, own, limits.WINDOW_RECORDS):
            program.call(refuse, f"over the cap of {limits.WINDOW_RECORDS:,} records of one key in a JOIN", *record)
            program.call(outputs.add_one, OVER_A_CAP)
            block.leave()
        with program.if_true(waiting.is_watched):
            program.call(show, *record)
        with program.when(matching.is_lost, matcher, own, other, values):
            program.call(refuse, LATE, *record)
            program.add(basics.add_one, pipeline.symptom(REFUSED, f"JOIN in {join.owner}", stream))
        if not number:
            _watch_lone(waiting, pipeline)
        waiting.ends.add_steps(program, pipeline.cursor, program.fetch(field_at(pipeline.cursor, waiting.newest)))


def _watch_lone(waiting: Waiting, pipeline: Pipeline) -> None:
    if waiting.lone:
        with pipeline.program.block() as block:
            block.leave_if(basics.is_null, waiting.matcher.lone_from)
            waiting.lone.add_steps(pipeline.program, pipeline.cursor, waiting.matcher.lone_from)


def _pair(join: Join, waiting: Waiting, pipeline: Pipeline, is_lone: bool = False) -> Expressions:
    """Returns a planner for expressions over the inlet's fields, which are read from the two current entries."""
    expressions = Expressions(pipeline.program, pipeline.expressions.no_results)
    key, inlet = key_at(pipeline.cursor), pipeline.state.plan.inlets[join]
    parts = [KeyPart(key, kind_of_value(part), n, len(join.keys) > 1) for n, part in enumerate(join.keys.values())]
    columns: list[Value] = []
    for side, values in zip((waiting.matcher.left, waiting.matcher.right), join.sides, strict=True):
        offsets = iter(side.entries.offsets[1 + side.gives_lone :])
        for value in values:
            if is_lone and side is waiting.matcher.right:
                columns.append(Register.of(kind_of_value(value), inlet.columns[len(columns)].null))
            elif value.stream == KEY:
                columns.append(parts[value.position])
            else:
                columns.append(Lazy(kind_of_value(value), matching.read_entry, side, next(offsets)))
    expressions.fields |= {(KEY, n): part for n, part in enumerate(parts)}
    expressions.fields |= {(inlet.name, n): column for n, column in enumerate(columns)}
    return expressions


def _giving(join: Join, sender: PairSender, record: Expressions, matcher: matching.Matcher, pipeline: Pipeline) -> int:
    """Returns the start of a chain that sends the record, if it passes the WHERE."""
    program = pipeline.program
    with program.writing() as chain, program.if_true(record.value(join.where) if join.where else None):
        values = [pipeline.watermark, matcher.time, *(record.fields[sender.inlet.name, n] for n in sender.carried)]
        with program.when(fills_up, pipeline.cursor, sender.buffer.log, sender.buffer.entries, values):
            program.call(sender.make_room)
    return chain.first
