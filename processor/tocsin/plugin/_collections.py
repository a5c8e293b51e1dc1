"""This module finds the items of a list, and the entries of a map, in each of the shapes that payloads give them."""

from decimal import Decimal
from typing import Any

import msgspec

from tocsin.plugin._connect import Count

MOST_ITEMS = 100_000
"""A list or a map has at most this many items."""

_DECODER = msgspec.json.Decoder(float_hook=Decimal)


def _as_json(value: Any) -> str:
    if not isinstance(value, Count):
        raise TypeError
    return value.text


_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=_as_json)
_ENTRY_MEMBERS = (("key", "value"), ("Key", "Value"), ("name", "value"), ("Name", "Value"))


def items_in(value: Any) -> list[Any]:
    """Returns the items of an array, or of JSON text that spells one. Raises ValueError.

    A lone value is one item, since many producers leave out the brackets around a single one. But `null` is no item,
    and nor is text in braces, which is an object or PostgreSQL's spelling of a whole array.
    """
    if isinstance(value, str) and (value.lstrip()[:1] in ("[", "{", "") or value == "null"):
        value = parsed(value, list)
    if isinstance(value, dict):
        raise ValueError("an object is not a list")
    items = list(value) if isinstance(value, list | tuple) else [value]
    check_count(items)
    return items


def entries_in(value: Any) -> dict[str, Any]:
    """Returns the entries of an object, of JSON text that spells one, or of an array of pairs. Raises ValueError."""
    if isinstance(value, str):
        value = parsed(value, dict)
    if not isinstance(value, dict | list):
        raise ValueError("expected an object")
    check_count(value)
    pairs = value.items() if isinstance(value, dict) else map(_pair, value)
    return {key if type(key) is str else _key_text(key): item for key, item in pairs}


def parsed(text: str, kind: type) -> Any:
    """Returns the list or the dict that JSON text spells. Raises ValueError."""
    try:
        value = _DECODER.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        value = None
    if not isinstance(value, kind):
        example = 'array, such as ["a", "b"]' if kind is list else 'object, such as {"a": "b"}'
        raise ValueError(f"this text is not a JSON {example}")
    return value


def json_text(value: Any) -> str:
    """Returns a value as compact JSON. Raises ValueError."""
    try:
        return _ENCODER.encode(value).decode()
    except (TypeError, RecursionError):
        raise ValueError("this value can't be written as JSON") from None


def check_count(items: list[Any] | dict[Any, Any]) -> None:
    if len(items) > MOST_ITEMS:
        raise ValueError(f"a list or a map has at most {MOST_ITEMS:,} items")


def _pair(entry: Any) -> tuple[Any, Any]:
    """Returns the key and the value of one entry, which Arrow gives as a tuple and others as an object."""
    if isinstance(entry, tuple | list) and len(entry) == 2:
        return entry[0], entry[1]
    for key, value in _ENTRY_MEMBERS if isinstance(entry, dict) else ():
        if key in entry and (value in entry or len(entry) == 1):
            return entry[key], _unwrapped(entry.get(value))
    raise ValueError("an array is a MAP only if each item has a key and a value")


def _unwrapped(value: Any) -> Any:
    """Returns what OpenTelemetry wraps in an object that names its type, as in {"stringValue": "a"}."""
    if not isinstance(value, dict):
        return value
    given = [(name, item) for name, item in value.items() if item is not None]
    if len(given) == 1 and str(given[0][0]).endswith(("Value", "_value")):
        return given[0][1]
    return value if given else None


def _key_text(key: Any) -> str:
    if not isinstance(key, int):
        raise ValueError("a MAP's keys are text or whole numbers")
    return json_text(key)
