"""This module checks the clauses that cut a GROUP BY's time into windows: EVERY, OVER, ZONE and FILL."""

from tocsin.language import limits
from tocsin.language.check.fields import zone_of
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake
from tocsin.language.model.periods import UNITS, Periods
from tocsin.language.syntax import tree
from tocsin.plugin import DAY, MINUTE

_OFFSET_STEP = 15 * MINUTE
"""All zones are a multiple of this ahead of UTC or behind it."""


def check_periods(clauses: tree.Clauses, scope: Scope) -> Periods:
    every, unit = _length(clauses["EVERY"], scope)
    zone = zone_of(clauses["ZONE"], scope) if "ZONE" in clauses else None
    one = Periods(every, unit)
    if zone and _OFFSET_STEP % every == 0 and zone[0] not in "+-":
        zone, line = None, clauses["ZONE"].place.line
        scope.notes.append(f"the ZONE in line {line} changes nothing for EVERY {one.spelt()}; a month is written 1mo")
    span = _span(clauses["OVER"], one, scope) if "OVER" in clauses else 1
    fill = -(-_length(clauses["FILL"], scope)[0] // every) if "FILL" in clauses else 0
    if fill > limits.FILLED_WINDOWS:
        raise Mistake(clauses["FILL"].place, f"FILL is at most {limits.FILLED_WINDOWS:,} times EVERY")
    return Periods(every, unit, zone, span, fill)


def _span(node: tree.Node, one: Periods, scope: Scope) -> int:
    """Returns how many periods an OVER is."""
    length, unit = _length(node, scope)
    if (unit == "mo") != (one.unit == "mo"):
        hint = "write both in months, as in EVERY 1mo OVER 3mo, or neither, as in EVERY 1d OVER 30d"
        raise Mistake(node.place, "months differ in length, so they are no multiple of another unit", hint)
    span, rest = divmod(length, one.every)
    if not span:
        hint = "EVERY is how often a window ends, and OVER how long it is: EVERY 1m OVER 5m"
        raise Mistake(node.place, "OVER is shorter than EVERY", hint)
    if rest:
        hint = f"write OVER {one.spelt(span)} or OVER {one.spelt(span + 1)}"
        raise Mistake(node.place, "OVER must be a multiple of EVERY", hint)
    if span > limits.WINDOW_PERIODS:
        hint = "make EVERY longer, or use a sliding window such as SUM(x : 7d)"
        raise Mistake(node.place, f"OVER is at most {limits.WINDOW_PERIODS:,} times EVERY", hint)
    return span


def _length(node: tree.Node, scope: Scope) -> tuple[int, str | None]:
    """Returns a length, and its unit if that is the calendar's."""
    if not isinstance(node, tree.CalendarLength):
        return scope.duration(node), None
    if not 0 < (length := node.count * UNITS[node.unit]) <= limits.DURATION + 2 * UNITS["mo"]:
        raise Mistake(node.place, f"expected a duration above zero, and of at most {limits.DURATION // DAY}d")
    scope.longest_duration = max(scope.longest_duration, length)
    return length, node.unit
