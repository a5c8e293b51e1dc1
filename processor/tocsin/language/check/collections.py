"""This module checks the operators that read a list or a map."""

from collections.abc import Collection
from typing import Any

from tocsin.language.check import lists, operators
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import (
    HAS_ITEM,
    HAS_KEY,
    LIST_ITEM,
    MAP_ITEM,
    Expression,
    FunctionCall,
    Listed,
    constant,
    is_null,
)
from tocsin.plugin import Type


def item(of: Expression, position: Expression, place: Place) -> Expression:
    """Returns `labels['team']` or `groups[0]`, which is NULL if there is no such item."""
    if of.type is Type.MAP:
        key = operators.assignable(position, Type.STRING, place, "a MAP's key")
        return FunctionCall(Type.STRING, (of, key), MAP_ITEM, dict.get, takes_null=False)
    position = operators.assignable(position, Type.BIGINT, place, "a position in a list")
    return FunctionCall(of.type.item, (of, position), LIST_ITEM, _item_at, takes_null=False)


def membership(value: Expression, of: Expression, place: Place) -> Expression:
    """Returns `'admin' IN groups`, or `'team' IN labels`, which asks for a key."""
    if of.type is Type.MAP:
        key = operators.assignable(value, Type.STRING, place, "a MAP's key")
        return FunctionCall(Type.BOOLEAN, (of, key), HAS_KEY, _has, takes_null=True)
    if isinstance(of, Listed):
        return lists.among(value, of, place)
    if not of.type.is_list:
        hint = "write = for one value, or put several in parentheses"
        raise Mistake(place, f"IN takes a list or a map, and this is a {of.type.name}", hint)
    # An item stands in for all, so that they are compared just as = would compare each.
    one = item(of, constant(0, Type.BIGINT), place)
    value, compared = operators.apply("=", [value, one], place).operands
    if compared is not one and not is_null(value):
        of = operators.widened(of, compared.type.listed)
    code = _has_ratio if of.type is Type.RATIONAL_LIST else _has
    return FunctionCall(Type.BOOLEAN, (of, value), HAS_ITEM, code, takes_null=True)


def _item_at(items: list[Any], position: int) -> Any:
    return items[position] if -len(items) <= position < len(items) else None


def _has(items: Collection[Any] | None, value: Any) -> bool | None:
    """Follows SQL: nothing is in an empty list, and a NULL on either side leaves a failed search unknown."""
    if not items:
        return None if items is None else False
    if value is None:
        return None
    return value in items or (None if None in items else False)


def _has_ratio(items: list[Any] | None, value: Any) -> bool | None:
    """Ratios need not be in their lowest terms, so each is compared across."""
    if not items or value is None:
        return _has(items, value)
    return _has([ratio and ratio[0] * value[1] == value[0] * ratio[1] for ratio in items], True)
