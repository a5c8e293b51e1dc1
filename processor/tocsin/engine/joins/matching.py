"""These kernels keep a key's waiting records in two logs, in order of time, and find a new record's partners there.

A record is *settled* once it is sure not to come out alone again: it has had a partner, or has come out already.
Whether an entry still counts depends only on its time, so it doesn't matter when it is dropped.
"""

from tocsin.engine.planning.turns import Turn
from tocsin.engine.program.steps import execute, python_step, step
from tocsin.engine.program.values import NULL_WORD, Register, assign, put, read
from tocsin.engine.state.layout import Layout, store
from tocsin.engine.state.logs import LOG_WIDTH, Log, drop_before, entry, insert, position_after, start_over
from tocsin.engine.time.agenda import NEVER, Agenda
from tocsin.kernels import Ints, Many, Struct
from tocsin.kernels.cpython import PyErr_Occurred
from tocsin.kernels.primitives import view
from tocsin.plugin import TIME_MAX

SETTLED = 1
"""An entry is its record's time, then this flag on the left of a LEFT JOIN, and then the record's columns."""
LONE_FROM, UNSETTLED = LOG_WIDTH, LOG_WIDTH + 1
"""These fields follow such a log: the time that its timer counts from, and its first unsettled position."""


class Side(Struct):
    offset: int
    entries: Layout
    wait: int
    gives_lone: int
    current: Ints
    """This is the side's entry in the pair that is being made."""


class Matcher(Struct):
    """This describes a join to its kernels. Each of its chains is given as the address of its first instruction."""

    turn: Turn
    timers: Agenda
    left: Side
    right: Side
    within: int
    newest: int
    """This is the offset of the time from which the key's records are all dropped."""
    late: Log
    """This holds a late record while it looks for partners."""
    test: int
    passes: Register
    give_pair: int
    give_lone: int
    time: Register
    """This is the time of the record that is being given."""
    lone_from: Register
    """This is NULL unless the last step has moved `LONE_FROM` to a time for which no timer is set."""


@step
def read_entry(side: Side, offset: int, result: Register) -> None:
    word, null = read(side.current + offset, result.kind)
    assign(result, word, null)


@step
def is_full(join: Matcher, side: Side, most: int) -> bool:
    log = _log(join, side)
    return log.end - log.first >= most and bool(entry(log, side.entries, log.end - most)[0] >= _oldest(join, side))


@python_step
def is_lost(join: Matcher, own: Side, other: Side, values: Many[Register]) -> bool:
    """Gives the record's pairs, and lets it wait. Returns whether it is too late to wait, and has no partner."""
    time, record = join.turn.time.word, join.turn.cursor.record
    record[join.newest] = max(record[join.newest], time, join.turn.watermark.word)
    _trim(join, join.left)
    _trim(join, join.right)
    is_late = time < _oldest(join, own)
    log = join.late if is_late else _log(join, own)
    position = position_after(log, own.entries, 0, time)
    own.current = insert(log, own.entries, position)
    own.current[0] = time
    store(own.current, own.entries, 1 + own.gives_lone, values)
    has_partner = _give_pairs(join, other, time)
    put(join.lone_from, 0, True)
    if is_late:
        start_over(log, own.entries, 0)
    elif own.gives_lone:
        _note_new(join, position, has_partner)
    elif other.gives_lone:
        _skip_settled(join)
    return is_late and not has_partner


@python_step
def run_out(join: Matcher) -> None:
    """Gives the lone records whose wait is over by the turn's present."""
    _give_lone(join, join.turn.present.word - join.left.wait)
    lone_from = _fields(join)[LONE_FROM]
    put(join.lone_from, lone_from, lone_from == NULL_WORD)


def _log(join: Matcher, side: Side) -> Log:
    return view(Log, join.turn.cursor.record + side.offset)


def _fields(join: Matcher) -> Ints:
    return join.turn.cursor.record + join.left.offset


def _oldest(join: Matcher, side: Side) -> int:
    """Returns the earliest time of a record that still waits."""
    return min(join.turn.watermark.word, join.timers.limit) - side.wait


def _trim(join: Matcher, side: Side) -> None:
    log, oldest = _log(join, side), _oldest(join, side)
    if log.first < log.end and entry(log, side.entries, log.first)[0] < oldest:
        position = position_after(log, side.entries, 0, oldest - 1)
        if side.gives_lone:
            if not join.timers.is_held:
                _give_lone(join, oldest)
            position = min(position, _fields(join)[UNSETTLED])
        drop_before(log, side.entries, position)


def _give_pairs(join: Matcher, other: Side, time: int) -> bool:
    log, has_partner = _log(join, other), False
    for position in range(
        position_after(log, other.entries, 0, max(time - join.within, _oldest(join, other)) - 1), log.end
    ):
        other.current = entry(log, other.entries, position)
        if other.current[0] > time + join.within or PyErr_Occurred():
            break
        execute(join.test)
        if join.passes.word:
            has_partner, join.time.word = True, max(time, other.current[0])
            if other.gives_lone:
                _settle(log, other.current, position)
            execute(join.give_pair)
    return has_partner


def _settle(log: Log, words: Ints, position: int) -> None:
    if not words[SETTLED]:
        words[SETTLED], log.saved = 1, min(log.saved, position)


def _note_new(join: Matcher, position: int, has_partner: bool) -> None:
    """Notes a new entry of the left side. Idle time from before the record came can't make it due at once."""
    fields, left = _fields(join), join.left
    left.current[SETTLED] = has_partner
    if has_partner:
        fields[UNSETTLED] += position <= fields[UNSETTLED]
        return
    fields[UNSETTLED] = min(fields[UNSETTLED], position)
    lone_from = max(left.current[0], join.turn.present.word - left.wait)
    if lone_from < (NEVER if fields[LONE_FROM] == NULL_WORD else fields[LONE_FROM]):
        fields[LONE_FROM] = lone_from
        put(join.lone_from, lone_from, False)


def _skip_settled(join: Matcher) -> None:
    """Moves `UNSETTLED` and `LONE_FROM` on to the first entry that may yet come out alone."""
    log, fields, entries = _log(join, join.left), _fields(join), join.left.entries
    while fields[UNSETTLED] < log.end and entry(log, entries, fields[UNSETTLED])[SETTLED]:
        fields[UNSETTLED] += 1
    if fields[UNSETTLED] == log.end:
        fields[LONE_FROM] = NULL_WORD
    else:
        fields[LONE_FROM] = max(fields[LONE_FROM], entry(log, entries, fields[UNSETTLED])[0])


def _give_lone(join: Matcher, before: int) -> None:
    log, left = _log(join, join.left), join.left
    for position in range(_fields(join)[UNSETTLED], log.end):
        left.current = entry(log, left.entries, position)
        if left.current[0] >= before or PyErr_Occurred():
            break
        if not left.current[SETTLED]:
            _settle(log, left.current, position)
            join.time.word = min(left.current[0] + join.within, TIME_MAX)
            execute(join.give_lone)
    _skip_settled(join)
