"""to_timestamp makes a time of a number or a text, and strftime makes a text of a time."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

from tocsin.plugin import Type, time_parser
from tocsin_plugins.functions._signatures import Bound

_LONGEST_FORMAT = 100
_MOST_SECONDS = 10**11
"""As seconds, this is in the year 5138. As milliseconds, it is in 1973."""
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# The C library's own strftime depends on the locale and the system, and workers must agree.
_DIRECTIVES: dict[str, Callable[[datetime], str]] = {
    "Y": lambda moment: f"{moment.year:04}",
    "y": lambda moment: f"{moment.year % 100:02}",
    "m": lambda moment: f"{moment.month:02}",
    "b": lambda moment: _MONTHS[moment.month - 1][:3],
    "B": lambda moment: _MONTHS[moment.month - 1],
    "d": lambda moment: f"{moment.day:02}",
    "e": lambda moment: f"{moment.day:2}",
    "j": lambda moment: f"{moment.timetuple().tm_yday:03}",
    "a": lambda moment: _WEEKDAYS[moment.weekday()][:3],
    "A": lambda moment: _WEEKDAYS[moment.weekday()],
    "H": lambda moment: f"{moment.hour:02}",
    "I": lambda moment: f"{moment.hour % 12 or 12:02}",
    "p": lambda moment: "AM" if moment.hour < 12 else "PM",
    "M": lambda moment: f"{moment.minute:02}",
    "S": lambda moment: f"{moment.second:02}",
    "f": lambda moment: f"{moment.microsecond:06}",
    "z": lambda moment: moment.strftime("%z"),
    "Z": lambda moment: moment.tzname() or "",
    "F": lambda moment: moment.date().isoformat(),
    "T": lambda moment: moment.time().isoformat("seconds"),
    "%": lambda _: "%",
}


@lru_cache(maxsize=256)
def time_writer(format: str) -> Callable[[datetime], str]:
    """Returns a function that spells a time in the format. Raises ValueError, with the reason, for a bad format."""
    if len(format) > _LONGEST_FORMAT:
        raise ValueError(f"a time's format has at most {_LONGEST_FORMAT} characters")
    parts = re.split("%(.?)", format, flags=re.DOTALL)
    if len(parts) == 1:
        raise ValueError("the format has no directive; write one such as '%Y-%m-%d %H:%M:%S'")
    for letter in parts[1::2]:
        if letter not in _DIRECTIVES:
            raise ValueError(f"{'%' + letter!r} is not one of {' '.join('%' + known for known in _DIRECTIVES)}")
    pieces = [(_DIRECTIVES[letter], text) for letter, text in zip(parts[1::2], parts[2::2], strict=True)]
    return lambda moment: parts[0] + "".join([write(moment) + text for write, text in pieces])


def _to_timestamp(value: str | int | float | Decimal, spelling: str | None = None, zone: str | None = None) -> int:
    given = Decimal(repr(value)) if isinstance(value, float) else value
    if spelling is None and not isinstance(given, str) and -_MOST_SECONDS < given < _MOST_SECONDS:
        spelling = "s"
    return time_parser(spelling, zone)(given)


def bind_to_timestamp(types: Sequence[Type]) -> Bound:
    is_readable = 1 <= len(types) <= 3 and (types[0].is_number or types[0] is Type.STRING)
    if not is_readable or any(type is not Type.STRING for type in types[1:]):
        raise TypeError("write to_timestamp(value[, format[, zone]]), where the value is a number or a STRING")
    return Type.TIMESTAMP, _to_timestamp
