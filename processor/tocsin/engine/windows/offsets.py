"""This module has OFFSET and FULL, which work alike for every kind of window.

An OFFSET is a *delay line* in front of an ordinary window. A record waits there for the offset's time, or for that many
more records, and then enters the window with its own time. FULL needs only the time of each key's earliest record.
"""

from collections.abc import Callable

from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.program import basics
from tocsin.engine.program.program import Program, Value
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import BARE, NULL_WORD, TIME, TRUTH, Register, assign, kind_of, put, read
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.layout import Layout, StateField, store
from tocsin.engine.state.logs import LOG_WIDTH, Log, drop_before, entry, insert, position_after
from tocsin.engine.state.typed_columns import LogColumn, WholeColumn
from tocsin.engine.windows.window_input import WindowInput
from tocsin.kernels import Ints, Many, Struct
from tocsin.kernels.primitives import view
from tocsin.language.model.expressions import Window
from tocsin.plugin import Fold

_NEWEST = LOG_WIDTH


class _Line(Struct):
    offset: int
    entries: Layout
    delay: int
    held_back: int
    width: int
    """This is 0 unless records leave the window by their times."""
    has_baseline: int
    drops_nulls: int
    """This is set if a NULL stands for a record that a FILTER has kept out, and that the window need not count."""
    too_old: Many[int]
    end: Register
    """This is the time at which the window ends in this turn."""
    has_released: Register


class DelayLine(LogColumn):
    """This column holds the records that have yet to enter a window, and the time of the newest that has."""

    def __init__(self, window: Window) -> None:
        entries = [StateField("time"), StateField("value", kind_of_value(window.operands[0]))]
        super().__init__(f"delayed:{window.fingerprint}", entries, [StateField("newest", TIME)], window.pins_key)
        self._window = window

    def feed(self, program: Program, given: WindowInput, slide: Callable[[WindowInput], Value]) -> Register:
        """Adds the steps that take in the record and hand on those that are due. `slide` adds the window's step."""
        window, cursor = self._window, given.cursor
        fold = window.aggregate if isinstance(window.aggregate, Fold) else None
        line = _Line(
            offset=self.offset,
            entries=self.entries,
            delay=window.delay,
            held_back=window.held_back,
            width=window.width if window.empties else 0,
            has_baseline=bool(fold and fold.baseline),
            drops_nulls=window.filtered and (window.timed or window.held_back > window.skip),
            too_old=Many(given.too_old),
        )
        line.end, line.has_released = end, has_released = Register.of(BARE, 0), Register.of(TRUTH, False)
        time, value = (Register.of(field.kind) for field in self.entries.fields)
        result = Register.of(kind_of(window.type))
        program.add(_hold, cursor, line, given.taken, given.time, given.now)
        with program.loop() as loop:
            loop.leave_unless(_release, cursor, line, time, value)
            program.move(slide(WindowInput(cursor, [value], time, end, [])), result)
        with program.when(basics.is_false, has_released):
            program.move(slide(WindowInput(cursor, [], given.time, end, [])), result)
        if line.width and fold and fold.zero is not None:
            with program.when(_has_no_record, cursor, line):
                program.move(Register.of(result.kind, fold.zero), result)
        return result


class Earliest(WholeColumn):
    """This column holds the time of each key's earliest record. Forgetting it would change results, so it pins."""

    def __init__(self, window: Window) -> None:
        super().__init__(f"earliest:{window.fingerprint}", None, pins_key=True)
        self._span = window.span

    def screen(self, program: Program, given: WindowInput, value: Value) -> Register:
        """Adds the step that gives the window's value if the key has been seen since its start, and otherwise NULL."""
        operands = given.cursor, self.offset, self._span, len(given.taken), given.time, given.now, value
        return program.result(value.kind, _if_full, *operands)


@step
def _hold(cursor: Cursor, line: _Line, taken: Many[Register], time: Register, now: Register) -> None:
    log, entries, end = view(Log, cursor.record + line.offset), line.entries, now.word - line.delay
    put(line.end, end, False)
    put(line.has_released, False, False)
    if line.delay and line.width:
        _pass_over(log, entries, end - line.width)
    if not len(taken):
        return
    if line.width and time.word <= end - line.width:
        for n in range(len(line.too_old)):
            view(Ints, line.too_old[n])[0] += 1
        if line.delay and not line.has_baseline:
            return
    if line.held_back:
        position = log.end
    elif line.drops_nulls and taken[0].null:
        return
    else:
        position = position_after(log, entries, 0, time.word)
    words = insert(log, entries, position)
    words[0] = time.word
    store(words, entries, 1, taken)


def _pass_over(log: Log, entries: Layout, horizon: int) -> None:
    """Drops the records that the window has gone past during a silence. The last value stays, as a baseline."""
    if log.first < log.end and entry(log, entries, log.first)[0] <= horizon:
        last = position_after(log, entries, 0, horizon) - 1
        while last > log.first and read(entry(log, entries, last) + 1, entries.kinds[1])[1]:
            last -= 1
        drop_before(log, entries, last)


@step
def _release(cursor: Cursor, line: _Line, time: Register, value: Register) -> bool:
    """Takes the next record that is due out of the line, and into the registers. Returns False if there is none."""
    words, entries = cursor.record + line.offset, line.entries
    log = view(Log, words)
    while log.end - log.first > line.held_back:
        oldest = entry(log, entries, log.first)
        if line.delay and oldest[0] > line.end.word:
            break
        word, null = read(oldest + 1, entries.kinds[1])
        put(time, oldest[0], False)
        assign(value, word, null)
        drop_before(log, entries, log.first + 1)
        if not (line.drops_nulls and null):
            words[_NEWEST] = max(words[_NEWEST], time.word)
            put(line.has_released, True, False)
            return True
    return False


@step
def _has_no_record(cursor: Cursor, line: _Line) -> bool:
    return bool(cursor.record[line.offset + _NEWEST] <= line.end.word - line.width)


@step
def _if_full(
    cursor: Cursor, offset: int, span: int, takes: int, time: Register, now: Register, value: Register, result: Register
) -> None:
    earliest = cursor.record + offset
    if takes and (earliest[0] == NULL_WORD or time.word < earliest[0]):
        earliest[0] = time.word
    assign(result, value.word, value.null or not NULL_WORD < earliest[0] <= now.word - span)
