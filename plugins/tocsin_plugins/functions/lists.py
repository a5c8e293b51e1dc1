"""These functions make lists and sum them up. Those that sum up leave out NULL items, as aggregates do."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial, reduce
from typing import Any

from tocsin.plugin import MOST_ITEMS, WIDE_DECIMALS, Function, Type, hookimpl
from tocsin_plugins.functions._signatures import MAP, SEPARATOR, TEXT, TEXTS, Bound, check_length, fixed, only_argument

_SUMS: dict[Type, Callable[[list[Any]], Any]] = {
    Type.BIGINT: sum,
    Type.DOUBLE: math.fsum,
    Type.DECIMAL: lambda numbers: reduce(WIDE_DECIMALS.add, numbers, Decimal(0)),
}


def _split(text: str, separator: str) -> list[str]:
    if text.count(separator) >= MOST_ITEMS:
        raise OverflowError
    return text.split(separator) if text else []


def _join(texts: list[str | None], separator: str) -> str:
    known = _known(texts)
    check_length(sum(map(len, known)) + len(separator) * (len(known) - 1))
    return separator.join(known)


def _known(items: list[Any]) -> list[Any]:
    return [item for item in items if item is not None]


def _item_type(types: Sequence[Type]) -> Type:
    type = only_argument(types)
    if not type.is_list or type is Type.RATIONAL_LIST:
        raise TypeError(f"it takes a list such as DOUBLE[], not a {type.name}")
    return type.item.widest


def _extreme(pick: Callable[..., Any], types: Sequence[Type]) -> Bound:
    return _item_type(types), lambda items: pick(_known(items), default=None)


def _sum(types: Sequence[Type]) -> Bound:
    if (add := _SUMS.get(type := _item_type(types))) is None:
        raise TypeError(f"it takes a list of numbers, not a {types[0].name}")
    return type, lambda items: add(known) if (known := _known(items)) else None


@hookimpl
def register_functions() -> list[Function]:
    return [
        fixed("split", Type.STRING_LIST, _split, text=TEXT, separator=SEPARATOR),
        fixed("array_join", Type.STRING, _join, list=TEXTS, separator=TEXT),
        Function("array_min", partial(_extreme, min), takes_collections=True),
        Function("array_max", partial(_extreme, max), takes_collections=True),
        Function("array_sum", _sum, takes_collections=True),
        fixed("map_keys", Type.STRING_LIST, list, map=MAP),
        fixed("map_values", Type.STRING_LIST, lambda entries: list(entries.values()), map=MAP),
    ]
