"""This module has exact sums and means of whole numbers. A partial sum may pass 64 bits, so it has two halves."""

WholeSum = tuple[int, int]
"""The halves are how many times the sum holds 2 to the power of 32, and what is left over."""
_BITS = 32
_LOW = (1 << _BITS) - 1


def lift(value: int) -> WholeSum:
    return value >> _BITS, value & _LOW


def add(older: WholeSum, newer: WholeSum) -> WholeSum:
    low = older[1] + newer[1]
    return older[0] + newer[0] + (low >> _BITS), low & _LOW


def difference(a: int, b: int) -> WholeSum:
    """Returns `a - b` in halves, since that may not fit in 64 bits either."""
    high, low = lift(b)
    return add(lift(a), (-high, -low))


def total(whole: WholeSum, count: int) -> int:
    if not -(2**31) <= whole[0] < 2**31:
        raise OverflowError
    return (whole[0] << _BITS) + whole[1]


def mean(whole: WholeSum, count: int) -> float:
    return (whole[0] * 2.0**_BITS + whole[1]) / count
