"""These steps compute. A result is NULL if an operand is. One that doesn't fit is NULL too, and is counted."""

import math

from tocsin.engine.program.basics import assign_new, invoke, packed, tuple_of
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import BARE, TIME, Register, assign, boxed, float_in, put, unboxed
from tocsin.kernels import Ints, Many, Object, Struct
from tocsin.kernels.cpython import (
    Py_DecRef,
    PyErr_Fetch,
    PyErr_NormalizeException,
    PyErr_Occurred,
    PyException_SetTraceback,
    PySequence_GetItem,
)
from tocsin.kernels.primitives import checked_add, checked_multiply, checked_subtract, view, word_of
from tocsin.plugin import SECOND, TIME_MAX, TIME_MIN, WHOLE_MIN

LESS, EQUAL, GREATER = 1, 2, 4
"""A comparison is given the sum of the outcomes for which it is true."""


def _outcome(a: float, b: float) -> int:
    return LESS if a < b else GREATER if a > b else EQUAL


@step
def compare_wholes(a: Register, b: Register, wanted: int, result: Register) -> None:
    put(result, _outcome(a.word, b.word) & wanted != 0, a.null or b.null)


@step
def compare_floats(a: Register, b: Register, wanted: int, result: Register) -> None:
    put(result, _outcome(float_in(a), float_in(b)) & wanted != 0, a.null or b.null)


@step
def compare_whole_with_float(a: Register, b: Register, wanted: int, result: Register) -> None:
    """Compares exactly, also where no float equals the whole number."""
    outcome = _outcome(float(a.word), float_in(b))
    if outcome == EQUAL:
        outcome = LESS if float_in(b) >= 2.0**63 else _outcome(a.word, int(float_in(b)))
    put(result, outcome & wanted != 0, a.null or b.null)


def _whole(a: Register, b: Register, value: int, unfit: bool, no_results: Ints, result: Register) -> None:
    null = a.null or b.null
    if unfit and not null:
        no_results[0] += 1
    put(result, value, null or unfit)


@step
def add_wholes(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    value, unfit = checked_add(a.word, b.word)
    _whole(a, b, value, unfit, no_results, result)


@step
def subtract_wholes(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    value, unfit = checked_subtract(a.word, b.word)
    _whole(a, b, value, unfit, no_results, result)


@step
def multiply_wholes(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    value, unfit = checked_multiply(a.word, b.word)
    _whole(a, b, value, unfit, no_results, result)


@step
def divide_wholes(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    """Divides, and rounds toward zero."""
    unfit = b.word == 0 or (a.word == WHOLE_MIN and b.word == -1)
    value = 0 if unfit else a.word // b.word + (a.word % b.word != 0 and (a.word < 0) != (b.word < 0))
    _whole(a, b, value, unfit, no_results, result)


def _float(a: Register, b: Register, value: float, no_results: Ints, result: Register) -> None:
    _whole(a, b, word_of(value), not math.isfinite(value), no_results, result)


@step
def add_floats(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    _float(a, b, float_in(a) + float_in(b), no_results, result)


@step
def subtract_floats(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    _float(a, b, float_in(a) - float_in(b), no_results, result)


@step
def multiply_floats(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    _float(a, b, float_in(a) * float_in(b), no_results, result)


@step
def divide_floats(a: Register, b: Register, no_results: Ints, result: Register) -> None:
    _float(a, b, float_in(a) / float_in(b), no_results, result)


@step
def seconds_between(a: Register, b: Register, result: Register) -> None:
    put(result, word_of((a.word - b.word) / SECOND), a.null or b.null)


@step
def to_float(a: Register, result: Register) -> None:
    put(result, word_of(float(a.word)), a.null)


@step
def convert(a: Register, result: Register) -> None:
    """Converts a value to the result's kind, by way of the Python value."""
    assign_new(result, boxed(a.word, a.null, a.kind))


@step
def negate_truth(a: Register, result: Register) -> None:
    put(result, not a.word, a.null)


@step
def nullity(a: Register, result: Register) -> None:
    put(result, a.null != 0, False)


@step
def falsity(a: Register, result: Register) -> None:
    put(result, not (a.word or a.null), False)


@step
def is_undecided(a: Register, decisive: int, result: Register) -> bool:
    """Takes in one operand of an AND, for which false is decisive, or of an OR. Fails once the result is decided."""
    if a.null or a.word == decisive:
        put(result, a.word, a.null)
    return a.null != 0 or a.word != decisive


@python_step
def is_wide_pair(rational: Register) -> bool:
    """Says whether a rational's numerator or denominator takes more than 63 bits."""
    if rational.null:
        return False
    for place in range(2):
        part = PySequence_GetItem(rational.word, place)
        if not part:
            return False
        word, is_unfit = unboxed(part, BARE)
        Py_DecRef(part)
        if is_unfit or word == WHOLE_MIN:
            return True
    return False


class PythonFunction(Struct):
    """This describes Python code to `call_function`, and has room for what that code raises."""

    code: Object
    takes_null: int
    failed: Object
    """This is called with what the code has raised."""
    no_results: Ints
    kind: int
    error: int
    traceback: int
    """`kind`, `error` and `traceback` take what was raised. `call_function` finds them by their position."""


@python_step
def call_function(function: PythonFunction, arguments: Many[Register], result: Register) -> None:
    for n in range(len(arguments)):
        if arguments[n].null and not function.takes_null:
            assign(result, 0, True)
            return
    if PyErr_Occurred():  # An earlier error must not be taken for this function's.
        return
    value = invoke(function.code, tuple_of(arguments))
    if value:
        take_result(value, function.no_results, result)
        return
    raised = view(Ints, function) + 4
    PyErr_Fetch(raised, raised + 1, raised + 2)
    PyErr_NormalizeException(raised, raised + 1, raised + 2)
    if function.traceback:
        PyException_SetTraceback(function.error, function.traceback)
    Py_DecRef(function.kind)
    Py_DecRef(function.traceback)
    Py_DecRef(invoke(function.failed, packed((function.error,))))
    assign(result, 0, True)


def take_result(value: Object, no_results: Ints, result: Register) -> None:
    """Sets the result from a new reference that Python code returned, or to a counted NULL if it doesn't fit."""
    fits = assign_new(result, value)
    if not fits or (result.kind == TIME and not TIME_MIN <= result.word <= TIME_MAX):
        no_results[0] += 1
        assign(result, 0, True)
