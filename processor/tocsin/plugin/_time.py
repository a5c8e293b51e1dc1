"""Times are whole microseconds since 1970, UTC."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"[-+]?\d{1,20}(\.\d+)?")

TIME_MIN = (datetime.min - _NAIVE_EPOCH) // _MICROSECOND
TIME_MAX = (datetime.max - _NAIVE_EPOCH) // _MICROSECOND


def parse_time(text: str) -> int:
    """Read ISO 8601, or an epoch number. A time without a zone is UTC."""
    if _NUMBER.fullmatch(text):
        return epoch_time(Decimal(text))
    try:
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        raise ValueError(
            f"{text[:40]!r} is not a time: write ISO 8601 (2025-03-01T12:00:00Z) or epoch milliseconds"
        ) from None
    return _in_range((moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND)


def epoch_time(number: int | Decimal) -> int:
    """Read epoch milliseconds, unless the size shows a date in seconds, micro- or nanoseconds."""
    size = abs(int(number))
    if size >= 10**17:
        return _in_range(int(number) // 1000)
    if size >= 10**14:
        return _in_range(int(number))
    return _in_range(int(number * (SECOND if 10**9 <= size < 10**11 else MILLISECOND)))


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def format_time(time: int) -> str:
    """RFC 3339 in UTC, with as many decimals as it takes: none, three or six."""
    precision = "microseconds" if time % MILLISECOND else "milliseconds" if time % SECOND else "seconds"
    return (_NAIVE_EPOCH + timedelta(microseconds=time)).isoformat(timespec=precision) + "Z"


def _in_range(time: int) -> int:
    if not TIME_MIN <= time <= TIME_MAX:
        raise ValueError("the time is outside the years 1 to 9999")
    return time
