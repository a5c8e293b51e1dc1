"""The everyday functions and LIKE, as the manual describes them. An error stands for NULL."""

import math
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo


def like(text, pattern, escape=None):
    """Follows all the places in the text that the pattern so far can reach."""
    places, characters = {0}, iter(pattern)
    for character in characters:
        if character == escape:
            if (character := next(characters, None)) is None:
                raise ValueError("the pattern ends in its escape")
        elif character == "%":
            places = {later for place in places for later in range(place, len(text) + 1)}
            continue
        elif character == "_":
            places = {place + 1 for place in places if place < len(text)}
            continue
        places = {place + 1 for place in places if text[place : place + 1] == character}
    return len(text) in places


def remainder(left, right):
    exact = Fraction(left) - Fraction(right) * math.trunc(Fraction(left) / Fraction(right))
    return int(exact) if type(left) is type(right) is int else float(exact)


def _round(value, digits=0):
    step = Fraction(10) ** -digits
    size = math.floor(abs(Fraction(value)) / step + Fraction(1, 2)) * step
    return type(value)(size if value > 0 else -size)


def _count_substrings(text, part):
    return len(text.split(part)) - 1


def _to_timestamp(count, unit):
    return datetime(1970, 1, 1, tzinfo=UTC) + count * timedelta(**{{"s": "seconds", "ms": "milliseconds"}[unit]: 1})


def _strftime(time, format, zone="UTC"):
    return time.astimezone(ZoneInfo(zone)).strftime(format)


FUNCTIONS = {
    "round": _round,
    "mod": remainder,
    "sign": lambda value: 0 if value == 0 else 1 if value > 0 else -1,
    "ln": math.log,
    "log10": lambda value: math.log(value) / math.log(10),
    "count_substrings": _count_substrings,
    "to_timestamp": _to_timestamp,
    "strftime": _strftime,
}
