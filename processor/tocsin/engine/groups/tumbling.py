"""This module has the operator for GROUP BY ... EVERY.

A record joins one of its key's open periods. When the watermark has passed a period, the window that ends with it is
flushed. For a tumbling window, that is just the period.
"""

from tocsin.engine.groups.open_windows import Grouping
from tocsin.engine.groups.panes import FLUSHED, OPEN, STATUS
from tocsin.engine.operators.reader import Reader
from tocsin.engine.operators.storing import is_marked
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import BARE, TRUTH, Register, put
from tocsin.engine.shuffle.outlets import REFUSED
from tocsin.engine.state.key_index import Cursor, key_object
from tocsin.engine.state.logs import Log, entry, insert, position_after
from tocsin.kernels.cpython import Py_DecRef, PyList_Append
from tocsin.kernels.primitives import view
from tocsin.language.model.relations import TumblingWindows


def add_tumbling(tumbling: TumblingWindows, pipeline: Pipeline, reader: Reader) -> None:
    program, state, cursor, parent = pipeline.program, pipeline.state, pipeline.cursor, tumbling.inputs[0]
    pipeline.add_windows(tumbling.reads)
    with pipeline.operator(f"periods of {tumbling.owner}", parent), program.block() as block:
        column = state.add_tumbling(tumbling)
        grouping = column.grouping
        grouping.offset, grouping.start = column.offset, program.number(0)
        column.panes.offset, grouping.first_flush = column.offset, Register.of(BARE, 0)
        if pipeline.stage.only_passes_on:
            reader.find_key()
        if not tumbling.periods.is_even:
            with program.when(_is_elsewhere, grouping, pipeline.time):
                program.call(column.locate, pipeline.time)
        with program.when(_is_new, cursor, grouping, pipeline.time):
            with program.when(_is_unknown, grouping, pipeline.present):
                asked = cursor.slot, grouping.start, pipeline.watermark, pipeline.present
                with program.when(basics.is_false, program.call(column.may_begin, *asked, gives=TRUTH)):
                    known = [pipeline.expressions.value(parent.columns[n].value) for n in state.plan.carried(parent)]
                    program.call(column.refuse, pipeline.key, pipeline.time, program.tuple(known))
                    refusals = pipeline.symptom(REFUSED, f"GROUP BY in {tumbling.owner}", parent)
                    program.add(basics.add_one, refusals)
                    block.leave()
            program.add(_begin, cursor, grouping)
        if tumbling.periods.fill:
            with program.when(is_marked, cursor, *column.retired.mark):
                program.call(column.retired.reset, cursor.slot)
        if tumbling.periods.span > 1:
            periods = grouping.start, grouping.first_flush
            column.add_steps(pipeline.expressions, pipeline.time, column.sketch, cursor.slot, *periods)
        else:
            column.add_steps(pipeline.expressions, pipeline.time, column.sketches.add, cursor.slot, grouping.start)
        with program.when(_was_shown, grouping):
            program.call(column.grown, cursor.slot, grouping.first_flush, pipeline.present)


@step
def _is_elsewhere(grouping: Grouping, time: Register) -> bool:
    return not grouping.origin <= time.word < grouping.origin + grouping.every


@step
def _is_new(cursor: Cursor, grouping: Grouping, time: Register) -> bool:
    """Finds the record's period, unless its key doesn't have that open."""
    log, start = view(Log, cursor.record + grouping.offset), time.word - (time.word - grouping.origin) % grouping.every
    position = position_after(log, grouping.entries, 0, start) - 1
    put(grouping.start, start, False)
    put(grouping.first_flush, start, False)
    if position < log.first or entry(log, grouping.entries, position)[0] != start:
        return True
    grouping.partials.window = entry(log, grouping.entries, position)
    if grouping.has_panes:
        if grouping.partials.window[STATUS] == FLUSHED:
            return True
        grouping.partials.window[STATUS], log.saved = OPEN, min(log.saved, position)
    return False


@step
def _is_unknown(grouping: Grouping, present: Register) -> bool:
    return grouping.start.word != grouping.known_start or grouping.start.word + grouping.open_for < present.word


@step
def _begin(cursor: Cursor, grouping: Grouping) -> None:
    log, start = view(Log, cursor.record + grouping.offset), grouping.start.word
    position = position_after(log, grouping.entries, 0, start - 1)
    if position < log.end and entry(log, grouping.entries, position)[0] == start:  # It is a flushed pane.
        grouping.partials.window, log.saved = entry(log, grouping.entries, position), min(log.saved, position)
        return
    grouping.partials.window = insert(log, grouping.entries, position)
    grouping.partials.window[0] = start
    if grouping.first_flush.word != start:
        grouping.partials.window[STATUS] = FLUSHED
        return
    key = key_object(cursor.index, cursor.record)
    PyList_Append(grouping.members, key)
    Py_DecRef(key)


@step
def _was_shown(grouping: Grouping) -> bool:
    return grouping.first_flush.word < grouping.shown_before
