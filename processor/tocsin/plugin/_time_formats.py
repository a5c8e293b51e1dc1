"""This module reads a time by its FORMAT. A pattern is compiled to a list of steps, which `formatted_time` follows.

Python and kernels run that same function. `strptime` would depend on the locale, and take a hundred times as long.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

from tocsin.plugin._digits import NOT_READ, days_since_1970, digits
from tocsin.plugin._time import DAY, HOUR, MILLISECOND, MINUTE, MONTHS, SECOND, SPREADSHEET, WEEKDAYS

NO_YEAR = 4
"""A time with no year is read as in this one, which has a 29th of February, until its record tells the true one."""
LONGEST_PATTERN = 100

# A step is two words: its kind, and a byte or the least number of digits.
_END, _BYTE, _SPACE, _DAYS, _MONTH_NAME, _WEEKDAY, _HALF, _OFFSET, _ZONE_NAME = range(9)
_FRACTION, _POINT_AND_FRACTION = range(9, 11)
_YEAR, _DAY_OF_YEAR, _SHORT_YEAR, _MONTH, _DAY, _HOUR, _HOUR_OF_HALF, _MINUTE, _SECOND = range(11, 20)
_DIRECTIVES = {
    "Y": (_YEAR, "year"),
    "y": (_SHORT_YEAR, "year"),
    "m": (_MONTH, "month"),
    "b": (_MONTH_NAME, "month"),
    "B": (_MONTH_NAME, "month"),
    "d": (_DAY, "day"),
    "e": (_DAY, "day"),
    "j": (_DAY_OF_YEAR, "day"),
    "a": (_WEEKDAY, "weekday"),
    "A": (_WEEKDAY, "weekday"),
    "H": (_HOUR, "hour"),
    "I": (_HOUR_OF_HALF, "hour"),
    "p": (_HALF, "half of the day"),
    "M": (_MINUTE, "minute"),
    "S": (_SECOND, "second"),
    "f": (_FRACTION, "fraction"),
    "z": (_OFFSET, "offset"),
    "Z": (_ZONE_NAME, "zone"),
}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S"}
_TOKEN = re.compile(r"%[-:]?.?|\s+|.", re.DOTALL)
_MONTH_WORDS, _WEEKDAY_WORDS = (tuple(int.from_bytes(name.encode()) for name in names) for names in (MONTHS, WEEKDAYS))
_UTC, _GMT, _AM, _PM = map(int.from_bytes, (b"utc", b"gmt", b"am", b"pm"))
_PLUS, _MINUS, _POINT, _COMMA, _COLON, _BLANK, _TAB, _SMALL_A, _SMALL_Z = b"+-.,: \taz"
_SPREADSHEET_1970 = 25_569


@lru_cache(maxsize=1024)
def format_steps(pattern: str) -> tuple[int, ...]:
    """Compiles a pattern. Raises ValueError, with the reason, for one that can't name a moment."""
    if pattern == SPREADSHEET:
        return _DAYS, 0, _END, 0
    if len(pattern) > LONGEST_PATTERN:
        raise ValueError(f"a time's format has at most {LONGEST_PATTERN} characters")
    tokens = _tokens(pattern)
    _check(tokens)
    steps: list[int] = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token.isspace():
            steps += _SPACE, 0
        elif len(token) == 1:
            if not (before == "%S" and token in ".," and after == "%f"):
                steps += (word for byte in token.encode() for word in (_BYTE, byte))
        elif token == "%f":
            steps += (_FRACTION, 0) if before not in (".", ",") or steps[-2] != _POINT_AND_FRACTION else ()
        else:
            kind = _DIRECTIVES[token[1]][0]
            is_padded = kind in (_YEAR, _SHORT_YEAR) or _is_digits(before) or _is_digits(after)
            steps += kind, _width(kind) if is_padded else 1
            if kind == _SECOND and _may_have_fraction(tokens):
                steps += _POINT_AND_FRACTION, 0
    return *steps, _END, 0


@lru_cache(maxsize=1024)
def lacks_year(pattern: str) -> bool:
    return not {_YEAR, _SHORT_YEAR, _DAYS} & set(format_steps(pattern)[::2])


def _tokens(pattern: str) -> list[str]:
    whole = "".join(_SHORTHANDS.get(token, token) for token in _TOKEN.findall(pattern.strip()))
    tokens = [re.sub("^%[-:](?=.)", "%", token) for token in _TOKEN.findall(whole)]
    for token in tokens:
        if token == "%s":
            raise ValueError("a count of seconds since 1970 takes UNIT 's', and no FORMAT")
        if token[0] == "%" and token != "%%" and token[1:] not in _DIRECTIVES:
            raise ValueError(f"{token!r} is not one of {' '.join('%' + name for name in (*_DIRECTIVES, 'F', 'T'))}")
    return ["%" if token == "%%" else token for token in tokens]


def _check(tokens: list[str]) -> None:
    parts = [_DIRECTIVES[token[1]][1] for token in tokens if len(token) == 2 and token[0] == "%"]
    parts += ["month"] * tokens.count("%j")
    if twice := next((part for part in parts if parts.count(part) > 1), None):
        confused = "; %m is the month, and %M the minute" if twice in ("month", "minute") else ""
        raise ValueError(f"the format has the {twice} twice{confused}")
    if "month" not in parts or not {"day", "year"} & set(parts):
        raise ValueError("the format has no date")
    sizes = ("month", "day", "hour", "minute", "second", "fraction")
    for larger, smaller in pairwise(sizes):
        if smaller in parts and larger not in parts:
            raise ValueError(f"the format has the {smaller}, but no {larger}")
    if ("%I" in tokens) != ("%p" in tokens):
        raise ValueError("%I and %p go together, and %H is the hour of 24")
    if "year" not in parts and {"%j", "%z", "%Z"} & set(tokens):
        raise ValueError("a format with %j, %z or %Z needs the year")


def _is_digits(token: str) -> bool:
    return token.isdigit() or (len(token) == 2 and token[0] == "%" and token[1] in "YymdejHIMSf")


def _may_have_fraction(tokens: list[str]) -> bool:
    """Tells whether a point after the seconds starts their fraction, which is then optional."""
    rest = tokens[tokens.index("%S") + 1 :]
    return rest[:2] in ([".", "%f"], [",", "%f"]) or not ("%f" in tokens or rest[:1] in (["."], [","]))


def _width(kind: int) -> int:
    if kind == _YEAR:
        return 4
    return 3 if kind == _DAY_OF_YEAR else 2


def formatted_time(steps: Any, text: Any, size: int) -> tuple[int, int, int]:
    """Returns the time that the clock shows, its offset, and where an abbreviation such as CET starts.

    The time is NOT_READ if the text doesn't fit. The other two are NOT_READ if the text doesn't have them.
    """
    if steps[0] == _DAYS:
        return _spreadsheet_time(text, size), NOT_READ, NOT_READ
    year, month, day, later_days, clock, offset, name = NO_YEAR, 1, 1, 0, 0, NOT_READ, NOT_READ
    place = step = 0
    while steps[step] != _END:
        kind, operand, start, fits = steps[step], steps[step + 1], place, True
        step += 2
        if kind >= _YEAR:
            place += 1 if kind == _DAY and place < size and text[place] == _BLANK else 0
            number, end = 0, min(size, start + _width(kind))
            while place < end and 48 <= text[place] <= 57:
                number, place = number * 10 + (text[place] & 15), place + 1
            fits = place - start >= operand
            if kind == _YEAR:
                year = number
            elif kind == _SHORT_YEAR:
                year = number + (1900 if number >= 69 else 2000)
            elif kind == _MONTH:
                month = number
            elif kind == _DAY:
                day = number
            elif kind == _DAY_OF_YEAR:
                later_days, fits = number - 1, fits and 1 <= number <= 366
            elif kind == _HOUR:
                clock, fits = clock + number * HOUR, fits and number < 24
            elif kind == _HOUR_OF_HALF:
                clock, fits = clock + number % 12 * HOUR, fits and 1 <= number <= 12
            else:
                clock, fits = clock + number * (MINUTE if kind == _MINUTE else SECOND), fits and number < 60
        elif kind == _BYTE:
            place, fits = place + 1, place < size and (text[place] & 0xFF) == operand
        elif kind == _SPACE:
            while place < size and (text[place] == _BLANK or text[place] == _TAB):
                place += 1
            fits = place > start
        elif kind == _FRACTION:
            place = _end_of_digits(text, start, size)
            clock, fits = clock + _decimals(text, start, place, 6), place > start
        elif kind == _POINT_AND_FRACTION:
            has_point = place < size and (text[place] == _POINT or text[place] == _COMMA)
            end = _end_of_digits(text, start + 1, size)
            if has_point and end > start + 1:
                clock, place = clock + _decimals(text, start + 1, end, 6), end
        elif kind == _OFFSET and place < size and (text[place] == _PLUS or text[place] == _MINUS):
            offset, place = _offset(text, place, size)
            fits = offset != NOT_READ
        else:
            word, place = _word(text, place, size)
            if kind == _MONTH_NAME:
                month = _number_of(word, _MONTH_WORDS)
            elif kind == _WEEKDAY:
                fits = _number_of(word, _WEEKDAY_WORDS) > 0
            elif kind == _HALF:
                clock, fits = clock + (12 * HOUR if word == _PM else 0), word in (_AM, _PM)
            elif word in (_SMALL_Z, _UTC, _GMT) and place - start <= 3:
                offset = 0 if kind == _OFFSET or offset == NOT_READ else offset
            else:
                name, fits = start, kind == _ZONE_NAME and 2 <= place - start <= 5
        if not fits:
            return NOT_READ, NOT_READ, NOT_READ
    days = days_since_1970(year, month, day)
    if place < size or days == NOT_READ or (later_days == 365 and days_since_1970(year, 2, 29) == NOT_READ):
        return NOT_READ, NOT_READ, NOT_READ
    return (days + later_days) * DAY + clock, offset, name


def _spreadsheet_time(text: Any, size: int) -> int:
    """Reads days since the end of 1899. Spreadsheets disagree about those before March 1900, so these are refused."""
    point = _end_of_digits(text, 0, size)
    days = digits(text, 0, point) if point <= 7 else -1
    has_point = point + 1 < size and (text[point] == _POINT or text[point] == _COMMA)
    if not 61 <= days <= 2_958_465 or (_end_of_digits(text, point + 1, size) if has_point else point) < size:
        return NOT_READ
    # The decimals are rounded, and fewer than eight of them can't tell the millisecond.
    grain = MILLISECOND if size - point > 8 else SECOND
    grains = (_decimals(text, point + 1, size, 10) * (DAY // grain) + 10**10 // 2) // 10**10
    return (days - _SPREADSHEET_1970) * DAY + grains * grain


def _end_of_digits(text: Any, place: int, size: int) -> int:
    while place < size and 48 <= text[place] <= 57:
        place += 1
    return place


def _decimals(text: Any, start: int, end: int, count: int) -> int:
    """Returns the first `count` digits as a number. If there are fewer, zeros follow them."""
    number = 0
    for place in range(start, start + count):
        number = number * 10 + (text[place] & 15 if place < end else 0)
    return number


def _offset(text: Any, start: int, size: int) -> tuple[int, int]:
    """Reads +01, +0100 or +01:00, and returns it with its end."""
    hours, minutes, end = digits(text, start + 1, start + 3) if start + 3 <= size else -1, 0, start + 3
    rest = end + 1 if end < size and text[end] == _COLON else end
    if rest + 2 <= size and digits(text, rest, rest + 2) >= 0:
        minutes, end = digits(text, rest, rest + 2), rest + 2
    if not 0 <= hours < 24 or minutes >= 60:
        return NOT_READ, end
    return (hours * HOUR + minutes * MINUTE) * (1 if text[start] == _PLUS else -1), end


def _word(text: Any, start: int, size: int) -> tuple[int, int]:
    """Returns a word's first three letters, in lower case and packed into a number, and the word's end."""
    word, place = 0, start
    while place < size:
        letter = (text[place] & 0xFF) | 32
        if letter < _SMALL_A or letter > _SMALL_Z:
            break
        if place - start < 3:
            word = word * 256 + letter
        place += 1
    return word, place


def _number_of(word: int, words: Any) -> int:
    for n in range(len(words)):
        if words[n] == word:
            return n + 1
    return 0
