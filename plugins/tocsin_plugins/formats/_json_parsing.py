"""Both of JSON's readers parse numbers, and recognise a bad payload, by these definitions."""

from decimal import Decimal
from functools import partial

from tocsin.plugin import WIDE_DECIMALS

UNREADABLE = (ValueError, ArithmeticError, RecursionError)
exact_number = partial(Decimal, context=WIDE_DECIMALS)
