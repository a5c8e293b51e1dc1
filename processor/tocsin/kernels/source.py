"""This module describes what a kernel is compiled from: a Python function, and the globals that it reads."""

from collections.abc import Iterator
from inspect import get_annotations
from types import CodeType, FunctionType
from typing import Any


class Source:
    """A source is a kernel's function, with the kinds of its arguments and its result, and its name in a profile."""

    def __init__(self, function: Any, name: str | None) -> None:
        self.function: FunctionType = function
        self.name = name or f"{function.__module__}.{function.__name__}"
        self.kinds = get_annotations(function)
        self.result = self.kinds.pop("return")


def references(function: FunctionType) -> dict[str, Any]:
    """Returns the globals that a function reads, by name."""
    return {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
