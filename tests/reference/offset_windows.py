"""Windows with OFFSET, FULL and FILTER, worked out afresh from all of a key's records. Times are in microseconds."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from tests.reference import windows
from tests.reference.model import Window
from tests.reference.rules import WINDOW_GRACE
from tests.reference.scalars import micros


class Record(NamedTuple):
    time: int
    value: Any
    passes: bool | None
    """The value of the FILTER's condition."""


@dataclass
class Modified:
    window: Window
    offset: int | timedelta = 0
    full: bool = False
    filtered: bool = False


def evaluate(call, records, end):
    """`records` are as they arrived, and `end` is the key's latest time or a quiet moment."""
    window, timed = call.window, isinstance(call.window.width, timedelta)
    kept, known = records, timed and call.full
    if isinstance(call.offset, timedelta):
        end, known = end - micros(call.offset), True
        kept = [record for record in records if record.time <= end]
    elif call.offset:
        kept = records[: -call.offset]
    if known and min(record.time for record in records) > end - micros(window.width):
        return None
    samples = [windows.Sample(r.time, r.value if r.passes or not call.filtered else None) for r in kept]
    if window.aggregate == "LAG" and call.filtered:
        earlier = [sample.value for sample in samples[:-1] if sample.value is not None]
        return earlier[-window.width] if len(earlier) >= window.width else None
    if timed:
        inside = [sample for sample in samples if sample.time > end - micros(window.width)]
    elif len(inside := samples[-window.width :]) < window.width:
        return None
    if call.filtered:
        inside = [sample for sample in inside if sample.value is not None]
    if not inside and (call.filtered or call.offset):
        return windows.of_nothing(window)
    return windows.evaluate(window, samples, end)


def quiet_moments(call, newest):
    """When a key is judged again for a time window, if it has no record after the time `newest`."""
    width, delay = micros(call.window.width), micros(call.offset) if isinstance(call.offset, timedelta) else 0
    emptied = newest + delay + width + WINDOW_GRACE
    return [*range(emptied - delay, emptied, max(width, delay // 1000)), emptied]
