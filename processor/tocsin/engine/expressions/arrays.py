"""Lists of values: `[_]`, which computes one from others, and `@` windows, which are read where they lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tocsin.engine.expressions.reducers import Reducer
from tocsin.engine.program.basics import assign_new
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import OBJECT, Register, boxed, kind_of, made, put
from tocsin.kernels.cpython import PyList_New, PyList_SetItem, PySequence_GetItem
from tocsin.language.model.expressions import Mapped

if TYPE_CHECKING:
    from tocsin.engine.expressions.planner import Expressions


class View(Lazy, ABC):
    """A list that is built only if something reads it whole."""

    @abstractmethod
    def at(self, position: int) -> Value: ...

    @abstractmethod
    def sliding(self, reducer: Reducer) -> tuple[Callable[..., Any], list[Value]] | None:
        """If it is wide, gives a function that reduces it in constant time, and that function's arguments."""


def mapped(expression: Mapped, expressions: "Expressions") -> Value:
    program, length, outer = expressions.program, expression.length or 0, expressions.each
    lists = {
        each.fingerprint: (each, program.fetch(expressions.value(each.operands[0]))) for each in expression.elements
    }
    position = program.number(0)
    result = program.result(OBJECT, _begin, length, position)
    with program.loop() as loop:
        expressions.each = {
            fingerprint: program.result(kind_of(each.type), _item_at, values, position)
            for fingerprint, (each, values) in lists.items()
        }
        loop.leave_unless(_has_more, expressions.value(expression.operands[0]), result, position, length)
    expressions.each = outer
    return result


@step
def _begin(length: int, position: Register, result: Register) -> None:
    assign_new(result, made(PyList_New(length)))
    for n in range(length):
        PyList_SetItem(result.word, n, boxed(0, True, OBJECT))
    put(position, 0, False)


@python_step
def _item_at(values: Register, position: Register, result: Register) -> None:
    assign_new(result, PySequence_GetItem(values.word, position.word))


@step
def _has_more(value: Register, result: Register, position: Register, length: int) -> bool:
    """Puts the value in its place, and moves on."""
    PyList_SetItem(result.word, position.word, boxed(value.word, value.null, value.kind))
    position.word += 1
    return position.word < length
