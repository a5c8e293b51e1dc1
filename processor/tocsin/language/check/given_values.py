"""This module makes LETs of the values that a program passes with a query, so that none is ever read as code."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal

from tocsin.language import limits
from tocsin.language.check.lists import list_of
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import Constant, constant
from tocsin.language.syntax import tree
from tocsin.plugin import MOST_ITEMS, Type, from_datetime, from_number, without_numpy

Values = Mapping[str, object]
"""These are Python values, by the names that a query has for them after its question marks."""

_NOWHERE = Place(1, 1)


def define_values(scope: Scope, values: Values) -> None:
    """Adds a LET for each value, which hides any definition of that name in the plan. Raises Mistake."""
    lets = {name: _let(scope, name, value) for name, value in values.items()}
    scope.lets = scope.lets | lets
    scope.variables = {name: variable for name, variable in scope.variables.items() if name not in lets}
    scope.masked_variables = scope.masked_variables.difference(lets)
    scope.defined_at = scope.defined_at | dict.fromkeys(lets, Place(0, 0))


def _let(scope: Scope, name: str, value: object) -> Constant | tree.Duration:
    try:
        if isinstance(value, timedelta):
            return _duration(value)
        if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
            items = [_constant(scope, item) for _, item in zip(range(MOST_ITEMS + 1), value, strict=False)]
            if len(items) > MOST_ITEMS:
                raise ValueError(f"a list has at most {MOST_ITEMS:,} items")
            return list_of(items, _NOWHERE)
        return _constant(scope, value)
    except (ValueError, TypeError, Mistake) as error:
        reason = error.message if isinstance(error, Mistake) else error
        raise Mistake(_NOWHERE, f"the value of ?{name} can't be used: {reason}") from None


def _duration(length: timedelta) -> tree.Duration:
    if abs(microseconds := length // timedelta(microseconds=1)) > limits.DURATION:
        raise ValueError("the duration is too long")
    return tree.Duration(microseconds)


def _constant(scope: Scope, value: object) -> Constant:
    match value := without_numpy(value):
        case datetime(tzinfo=None):  # It may be in UTC, or come from `datetime.now()`.
            raise ValueError(f"{value} has no zone: use .replace(tzinfo=UTC) or the like")
        case datetime():
            return constant(from_datetime(value), Type.TIMESTAMP)
        case date():
            return constant(from_datetime(datetime(value.year, value.month, value.day)), Type.TIMESTAMP)
        case Decimal():
            return constant(from_number(value, Type.DECIMAL), Type.DECIMAL)
        case float():  # As a number that is written in the query, it equals the DECIMAL that has its digits.
            literal: bool | int | Decimal | str | None = Decimal(repr(from_number(float(value), Type.DOUBLE)))
        case str():
            literal = str.__str__(value)  # A subclass, such as a StrEnum, counts as its text.
        case bool() | None:
            literal = value
        case int():
            literal = int(value)
        case _:
            raise TypeError(f"a query has no values of the type {type(value).__name__}")
    found = scope.constant(tree.Literal(_NOWHERE, literal))
    assert found is not None
    return found
