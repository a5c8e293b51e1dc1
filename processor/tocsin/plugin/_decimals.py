"""These helpers compute with DECIMAL values. Python's own operators would round them by the thread's context."""

from contextlib import suppress
from decimal import ROUND_HALF_EVEN, Context, Decimal, DivisionByZero, InvalidOperation, Overflow
from itertools import repeat

DECIMAL_DIGITS = 38


def _context(digits: int, largest: int) -> Context:
    traps = [DivisionByZero, InvalidOperation, Overflow]
    return Context(digits, ROUND_HALF_EVEN, -largest, largest, capitals=1, clamp=0, flags=[], traps=traps)


_HELD = _context(DECIMAL_DIGITS, DECIMAL_DIGITS - 1)
_ZERO = Decimal(0)

WIDE_DECIMALS = _context(140, 999)
"""Compute with DECIMALs in this context. No sum or product loses a digit, so the order of adding never matters."""


def fit_decimal(number: Decimal) -> Decimal:
    """Returns the number rounded to a DECIMAL's 38 digits. Raises ArithmeticError from 1e38 on."""
    return _HELD.add(number, _ZERO)  # Adding also turns -0 into 0, and 1E+3 into 1000.


def exact_decimal(number: Decimal) -> Decimal:
    """Returns the number as a DECIMAL. Raises ValueError where `fit_decimal` would change its value."""
    try:
        if number.is_finite() and (fitted := fit_decimal(number)) == number:
            return fitted
    except ArithmeticError:
        pass
    raise ValueError(f"the number doesn't fit in {DECIMAL_DIGITS} digits")


def exact_decimals(numbers: list[Decimal]) -> list[Decimal] | None:
    """Does what `exact_decimal` does for many numbers at once, and returns None where that would raise for any."""
    with suppress(ArithmeticError):
        if all(map(Decimal.is_finite, numbers)) and (fitted := list(map(_HELD.add, numbers, repeat(_ZERO)))) == numbers:
            return fitted
    return None
