"""This module reads RQL's text files, which have one record a line, with its values split by spaces."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from tocsin.plugin import WHOLE_MAX, WHOLE_MIN, Decoded, Field, Type

_VALUE = re.compile(r'"([^"]*)"|(\S+)')
_OF_NUMBERS = b"0123456789+-.eE \t\r\n"


def decode_text(fields: Sequence[Field], lines: Sequence[bytes]) -> Decoded:
    lines = list(lines)
    with suppress(ValueError):
        return Decoded(_plain_numbers(fields, lines))
    rows, decoded = [], Decoded([])
    for n, line in enumerate(lines):
        try:
            rows.append(_texts(fields, line.decode()))
        except ValueError as error:
            decoded.refused[n] = "the line is not UTF-8 text" if isinstance(error, UnicodeError) else str(error)
            rows.append([None] * len(fields))
    decoded.columns = list(map(decoded.converted, fields, zip(*rows, strict=True)))
    return decoded


def _plain_numbers(fields: Sequence[Field], lines: Sequence[bytes]) -> list[list[Any]]:
    """Reads lines of plain numbers quickly, a column at a time. Raises ValueError if a line needs a closer look."""
    if b"".join(lines).translate(None, _OF_NUMBERS):
        raise ValueError
    width = sum(field.length or 1 for field in fields)
    texts = [lines] if width == 1 else list(zip(*map(bytes.split, lines), strict=True))
    if len(texts) != width:
        raise ValueError
    rest, columns = iter(texts), []
    for field in fields:
        parts = [_numbers(column, field.type) for column in islice(rest, field.length or 1)]
        columns.append(list(map(list, zip(*parts, strict=True))) if field.length else parts[0])
    return columns


def _numbers(texts: Sequence[bytes], type: Type) -> list[Any]:
    if type.is_float and math.isfinite(sum(floats := list(map(float, texts)))):
        return floats
    if type.is_whole and min(wholes := list(map(int, texts))) >= WHOLE_MIN and max(wholes) <= WHOLE_MAX:
        return wholes
    raise ValueError


def _texts(fields: Sequence[Field], line: str) -> list[Any]:
    """Returns the text of each field, or a list of texts for an array."""
    found, wanted = _VALUE.findall(line), sum(field.length or 1 for field in fields)
    if len(found) != wanted:
        raise ValueError(f"the line has {len(found)} values, and the stream has {wanted}")
    values, record = iter(found), []
    for field in fields:
        own = islice(values, field.length or 1)
        texts = [None if bare.upper() == "NULL" else bare or quoted for quoted, bare in own]
        record.append(texts if field.length else texts[0])
    return record
