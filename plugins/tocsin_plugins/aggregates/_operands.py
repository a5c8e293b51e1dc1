"""This module has the checks of a call's operands that many aggregates share."""

from tocsin.plugin import Operands, Type


def value_type(operands: Operands, constants: int = 0) -> Type:
    """Returns the type of the aggregated value. Raises TypeError for `*`, DISTINCT or the wrong number of constants."""
    if operands.type is None or operands.distinct:
        raise TypeError("only COUNT takes * or DISTINCT")
    if len(operands.constants) != constants:
        raise TypeError(f"it takes {'two arguments' if constants else 'one argument'} before the colon")
    return operands.type


def number_type(operands: Operands, constants: int = 0) -> Type:
    """Does as `value_type` for an aggregate of numbers, and returns the widest type of their kind."""
    type = value_type(operands, constants)
    if not type.is_number:
        raise TypeError(f"it takes a number, not a {type.name}")
    return type.widest


def is_compilable(type: Type) -> bool:
    """Whether the type's values are numbers that a kernel can compute with."""
    return type.is_whole or type.is_float or type is Type.TIMESTAMP


def is_share(constant: object) -> bool:
    """Whether the constant is a number from 0 to 1."""
    return isinstance(constant, int | float) and not isinstance(constant, bool) and 0 <= constant <= 1
