"""This module converts a value from a payload to the type of its field."""

import base64
import math
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from tocsin.plugin._collections import entries_in, items_in, json_text, parsed
from tocsin.plugin._connect import Count, from_extended_json
from tocsin.plugin._decimals import WIDE_DECIMALS
from tocsin.plugin._numpy import without_numpy
from tocsin.plugin._time import TIME_MAX, TIME_MIN, format_time, from_datetime
from tocsin.plugin._time_fields import local_mark, read_time
from tocsin.plugin._values import Field, NotANumber, Type, from_number, quote, scalar_from_text

_KINDS = {list: "an array", dict: "an object", bool: "true or false", datetime: "a time", date: "a date"}
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)")
_MOST_UNSCALED_BYTES = 32


class PartlyRead(ValueError):
    """An item of a list or a map can't be read. `kept` has the others, with NULL in the place of each such item."""

    def __init__(self, reason: str, item: Any, kept: Any) -> None:
        super().__init__(reason)
        self.item, self.kept = item, kept


def converter(field: Field) -> Callable[[Any], Any]:
    """Returns a function that converts what a JSON, Avro or Parquet library has read to the field's type.

    That function raises ValueError, with the reason, for a value that doesn't fit.
    """
    if field.type.is_collection:
        return partial(_convert_list if field.type.is_list else _convert_map, field.element)
    return partial(_convert, field) if field.length is None else partial(_convert_array, field, field.null)


def from_text(text: str, type: Type) -> Any:
    """Returns the value of a type that a text spells, as people write it. Raises ValueError, with the reason."""
    if type.is_collection:
        return converter(Field("", type))(parsed(text.strip(), list if type.is_list else dict))
    return scalar_from_text(text, type)


def _convert_list(element: Field, value: Any) -> Any:
    return None if value is None else _convert_items(element, items_in(without_numpy(value)), list)


def _convert_map(element: Field, value: Any) -> Any:
    if value is None:
        return None
    entries = entries_in(value)
    return _convert_items(element, entries.values(), lambda texts: dict(zip(entries, texts, strict=True)))


def _convert_items(element: Field, items: Iterable[Any], make: Callable[[list[Any]], Any]) -> Any:
    """Converts each item, and makes a list or a map of them. Where text is wanted, an object or an array is JSON."""
    converted: list[Any] = []
    fault, is_text = None, element.type is Type.STRING
    for given in items:
        item = from_extended_json(given) if type(given) is dict else given
        try:
            if is_text and isinstance(item, (str, list, dict)):
                converted.append(item if isinstance(item, str) else json_text(item))
            else:
                converted.append(_convert(element, item))
        except ValueError as error:
            converted.append(None)
            fault = fault or (str(error), item)
    if fault:
        raise PartlyRead(*fault, make(converted))
    return make(converted)


def _convert_array(field: Field, null: Any, value: Any) -> Any:
    if value is None:
        return null
    if not isinstance(value, list) or len(value) != field.length:
        raise ValueError(f"expected an array of {field.length}")
    return [_convert(field, item) for item in value]


def _convert(field: Field, value: Any) -> Any:
    found, wanted = type(value), field.type
    if value is None or (found is bool and wanted is Type.BOOLEAN):
        return value
    if found is str:
        return value if wanted is Type.STRING else _from_text(value, field)
    if found is int or found is float or found is Decimal:
        if wanted.is_float and found is not int and math.isfinite(near := float(value)):
            return near
        if wanted.is_number or not (found is int or Decimal(value).is_finite()):
            return from_number(value, wanted)  # It refuses NaN, which is no text either.
        if wanted is Type.TIMESTAMP:
            exact = from_number(value, Type.DECIMAL) if found is float else value
            return read_time(field, exact)
        return scalar_from_text(str(value), wanted)
    if isinstance(value, Count):
        if wanted is Type.TIMESTAMP:
            return value.time + (local_mark(field) if value.is_local and TIME_MIN < value.time < TIME_MAX else 0)
        return value.text if wanted is Type.STRING else _convert(field, int(value))
    if (plain := from_extended_json(value) if found is dict else without_numpy(value)) is not value:
        return _convert(field, plain)
    if wanted is Type.STRING and found not in (list, dict):
        return _as_text(value)
    if wanted is Type.TIMESTAMP and isinstance(value, date):
        return read_time(field, value)
    if wanted.is_number and found is dict and value.keys() == {"scale", "value"}:  # Debezium's, of no fixed scale.
        return from_number(unscaled_decimal(value["value"], value["scale"]), wanted)
    raise ValueError(f"{_KINDS.get(found, found.__name__)} is not a {wanted.name}")


def _from_text(text: str, field: Field) -> Any:
    if field.base64_scale is not None:
        return from_number(unscaled_decimal(text, field.base64_scale), field.type)
    if field.type is Type.TIMESTAMP:
        return read_time(field, text)
    try:
        return scalar_from_text(text, field.type)
    except NotANumber as error:
        if _BASE64.fullmatch(text):
            hint = f"declare {field.name} DECIMAL BASE64 SCALE n"
            raise ValueError(
                f"{error}; if it is a decimal in base64, its scale is not in the message: {hint}"
            ) from None
        raise


def _as_text(value: Any) -> str:
    match value:
        case bool():
            return "true" if value else "false"
        case datetime():
            return format_time(from_datetime(value))
        case date() | time() | UUID():
            return str(value)
        case bytes():
            return value.decode()
    raise ValueError(f"{type(value).__name__} is not a STRING")


def unscaled_decimal(digits: Any, scale: Any) -> Decimal:
    """Returns a decimal that is written as Kafka Connect does. Raises ValueError.

    `digits` is a big-endian whole number, in bytes or base64, and `scale` says how many of its digits are decimals.
    """
    if isinstance(digits, str) and _BASE64.fullmatch(digits):
        digits = base64.b64decode(digits)
    if not isinstance(digits, bytes) or len(digits) > _MOST_UNSCALED_BYTES:
        raise ValueError(f"{quote(str(digits))} is not a decimal in base64")
    if not re.fullmatch(r"-?[0-9]{1,2}", str(scale)):
        raise ValueError(f"{quote(str(scale))} is not a decimal's scale")
    return WIDE_DECIMALS.scaleb(int.from_bytes(digits, signed=True), -int(scale))
