"""This module lets kernels work with any `Fold`: compiled, if it allows that, and else by calls of its Python code.

A partial result is stored as its number of values, and then either its numbers or one object. All zeros is empty.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from tocsin.engine.expressions.arithmetic import take_result
from tocsin.engine.outputs import Count
from tocsin.engine.program.basics import invoke, packed
from tocsin.engine.program.values import BARE, FLOAT, OBJECT, WHOLE, Register, assign, boxed, kind_of, put, read
from tocsin.engine.state.layout import Layout, StateField, release
from tocsin.guards.failures import FAILED
from tocsin.kernels import Ints, Kernel, Object, Struct, kernel
from tocsin.kernels.cpython import Py_DecRef, PyObject_RichCompareBool, PySequence_GetItem
from tocsin.kernels.primitives import call, load_like, none, store_all, word_of
from tocsin.plugin import Aggregate, Fold, Operands, Over, Type

_Code = Callable[..., Any]
_Compiled = tuple[tuple[Kernel[..., int], ...], list[int]]
"""These are a fold's kernels to add, merge and finish, and the kinds of the numbers in its partial result."""
_COMPARISONS = {"least": 0, "greatest": 4}
"""These are CPython's `Py_LT` and `Py_GT`."""


class Folder(Struct):
    """A folder has one fold's code, and room for a result. An *item* is a value, after its time in a timed fold."""

    add_code: int
    merge_code: int
    finish_code: int
    partials: Layout
    total: Ints
    """This is room for one partial result."""
    empty: Register
    no_results: Ints
    value_kind: int
    timed: int
    constant: float
    """A compiled `combine` or `finish` gets this first, if it is a `functools.partial`. A pick compares by it."""
    lift: Object
    combine: Object
    finish: Object
    failed: Object
    """If adding a value returns this, the partial result stays as it was."""

    def __init__(self, fold: Fold, kind: int, no_results: Count, skips_failures: bool = False) -> None:
        of_objects = (_add_picks, _merge_picks, _finish_pick) if fold.picks else (_add, _merge, _finish)
        kernels, kinds = _compiled(fold, kind) if fold.compiled else (of_objects, [OBJECT])
        self.add_code, self.merge_code, self.finish_code = (each.address for each in kernels)
        self.partials = Layout([StateField("count"), *(StateField(str(n), kind) for n, kind in enumerate(kinds))])
        self.total, self.empty = np.zeros(self.partials.width, np.int64), Register.of(kind_of(fold.type), fold.empty)
        self.has_tuples = len(kinds) > 1
        """This says whether Python has a partial result's numbers as a tuple."""
        self.no_results, self.timed = no_results, fold.timed
        self.value_kind = BARE if kind == WHOLE and not fold.looks_back else kind
        self.lift, self.combine, self.finish = fold.lift, fold.combine, fold.finish
        if fold.compiled:
            self.constant = next((f.args[0] for f in (fold.combine, fold.finish) if isinstance(f, partial)), 0.0)
        elif fold.picks:
            self.constant = float(_COMPARISONS[fold.picks])
        self.failed = FAILED if skips_failures else object()

    @property
    def item_fields(self) -> list[StateField]:
        return [*([StateField("time")] if self.timed else []), StateField("value", self.value_kind)]


def add_items(folder: Folder, partial: Ints, items: Ints, stride: int, count: int) -> None:
    """Adds that many items, which lie `stride` words apart, as the newest."""
    if count > 0:
        add_ring(folder, partial, items, stride, count, 0)


def add_ring(folder: Folder, partial: Ints, items: Ints, stride: int, count: int, oldest: int) -> None:
    """Adds items as `add_items` does, but they begin at the place `oldest`, and wrap around."""
    call(folder.add_code, folder, partial, items, stride, count, oldest)


def _nth(items: Ints, stride: int, count: int, n: int) -> Ints:
    return items + (n - count if n >= count else n) * stride


def merge(folder: Folder, partial: Ints, newer: Ints) -> None:
    call(folder.merge_code, folder, partial, newer)


def finish_total(folder: Folder, result: Register) -> None:
    """Sets the register to the result of the folder's own partial result, and empties that."""
    if folder.total[0]:
        call(folder.finish_code, folder, folder.total, result)
    else:
        assign(result, folder.empty.word, folder.empty.null)
    release(folder.total, folder.partials, 1)
    folder.total[0] = folder.total[1] = 0


def boxed_item(folder: Folder, item: Ints) -> Object:
    word, null = read(item + folder.timed, folder.value_kind)
    value = boxed(word, null, folder.value_kind)
    return packed((boxed(item[0], False, BARE), value)) if folder.timed else value


@kernel
def _add(folder: Folder, partial: Ints, items: Ints, stride: int, count: int, oldest: int) -> int:
    for n in range(count):
        item = boxed_item(folder, _nth(items, stride, count, oldest + n))
        _take(folder, partial, item if folder.lift == none() else invoke(folder.lift, packed((item,))), 1)
    return 0


@kernel
def _merge(folder: Folder, partial: Ints, newer: Ints) -> int:
    if newer[0]:
        _take(folder, partial, _summary(newer), newer[0])
    return 0


def _summary(partial: Ints) -> Object:
    return boxed(partial[1], partial[1] == 0, OBJECT)


def _take(folder: Folder, partial: Ints, newer: Object, count: int) -> None:
    """Takes over the reference to the newer summary, which is 0 after an error."""
    merged = invoke(folder.combine, packed((_summary(partial), newer))) if partial[0] and newer else newer
    if merged and merged != folder.failed:
        merged, partial[0], partial[1] = partial[1], partial[0] + count, merged
    Py_DecRef(merged)


@kernel
def _finish(folder: Folder, partial: Ints, result: Register) -> int:
    value = _summary(partial)
    if folder.finish != none():
        value = invoke(folder.finish, packed((value, boxed(partial[0], False, BARE))))
    take_result(value, folder.no_results, result)
    return 0


@kernel
def _add_picks(folder: Folder, partial: Ints, items: Ints, stride: int, count: int, oldest: int) -> int:
    for n in range(count):
        _pick(folder, partial, _nth(items, stride, count, oldest + n)[0], 1)
    return 0


@kernel
def _merge_picks(folder: Folder, partial: Ints, newer: Ints) -> int:
    if newer[0]:
        _pick(folder, partial, newer[1], newer[0])
    return 0


def _pick(folder: Folder, partial: Ints, newer: Object, count: int) -> None:
    """Keeps the newer pair if its second value beats that of the partial result's pair."""
    beats = not partial[0]
    if not beats and newer != partial[1]:
        rank, best = PySequence_GetItem(newer, 1), PySequence_GetItem(partial[1], 1)
        beats = PyObject_RichCompareBool(rank, best, int(folder.constant)) > 0
        Py_DecRef(rank)
        Py_DecRef(best)
    if beats:
        Py_DecRef(partial[1])
        partial[1] = boxed(newer, False, OBJECT)
    partial[0] += count


@kernel
def _finish_pick(folder: Folder, partial: Ints, result: Register) -> int:
    take_result(PySequence_GetItem(partial[1], 0), folder.no_results, result)
    return 0


def _itself(value: Any) -> Any:
    return value


def _the_total(total: Any, count: int) -> Any:
    return total


def _compiled(fold: Fold, kind: int) -> _Compiled:
    codes = fold.combine, fold.finish or _the_total
    combine, finish = (code.func if isinstance(code, partial) else _ignoring_constant(code) for code in codes)
    return _kernels(fold.lift or _itself, combine, finish, kind == FLOAT, fold.timed, fold.looks_back)


@cache
def _ignoring_constant(code: _Code) -> _Code:
    def call_code(constant: float, first: Any, second: Any) -> Any:
        return code(first, second)

    return call_code


@cache
def _kernels(lift: _Code, combine: _Code, finish: _Code, of_floats: bool, timed: bool, takes_null: bool) -> _Compiled:
    value = 1.0 if of_floats else 1
    item = (1, value) if timed else value
    example = lift(item)

    def add_kernel(folder: Folder, partial: Ints, items: Ints, stride: int, count: int, oldest: int) -> int:
        taken, total = partial[0], load_like(example, partial + 1)
        for n in range(count):
            each = load_like(item, _nth(items, stride, count, oldest + n))
            if takes_null or each == each:  # A NULL float is NaN.
                total, taken = combine(folder.constant, total, lift(each)) if taken else lift(each), taken + 1
        partial[0] = taken
        store_all(partial + 1, total)
        return 0

    def merge_kernel(folder: Folder, partial: Ints, newer: Ints) -> int:
        if newer[0]:
            total = load_like(example, newer + 1)
            if partial[0]:
                total = combine(folder.constant, load_like(example, partial + 1), total)
            store_all(partial + 1, total)
            partial[0] += newer[0]
        return 0

    def finish_kernel(folder: Folder, partial: Ints, result: Register) -> int:
        put(result, 0, True)
        try:
            found = finish(folder.constant, load_like(example, partial + 1), partial[0])
        except Exception:
            folder.no_results[0] += 1
            return 0
        if found is not None:
            put(result, word_of(found * 1), not math.isfinite(found * 1))
            folder.no_results[0] += result.null and not takes_null
        return 0

    kinds = [FLOAT if isinstance(part, float) else BARE for part in (example if type(example) is tuple else [example])]
    return (Kernel(add_kernel), Kernel(merge_kernel), Kernel(finish_kernel)), kinds


def declare_kernels(aggregate: Aggregate) -> None:
    """Makes the kernels that the aggregate may need, so that they can be compiled ahead of any plan."""
    for type, constants, over in product((Type.DOUBLE, Type.BIGINT, Type.TIMESTAMP), ((), (1,)), Over):
        try:
            fold = aggregate.bind(Operands(type, constants, over=over, width=1 if over is Over.WINDOW else None))
        except TypeError:
            continue
        if isinstance(fold, Fold) and fold.compiled:
            _compiled(fold, kind_of(type))
