"""Lays out a flow's operators, and with them its state. Each stream comes after its inputs, and the rules last."""

from collections.abc import Callable
from typing import Any

from tocsin.engine.groups.live_groups import add_live_groups
from tocsin.engine.groups.tumbling import add_tumbling
from tocsin.engine.operators import selects
from tocsin.engine.operators.indexes import add_index
from tocsin.engine.operators.pairs import add_pair
from tocsin.engine.operators.reader import Reader
from tocsin.engine.operators.storing import field_at, is_marked
from tocsin.engine.operators.unions import add_union
from tocsin.engine.operators.variables import has_changed
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Chain
from tocsin.engine.program.values import TRUTH, Register
from tocsin.engine.rules.history import add_history
from tocsin.engine.rules.operator import add_rules
from tocsin.engine.shuffle.outlets import add_entry_outlet, add_outlet
from tocsin.engine.signals.algebra import Algebra, needs_passes
from tocsin.engine.signals.grid import add_grid
from tocsin.engine.tables.operator import add_lookup
from tocsin.language.model.relations import (
    EntryOutlet,
    Index,
    LiveGroups,
    LookedUp,
    Outlet,
    Paired,
    TumblingWindows,
    Union,
)
from tocsin.language.model.streams import Rearranged, Select, Stream

_OPERATORS: dict[type[Stream], Callable[[Any, Pipeline], None]] = {
    Union: add_union,
    Paired: add_pair,
    LookedUp: add_lookup,
    Index: add_index,
    Outlet: add_outlet,
    EntryOutlet: add_entry_outlet,
    LiveGroups: add_live_groups,
}


def plan_stage(pipeline: Pipeline) -> Reader:
    """Gives what feeds batches to the finished pipeline."""
    program, stage, state, reader = pipeline.program, pipeline.stage, pipeline.state, Reader(pipeline)
    always = len(stage.roots) == 1 and not (stage.tick or needs_passes(stage) or pipeline.expiring)
    pipeline.flags |= {root: None if always else Register.of(TRUTH, False) for root in stage.roots}
    with program.writing() as variables:
        # Reading them all first is what hides a turn's writes from the turn.
        for name in stage.variable_users:
            pipeline.expressions.variables[name] = program.fetch(field_at(pipeline.cursor, state.variable(name)))
    if stage.tick:
        add_grid(pipeline, reader, lambda: _add_turn(pipeline, variables, _operators(pipeline, reader)))
    else:
        operators = _operators(pipeline, reader)
        _add_events(pipeline, reader, variables, operators)
    state.seal()
    return reader


def _operators(pipeline: Pipeline, reader: Reader) -> Chain:
    program, stage, algebra = pipeline.program, pipeline.stage, Algebra(pipeline)
    with program.writing() as chain:
        for stream in stage.streams.values():
            if isinstance(stream, Select):
                selects.add_select(stream, pipeline)
            elif isinstance(stream, Rearranged):
                algebra.add(stream)
            elif isinstance(stream, TumblingWindows):
                add_tumbling(stream, pipeline, reader)
            else:
                if stream.inputs:
                    _OPERATORS[type(stream)](stream, pipeline)
                if stream.sequence is stream and stream.interval is None:
                    selects.add_count(stream, pipeline)
            for branch in (branch for origins, branch in stage.branches.items() if stream in origins):
                with program.if_true(pipeline.flag(stream)):
                    pipeline.see(branch)
            if any(span.stream == stream.name for span in stage.spans):
                add_history(stream, pipeline)
            selects.add_tap(stream, pipeline)
        add_rules(pipeline)
        for stream, cases in pipeline.cases.items():
            with program.if_true(pipeline.flag(stream)):
                program.add(basics.add_one, cases.address)
    return chain


def _add_events(pipeline: Pipeline, reader: Reader, variables: Chain, operators: Chain) -> None:
    """One record is one turn, and so is one expiry."""
    program, from_outside = pipeline.program, Register.of(TRUTH, True)
    with program.writing() as turn:
        reader.move_timelines()
        _add_turn(pipeline, variables, operators)
        if early := pipeline.state.early_windows:
            with program.when(is_marked, pipeline.cursor, *early.mark), program.if_true(from_outside):
                program.call(early.flushed, pipeline.cursor.slot, pipeline.time, pipeline.watermark)
        for name in pipeline.stage.variable_users:
            if (column := pipeline.state.variable(name)) in pipeline.state.lifetimes.shared_variables:
                before = pipeline.expressions.variables[name]
                with program.when(has_changed, pipeline.cursor, column.offset, before), program.if_true(from_outside):
                    program.call(pipeline.state.lifetimes.review_in_turn, pipeline.cursor.slot, pipeline.watermark)
    for index, expiring in pipeline.expiring.items():
        with program.writing(pipeline.expiries[index]):
            _lower_flags(pipeline)
            program.move(program.false, from_outside)
            program.move(program.true, expiring)
            program.chain.go_to(turn.first)
    with pipeline.operator("read each record, and find its key"):
        if pipeline.expiring:
            _lower_flags(pipeline)
            program.move(program.true, from_outside)
        reader.begin_turn()
    pipeline.operators.insert(0, pipeline.operators.pop())  # It is planned last, since it depends on the others.
    program.include(turn)


def _add_turn(pipeline: Pipeline, variables: Chain, operators: Chain) -> None:
    program = pipeline.program
    program.include(variables)
    if (writers := pipeline.state.writers) is None:
        program.include(operators)
        return
    if pipeline.stage.variable_users:
        program.call(writers.clear)
    program.move(program.true, pipeline.first_pass)
    with program.loop() as loop:
        program.move(program.false, pipeline.again)
        program.include(operators)
        loop.leave_unless(basics.is_true, pipeline.again)
        program.move(program.false, pipeline.first_pass)
        _lower_flags(pipeline)


def _lower_flags(pipeline: Pipeline) -> None:
    for flag in (*map(pipeline.flag, pipeline.stage.roots), *pipeline.expiring.values()):
        pipeline.program.move(pipeline.program.false, flag)
