"""This module spells a dump's values exactly, which JSON's numbers can't do for decimals and rationals."""

from collections.abc import Callable
from fractions import Fraction
from json import dumps
from typing import Any

from tocsin.plugin import Field, Type, format_time, show

_SPELLERS: dict[Type, Callable[[Any], str]] = {
    Type.TIMESTAMP: format_time,
    Type.DECIMAL: lambda number: format(number, "f"),
    Type.RATIONAL: lambda pair: str(Fraction(*pair)),
}


def speller(field: Field) -> Callable[[Any], str]:
    """Returns the function that spells a value of the field. The value must not be NULL, though its items may be."""
    spell = _SPELLERS.get(field.type.item, show)
    if not (field.length or field.type.is_list):
        return spell

    def item(value: Any) -> str:
        if value is None:
            return "null"
        return dumps(value, ensure_ascii=False) if isinstance(value, str) else spell(value)

    return lambda items: f"[{', '.join(map(item, items))}]"
