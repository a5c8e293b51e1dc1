"""These are the steps that all operators use: moves, tests, counts, and calls of Python code."""

from tocsin.engine.program.steps import execute, python_step, step
from tocsin.engine.program.values import Register, assign, assign_object, boxed, made, put
from tocsin.kernels import Ints, Many, Object
from tocsin.kernels.cpython import (
    Py_DecRef,
    PyErr_Occurred,
    PyObject_CallObject,
    PySequence_GetItem,
    PyTuple_New,
    PyTuple_SetItem,
)


@step
def move(source: Register, target: Register) -> None:
    assign(target, source.word, source.null)


@step
def is_true(value: Register) -> bool:
    return value.word != 0


@step
def is_false(value: Register) -> bool:
    return not (value.word or value.null)


@step
def is_null(value: Register) -> bool:
    return value.null != 0


@step
def any_true(values: Many[Register], result: Register) -> None:
    found = False
    for n in range(len(values)):
        found = found or values[n].word != 0
    put(result, found, False)


@step
def add_one(counter: Ints) -> None:
    counter[0] += 1


@python_step
def item(items: Register, place: int, result: Register) -> None:
    assign_new(result, PySequence_GetItem(items.word, place))


@step
def make_tuple(items: Many[Register], result: Register) -> None:
    assign_new(result, tuple_of(items))


@python_step
def call_python(function: Object, arguments: Many[Register], result: Register) -> None:
    assign_new(result, invoke(function, tuple_of(arguments)))


@python_step
def run_chain(first: int, found: Register, result: Register) -> None:
    execute(first)
    assign(result, found.word, found.null)


def assign_new(register: Register, value: Object) -> bool:
    """Sets a register as `assign_object` does, from a new reference, which it releases. That is 0 after an error."""
    fits = value != 0 and assign_object(register, value)
    Py_DecRef(value)
    return fits


def tuple_of(items: Many[Register]) -> Object:
    whole = made(PyTuple_New(len(items)))
    for n in range(len(items)):
        PyTuple_SetItem(whole, n, boxed(items[n].word, items[n].null, items[n].kind))
    return whole


def packed(values: tuple[Object, ...]) -> Object:
    """Returns a Python tuple that takes over these references."""
    whole = made(PyTuple_New(len(values)))
    for n in range(len(values)):
        PyTuple_SetItem(whole, n, values[n])
    return whole


def invoke(function: Object, arguments: Object) -> Object:
    """Calls Python code, and releases the tuple of arguments. Returns a new reference, or 0 if anything has raised."""
    result = 0 if PyErr_Occurred() else PyObject_CallObject(function, arguments)
    Py_DecRef(arguments)
    return result
