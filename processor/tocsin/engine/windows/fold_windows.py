"""These are the windows of a `Fold`. A record costs constant time, and nothing is subtracted, so no error lingers.

A window is a two-stack fold over strides of entries. Each whole stride before the *split* has the partial result
up to it, so dropping the oldest is free. Each one after it has the result from the split to there, so inserting a
value costs about as much as it is out of order. The ragged ends are folded afresh. Where the split lies decides how
floats round, so it is saved. The partial results follow from it, and are not.
"""

from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.outputs import Count
from tocsin.engine.program.basics import invoke, packed
from tocsin.engine.program.steps import python_step
from tocsin.engine.program.values import BARE, NULL_WORD, TIME, Register, assign, boxed, kind_of, write
from tocsin.engine.state.key_index import Cursor, Part
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.logs import LOG_WIDTH, Log, append, drop_before, drop_from, entry
from tocsin.engine.windows.folds import Folder, add_items, boxed_item, finish_total, merge
from tocsin.engine.windows.logged import LoggedWindow, Sliding, first_after, is_filling, put_in_order, stamp_and_horizon
from tocsin.engine.windows.window_input import WindowInput
from tocsin.guards.failures import FAILED, GuardedFold
from tocsin.kernels import Ints, Many, Object, Struct
from tocsin.kernels.cpython import Py_DecRef, PyObject_IsTrue
from tocsin.kernels.primitives import none, view
from tocsin.language.model.expressions import Window
from tocsin.plugin import Fold

_SPLIT, _BASELINE = LOG_WIDTH + 1, LOG_WIDTH + 2
_COMPILED_STRIDE_BITS = 4


class _Folding(Struct):
    sliding: Sliding
    folder: Folder
    stride_bits: int
    strides: int
    """This is the offset, within the column, of the log of the strides' partial results."""
    takes_null: int
    has_baseline: int
    screen: Object
    """For another package's fold, this gets an item and the newest before it, if any, and says whether to take it."""


class FoldWindow(LoggedWindow):
    """This column keeps a window's items, and its split. For a fold with a baseline it keeps the last item to leave."""

    def __init__(self, window: Window, fold: Fold) -> None:
        self._fold, self._kind = fold, kind_of_value(window.operands[0])
        folder, fields = Folder(fold, self._kind, Count()), [StateField("split")]
        if fold.baseline:
            fields += StateField("baseline time", TIME), StateField("baseline", folder.value_kind)
        super().__init__(window, folder.item_fields, fields, Part(shape=folder.partials, is_log=True))

    def add_step(self, expressions: Expressions, given: WindowInput) -> Register:
        fold = self._fold
        folding = _Folding(
            sliding=self.sliding(given.too_old),
            folder=Folder(fold, self._kind, expressions.no_results),
            stride_bits=_COMPILED_STRIDE_BITS if fold.compiled else 0,
            strides=self.width - LOG_WIDTH,
            takes_null=fold.looks_back,
            has_baseline=bool(fold.baseline),
            screen=self._screen if isinstance(fold, GuardedFold) else None,
        )
        kind = kind_of(self.window.type)
        return expressions.program.result(kind, _slide, given.cursor, folding, given.taken, given.time, given.now)

    def _screen(self, item: object, *newest: object) -> bool:
        assert isinstance(self._fold, GuardedFold) and self._fold.lift
        return self._fold.takes(item, self._fold.lift(newest[0]) if newest else FAILED)


@python_step
def _slide(
    cursor: Cursor, window: _Folding, taken: Many[Register], time: Register, now: Register, result: Register
) -> None:
    sliding, words = window.sliding, cursor.record + window.sliding.offset
    stamp, horizon = stamp_and_horizon(sliding, words, len(taken), time.word, now.word)
    has_value = len(taken) > 0 and (window.takes_null or not taken[0].null)
    failed = has_value and window.screen != none() and not _passes(window, words, horizon, time.word, taken[0])
    if has_value and not failed and stamp > horizon:
        position = put_in_order(view(Log, words), sliding.entries, stamp, time.word, taken[0])
        _forget_strides(window, words, position)
    _drop(window, words, horizon)
    if has_value and not failed and stamp <= horizon and window.has_baseline:
        _let_go(window, words, time.word, taken[0].word)
    _fold(window, words)
    finish_total(window.folder, result)
    if failed or is_filling(sliding, words):
        assign(result, 0, True)


def _passes(window: _Folding, words: Ints, horizon: int, time: int, value: Register) -> bool:
    if value.null:
        return True
    log, entries, item = view(Log, words), window.sliding.entries, boxed(value.word, False, value.kind)
    if window.folder.timed:
        item = packed((boxed(time, False, BARE), item))
    if log.first < log.end and entry(log, entries, log.end - 1)[0] > horizon:
        answer = invoke(window.screen, packed((item, boxed_item(window.folder, entry(log, entries, log.end - 1) + 1))))
    else:
        answer = invoke(window.screen, packed((item,)))
    passes = answer != 0 and PyObject_IsTrue(answer) > 0
    Py_DecRef(answer)
    return passes


def _forget_strides(window: _Folding, words: Ints, changed: int) -> None:
    strides, stride = view(Log, words + window.strides), changed >> window.stride_bits
    drop_from(strides, window.folder.partials, stride if stride >= words[_SPLIT] else 0)


def _drop(window: _Folding, words: Ints, horizon: int) -> None:
    log, entries = view(Log, words), window.sliding.entries
    first = first_after(log, entries, horizon)
    if first > log.first:
        if window.has_baseline:
            last = entry(log, entries, first - 1)
            _let_go(window, words, last[1], last[2])
        drop_before(log, entries, first)


def _let_go(window: _Folding, words: Ints, time: int, word: int) -> None:
    if time >= words[_BASELINE]:
        words[_BASELINE] = time
        write(words + (_BASELINE + 1), window.folder.value_kind, word, False)


def _fold(window: _Folding, words: Ints) -> None:
    """Leaves the whole window's partial result in the folder."""
    log, entries, folder, bits = view(Log, words), window.sliding.entries, window.folder, window.stride_bits
    if log.first == log.end:
        return
    if window.has_baseline and NULL_WORD < words[_BASELINE] <= entry(log, entries, log.first)[1]:
        add_items(folder, folder.total, words + _BASELINE, 0, 1)
    first, last, strides = -(-log.first >> bits), log.end >> bits, view(Log, words + window.strides)
    if last - first < (3 if bits else 1):
        _add_between(window, words, folder.total, log.first, log.end)
        return
    if first > words[_SPLIT]:
        words[_SPLIT] = last
        drop_from(strides, folder.partials, 0)
    split = words[_SPLIT]
    if strides.first == strides.end or strides.first > first or strides.end < split:
        _fold_front(window, words, first, split)
    drop_before(strides, folder.partials, first)
    while strides.end < last:
        partial = append(strides, folder.partials)
        if strides.end - 1 > split:
            merge(folder, partial, entry(strides, folder.partials, strides.end - 2))
        _add_between(window, words, partial, strides.end - 1 << bits, strides.end << bits)
    _add_between(window, words, folder.total, log.first, first << bits)
    if first < split:
        merge(folder, folder.total, entry(strides, folder.partials, first))
    if last > split:
        merge(folder, folder.total, entry(strides, folder.partials, last - 1))
    _add_between(window, words, folder.total, last << bits, log.end)


def _fold_front(window: _Folding, words: Ints, first: int, split: int) -> None:
    strides, folder, bits = view(Log, words + window.strides), window.folder, window.stride_bits
    drop_from(strides, folder.partials, 0)
    strides.base = strides.first = strides.end = first
    for _ in range(first, split):
        append(strides, folder.partials)
    for back in range(split - first):
        stride = split - 1 - back
        _add_between(window, words, entry(strides, folder.partials, stride), stride << bits, stride + 1 << bits)
        if back:
            merge(folder, entry(strides, folder.partials, stride), entry(strides, folder.partials, stride + 1))


def _add_between(window: _Folding, words: Ints, partial: Ints, start: int, stop: int) -> None:
    entries = window.sliding.entries
    add_items(window.folder, partial, entry(view(Log, words), entries, start) + 1, entries.width, stop - start)
