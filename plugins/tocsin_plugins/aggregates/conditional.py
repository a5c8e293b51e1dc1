"""This module has COUNT_IF, which counts the records that meet a condition."""

from typing import Any

from tocsin.plugin import Aggregate, Fold, Operands, Type, hookimpl


def _one_if_true(value: Any) -> int:
    return 1 if value else 0


def _add(older: int, newer: int) -> int:
    return older + newer


def _count_if(operands: Operands) -> Fold:
    if operands.type is None or operands.distinct or operands.constants:
        raise TypeError("it takes one condition, as in COUNT_IF(status >= 500 : 5m)")
    if operands.type is not Type.BOOLEAN and not operands.type.is_number:
        raise TypeError(f"it takes a condition, not a {operands.type.name}")
    return Fold(Type.BIGINT, _add, _one_if_true, empty=0, compiled=True)


@hookimpl
def register_aggregates() -> list[Aggregate]:
    return [Aggregate("COUNT_IF", _count_if)]
