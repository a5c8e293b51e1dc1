"""This module compiles one step of a query into one function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tocsin.engine.expressions.functions import function_of
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.program import basics
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.values import OBJECT, Register
from tocsin.engine.tables.operator import look_up
from tocsin.language.model.expressions import KEY
from tocsin.language.model.queries import QueryStep

Row = Sequence[Any]
Compute = Callable[[Row, Row], tuple[tuple[Any, ...] | None, tuple[Any, ...]]]
"""From a key and a row, this returns the values, or None if the row doesn't pass, and what each LOOKUP asked for."""


def compile_query_step(query_step: QueryStep, finders: Sequence[Callable[[Any], Row | None]] = ()) -> Compute:
    """Returns the step's function, which any thread may call. `finders` has one function for each LOOKUP."""
    function = function_of(partial(_plan, query_step, finders))
    return lambda key, row: function((key, row))


def _plan(
    query_step: QueryStep, finders: Sequence[Callable[[Any], Any]], expressions: Expressions, argument: Register
) -> Value:
    program, stream = expressions.program, query_step.stream
    key, row = (Lazy(OBJECT, basics.item, argument, place) for place in (0, 1))
    for n, part in enumerate(stream.keys.values()):
        expressions.fields[KEY, n] = Lazy(kind_of_value(part), basics.item, key, n)
    expressions.define_items(stream, range(len(stream.columns)), row)
    # A column that is called as a variable comes last, if a field of the key has its name too.
    for position, column in enumerate(stream.columns):
        expressions.variables[(column.name or "").removeprefix("?")] = expressions.fields[stream.name, position]
    probes = [look_up(joined, find, expressions) for joined, find in zip(query_step.lookups, finders, strict=True)]
    results = program.result(OBJECT, basics.move, Register.of(OBJECT))
    with program.if_true(expressions.value(query_step.where) if query_step.where else None):
        program.move(program.tuple(list(map(expressions.value, query_step.values))), results)
    return program.tuple([results, program.tuple(probes)])
