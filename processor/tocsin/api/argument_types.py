"""This module refuses an argument whose annotation asks for text, a whole number, a bool or a path, and gets another.

An argument of any richer type is checked by the code that reads it.
"""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache
from inspect import signature
from numbers import Integral, Real
from os import PathLike
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from tocsin.common.errors import UsageError
from tocsin.plugin import quote

_WORDS: dict[Any, str] = {PathLike: "a path", str: "text", bool: "True or False", int: "a whole number", NoneType: ""}


class _Wanted(NamedTuple):
    types: list[Any]
    hint: str


def require_types(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Raises `UsageError` for the first argument of a wrong type. Text in `Annotated` is added as a hint."""
    parameters = _parameters(function)
    for name, value in (*zip(parameters, arguments, strict=False), *keywords.items()):
        if (wanted := parameters.get(name)) and not any(_is(value, type) for type in wanted.types):
            words = next(words for type, words in _WORDS.items() if type in wanted.types)
            raise UsageError(f"{name}= takes {words}, and not {described(value)}{wanted.hint}")


def described(value: Any) -> str:
    """Returns a wrong value as a message names it."""
    if isinstance(value, str):
        return f"the text {quote(str(value))}"
    if value is None or isinstance(value, Real | Decimal):
        return str(value)
    name = type(value).__name__
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


@cache
def _parameters(function: Callable[..., Any]) -> dict[str, _Wanted | None]:
    return {name: _wanted(parameter.annotation) for name, parameter in signature(function).parameters.items()}


def _wanted(annotation: Any) -> _Wanted | None:
    hint = ""
    if get_origin(annotation) is Annotated:
        annotation, hint = get_args(annotation)
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    types = [get_origin(member) or member for member in members]
    return _Wanted(types, hint and f": {hint}") if all(type in _WORDS for type in types) else None


def _is(value: Any, type: Any) -> bool:
    """NumPy's scalars count, since a frame's cell is one."""
    if type is bool:
        return isinstance(value, Integral) or (getattr(value, "dtype", None) == "bool" and not value.ndim)
    return isinstance(value, Integral if type is int else type)
