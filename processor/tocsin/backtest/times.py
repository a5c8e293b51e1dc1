"""These functions parse times and durations as users give them, and raise UsageError.

Each `name` is that of the option or parameter, for the error.
"""

import time
from contextlib import suppress
from typing import Literal

from tocsin.backtest.history import Period
from tocsin.common.arguments import argument
from tocsin.common.errors import UsageError
from tocsin.engine.backfill.suspensions import ALL
from tocsin.language.check.conditions import parse_duration
from tocsin.plugin import TIME_MIN, parse_time, quote


def parse_length(text: str, name: str) -> int:
    try:
        return parse_duration(text)
    except ValueError:
        raise UsageError(f"{name} takes a duration, such as 30m or 2d, and not {quote(text)}") from None


def parse_warm_up(text: str | None, name: str) -> int | None:
    """Parses how far back a warm-up reads: a duration, `all`, or 0 for none. None stands for the rules' durations."""
    if text is None:
        return None
    if text == "0":
        return 0
    return ALL if text.lower() == "all" else parse_length(text, name)


def parse_date(text: str, name: str, kinds: str = "a time") -> int:
    try:
        return parse_time(text)
    except ValueError as error:
        raise UsageError(f"{name} takes {kinds}, and {error}") from None


def parse_moment(text: str, name: str) -> int:
    """Parses a time, how long ago, `now` or `start`."""
    word = text.lower().removesuffix("ago").strip().removeprefix("-")
    with suppress(ValueError):
        return max(TIME_MIN, time.time_ns() // 1000 - (0 if word == "now" else parse_duration(word)))
    return TIME_MIN if word == "start" else parse_date(text, name, "a time, or how long ago as in 7d")


def parse_period(start: str | None, end: str | None) -> Period:
    first = parse_moment(start or "start", argument("--from"))
    last = Period().end if end is None or end.lower() == "end" else parse_moment(end, argument("--to"))
    if last <= first:
        raise UsageError(f"{argument('--to')} must be later than {argument('--from')}")
    return Period(first, last)


def parse_beginning(text: str) -> Literal["start", "end"] | int:
    """Parses where an app begins to read a topic."""
    match text.lower():
        case "start" | "end" as word:
            return word
    return parse_moment(text, "--from")
