"""This module parses JSON, whether it is a payload or text within one."""

import json
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from tocsin.plugin._decimals import WIDE_DECIMALS

LONGEST_JSON_TEXT = 2**24
DEEPEST_JSON_TEXT = 128

exact_number = partial(Decimal, context=WIDE_DECIMALS)
_decode = msgspec.json.Decoder(float_hook=exact_number).decode
_decode_with_nan = json.JSONDecoder(parse_float=exact_number, parse_constant=Decimal).decode


def parse_json(data: bytes) -> Any:
    """Parses JSON, with a Decimal for each fraction. Raises ValueError, ArithmeticError or RecursionError."""
    try:
        return _decode(data)
    except msgspec.DecodeError:
        if b"NaN" not in data and b"Infinity" not in data:
            raise
    # Python writes these two words bare. That is not JSON, and only its own slower parser reads it.
    document = _decode_with_nan(data.decode())
    msgspec.json.encode(document)  # That parser also lets a lone surrogate through, for which this raises.
    return document


def json_in(text: str) -> Any:
    """Returns the object or the array that a text spells, or None if it spells neither within the limits."""
    if len(text) > LONGEST_JSON_TEXT or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        document = parse_json(text.encode())
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return None if text.count("{") + text.count("[") > DEEPEST_JSON_TEXT and _is_too_deep(document) else document


def _is_too_deep(document: Any) -> bool:
    """Python's own limit would do, but that depends on the caller's stack, and a replay must read what the app did."""
    level = [document]
    for _ in range(DEEPEST_JSON_TEXT):
        inner = (item for value in level for item in (value.values() if type(value) is dict else value))
        level = [item for item in inner if type(item) is dict or type(item) is list]
    return bool(level)
