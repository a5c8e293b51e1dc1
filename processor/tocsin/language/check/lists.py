"""This module checks a LET that is a list, and an IN that searches one."""

from collections.abc import Sequence

from tocsin.language.check import operators
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import AmongListed, Constant, Expression, Listed, Op, constant
from tocsin.plugin import Type

_COMPARED_AS_THEY_ARE = (Type.BIGINT, Type.DOUBLE)


def list_of(items: Sequence[Constant], place: Place) -> Listed:
    """Returns the list of these literals. Raises Mistake unless they have a type in common."""
    if any(item.type.is_collection for item in items):
        raise Mistake(place, "a list can't hold another list", "write x IN ?A OR x IN ?B")
    alike = operators.alike(items, place, "another item of this list")
    values = [item.value for item in alike if isinstance(item, Constant)]
    return Listed(alike[0].type.widest.listed if alike else Type.STRING_LIST, (), values, tuple(items))


def among(value: Expression, listed: Listed, place: Place) -> Expression:
    """Returns `value IN ?LIST`, which means just what the list would if it were written out."""
    if not listed.items:
        return constant(False, Type.BOOLEAN)
    types = {value.type.widest, *listed.item_types}
    if types == {Type.STRING} or types.issubset(_COMPARED_AS_THEY_ARE):
        return AmongListed(Type.BOOLEAN, (value, listed), Op.AMONG)
    return operators.apply("IN", [value, *listed.items], place)
