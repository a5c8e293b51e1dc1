"""This module turns the objects that frames hold into the values that a parser would return."""

import re
import sys
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any

from tocsin.plugin._numpy import without_numpy

_AS_THEY_ARE = frozenset({int, bool, NoneType, datetime, date, bytes})
_SURROGATE = re.compile("[\ud800-\udfff]")
"""A text with one of these is not Unicode. As bytes, it is one unreadable value."""


def plain_column(values: Iterable[Any]) -> list[Any]:
    """Returns a new list of the plain values."""
    return [value if type(value) in _AS_THEY_ARE else plain(value) for value in values]


def plain(value: Any) -> Any:
    """Returns None for NaN, NaT and NA, and Python's own type for a value of NumPy's, of pandas' or of a subclass.

    A value of an unknown type is returned as it is.
    """
    if type(value) is str:
        return value if value.isascii() or not _SURROGATE.search(value) else value.encode(errors="surrogatepass")
    if type(value) is float:
        return value if value == value else None
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if type(value) is pandas.Timestamp and 1 <= value.year <= 9999:
            return value.to_pydatetime(warn=False)
    if isinstance(value, Decimal):
        return None if value.is_nan() else value
    if isinstance(value, Mapping):
        return dict(zip(map(str, value), plain_column(value.values()), strict=True))
    if isinstance(value, list | tuple):
        return plain_column(value)
    if isinstance(value, Enum):
        return plain(value.value)
    if (simpler := without_numpy(value)) is not value:
        return plain(simpler)
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz()) if 1 <= value.year <= 9999 else value
    return next((kind(value) for kind in (str, int, float) if isinstance(value, kind)), value)
