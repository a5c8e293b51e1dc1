"""This module has the operator for GROUP BY ... SESSION.

A record joins the open session that reaches its time, or else begins one. If that session then reaches the next, the
two are merged. A timer lets each key's oldest session run out.
"""

from tocsin.engine.groups.open_sessions import LastEnds, OpenSessions, Sessioning
from tocsin.engine.groups.open_windows import LATE
from tocsin.engine.groups.partials import merge_partials
from tocsin.engine.groups.session_state import DUE, END, ENDED, LAST, START
from tocsin.engine.operators.reader import Reader
from tocsin.engine.outputs import OVER_A_CAP, Count
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import BARE, NULL_WORD, Register, put
from tocsin.engine.shuffle.outlets import REFUSED
from tocsin.engine.state.key_index import Cursor, key_object
from tocsin.engine.state.layout import release, retain
from tocsin.engine.state.logs import Log, append, drop_before, entry, insert, position_after
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.kernels import Ints
from tocsin.kernels.cpython import Py_DecRef, PyList_Append
from tocsin.kernels.primitives import copy_bytes, view
from tocsin.language import limits
from tocsin.language.model.relations import Sessions

CUT = "cut_sessions"


def add_sessions(sessions: Sessions, pipeline: Pipeline, reader: Reader) -> None:
    program, state, cursor, time = pipeline.program, pipeline.state, pipeline.cursor, pipeline.time
    pipeline.add_windows(sessions.reads)
    with pipeline.operator(f"sessions of {sessions.owner}", sessions.inputs[0]), program.block() as block:
        column = state.add_sessions(sessions)
        own, ends = column.sessioning, LastEnds(column, state.table, state.timers, state.lifetimes)
        start, ended = Register.of(BARE, 0), Register.of(BARE, 0)
        if pipeline.stage.only_passes_on:
            reader.find_key()
        with program.when(_is_outside, cursor, own, time):
            with program.when(_is_late, cursor, own, time, pipeline.watermark):
                _refuse(sessions, LATE, pipeline)
                if pipeline.stage.only_passes_on:
                    with program.when(_is_idle_key, cursor, own, pipeline.watermark, ended):
                        ends.deadlines.add_steps(program, cursor, ended)
                block.leave()
            with program.when(_has_no_room, cursor, own, time, limits.OPEN_SESSIONS):
                _refuse(sessions, f"over the cap of {limits.OPEN_SESSIONS:,} open sessions of one key", pipeline)
                program.add(basics.add_one, state.outputs.counter(OVER_A_CAP))
                block.leave()
        if column.has_sketches:
            program.add(_start_of, cursor, own, 0, start)
        column.add_steps(pipeline.expressions, time, column.sketches.add, cursor.slot, start)
        with program.when(_reaches_next, cursor, own, time):
            if column.has_sketches:
                following = program.result(BARE, _start_of, cursor, own, 1)
                program.call(column.sketches.merge, cursor.slot, start, following)
            program.add(_absorb_next, cursor, own)
        _watch_oldest(column, pipeline.watermark if column.inlet.awaits_watermark else pipeline.present, pipeline)
    _add_running_out(column, ends, pipeline)


def _refuse(sessions: Sessions, reason: str, pipeline: Pipeline) -> None:
    program, state, parent = pipeline.program, pipeline.state, sessions.inputs[0]
    places = state.plan.carried(parent)
    row = program.tuple([pipeline.expressions.value(parent.columns[n].value) for n in places])
    program.call(state.outputs.refuse, sessions.owner, reason, parent, pipeline.key, pipeline.time, row, places)
    if reason == LATE:
        program.add(basics.add_one, pipeline.symptom(REFUSED, f"GROUP BY in {sessions.owner}", parent))


def _watch_oldest(column: OpenSessions, present: Value, pipeline: Pipeline) -> None:
    due = Register.of(BARE, 0)
    with pipeline.program.when(_moves_due, pipeline.cursor, column.sessioning, present, due):
        column.deadlines.add_steps(pipeline.program, pipeline.cursor, due)


def _add_running_out(column: OpenSessions, ends: LastEnds, pipeline: Pipeline) -> None:
    """Adds the chain that a timer runs for a key whose oldest session is over."""
    program, cursor, own, all = pipeline.program, pipeline.cursor, column.sessioning, Count()
    cut = pipeline.state.outputs.watch(CUT, column.sessions.owner, all)
    start, ended = Register.of(BARE, 0), Register.of(BARE, 0)
    with program.writing() as chain:
        program.add(_flush_oldest, cursor, own, pipeline.watermark, all, cut, start, ended)
        if column.has_sketches:
            program.call(column.keep_sketches, cursor.slot, start)
        ends.deadlines.add_steps(program, cursor, ended)
        _watch_oldest(column, program.number(NO_WATERMARK), pipeline)
    own.turn, own.chain = pipeline.turn, chain.start


def _log_of(cursor: Cursor, own: Sessioning) -> Log:
    return view(Log, cursor.record + own.offset)


def _closed_before(own: Sessioning, watermark: Register) -> int:
    """Returns the time before which a session's end has been passed by the watermark, with its GRACE."""
    return max(min(watermark.word, own.timers.limit) - own.grace, own.closed_before)


def _stretch(own: Sessioning, session: Ints, time: int) -> None:
    session[LAST] = max(session[LAST], time)
    session[END] = max(session[LAST], min(session[LAST] + own.gap, session[START] + own.longest))


@step
def _is_outside(cursor: Cursor, own: Sessioning, time: Register) -> bool:
    """Finds the record's session, unless its key has none open that reaches its time."""
    log = _log_of(cursor, own)
    own.position = position_after(log, own.entries, START, time.word) - 1
    if own.position < log.first:
        return True
    own.partials.window = entry(log, own.entries, own.position)
    return bool(time.word > own.partials.window[END])


@step
def _is_late(cursor: Cursor, own: Sessioning, time: Register, watermark: Register) -> bool:
    """Says whether the watermark has passed the session that the record belongs to, or the one that it would begin."""
    ended, closed = cursor.record[own.offset + ENDED], _closed_before(own, watermark)
    return bool(time.word + own.gap < closed or time.word <= ended < closed)


@step
def _is_idle_key(cursor: Cursor, own: Sessioning, watermark: Register, ended: Register) -> bool:
    """Gives a key that has only had late records an end that is long past, so that it is forgotten."""
    words = cursor.record + own.offset
    if words[DUE] != NULL_WORD or words[ENDED] != NULL_WORD:
        return False
    words[ENDED] = ended.word = _closed_before(own, watermark) - own.gap - 1
    return True


@step
def _has_no_room(cursor: Cursor, own: Sessioning, time: Register, most: int) -> bool:
    """Begins a session for the record, unless its key has too many open."""
    log = _log_of(cursor, own)
    if log.end - log.first >= most:
        return True
    own.position += 1
    session = own.partials.window = insert(log, own.entries, own.position)
    session[START] = session[LAST] = time.word
    return False


@step
def _start_of(cursor: Cursor, own: Sessioning, after: int, start: Register) -> None:
    put(start, entry(_log_of(cursor, own), own.entries, own.position + after)[START], False)


@step
def _reaches_next(cursor: Cursor, own: Sessioning, time: Register) -> bool:
    """Stretches the session to the record, and says whether it is now one with the next."""
    session = own.partials.window
    _stretch(own, session, time.word)
    if own.position + 1 == _log_of(cursor, own).end:
        return False
    following = session + own.entries.width
    return bool(following[START] <= session[LAST] + own.gap and following[LAST] <= session[START] + own.longest)


@python_step
def _absorb_next(cursor: Cursor, own: Sessioning) -> None:
    log, width = _log_of(cursor, own), own.entries.width
    following = own.partials.window + width
    merge_partials(own.partials, own.partials.window, following)
    _stretch(own, own.partials.window, following[LAST])
    release(following, own.entries, 1)
    copy_bytes(following, following + width, (log.end - own.position - 2) * width * 8)
    log.end -= 1


@step
def _moves_due(cursor: Cursor, own: Sessioning, present: Register, due: Register) -> bool:
    """Sets when the key's oldest session runs out, and says whether there is a new deadline to watch.

    In idle time a record may begin a session whose end the present has passed. That waits for the present to move on.
    """
    log, words = _log_of(cursor, own), cursor.record + own.offset
    if log.first == log.end:
        words[DUE] = NULL_WORD
        return False
    end = entry(log, own.entries, log.first)[END]
    due.word = (end if own.timers.is_held else max(end, present.word - own.grace)) - own.gap
    before, words[DUE] = words[DUE], due.word
    return bool(before != due.word)


@python_step
def _flush_oldest(
    cursor: Cursor, own: Sessioning, watermark: Register, all: Ints, cut: Ints, start: Register, ended: Register
) -> None:
    log, words = _log_of(cursor, own), cursor.record + own.offset
    session, flushed = entry(log, own.entries, log.first), append(own.flushed, own.flushed_entries)
    copy_bytes(flushed, session, own.entries.width * 8)
    retain(flushed, own.entries, 1)
    flushed[own.entries.width] = max(min(words[DUE] + own.gap, watermark.word - own.grace), own.closed_before)
    all[0], cut[0] = all[0] + 1, cut[0] + (session[END] < session[LAST] + own.gap)
    start.word, ended.word = session[START], max(words[ENDED], session[END])
    words[DUE], words[ENDED] = NULL_WORD, ended.word
    drop_before(log, own.entries, log.first + 1)
    key = key_object(cursor.index, cursor.record)
    PyList_Append(own.flushed_keys, key)
    Py_DecRef(key)
