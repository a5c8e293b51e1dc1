"""COALESCE, NULLIF, GREATEST and LEAST each return one of their arguments."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from tocsin.plugin import Function, Type, hookimpl
from tocsin_plugins.functions._signatures import Bound


def _type_of(types: Sequence[Type]) -> Type:
    if len(types) < 2:
        raise TypeError("it takes two or more arguments")
    return types[0].widest


def _comparable(type: Type) -> Callable[[Any], Any]:
    return (lambda ratio: ratio and Fraction(*ratio)) if type is Type.RATIONAL else lambda value: value


def _first_known(*values: Any) -> Any:
    for value in values:
        if value is not None:
            return value
    return None


def _null_if(types: Sequence[Type]) -> Bound:
    if len(types) != 2:
        raise TypeError("it takes two arguments")
    key = _comparable(types[0])
    return _type_of(types), lambda value, unwanted: None if key(value) == key(unwanted) else value


def _extreme(pick: Callable[..., Any], types: Sequence[Type]) -> Bound:
    type = _type_of(types)
    key = _comparable(type) if type is Type.RATIONAL else None
    return type, lambda *values: pick([value for value in values if value is not None], key=key, default=None)


@hookimpl
def register_functions() -> list[Function]:
    binds: dict[str, Callable[[Sequence[Type]], Bound]] = {
        "COALESCE": lambda types: (_type_of(types), _first_known),
        "NULLIF": _null_if,
        "GREATEST": partial(_extreme, max),
        "LEAST": partial(_extreme, min),
    }
    choice = partial(Function, takes_null=True, takes_rationals=True, takes_decimals=True, takes_alike=True)
    return [choice(name, bind, takes_collections=name == "COALESCE") for name, bind in binds.items()]
