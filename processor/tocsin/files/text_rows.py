"""RQL's text files: one record a line, with its values split by spaces."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from tocsin.plugin import Decoded, Field, Type, from_text

_VALUE = re.compile(r'"([^"]*)"|(\S+)')
_WHOLE_NUMBERS = re.compile(rb"(?:-?[0-9]{1,18}\r?\n)*")


def text_decoder(fields: Sequence[Field]) -> Callable[[Sequence[bytes]], Decoded]:
    return partial(_decode, fields)


def _decode(fields: Sequence[Field], lines: Sequence[bytes]) -> Decoded:
    one_whole_number = len(fields) == 1 and fields[0].type.is_whole and not fields[0].length
    if one_whole_number and _WHOLE_NUMBERS.fullmatch(b"".join(lines)):  # Samples, by the million.
        return Decoded([list(map(int, lines))])
    rows, refused = [], {}
    for n, line in enumerate(lines):
        try:
            rows.append(_record(fields, line.decode()))
        except ValueError as error:
            refused[n] = "the line is not UTF-8 text" if isinstance(error, UnicodeError) else str(error)
            rows.append([field.null for field in fields])
    return Decoded([list(column) for column in zip(*rows, strict=True)], refused)


def _record(fields: Sequence[Field], line: str) -> list[Any]:
    found, wanted = _VALUE.findall(line), sum(field.length or 1 for field in fields)
    if len(found) != wanted:
        raise ValueError(f"the line has {len(found)} values, and the stream has {wanted}")
    values, record = iter(found), []
    for field in fields:
        try:
            items = [_value(quoted, bare, field.type) for quoted, bare in islice(values, field.length or 1)]
        except ValueError as error:
            raise ValueError(f"field {field.name}: {error}") from None
        record.append(items if field.length else items[0])
    return record


def _value(quoted: str, bare: str, type: Type) -> Any:
    return None if bare.upper() == "NULL" else from_text(bare or quoted, type)
