"""Functions whose arguments and result have fixed types."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tocsin.plugin import LONGEST_STRING, Function, Type

_KINDS: dict[str, Callable[[Type], bool]] = {
    "STRING": lambda type: type is Type.STRING,
    "TIMESTAMP": lambda type: type is Type.TIMESTAMP,
    "whole number": lambda type: type.is_whole,
    "number": lambda type: type.is_number,
}
TEXT, TIME, WHOLE, NUMBER = _KINDS


def fixed(
    name: str,
    result: Type,
    code: Callable[..., Any],
    *,
    optional: int = 0,
    literals: Mapping[int, Callable[[Sequence[Any]], object]] | None = None,
    **parameters: str,
) -> Function:
    """The last `optional` parameters may be left out."""
    names, least = list(parameters), len(parameters) - optional
    usage = f"{name}({', '.join(names[:least])}{''.join(f'[, {extra}]' for extra in names[least:])})"

    def bind(types: Sequence[Type]) -> tuple[Type, Callable[..., Any]]:
        if not least <= len(types) <= len(names):
            raise TypeError(f"write {usage}")
        for (parameter, kind), type in zip(parameters.items(), types, strict=False):
            if not _KINDS[kind](type):
                raise TypeError(f"in {usage}, {parameter} is a {kind}, not a {type.name}")
        return result, code

    return Function(name, bind, literals=literals or {})


def check_length(length: int) -> None:
    if length > LONGEST_STRING:
        raise OverflowError
