"""This module makes Arrow's arrays and tables of a plan's values."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from operator import itemgetter
from typing import Any

import pyarrow as pa

from tocsin.columns import Numbers
from tocsin.plugin import WIDE_DECIMALS, Field, Type
from tocsin.plugin._decimals import DECIMAL_DIGITS

Array = Any
"""This is a `pyarrow.Array` or a `pyarrow.ChunkedArray`."""
Columns = dict[str, Array]

TIME, DURATION, TEXT_MAP = pa.timestamp("us", "UTC"), pa.duration("us"), pa.map_(pa.string(), pa.string())
_TYPES = {
    Type.BIGINT: pa.int64(),
    Type.DOUBLE: pa.float64(),
    Type.RATIONAL: pa.float64(),
    Type.BOOLEAN: pa.bool_(),
    Type.STRING: pa.string(),
    Type.TIMESTAMP: TIME,
}


def array_of(field: Field, values: Sequence[Any], is_json: bool = False) -> Array:
    """Returns the array of a field's values, which are as the engine holds them, or else as JSON has them."""
    if field.type is Type.MAP:
        return pa.array(values, TEXT_MAP)
    item, is_list = field.type.item.widest, bool(field.type.is_list or field.length)

    def shaped(type: Any) -> Any:
        return pa.list_(type) if is_list else type

    if isinstance(values, Numbers):
        return pa.array(values.values, mask=values.nulls).cast(_TYPES[item])
    if item is Type.DECIMAL:
        return _decimals(values, is_list)
    if item is Type.RATIONAL and not is_json and (spell := field.json_spelling):
        values = [None if value is None else spell(value) for value in values]
    if item is Type.RATIONAL:  # Arrow takes no whole number that a float can't hold exactly.
        values = _each(float, values, is_list)
    if item is Type.TIMESTAMP and is_json:
        return pa.array(values, shaped(pa.string())).cast(shaped(TIME))
    return pa.array(values, shaped(_TYPES[item]))


def columns_of(fields: Sequence[Field], rows: Sequence[Sequence[Any]]) -> Columns:
    """Returns the columns of rows that are as the engine holds them."""
    return {field.name: array_of(field, values_at(place, rows)) for place, field in enumerate(fields)}


def values_at(place: int, rows: Iterable[Sequence[Any]]) -> list[Any]:
    return list(map(itemgetter(place), rows))


def joined(arrays: Sequence[Array]) -> Array:
    """Returns the arrays end to end. If their types differ, the result has one that holds them all."""
    types = {array.type for array in arrays}
    if len(types) == 1:
        return pa.chunked_array(arrays, *types)
    if types == {pa.int64(), pa.float64()}:
        return pa.chunked_array([array.cast(pa.float64(), safe=False) for array in arrays])
    values = [value for array in arrays for value in array.to_pylist()]
    if all(pa.types.is_decimal(type) or type == pa.int64() for type in types):
        return _decimals(values, is_list=False)
    if all(pa.types.is_list(type) and pa.types.is_decimal(type.value_type) for type in types):
        return _decimals(values, is_list=True)
    return pa.array(_each(str, values, is_list=False), pa.string())


def stacked(parts: Sequence[Mapping[str, Array]], lengths: Sequence[int]) -> Columns:
    """Returns the parts' columns end to end. A part that lacks a column has NULLs in it."""
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        type = next(part[name].type for part in parts if name in part)
        sized = zip(parts, lengths, strict=True)
        columns[name] = joined([part[name] if name in part else pa.nulls(length, type) for part, length in sized])
    return columns


def free_name(name: str, prefix: str, own: Iterable[str], others: Iterable[str]) -> str:
    """Returns the name of a user's column. One that a table's `own` column has gets the prefix, until it is free."""
    if name not in (own := set(own)):
        return name
    taken = own.union(others)
    while name in taken:
        name = prefix + name
    return name


def _each(convert: Any, values: Sequence[Any], is_list: bool) -> list[Any]:
    if is_list:
        return [None if items is None else _each(convert, items, False) for items in values]
    return [None if value is None else convert(value) for value in values]


def _decimals(values: Sequence[Any], is_list: bool) -> Array:
    """Arrow has one scale for a column. It is that of the longest fraction, if the largest number leaves room."""
    numbers = _each(lambda value: value if isinstance(value, Decimal) else Decimal(str(value)), values, is_list)
    distinct = {n for items in numbers for n in items or ()} if is_list else set(numbers)
    distinct.discard(None)
    whole = max((number.adjusted() + 1 for number in distinct), default=0)
    longest = max([0, *(-number.as_tuple().exponent for number in distinct)])
    scale = min(longest, DECIMAL_DIGITS - max(whole, 0))
    if scale < longest:
        step = Decimal(1).scaleb(-scale)
        numbers = _each(lambda number: number.quantize(step, "ROUND_DOWN", WIDE_DECIMALS), numbers, is_list)
    type = pa.decimal128(DECIMAL_DIGITS, scale)
    return pa.array(numbers, pa.list_(type) if is_list else type)
