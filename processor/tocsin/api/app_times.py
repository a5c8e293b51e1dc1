"""Reads the times and durations that an `App` is given, as Python's own types or as the command line's text.

Each `flag` names the argument in an error. The parsers are imported late, since they bring in the engine.
"""

from datetime import UTC, datetime, timedelta

from tocsin.common.arguments import argument


def length_of(given: timedelta | str | None, flag: str) -> int | None:
    if given is None:
        return None
    from tocsin.api.values import length_text
    from tocsin.backtest.times import parse_length

    return parse_length(length_text(given, argument(flag)) or "", argument(flag))


def time_of(given: datetime | str | None, flag: str) -> int | None:
    if given is None:
        return None
    from tocsin.api.values import moment_text
    from tocsin.backtest.times import parse_date

    return parse_date(moment_text(given, argument(flag)) or "", argument(flag))


def since_of(given: datetime | timedelta | str | None) -> int | None:
    """Reads a time, or how long ago. A datetime without a zone is in UTC."""
    if given is None:
        return None
    from tocsin.api.values import moment_text
    from tocsin.backtest.times import parse_moment

    if isinstance(given, datetime) and given.tzinfo is None:
        given = given.replace(tzinfo=UTC)
    return parse_moment(moment_text(given, argument("--since")) or "", argument("--since"))


def warm_up_of(given: timedelta | str | None) -> int | None:
    if given is None:
        return None
    from tocsin.api.values import length_text
    from tocsin.backtest.times import parse_warm_up

    name = argument("--warm-up")
    return 0 if given in (0, timedelta()) else parse_warm_up(length_text(given, name), name)
