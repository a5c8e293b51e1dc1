"""This module takes a list of dicts as the JSON Lines that they would be on a topic."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.frames.objects import plain
from tocsin.files.inputs.lines import numbered_lines
from tocsin.files.inputs.opening import json_rows
from tocsin.files.inputs.rows import Rows
from tocsin.language.model.sources import Source

_AT_ONCE = 8192


class Dicts(Frame):
    """The records are encoded as they come, so a generator is read once, and may fill one dict again and again."""

    def __init__(self, name: str, records: Iterable[Any]) -> None:
        super().__init__(name, 0)
        encoded = map(self._line, records)
        self._blocks = list(iter(lambda: b"\n".join(islice(encoded, _AT_ONCE)), b""))

    def rows(self, source: Source, summary: Summary) -> Iterator[Rows]:
        return json_rows(numbered_lines(self._blocks), self.name, source, summary)

    def _line(self, record: Any) -> bytes:
        self.count += 1
        try:
            return _encode(record)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise UsageError(f"{self.name}:{self.count}: the record can't be written as JSON: {problem}") from None


def _substitute(value: Any) -> Any:
    """Returns what JSON has in place of another library's value. An unknown one is unreadable only if it is read."""
    simpler = plain(value)
    return {"type": type(value).__name__} if simpler is value else simpler


_encode = msgspec.json.Encoder(enc_hook=_substitute).encode
