"""Exact sums and means of whole numbers. A sum on the way may pass 64 bits, so it is kept in two halves."""

WholeSum = tuple[int, int]
"""How many times it holds 2 to the power of 32, and what is left over."""
_BITS = 32
_LOW = (1 << _BITS) - 1


def lift(value: int) -> WholeSum:
    return value >> _BITS, value & _LOW


def add(older: WholeSum, newer: WholeSum) -> WholeSum:
    low = older[1] + newer[1]
    return older[0] + newer[0] + (low >> _BITS), low & _LOW


def difference(a: int, b: int) -> WholeSum:
    """That of two whole numbers may not fit in 64 bits either."""
    high, low = lift(b)
    return add(lift(a), (-high, -low))


def total(whole: WholeSum, count: int) -> int:
    if not -(2**31) <= whole[0] < 2**31:
        raise OverflowError
    return (whole[0] << _BITS) + whole[1]


def mean(whole: WholeSum, count: int) -> float:
    return (whole[0] * 2.0**_BITS + whole[1]) / count
