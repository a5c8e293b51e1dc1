"""These operators keep the records that rules look back at, in the columns of `history.py` and `newest.py`."""

from collections.abc import Sequence

from tocsin.engine.operators.storing import KeptColumns, is_marked
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import BARE, NULL_WORD, TRUTH, WHOLE, Register, put
from tocsin.engine.rules.history import INDEX, STAMP, HistoryColumn
from tocsin.engine.rules.newest import Lags, Newest
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.layout import Layout, store
from tocsin.engine.state.logs import Log, append, drop_before, entry, position_after
from tocsin.kernels import Many
from tocsin.kernels.primitives import view
from tocsin.language.analysis.recomputing import recomputed, tumbling_of, waits_for_quiet
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Rearranged, Stream
from tocsin.plugin import DAY

_TRIM_EVERY, _NEVER = 32, 2**62


def add_history(stream: Stream, pipeline: Pipeline) -> None:
    """Adds the steps that append each record to its key's history, and drop those that no capture can need."""
    program, cursor, captures = pipeline.program, pipeline.cursor, pipeline.state.captures
    with pipeline.operator(f"history of {stream.title}", stream):
        kept = KeptColumns(stream, range(len(stream.columns)), pipeline.expressions.columns(stream))
        described = [
            (id, column.name or "", column.value.type.name, column.value.length, column.value.size, column.first)
            for id, column in zip(stream.column_ids, stream.columns, strict=True)
        ]
        column = pipeline.state.add(HistoryColumn(stream.name, described, kept.from_key), stream)
        captures.histories[stream.name] = column
        records, span = captures.reach(stream.name)
        index = pipeline.index(stream)
        # A record of the signal algebra is made of several, and not of the message that completes it.
        is_mixed = any(isinstance(each, Rearranged) for each in stream.lineage)
        coordinates = [Register.of(WHOLE) if is_mixed else each for each in pipeline.coordinates]
        values = [pipeline.now(stream), pipeline.time, index, *coordinates, *kept.values]
        with program.when(_remember, cursor, column.offset, column.entries, values):
            most = program.result(BARE, basics.move, program.number(_NEVER))
            with program.when(is_marked, cursor, *captures.column.mark):
                program.move(program.call(captures.first_needed, cursor.slot, stream.name, gives=most.kind), most)
            reach = (_NEVER if amount is None else amount for amount in (records, span))
            program.add(_trim, cursor, column.offset, column.entries, *reach, most)


@step
def _remember(cursor: Cursor, offset: int, entries: Layout, values: Many[Register]) -> bool:
    """Returns whether it is time to trim."""
    store(append(view(Log, cursor.record + offset), entries), entries, 0, values)
    return not values[INDEX].word & _TRIM_EVERY - 1


@step
def _trim(cursor: Cursor, offset: int, entries: Layout, records: int, span: int, most: Register) -> None:
    """`records` and `span` are where the earliest ranges start, counted from the newest record."""
    log = view(Log, cursor.record + offset)
    by_time = position_after(log, entries, STAMP, entry(log, entries, log.end - 1)[STAMP] + span - 1)
    # One more than is needed stays, by which `has_all_from` knows that nothing is missing.
    drop_before(log, entries, min(log.end, log.end - 1 + records, by_time, most.word) - 1)


def add_newest(sequence: Stream, rules: Sequence[Rule], pipeline: Pipeline) -> None:
    """Keeps each key's newest record of the stream that these rules are on, and notes a record that is behind it."""
    program, state, cursor = pipeline.program, pipeline.state, pipeline.cursor
    first, on_tumbling = recomputed(sequence)[0], tumbling_of(sequence)
    if not (rules := [rule for rule in rules if state.is_judged(rule)]) or pipeline.stage.tick:
        return
    with pipeline.operator(f"newest record of {sequence.title}", sequence):
        places = [] if on_tumbling else state.plan.carried(first)
        kept = KeptColumns(first, places, [pipeline.expressions.value(first.columns[n].value) for n in places])
        column = state.newest[sequence] = state.add(Newest(sequence, kept), sequence)
        behind = pipeline.behind[sequence] = Register.of(TRUTH)
        values = [pipeline.time, pipeline.index(sequence), *kept.values]
        with program.when(_is_newest, cursor, column.offset, column.fields, bool(sequence.standing), values, behind):
            if not on_tumbling and any(map(waits_for_quiet, rules)):
                lags = state.lags[sequence] = state.add(Lags(sequence), sequence)
                program.add(_note_lag, cursor, lags.offset, pipeline.time, pipeline.present, pipeline.idled_to)


@step
def _is_newest(
    cursor: Cursor, offset: int, fields: Layout, stands: bool, values: Many[Register], behind: Register
) -> bool:
    """A record that stands takes the newest one's place even if it is behind, but not its time."""
    words = cursor.record + offset
    newest = words[0]
    put(behind, values[0].word < newest, False)
    if stands or not behind.word:
        store(words, fields, 0, values)
        words[0] = max(words[0], newest)
    return not behind.word


@step
def _note_lag(cursor: Cursor, offset: int, time: Register, present: Register, idled_to: Register) -> None:
    words, behind = cursor.record + offset, max(present.word, idled_to.word) - time.word
    older, newer, start = words[0], words[1], words[2]
    span = min(max(older, newer), DAY)
    if start != NULL_WORD and (time.word <= start + span or time.word == start):
        words[1] = max(newer, behind)
    else:
        words[0] = newer if start != NULL_WORD and time.word <= start + 2 * span else behind
        words[1], words[2] = behind, time.word
