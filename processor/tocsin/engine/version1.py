"""Reads the cells whose form has changed since version 1 of the state. Each is told from today's by its length."""

import math
from array import array
from typing import Any

from tocsin.engine.log import Log
from tocsin.engine.records import Chunks
from tocsin.language.expressions import Total, Window
from tocsin.plugin import Fold

_TIMED_SINCE = ("FIRST", "LAST")


def upgraded_ring(next_cell: int, data: bytes) -> bytes:
    """Version 1 had a running sum in cell 0. From the next cell on, it had sums up to the end in place of values."""
    cells = [*array("d", data), 0.0]
    values = (cells[n] if n < next_cell else cells[n] - cells[n + 1] for n in range(1, len(cells) - 1))
    return bytes(array("d", values))


def load_window(log: Log, window: Window, saved: list[Any], chunks: Chunks) -> None:
    """For a fold's window of version 1, which had no baseline, and no times with the values of FIRST and LAST."""
    if window.name not in _TIMED_SINCE:
        log.load([*saved, None], chunks)
        return
    old = Log()
    old.load(saved, chunks)
    samples = list(zip(old.stamps, old.items, strict=True))
    log.load([old.first, old.first, (old.stamps, samples), saved[3], None], {})
    log.unsealed = tuple(chunks)


def upgraded_summary(total: Total, start: int, summary: Any) -> Any:
    """A period's partial result, for a total that has had values."""
    if total.name in _TIMED_SINCE:
        return start, summary
    if total.name == "STDDEV":
        return *summary, 0
    return (summary, 0.0, math.nan) if isinstance(total.aggregate, Fold) and total.aggregate.adds_floats else summary
