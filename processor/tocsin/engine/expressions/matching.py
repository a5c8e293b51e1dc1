"""This module turns a checked expression into a function of firings."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tocsin.engine.expressions.functions import function_of
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.program.basics import call_python
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.values import Register
from tocsin.language.model.expressions import Expression
from tocsin.language.model.masks import shown_stream
from tocsin.language.model.streams import Column, Stream
from tocsin.plugin import Field, Firing, converter


def compile_match(stream: Stream, condition: Expression) -> Callable[[Firing], bool]:
    """Returns a function that says whether a firing of the stream meets the condition."""
    function = compile_value(stream, condition)
    return lambda firing: bool(function(firing))


def compile_value(stream: Stream, expression: Expression) -> Callable[[Firing], Any]:
    """Returns a function that computes the expression from the key and the record of a firing of the stream.

    A value that the firing lacks, or has as another type since the plan was edited, is NULL.
    """
    stream = shown_stream(stream)

    def plan(expressions: Expressions, firing: Register) -> Value:
        for column in (*(Column(name, value) for name, value in stream.keys.items()), *stream.columns):
            read = Lazy(kind_of_value(column.value), call_python, partial(_read, column), [firing])
            expressions.fields[column.value.stream, column.value.position] = read
        return expressions.value(expression)

    return function_of(plan)


def _read(column: Column, firing: Firing) -> Any:
    values = [_value(field, firing) for field in column.fields]
    return values[0] if column.first is None else values


def _value(field: Field, firing: Firing) -> Any:
    try:
        return converter(field)(firing.record.get(field.name, firing.key.get(field.name)))
    except ValueError:
        return field.null
