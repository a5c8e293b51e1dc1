"""This module reads files of nested values: Avro containers, and JSON that is not one object a line."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from tocsin.common.errors import UsageError
from tocsin.files.inputs.lines import Lines
from tocsin.files.inputs.rows import Rows
from tocsin.files.limits import damage_reported, held_whole
from tocsin.language.model.sources import Source
from tocsin.plugin import DocumentReader, Field, Having, Path, Type, first_members
from tocsin.plugin._connect import EXTENDED_NAMES

_AT_ONCE = 4096
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_skip_value = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def member_names(fields: Sequence[Field], explode: Path | None, columns: Collection[str] = ()) -> set[str]:
    """Returns the names that reading these fields may look up, at any depth.

    If the file's `columns` are those of change events, the names include what it takes to find the deletes.
    """
    paths = [path.steps for path in (explode, *(field.location for field in fields)) if path]
    names = {name for steps in paths for n in range(len(steps)) for name, _ in first_members(steps[n:])}
    names |= {step.member for steps in paths for step in steps if isinstance(step, Having)}
    if any(field.type is Type.MAP and not field.location.steps for field in fields):  # It takes the whole row.
        names.update(columns)
    if "op" in columns and ("before" in columns or "after" in columns):
        names |= {"op", "before", "after", "source", "ts_ms"}
    return names | {"__deleted", "scale", "value", *EXTENDED_NAMES}  # Debezium may write a decimal as a struct.


def loosely(name: str) -> str:
    """Returns what is left of a column's name without its letter case and its kind of spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def document_blocks(documents: Iterator[Any], name: str) -> Iterator[list[Any]]:
    with damage_reported(name):
        yield from iter(lambda: list(islice(documents, _AT_ONCE)), [])


def document_rows(documents: Iterator[Any], name: str, source: Source) -> Iterator[Rows]:
    """Yields the documents' records. A document's number stands for its line."""
    reader, first = DocumentReader([declared.field for declared in source.declared], source.explode), 1
    for block in document_blocks(documents, name):
        decoded, raw = reader.read(block), [b""] * len(block)
        for n in chain(decoded.refused, *decoded.unreadable.values()):  # An unreadable key or time is refused later.
            origin = decoded.origins[n] if decoded.origins else n
            raw[origin] = raw[origin] or json.dumps(block[origin], default=str, skipkeys=True).encode()
        yield Rows.of(decoded, range(first, first + len(block)), raw, payloads=block, parse=lambda document: document)
        first += len(block)


def back_to_back(lines: Lines) -> Lines:
    """Yields the objects of lines that each have several, as Amazon Data Firehose writes them."""
    values = ((n, value) for block in lines for n, line in zip(*block, strict=True) for value in line_values(line))
    while block := list(islice(values, _AT_ONCE)):
        yield [number for number, _ in block], [value for _, value in block]


def line_values(line: bytes) -> Iterator[bytes]:
    """Yields each JSON value of a line. From the first that can't be read, the rest is one value, to be refused."""
    text, place = line.decode("latin-1").rstrip(" \t\r\n"), 0  # So a character is a byte.
    while (start := _BETWEEN_VALUES.match(text, place).end()) < len(text):  # type: ignore[union-attr]
        try:
            place = _skip_value(text, start)[1] if text[start] == "{" else len(text)
        except (ValueError, RecursionError):
            place = len(text)
        yield line[start:place]


def json_values(blocks: Iterable[bytes], name: str, open_array: bool) -> tuple[list[int], list[bytes]]:
    """Returns the line and the text of each value of a JSON file, or of each item if it is an array to be opened."""
    try:
        text = held_whole(blocks, name).decode()
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text: save the file as UTF-8") from None
    place, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if open_array and text.startswith("[", place):
        if not text.endswith("]", 0, end):
            raise UsageError(f"{name} is a JSON array that is never closed")
        place, end = place + 1, end - 1
    numbers, values, line, counted = [], [], 1, 0
    while (start := _BETWEEN_VALUES.match(text, place).end()) < end:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            _, place = _skip_value(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(f"{name}:{error.lineno}: not readable JSON: {error.msg}") from None
        except RecursionError:
            raise UsageError(f"{name}:{line}: the JSON is nested too deeply") from None
        numbers.append(line)
        values.append(text[start:place].encode())
    return numbers, values
