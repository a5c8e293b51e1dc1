"""This module has ARG_MAX and ARG_MIN, which give one value of the record in which another is greatest or least."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from tocsin.plugin import Aggregate, Fold, Operands, Over, hookimpl

Candidate = Sequence[Any]
"""A candidate is the value to give, and the value to rank it by. In a tumbling window, its time comes before them."""


def _bind(name: str, picks: Literal["greatest", "least"], operands: Operands) -> Fold:
    if operands.type is None or operands.distinct or operands.constants or not operands.others:
        raise TypeError(f"it takes the value to give and then the one to rank by, as in {name}(host, load)")
    if (rank := operands.others[0]).is_collection:
        raise TypeError(f"it can't rank by a {rank.name}, which has no order")
    beats = operator.gt if picks == "greatest" else operator.lt

    def first(older: Candidate, newer: Candidate) -> Candidate:
        return newer if beats(newer[1], older[1]) else older

    def earliest(a: Candidate, b: Candidate) -> Candidate:
        return b if beats(b[1][1], a[1][1]) or (b[1][1] == a[1][1] and b[0] < a[0]) else a

    def smallest(a: Candidate, b: Candidate) -> Candidate:
        return b if beats(b[1], a[1]) or (b[1] == a[1] and _order(b[0]) < _order(a[0])) else a

    if operands.over is Over.PERIOD:
        return Fold(operands.type, earliest, finish=lambda best, count: best[1][0], timed=True)
    fold = partial(Fold, operands.type, finish=lambda best, count: best[0])
    # Entries have no order, so only their values can settle a tie in the same way on every worker.
    return fold(first, picks=picks) if operands.over is Over.WINDOW else fold(smallest)


def _order(value: Any) -> tuple[Any, ...]:
    """Returns a sort key for a value of any type. NULL comes last."""
    if isinstance(value, dict):
        value = sorted(value.items())
    return value is None, list(map(_order, value)) if isinstance(value, list | tuple) else value


@hookimpl
def register_aggregates() -> list[Aggregate]:
    of_two = partial(Aggregate, takes_decimals=True, takes_collections=True, values=(0, 1), nullable=(0,))
    return [
        of_two("ARG_MAX", partial(_bind, "ARG_MAX", "greatest")),
        of_two("ARG_MIN", partial(_bind, "ARG_MIN", "least")),
    ]
