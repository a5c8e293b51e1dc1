"""The planner lays out a stage's operators, and with them its state.

`_operators` goes through the stage's streams, each after its inputs, and calls the function that adds each one's
operator. The rules come last. The reader is planned after all of them, since it depends on what they need, but runs
first. The docstring of `tocsin.engine.operators` says how to add an operator.
"""

from collections.abc import Callable
from typing import Any

from tocsin.engine.groups.live_groups import add_live_groups
from tocsin.engine.groups.sessions import add_sessions
from tocsin.engine.groups.tumbling import add_tumbling
from tocsin.engine.joins.operator import add_join
from tocsin.engine.operators import selects
from tocsin.engine.operators.indexes import add_index
from tocsin.engine.operators.pairs import add_pair
from tocsin.engine.operators.reader import Reader
from tocsin.engine.operators.riders import add_carried, add_coordinates
from tocsin.engine.operators.storing import field_at, is_marked
from tocsin.engine.operators.unions import add_union
from tocsin.engine.operators.variables import has_changed
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Chain
from tocsin.engine.program.values import TRUTH, Register
from tocsin.engine.rules.keeping import add_history
from tocsin.engine.rules.operator import add_rules
from tocsin.engine.sequences.operator import add_sequence
from tocsin.engine.shuffle.outlets import add_entry_outlet, add_outlet
from tocsin.engine.signals.algebra import Algebra, needs_passes
from tocsin.engine.signals.grid import Grid, add_grid
from tocsin.engine.tables.operator import add_lookup
from tocsin.language.model import relations
from tocsin.language.model.carried import Carried
from tocsin.language.model.joins import Join
from tocsin.language.model.sequences import EventSequence
from tocsin.language.model.streams import Rearranged, Select, Stream

_OPERATORS: dict[type[Stream], Callable[[Any, Pipeline], None]] = {
    relations.Union: add_union,
    relations.Paired: add_pair,
    relations.LookedUp: add_lookup,
    relations.Index: add_index,
    Carried: add_carried,
    EventSequence: add_sequence,
    relations.Outlet: add_outlet,
    relations.EntryOutlet: add_entry_outlet,
    relations.LiveGroups: add_live_groups,
}
"""This has the function that adds the operator for each kind of stream. The planner adds its count afterwards."""


def plan_stage(pipeline: Pipeline) -> tuple[Reader, Grid | None]:
    """Fills the pipeline and seals its state. Returns the reader that feeds it batches, and any signals' grid.

    A task calls this when it is made, and again whenever its stored rules change.
    """
    program, stage, state, reader = pipeline.program, pipeline.stage, pipeline.state, Reader(pipeline)
    always = len(stage.roots) == 1 and not (stage.tick or needs_passes(stage) or pipeline.expiring)
    pipeline.flags |= {root: None if always else Register.of(TRUTH, False) for root in stage.roots}
    with program.writing() as variables:
        # Reading them all first is what hides a turn's writes from the turn.
        for name in stage.variable_users:
            pipeline.expressions.variables[name] = program.fetch(field_at(pipeline.cursor, state.variable(name)))
    grid = None
    if stage.tick:
        grid = add_grid(pipeline, reader, lambda own: _add_turn(pipeline, variables, _operators(pipeline, reader, own)))
    else:
        _add_events(pipeline, reader, variables, _operators(pipeline, reader))
    state.seal()
    return reader, grid


def _operators(pipeline: Pipeline, reader: Reader, grid: Grid | None = None) -> Chain:
    """Returns a chain with the steps of all operators and rules."""
    program, stage, algebra = pipeline.program, pipeline.stage, Algebra(pipeline, grid)
    with program.writing() as chain:
        add_coordinates(pipeline)
        for stream in stage.streams.values():
            if isinstance(stream, Select):
                selects.add_select(stream, pipeline)
            elif isinstance(stream, Rearranged):
                algebra.add(stream)
            elif isinstance(stream, relations.TumblingWindows):
                add_tumbling(stream, pipeline, reader)
            elif isinstance(stream, Join):
                add_join(stream, pipeline, reader)
            elif isinstance(stream, relations.Sessions):
                add_sessions(stream, pipeline, reader)
            else:
                if stream.inputs:
                    _OPERATORS[type(stream)](stream, pipeline)
                if stream.sequence is stream and stream.interval is None:
                    selects.add_count(stream, pipeline)
            for origins, branch in stage.branches.items():
                if stream in origins:
                    with program.if_true(pipeline.flag(stream)):
                        pipeline.see(branch)
            if any(span.stream == stream.name for span in stage.spans):
                add_history(stream, pipeline)
            selects.add_tap(stream, pipeline)
        add_rules(pipeline)
        for stream, cases in pipeline.cases.items():
            with program.if_true(pipeline.flag(stream)):
                program.add(basics.add_one, cases)
    return chain


def _add_events(pipeline: Pipeline, reader: Reader, variables: Chain, operators: Chain) -> None:
    """Builds the turns of a stage that has no signals: one for each record, and one for each expiry."""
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
    for stream, expiring in pipeline.expiring.items():
        with program.writing(pipeline.expiries[stream]):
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
    """Reads the variables and runs the operators, in several passes if a stream may have several records in a turn."""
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
