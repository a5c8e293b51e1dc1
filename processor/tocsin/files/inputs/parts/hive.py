"""A Hive partition is a folder called NAME=VALUE. It gives that value to the records below it that lack the field."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import unquote

import numpy as np

from tocsin.columns import Column, Texts, null_positions, replaced, taken
from tocsin.common.errors import UsageError
from tocsin.files.inputs.parts.walking import Part
from tocsin.files.inputs.rows import Rows
from tocsin.language.model.sources import Declared, Source
from tocsin.plugin import Decoded, Field

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTITION = re.compile(r"([^/=\s]+?)(?:=|%3D)[^/]*(?:/|%2F)")
"""A message names a folder with its closing slash, and an object store's error may quote it escaped."""


def folder_values(part: Part) -> dict[str, str | None]:
    """Returns the values that the part's folders name. Of two folders with one name, the inner one counts."""
    folders = [*part.real.split("/")[:-1], *part.path.split("/")[:-1]]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def _names(declared: Declared) -> set[str]:
    """Returns the names by which a folder can mean the field. Hive writes them in lower case."""
    names = (declared.field.name, declared.field.location.text, declared.metadata)
    return {name.casefold() for name in names if name and not declared.field.length}


def without_secrets(text: str, source: Source) -> str:
    """Returns a path, or a message with paths in it, without the values of the folders that may be masked."""
    if not source.has_secrets:
        return text
    shown = {name for n, each in enumerate(source.declared) if n not in source.masked_places for name in _names(each)}
    return _PARTITION.sub(lambda found: found[0] if found[1].casefold() in shown else f"{found[1]}=.../", text)


@contextmanager
def secrets_hidden(source: Source) -> Iterator[None]:
    """Takes those values out of the errors of listing or reading the source's files."""
    try:
        yield
    except UsageError as error:
        raise UsageError(without_secrets(str(error), source)) from None


class Partitions:
    """This has what one part's folders say about a source's fields."""

    def __init__(self, source: Source, values: Mapping[str, str | None]) -> None:
        self._texts = {
            place: text
            for name, text in values.items()
            for place, declared in enumerate(source.declared)
            if name.casefold() in _names(declared)
        }
        declared = list(source.declared)
        for place, text in self._texts.items():
            default = declared[place].default if text is None else None
            declared[place] = replace(declared[place], in_folder=True, default=default)
        self.source = replace(source, declared=tuple(declared)) if self._texts else source
        """The part is to be read as this source."""

    def fill(self, rows: Rows) -> None:
        """Gives the folders' values to the records that lack their own."""
        decoded, count = rows.decoded, len(rows.lines)
        for place, text in self._texts.items():
            field, column = self.source.declared[place].field, decoded.columns[place]
            faults = decoded.unreadable.get(field.name, {})
            if text is None or not (missing := null_positions(column)):
                continue
            missing = [n for n in missing if n not in faults] if faults else missing
            value = self._value(field, text, missing, rows)
            if len(missing) == count:
                decoded.columns[place] = taken(value, np.zeros(count, np.int64))
            else:
                decoded.columns[place] = replaced(column, missing, [value[0]] * len(missing))
            rows.verbatim &= all(n in decoded.refused for n in missing)

    def _value(self, field: Field, text: str, missing: list[int], rows: Rows) -> Column:
        """Returns a column of one value. A record that needs a value which can't be read is refused."""
        read = Decoded([])
        value = read.column(field, [text])
        if faults := read.unreadable.get(field.name):
            reason = f"the value is not a {field.type_name}" if self.source.has_secrets else faults[0].reason
            rows.decoded.refused = dict.fromkeys(missing, f"the folder's {field.name}: {reason}") | rows.decoded.refused
        return Texts.of(value) if isinstance(value, list) and isinstance(value[0], str) else value
