"""These functions, which kernels call, read whole numbers and RFC 3339 times from bytes in their plainest spelling."""

from typing import Any

from tocsin.plugin._time import DAY, HOUR, MINUTE, SECOND, TIME_MAX, TIME_MIN

NOT_READ = -(2**63) + 1
"""This marks a value that is left to Python. As a float's bits it is the least negative number, which is as rare."""

_PLUS, _MINUS, _POINT, _COLON, _SPACE, _T, _Z, _NINE = b"+-.: TZ9"
_DAYS_TO_1970 = 719_468
"""These are counted from the first of March in the year 0."""


def whole_number(text: Any, size: int) -> int:
    """Reads digits, which may follow a minus, if they are surely few enough for 64 bits."""
    start = 1 if size and text[0] == _MINUS else 0
    fits = 0 < size - start <= 18 or (size - start == 19 and text[start] != _NINE)
    number = digits(text, start, size) if fits else -1
    if number < 0:
        return NOT_READ
    return -number if start else number


def whole_and_billionths(text: Any, size: int) -> tuple[int, int]:
    """Reads digits with a point among them. Decimals past the ninth are dropped."""
    for point in range(1, min(size - 1, 19)):
        if text[point] == _POINT:
            whole, decimals = digits(text, 0, point), min(size - point - 1, 9)
            if whole >= 0 and size - point <= 19 and digits(text, point + 1, size) >= 0:
                return whole, digits(text, point + 1, point + 1 + decimals) * 10 ** (9 - decimals)
    return NOT_READ, 0


def iso_time(text: Any, size: int, mark: int) -> int:
    """Reads 2025-03-01T12:00:00, which decimals and a zone may follow. With no zone, `mark` is added to it."""
    if size < 19 or text[4] != _MINUS or text[7] != _MINUS or text[13] != _COLON or text[16] != _COLON:
        return NOT_READ
    days = days_since_1970(digits(text, 0, 4), digits(text, 5, 7), digits(text, 8, 10))
    minutes, second = _hours_and_minutes(text, 11), digits(text, 17, 19)
    if (text[10] != _T and text[10] != _SPACE) or days == NOT_READ or minutes < 0 or not 0 <= second < 60:
        return NOT_READ
    time, end = days * DAY + minutes + second * SECOND, 19
    worth = SECOND
    end_of_fraction = size if size > 20 and text[19] == _POINT else 0
    for place in range(20, end_of_fraction):
        digit = digits(text, place, place + 1)
        if digit < 0:
            break
        worth //= 10
        time, end = time + digit * worth, place + 1
    if end == size:
        return time + mark
    if end + 1 == size and text[end] == _Z:
        return time
    zone = _hours_and_minutes(text, end + 1) if end + 6 == size and text[end + 3] == _COLON else -1
    if end + 3 == size and 0 <= digits(text, end + 1, size) < 24:  # PostgreSQL writes only the hours.
        zone = digits(text, end + 1, size) * HOUR
    if zone < 0 or (text[end] != _PLUS and text[end] != _MINUS):
        return NOT_READ
    return within_years(time - zone if text[end] == _PLUS else time + zone)


def within_years(time: int) -> int:
    return time if TIME_MIN <= time <= TIME_MAX else NOT_READ


def digits(text: Any, start: int, end: int) -> int:
    """Returns the number that the bytes spell, or -1 if any of them is not a digit."""
    number = 0
    for place in range(start, end):
        digit = (text[place] & 0xFF) - 48
        if not 0 <= digit <= 9:
            return -1
        number = number * 10 + digit
    return number


def _hours_and_minutes(text: Any, start: int) -> int:
    hour, minute = digits(text, start, start + 2), digits(text, start + 3, start + 5)
    return hour * HOUR + minute * MINUTE if 0 <= hour < 24 and 0 <= minute < 60 else -1


def days_since_1970(year: int, month: int, day: int) -> int:
    """Counts the days since 1970."""
    is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    length = 28 + is_leap if month == 2 else 30 + (month + month // 8) % 2
    if year < 1 or not 1 <= month <= 12 or not 1 <= day <= length:
        return NOT_READ
    year, month = year - (month < 3), (month + 9) % 12  # In a year that begins with March, a leap day comes last.
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 1 - _DAYS_TO_1970
