"""These are the operators for SELECT and WHERE, and those that number a stream's records and hand them out."""

from tocsin.engine.expressions import arithmetic
from tocsin.engine.operators.column_taps import ColumnTap
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import BARE, TRUTH, Register, put
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.typed_columns import WholeColumn
from tocsin.language.model.stages import output_id
from tocsin.language.model.streams import Select, Stream


def add_select(select: Select, pipeline: Pipeline) -> None:
    """Adds the steps for a SELECT: its filter if it has one, its windows, and then its expressions."""
    parent = select.parent
    if select.sequence is select:
        pipeline.flags[select], pipeline.indexes[select] = pipeline.flags[parent.sequence], pipeline.index(parent)
        if select.where or select.interval:
            _narrow(select, pipeline)
        if select.interval is None:
            add_count(select, pipeline)
    pipeline.add_windows(select.expressions)
    with pipeline.operator(f"select {select.title}", select):
        pipeline.expressions.define(select, select.expressions)


def _narrow(select: Select, pipeline: Pipeline) -> None:
    """Adds the filter that sets the stream's flag. A signal with no WHERE leaves out the records before its start."""
    program = pipeline.program
    pipeline.add_windows([select.where] if select.where else [])
    with pipeline.operator(f"filter of {select.title}"):
        flag = program.result(TRUTH, basics.move, program.false)
        with program.if_true(pipeline.flag(select.parent)):
            if select.where:
                program.add(basics.any_true, [pipeline.expressions.value(select.where)], flag)
            else:
                start, wanted = program.number(select.start), arithmetic.GREATER + arithmetic.EQUAL
                program.add(arithmetic.compare_wholes, pipeline.index(select.parent), start, wanted, flag)
    pipeline.flags[select] = flag


def add_count(stream: Stream, pipeline: Pipeline) -> None:
    """Adds the step that numbers each key's records of the stream, from 0."""
    if pipeline.stage.only_passes_on:
        pipeline.indexes[stream] = pipeline.program.number(0)
        return
    with pipeline.operator(f"count of {stream.title}", stream):
        column = pipeline.state.add(WholeColumn(f"count:{stream.name}"), stream)
        pipeline.indexes[stream] = pipeline.program.result(BARE, _count, pipeline.cursor, column.offset)
        if stream.lifetime is stream:
            pipeline.see(stream)


def add_tap(stream: Stream, pipeline: Pipeline) -> None:
    """Adds the step that hands the stream's records to the engine's caller, if that has asked for them."""
    stage, records = pipeline.stage, pipeline.state.outputs.records.get(stream.name)
    if records is not None and stream.name in stage.own and output_id(stream.name) not in stage.suspended:
        with pipeline.operator(f"output of {stream.title}", stream):
            program, outputs = pipeline.program, pipeline.state.outputs
            if stream.name in outputs.blocks:
                values = [pipeline.time, pipeline.key, *pipeline.expressions.columns(stream)]
                outputs.flushes.append(ColumnTap(program, values, outputs.blocks[stream.name].append).flush)
                return
            program.call(records.append, program.tuple([pipeline.key, pipeline.expressions.record(stream)]))
            program.call(outputs.times.setdefault(stream.name, []).append, pipeline.time)


@step
def _count(cursor: Cursor, offset: int, index: Register) -> None:
    put(index, cursor.record[offset], False)
    cursor.record[offset] += 1
