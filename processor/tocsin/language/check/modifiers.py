"""This module checks what may be added to an aggregate's call: OFFSET, FULL and FILTER (WHERE ...)."""

from dataclasses import replace
from typing import TypeVar

from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import Expression, Op, Operation, Total, Window, constant
from tocsin.language.syntax import tree
from tocsin.plugin import Fold

Aggregated = TypeVar("Aggregated", Window, Total)


def shifted(window: Window, call: tree.Call, scope: Scope) -> Window:
    """Returns the window with the call's OFFSET and FULL."""
    if call.full and window.fades and not window.timed:
        raise TypeError("with a half-life, FULL needs a duration")
    window = replace(window, full=call.full and window.timed)  # A window of records always waits until it is full.
    if call.offset is None:
        return window
    offset = scope.offset(call.offset)
    if offset.amount < 0:
        raise Mistake(call.offset.place, "an OFFSET looks back, so it can't be negative")
    if not (offset.timed and offset.amount):
        return replace(window, skip=offset.amount)
    if not window.timed:
        hint = "make both numbers of records, or both durations, as in LAST(x : 5m OFFSET 7d)"
        raise Mistake(call.offset.place, "a window of records can't have a duration as its OFFSET", hint)
    scope.longest_duration = max(scope.longest_duration, window.width + offset.amount)
    # The time before a key's first record is unknown, and must not pass for a time in which nothing happened.
    return replace(window, delay=offset.amount, full=True)


def filtered_by(node: Aggregated, condition: Expression) -> Aggregated:
    """Returns the aggregate of just the records that meet the condition. The others count as NULLs, which it skips.

    Where no record passes, the result is that of no records. A NULL in place of a SUM's 0 would leave an episode open.
    """
    aggregate = node.aggregate
    if isinstance(aggregate, Fold) and aggregate.looks_back and node.name != "LAG":
        raise TypeError("it takes NULLs as values, so it can have no FILTER")
    if isinstance(aggregate, Fold) and aggregate.zero is not None:
        node = replace(node, aggregate=replace(aggregate, empty=aggregate.zero))
    value = node.operands[0]
    branches = condition, value, replace(constant(None, value.type), length=value.length)
    operand = Operation(value.type, branches, Op.CASE, length=value.length, size=value.size)
    return replace(node, operands=(operand,), filtered=True)
