"""This module turns a group's aggregates into values that a stream can hold."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from tocsin.guards.failures import GuardedFold, GuardedSketch, GuardedTally
from tocsin.language.model.expressions import Total
from tocsin.plugin import WHOLE_MAX, WHOLE_MIN, Fold, Sketch, Tally, check_value


def may_fail(total: Total) -> bool:
    """Returns False for Tocsin's own aggregates, which can be worked out for many keys at once."""
    return isinstance(total.aggregate, GuardedFold | GuardedTally | GuardedSketch)


def fold_result(fold: Fold, summary: Any, count: int) -> Any:
    return fold.empty if not count else fold.finish(summary, count) if fold.finish else summary


def result_of_all(aggregate: Fold | Tally, values: Sequence[Any]) -> Any:
    """Aggregates values in one pass, for a caller that never has to take one out again."""
    if isinstance(aggregate, Fold):
        lifted = map(aggregate.lift, values) if aggregate.lift else values
        return fold_result(aggregate, reduce(aggregate.combine, lifted) if values else None, len(values))
    bag = aggregate.new_bag()
    for value in values:
        bag.add(value)
    return bag.result()


def zero_of(fold: Fold) -> Any:
    """Returns the result where there was no record at all."""
    return fold.empty if fold.zero is None else fold.zero


def of_no_records(total: Total) -> Any:
    """Returns the total of an empty tumbling window, or of a live group that has no entry left."""
    aggregate = total.aggregate
    if isinstance(aggregate, Fold):
        return fitted(total, partial(zero_of, aggregate), lambda: None)
    holder = aggregate.load(None) if isinstance(aggregate, Sketch) else aggregate.new_bag()
    return fitted(total, holder.result, lambda: None)


def fitted(total: Total, result: Callable[[], Any], no_result: Callable[[], None]) -> Any:
    """Returns a result as the total's type. One that doesn't fit is NULL, and is counted by `no_result`."""
    try:
        value = result()
        if type(value) is int and total.type.is_whole and WHOLE_MIN <= value <= WHOLE_MAX:  # The usual, quickly.
            return value
        if type(value) is float and total.type.is_float and math.isfinite(value):
            return value
        return [check_value(item, total.type) for item in value] if total.length else check_value(value, total.type)
    except (ValueError, ArithmeticError):
        no_result()
        return null_of(total)


def whole_results(total: Total, summaries: list[Any], counts: list[int]) -> list[int] | None:
    """Returns many groups' results at once if they are whole numbers that all fit, as is usual, or else None."""
    fold = total.aggregate
    if not isinstance(fold, Fold) or may_fail(total) or not total.type.is_whole or total.length or not all(counts):
        return None
    try:
        results = list(map(fold.finish, summaries, counts)) if fold.finish else summaries
    except (ValueError, ArithmeticError):
        return None
    fit = set(map(type, results)) == {int} and min(results) >= WHOLE_MIN and max(results) <= WHOLE_MAX
    return results if fit else None


def null_of(total: Total) -> Any:
    return [None] * total.length if total.length else None
