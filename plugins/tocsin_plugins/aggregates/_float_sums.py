"""This module has compensated sums and means of floats: what each addition rounds away is added at the end."""

import math

FloatSum = tuple[float, float, float]
"""The partial result is the rounded sum, its error, and the value that all its terms have, or NaN if they differ."""


def lift(value: float) -> FloatSum:
    return value, 0.0, value


def add(older: FloatSum, newer: FloatSum) -> FloatSum:
    a, a_error, common = older
    b, b_error, other = newer
    rounded = a + b
    taken = rounded - a  # This is Knuth's TwoSum.
    error = (a - (rounded - taken)) + (b - taken)
    return rounded, a_error + (b_error + error), common if common == other else math.nan


def total(whole: FloatSum, count: int) -> float:
    return whole[0] + whole[1]


def mean(whole: FloatSum, count: int) -> float:
    """Returns the mean, which for equal terms is that very value.

    Dividing would put the mean of three 0.1s above 0.1.
    """
    rounded, error, common = whole
    return common if common == common else (rounded + error) / count
