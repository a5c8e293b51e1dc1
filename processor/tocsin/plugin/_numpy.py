"""This module turns NumPy's values into Python's own, without ever importing NumPy."""

from datetime import datetime
from typing import Any


def without_numpy(value: Any) -> Any:
    """Returns a NumPy scalar as the bool, number, text or datetime that it stands for, and an array as a list.

    Any other value is returned as it is.
    """
    if type(value).__module__ != "numpy" or not hasattr(value, "dtype"):
        return value
    if value.ndim:
        return list(map(without_numpy, value))
    match value.dtype.kind:
        case "f":
            return float(value)
        case "b" | "i" | "u" | "U" | "O":
            return value.item()
        case "M":  # In any finer unit, or past the year 9999, its item is a bare number.
            time = value.astype("datetime64[us]").item()
            return time if time is None or isinstance(time, datetime) else value
    return value
