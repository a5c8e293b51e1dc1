"""Kernels hold a plan's values in registers while a record is worked on, and in words where they are stored."""

import ctypes
import math
from typing import Any

from tocsin.kernels import Ints, Object, Struct, kernel
from tocsin.kernels.cpython import (
    Py_DecRef,
    Py_IncRef,
    PyBool_FromLong,
    PyErr_Clear,
    PyErr_NoMemory,
    PyErr_Occurred,
    PyErr_Print,
    PyFloat_AsDouble,
    PyFloat_FromDouble,
    PyLong_AsLongLong,
    PyLong_FromLongLong,
    PyObject_IsTrue,
)
from tocsin.kernels.primitives import abort, none, view, word_of
from tocsin.plugin import Type

WHOLE, BARE, TIME, TRUTH, FLOAT, OBJECT = range(6)
"""These are the kinds of values. Each is stored in one word, but a WHOLE has a second that says whether it is NULL.

A BARE is a whole number that is never NULL. An OBJECT is a reference to any Python value, such as text, a decimal or a
list. Whatever holds it owns one reference to it.
"""
NULL_WORD = -(2**63)
"""This stands for NULL in a stored TIME or TRUTH. A FLOAT has NaN for that, and an OBJECT has 0."""
_KINDS = {Type.BIGINT: WHOLE, Type.TIMESTAMP: TIME, Type.BOOLEAN: TRUTH, Type.DOUBLE: FLOAT}
_release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("Py_DecRef", ctypes.pythonapi))


def kind_of(type: Type, length: int | None = None) -> int:
    """Returns the kind that holds a value of this type, or an array of them if `length` is given."""
    return OBJECT if length else _KINDS.get(type.widest, OBJECT)


class Register(Struct):
    """A register holds one value of the record that is being worked on. While that is NULL, its word is 0."""

    word: int
    null: int
    kind: int

    @staticmethod
    def of(kind: int, value: Any = None) -> "Register":
        register = (_ObjectRegister if kind == OBJECT else Register)(null=True, kind=kind)
        if value is not None:
            register.set(value)
        return register

    def set(self, value: Any) -> None:
        _set.raw(self.address, value)

    def get(self) -> Any:
        return _get.raw(self.address)


class _ObjectRegister(Register):
    def __del__(self, release: Any = _release) -> None:
        release(self.word)


@kernel
def _set(register: Register, value: Object) -> None:
    assign_object(register, value)


@kernel
def _get(register: Register) -> Object:
    return boxed(register.word, register.null, register.kind)


def put(register: Register, word: int, null: int) -> None:
    """Sets a register that is not of the kind OBJECT."""
    register.word, register.null = 0 if null else word, null


def float_in(register: Register) -> float:
    return view(float, register.word)


def assign(register: Register, word: int, null: int) -> None:
    """Sets a register of any kind. For an object, it takes a reference of its own."""
    if register.kind == OBJECT:
        before = register.word
        put(register, word, null)
        Py_IncRef(register.word)
        Py_DecRef(before)
    else:
        put(register, word, null)


def assign_object(register: Register, value: Object) -> bool:
    """Sets a register from a Python value. Returns False, and makes it NULL, if its kind has no room for that."""
    word, null = unboxed(value, register.kind)
    assign(register, word, null)
    return not null or value == none()


def width_of(kind: int) -> int:
    return 2 if kind == WHOLE else 1


def read(words: Ints, kind: int) -> tuple[int, bool]:
    """Returns a stored value's word, and whether it is NULL."""
    word = words[0]
    if kind == FLOAT:
        return word, math.isnan(view(float, word))
    if kind == WHOLE:
        return word, words[1] != 0
    return word, word == 0 if kind == OBJECT else kind != BARE and word == NULL_WORD


def write(words: Ints, kind: int, word: int, null: int) -> None:
    """Stores a value in place of another. Fresh memory has to be cleared first."""
    if kind == OBJECT:
        before, words[0] = words[0], 0 if null else word
        Py_IncRef(words[0])
        Py_DecRef(before)
    elif kind == WHOLE:
        words[0], words[1] = 0 if null else word, null
    elif null:
        words[0] = word_of(math.nan) if kind == FLOAT else NULL_WORD
    else:
        words[0] = word


def made(address: Any) -> Any:
    """Returns the address that an allocation returned, or ends the process if memory has run out.

    A kernel can't unwind, so it has no other choice. Nothing that was committed is lost by that.
    """
    if not address:
        PyErr_NoMemory()
        PyErr_Print()
        abort()
    return address


def boxed(word: int, null: int, kind: int) -> Object:
    """Returns a new reference to the value as Python holds it."""
    if null or kind == OBJECT:
        value = none() if null else word
        Py_IncRef(value)
        return value
    if kind == FLOAT:
        return made(PyFloat_FromDouble(view(float, word)))
    return PyBool_FromLong(word) if kind == TRUTH else made(PyLong_FromLongLong(word))


def unboxed(value: Object, kind: int) -> tuple[int, bool]:
    """Returns a Python value's word, and whether it is NULL, as a number that is too large or not finite is."""
    if value == none() or kind == OBJECT:
        return value, value == none()
    if kind == TRUTH:
        return int(PyObject_IsTrue(value) > 0), False
    if kind == FLOAT:
        number = PyFloat_AsDouble(value)
        word, failed, unfit = word_of(number), number == -1, not math.isfinite(number)
    else:
        word = PyLong_AsLongLong(value)
        failed, unfit = word == -1, False
    if failed and PyErr_Occurred():
        PyErr_Clear()
        unfit = True
    return word, unfit
