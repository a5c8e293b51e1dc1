"""This module guards a function. One that fails on its arguments returns NULL."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tocsin.guards.guard import Guard, WrongValue, result_of
from tocsin.plugin import Function, Type


def guarded_function(function: Function, guard: Guard) -> Function:
    def bind(types: Sequence[Type]) -> tuple[Type, Callable[..., Any]]:
        match bound := function.bind(types):
            case Type() as wanted, code if callable(code):
                allowed = ValueError, ArithmeticError  # These mean "no result".
                return wanted, guard.contained(lambda *values: result_of(code(*values), wanted), None, *allowed)
        raise WrongValue(bound, "a Type and a function")

    return replace(function, bind=lambda types: guard.bound(bind, types))
