"""This module guards a function. One that fails on its arguments returns NULL."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tocsin.guards.batches import BatchCode
from tocsin.guards.guard import Guard, WrongValue, result_of
from tocsin.guards.states import StatefulCode
from tocsin.plugin import Function, Type


def guarded_function(function: Function, guard: Guard) -> Function:
    def bind(types: Sequence[Type]) -> tuple[Type, Callable[..., Any]]:
        if not types and (function.takes_batch or function.state_version is not None):
            raise TypeError("it needs at least one argument")
        match bound := function.bind(list(types)):
            case Type() as wanted, code if callable(code):
                if function.takes_batch:
                    return wanted, BatchCode(code, types, wanted, function.takes_null, guard)
                if function.state_version is not None:
                    return wanted, StatefulCode(code, wanted, function.state_version, guard)
                allowed = ValueError, ArithmeticError  # These mean "no result".
                return wanted, guard.contained(lambda *values: result_of(code(*values), wanted), None, *allowed)
        raise WrongValue(bound, "a Type and a function")

    # The uses of a batch function share their code, and so their calls.
    bind_once = cache(bind) if function.takes_batch else bind
    return replace(function, bind=lambda types: guard.bound(bind_once, tuple(types)))
