"""This module makes Python functions of expressions, for code that computes outside a stage's own program."""

from collections.abc import Callable
from typing import Any

from tocsin.engine.expressions.planner import Expressions
from tocsin.engine.program.program import Function, Program, Value
from tocsin.engine.program.values import OBJECT, Register


def function_of(plan: Callable[[Expressions, Register], Value]) -> Callable[[Any], Any]:
    """Returns a function of one argument, whose steps `plan` adds. Any number of threads may call it."""

    def build() -> Function:
        program, argument = Program(), Register.of(OBJECT)
        result = program.fetch(plan(Expressions(program), argument))
        return Function(program, program.chain, argument, result)

    idle = [build()]

    def call(argument: Any) -> Any:
        try:
            function = idle.pop()
        except IndexError:  # A program has one set of registers, so another thread needs a program of its own.
            function = build()
        result = function(argument)
        idle.append(function)
        return result

    return call
