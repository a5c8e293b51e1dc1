"""These steps take a record through its key's attempts.

A turn first ends the attempts that have run out. It then tests the others against each step, which ends some and makes
others *takers*. Last, the takers take the record, so no attempt moves on twice for one record.

A match only marks its records as used. The other attempts that took one find that out when they would match themselves.
"""

from tocsin.engine.planning.turns import Turn, run_turn
from tocsin.engine.program.basics import assign_new, invoke, packed
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import BARE, NULL_WORD, Register, assign, boxed, made, put, read
from tocsin.engine.sequences.attempts import (
    DISTANCES,
    SINCE,
    TAKEN,
    TIME_AT,
    USED,
    Matcher,
    Read,
    Test,
    chain_log_of,
    changed,
    entry_at,
    log_of,
    next_timer,
    record_of,
    taken_by,
)
from tocsin.engine.sequences.chains import (
    BY_AGE,
    NEXT,
    SKIP,
    WAITING,
    bucket,
    build,
    enter,
    first_live,
    hash_of_values,
    heap_of,
    node_at,
    pop,
    top,
)
from tocsin.engine.state.key_index import record_at
from tocsin.engine.state.layout import retain, store
from tocsin.engine.state.logs import append, drop_before, entry, start_over
from tocsin.engine.time.agenda import Agenda
from tocsin.kernels import Ints, Many, Struct, kernel
from tocsin.kernels.cpython import Py_DecRef, PyList_New, PyList_SetItem
from tocsin.kernels.primitives import copy_bytes, view
from tocsin.plugin import TIME_MAX

MOVED_ON, MATCHED, RAN_OUT, OVERTAKEN = -1, -2, -3, -4
"""This is what a witness is told of an attempt. For one that a NOT step has ended, it gets the number of that step."""
_NOBODY = -1


class Timeout(Struct):
    """This has what it takes to start the turn for a last NOT's timer."""

    matcher: Matcher
    turn: Turn
    chain: Ints
    timers: Agenda


@step
def begin_turn(matcher: Matcher, time: Register) -> bool:
    """Ends the attempts that began more than WITHIN before the record. Says whether the key may have others."""
    log = log_of(matcher)
    drop_before(matcher.takers, matcher.chain_words, matcher.takers.end)
    if log.first == log.end:
        return False
    heap = _heap(matcher, BY_AGE)
    while heap[0] and top(heap)[0] + matcher.within < time.word:
        attempt = top(heap)[1]
        pop(heap)
        if 0 < taken_by(matcher, attempt) < matcher.length:
            _end(matcher, attempt, RAN_OUT)
    return True


@step
def seek(matcher: Matcher, test: Test, values: Many[Register]) -> None:
    """Goes to the chain of the attempts at this step whose fields may equal the values."""
    matcher.hash = hash_of_values(test, values)
    matcher.link = bucket(matcher, matcher.hash)


@step
def has_next(matcher: Matcher, test: Test) -> bool:
    """Finds the next attempt to test, which `read_taken` then reads."""
    while first_live(matcher, matcher.link):
        node = node_at(matcher, matcher.link[0])
        if node.hash == matcher.hash and node.test == test.number:
            matcher.attempt = node.attempt
            return True
        matcher.link = view(Ints, node) + SKIP
    return False


@step
def judge(matcher: Matcher, test: Test, met: Register, time: Register) -> None:
    """Acts on the step's condition for the attempt at hand."""
    attempt = matcher.attempt
    matcher.link = view(Ints, node_at(matcher, matcher.link[0])) + (NEXT if met.word else SKIP)
    last = record_of(matcher, attempt, taken_by(matcher, attempt) - 1)
    if met.word and last[TIME_AT] <= time.word <= entry_at(matcher, attempt)[TIME_AT] + matcher.within:
        if test.is_not:
            _end(matcher, attempt, test.number)
        else:
            append(matcher.takers, matcher.chain_words)[0] = attempt


@step
def is_wanted(matcher: Matcher, begins: Register) -> bool:
    return begins.word != 0 or matcher.takers.first < matcher.takers.end


@step
def has_no_room(matcher: Matcher, most: int) -> bool:
    """Says whether the log is full. There is always room for a record that completes a match."""
    return log_of(matcher).end - log_of(matcher).first >= most and _oldest_to_match(matcher) == _NOBODY


@step
def take(
    matcher: Matcher, begins: Register, time: Register, present: Register, fields: Many[Register], matches: Register
) -> None:
    """Stores the record, and lets the takers and any new attempt take it. Raises `matches` if that makes a match."""
    log, takers = log_of(matcher), matcher.takers
    position, words = log.end, append(log, matcher.entries)
    words[TIME_AT] = time.word
    store(words, matcher.entries, DISTANCES + matcher.length, fields)
    if begins.word:
        append(takers, matcher.chain_words)[0] = position
    oldest = _oldest_to_match(matcher)
    if oldest != _NOBODY:
        _move_on(matcher, oldest, position, present.word)
        _match(matcher, oldest)
        put(matches, True, False)
    # A new attempt goes first, since its entry would be trimmed if all the others ended before it began.
    for n in range(takers.end - 1, takers.first - 1, -1):
        attempt = entry(takers, matcher.chain_words, n)[0]
        taken = taken_by(matcher, attempt)
        if oldest != _NOBODY or (taken + 1 == matcher.length and not matcher.waits):
            if taken:
                _end(matcher, attempt, OVERTAKEN)
        elif taken or attempt == position:
            _move_on(matcher, attempt, position, present.word)
            enter(matcher, attempt, taken)


@step
def time_out(matcher: Matcher) -> None:
    """Makes a match of the attempt whose timer is due."""
    next_timer(matcher)[0] = NULL_WORD
    _match(matcher, top(_heap(matcher, WAITING))[1])


@python_step
def end_turn(matcher: Matcher, earliest: Register, since: Register) -> bool:
    """Frees an empty log. Says whether the key needs a new timer, which is due WITHIN after `since`.

    The timer is that of the oldest waiting attempt, so no younger one can take its records. A younger one's may have
    passed by the time that it is the oldest, and is then put off until `earliest`.
    """
    log, before, found = log_of(matcher), next_timer(matcher)[0], NULL_WORD
    if matcher.waits and log.first < log.end:
        heap = _heap(matcher, WAITING)
        while heap[0] and found == NULL_WORD:
            attempt = top(heap)[1]
            if taken_by(matcher, attempt) and _is_intact(matcher, attempt):
                found = entry_at(matcher, attempt)[SINCE]
                if found != before and found + matcher.within < earliest.word:
                    found = changed(matcher, attempt)[SINCE] = earliest.word - matcher.within
            else:
                pop(heap)
                if taken_by(matcher, attempt):
                    _end(matcher, attempt, OVERTAKEN)
    _trim(matcher)
    if log.capacity and log.first == log.end:
        start_over(log, matcher.entries, 0)
        start_over(chain_log_of(matcher), matcher.chain_words, 0)
    next_timer(matcher)[0] = since.word = found
    return found not in (before, NULL_WORD)


@kernel
def fire(timeout: Timeout, slot: int, present: int) -> int:
    """Runs the turn for a key's timer. It is dated WITHIN after the attempt's first record."""
    matcher = timeout.matcher
    matcher.cursor.record = record_at(matcher.cursor.index, slot)
    time = min(entry_at(matcher, top(_heap(matcher, WAITING))[1])[TIME_AT] + matcher.within, TIME_MAX)
    run_turn(timeout.turn, timeout.chain[0], slot, time, min(present, timeout.timers.watermark), present)
    return 1


@step
def read_taken(matcher: Matcher, field: Read, result: Register) -> None:
    word, null = read(record_of(matcher, matcher.attempt, field.record) + field.offset, field.kind)
    assign(result, word, null)


@step
def read_matched(matcher: Matcher, field: Read, result: Register) -> None:
    word, null = _matched(matcher, field, field.record)
    assign(result, word, null)


@step
def list_matched(matcher: Matcher, field: Read, result: Register) -> None:
    """Makes a list of a field's value in each record of the match."""
    values = made(PyList_New(matcher.length))
    for n in range(matcher.length):
        word, null = _matched(matcher, field, n)
        PyList_SetItem(values, n, boxed(word, null, field.kind))
    assign_new(result, values)


def _matched(matcher: Matcher, field: Read, number: int) -> tuple[int, bool]:
    return read(entry(matcher.match, matcher.entries, matcher.match.first + number) + field.offset, field.kind)


def _heap(matcher: Matcher, which: int) -> Ints:
    if not chain_log_of(matcher).capacity:
        build(matcher)
    return heap_of(matcher, which)


def _oldest_to_match(matcher: Matcher) -> int:
    oldest = _NOBODY
    for n in range(matcher.takers.first, matcher.takers.first if matcher.waits else matcher.takers.end):
        attempt = entry(matcher.takers, matcher.chain_words, n)[0]
        is_older = oldest == _NOBODY or attempt < oldest
        if is_older and taken_by(matcher, attempt) + 1 == matcher.length and _is_intact(matcher, attempt):
            oldest = attempt
    return oldest


def _is_intact(matcher: Matcher, attempt: int) -> bool:
    """Says whether none of the attempt's records is in a match."""
    used = 0
    for n in range(taken_by(matcher, attempt)):
        used |= record_of(matcher, attempt, n)[USED]
    return not used


def _move_on(matcher: Matcher, attempt: int, position: int, present: int) -> None:
    words = changed(matcher, attempt)
    words[DISTANCES + words[TAKEN]] = position - attempt
    words[TAKEN] += 1
    if words[TAKEN] == matcher.length:
        # What is left of WITHIN counts from the present, so a key that lags has as long as any other.
        words[SINCE] = present - (entry_at(matcher, position)[TIME_AT] - words[TIME_AT])
    _tell(matcher, attempt, MOVED_ON)


@kernel
def _match(matcher: Matcher, attempt: int) -> None:
    match, entries, log = matcher.match, matcher.entries, log_of(matcher)
    drop_before(match, entries, match.end)
    for n in range(matcher.length):
        words, copy = changed(matcher, attempt + entry_at(matcher, attempt)[DISTANCES + n]), append(match, entries)
        words[USED] = True
        copy_bytes(copy, words, entries.width * 8)
        retain(copy, entries, 1)
    _end(matcher, attempt, MATCHED)
    for other in range(log.first, log.end if matcher.tells else log.first):
        if not _is_intact(matcher, other):
            _end(matcher, other, OVERTAKEN)


@kernel
def _end(matcher: Matcher, attempt: int, cause: int) -> None:
    _tell(matcher, attempt, cause)
    log = log_of(matcher)
    if attempt == log.first:  # No other attempt has this record, and dropping it leaves the rest of the log saved.
        drop_before(log, matcher.entries, attempt + 1)
        _trim(matcher)
    else:
        changed(matcher, attempt)[TAKEN] = 0


def _trim(matcher: Matcher) -> None:
    """Drops the entries before the oldest attempt."""
    log = log_of(matcher)
    while log.first < log.end and not taken_by(matcher, log.first):
        drop_before(log, matcher.entries, log.first + 1)


def _tell(matcher: Matcher, attempt: int, news: int) -> None:
    if matcher.tells:
        began = boxed(entry_at(matcher, attempt)[TIME_AT], False, BARE)
        taken = boxed(taken_by(matcher, attempt), False, BARE)
        told = boxed(attempt, False, BARE), began, taken, boxed(news, False, BARE)
        Py_DecRef(invoke(matcher.witness, packed(told)))
