"""This module has the steps for `[_]`, which computes a list from others, and the base class of list views."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from tocsin.engine.expressions.reducers import Reducer
from tocsin.engine.program.basics import assign_new
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import OBJECT, Register, boxed, made, put
from tocsin.kernels.cpython import PyList_New, PyList_SetItem, PySequence_GetItem


class View(Lazy, ABC):
    """A view is a list, such as an `@` window, that is built only if something reads it whole."""

    @abstractmethod
    def at(self, position: int) -> Value:
        """Returns one item, without building the list."""

    @abstractmethod
    def sliding(self, reducer: Reducer) -> tuple[Callable[..., Any], list[Value]] | None:
        """Returns a function that reduces a wide view in constant time, with its arguments. A narrow one has None."""


@step
def begin_list(length: int, position: Register, result: Register) -> None:
    assign_new(result, made(PyList_New(length)))
    for n in range(length):
        PyList_SetItem(result.word, n, boxed(0, True, OBJECT))
    put(position, 0, False)


@python_step
def item_at(values: Register, position: Register, result: Register) -> None:
    assign_new(result, PySequence_GetItem(values.word, position.word))


@step
def has_more(value: Register, result: Register, position: Register, length: int) -> bool:
    """Puts the value in its place, and moves on."""
    PyList_SetItem(result.word, position.word, boxed(value.word, value.null, value.kind))
    position.word += 1
    return position.word < length
