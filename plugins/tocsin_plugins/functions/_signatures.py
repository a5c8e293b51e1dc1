"""These helpers declare a function whose arguments and result have fixed types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tocsin.plugin import LONGEST_STRING, Function, Type

Bound = tuple[Type, Callable[..., Any]]
"""`Function.bind` returns this: the result's type and the code."""


@dataclass(frozen=True)
class Argument:
    """This class says what one parameter accepts."""

    title: str
    accepts: Callable[[Type], bool]
    check: Callable[..., object] | None = None
    with_previous: bool = False

    def checked(self, check: Callable[..., object], with_previous: bool = False) -> "Argument":
        """Adds a check that runs if the plan gives a literal here, and raises ValueError to refuse the plan.

        The check gets that literal. With `with_previous`, it first gets the argument before, or None if that varies.
        """
        return replace(self, check=check, with_previous=with_previous)


TEXT = Argument("STRING", lambda type: type is Type.STRING)
TIME = Argument("TIMESTAMP", lambda type: type is Type.TIMESTAMP)
WHOLE = Argument("whole number", lambda type: type.is_whole)
NUMBER = Argument("number", lambda type: type.is_number)
TEXTS = Argument("STRING[]", lambda type: type is Type.STRING_LIST)
MAP = Argument("MAP", lambda type: type is Type.MAP)


def _check_separator(separator: str) -> None:
    if not separator:
        raise ValueError("the separator is empty")


SEPARATOR = TEXT.checked(_check_separator)


def fixed(name: str, result: Type, code: Callable[..., Any], *, optional: int = 0, **parameters: Argument) -> Function:
    """Returns a function with these parameters, of which the last `optional` may be left out."""
    names, least = list(parameters), len(parameters) - optional
    usage = f"{name}({', '.join(names[:least])}{''.join(f'[, {extra}]' for extra in names[least:])})"

    def bind(types: Sequence[Type]) -> Bound:
        if not least <= len(types) <= len(names):
            raise TypeError(f"write {usage}")
        for (parameter, argument), type in zip(parameters.items(), types, strict=False):
            if not argument.accepts(type):
                raise TypeError(f"in {usage}, {parameter} is a {argument.title}, not a {type.name}")
        return result, code

    literals = {n: partial(_check, argument, n) for n, argument in enumerate(parameters.values()) if argument.check}
    takes_collections = any(argument in (TEXTS, MAP) for argument in parameters.values())
    return Function(name, bind, literals=literals, takes_collections=takes_collections)


def _check(argument: Argument, position: int, values: Sequence[Any]) -> None:
    assert argument.check
    first = position - 1 if argument.with_previous else position
    argument.check(*values[first : position + 1])


def only_argument(types: Sequence[Type]) -> Type:
    if len(types) != 1:
        raise TypeError("it takes one argument")
    return types[0]


def only_number(types: Sequence[Type]) -> Type:
    if len(types) != 1 or not types[0].is_number:
        raise TypeError("it takes one number")
    return types[0]


def check_length(length: int) -> None:
    """Raises OverflowError, which makes the result a counted NULL, if a STRING would be too long."""
    if length > LONGEST_STRING:
        raise OverflowError
