"""This module spells values, keys and lengths of time as people read them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND, show

ROUNDED = "≈"
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": MILLISECOND}


def spell_value(value: Any) -> str:
    """Spells a JSON value, with enough digits to tell which side of a threshold it is on."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "NULL" if value is None else show(value)


def spell_key(key: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={show(value)}" for name, value in key.items())


def spell_length(length: float) -> str:
    """Spells a length of time in its two largest units."""
    for unit, size, smaller, part in (("d", DAY, "h", HOUR), ("h", HOUR, "m", MINUTE), ("m", MINUTE, "s", SECOND)):
        if length >= size:
            whole, rest = divmod(int(length) // part, size // part)
            return f"{whole}{unit} {rest}{smaller}" if rest else f"{whole}{unit}"
    return f"{length / MILLISECOND:g}ms" if 0 < length < SECOND else f"{length / SECOND:.3g}s"


def spell_span(length: float) -> str:
    """Spells a length of time as a figure, which is marked if its two largest units don't hold all of it."""
    text = spell_length(length)
    spelled = sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([\d.]+)([a-z]+)", text))
    return text if abs(spelled - length) < 0.25 else ROUNDED + text


def spell_seconds(seconds: float) -> str:
    return spell_span(seconds * SECOND)


def spell_rate(rate: float) -> str:
    """Spells a figure in a few digits, and marks it if it has more."""
    text = f"{rate:.2g}" if 0 < rate < 0.1 else f"{rate:,.0f}" if rate >= 100 else f"{rate:.2f}"
    return text if math.isclose(float(text.replace(",", "")), rate, rel_tol=1e-12) else ROUNDED + text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
