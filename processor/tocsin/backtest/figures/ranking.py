"""This module finds a sweep's current row and its best."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from tocsin.backtest.figures.incidents import Score
from tocsin.language.model.expressions import Constant, Listed
from tocsin.language.model.plan import Plan
from tocsin.language.wording import literal
from tocsin.plugin import format_duration

T = TypeVar("T")


def best_of(scores: Mapping[T, Score]) -> list[T]:
    """Returns the rows that catch the most incidents, then have the fewest false alarms, then detect soonest.

    An alert that was standing doesn't count as a catch, or a rule that always fires would win. Rows that tie are all
    best, but none is if all tie or none catches anything.
    """

    def rank(score: Score) -> tuple[int, int, float]:
        caught = sum(not catch.is_standing for catch in score.caught.values())
        return -caught, score.false_alarms, score.time_to_detect or 0

    ranks = {row: rank(score) for row, score in scores.items()}
    first = min(ranks.values())
    return [row for row in ranks if ranks[row] == first] if first[0] and first != max(ranks.values()) else []


def verdict(has_incidents: bool, has_best: bool, rows_differ: bool) -> str:
    """Says by what rule a sweep's rows were ranked, or why they weren't."""
    if not rows_differ:
        return "All rows have the same figures, so on these records the sweep changes nothing."
    if not has_incidents:
        return "No row is called best, since fewer firings may mean missed trouble. Known incidents would tell."
    if not has_best:
        return "No row is best, since none catches an incident with a new alert, or all do equally well."
    return "Best means the most incidents caught by a new alert, then the fewest false alarms, then the soonest."


def values_of(plan: Plan, names: Sequence[str]) -> list[object]:
    """Returns the values of some LETs. Two spellings of one value, such as 60s and 1m, are equal."""
    lets = (plan.scope.lets[name] for name in names)
    return [let.value if isinstance(let, Constant) else let.microseconds for let in lets]


def spell_let(plan: Plan, name: str) -> str:
    """Returns the value of a LET as a sweep would list it."""

    def spell(constant: Constant) -> str:
        return constant.value if isinstance(constant.value, str) else literal(constant)

    let = plan.scope.lets[name]
    if isinstance(let, Listed):
        return f"({','.join(map(spell, let.items))})"
    return spell(let) if isinstance(let, Constant) else format_duration(let.microseconds)


def place_among(rows: Sequence[list[object]], new: list[object]) -> int:
    """Returns where a row belongs among rows of numbers that rise or fall. Among any others it comes last."""
    numbers = [[value for value in row if isinstance(value, int | float)] for row in (*rows, new)]
    if all(len(row) == len(new) for row in numbers):
        *old, own = numbers
        for falling in (False, True):
            if old == sorted(old, reverse=falling):
                return sorted(numbers, reverse=falling).index(own)
    return len(rows)
