"""The operators that are too long to compile inline. Each raises where it has no result."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tocsin.errors import RunError
from tocsin.plugin import SECOND

MAX_STRING_LENGTH = 2**24


def whole_power(base: int, exponent: int) -> int:
    if abs(base) > 1 and exponent > 64:
        raise OverflowError
    return int(base**exponent)


def add_seconds(time: int, seconds: float) -> int:
    return time + round(seconds * SECOND)


def like(text: str, pattern: str) -> bool:
    """Takes the earliest match of each piece between the % signs, so it never backtracks."""
    (first, start), *rest = _pieces(pattern)
    if not rest:
        return first.fullmatch(text) is not None
    *middle, (last, last_length) = rest
    end = len(text) - last_length
    if end < start or not first.match(text) or not last.match(text, end):
        return False
    for piece, _ in middle:
        if not (found := piece.search(text, start, end)):
            return False
        start = found.end()
    return True


@lru_cache(maxsize=1024)
def _pieces(pattern: str) -> list[tuple[re.Pattern[str], int]]:
    return [(re.compile(re.escape(p).replace("_", "."), re.DOTALL), len(p)) for p in pattern.split("%")]


def guarded(name: str, code: Callable[..., Any], no_result: Callable[[], None]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return code(*arguments)
        except (ValueError, ArithmeticError):
            return no_result()
        except Exception as error:
            raise RunError(f"the function {name} failed: {error!r}") from error

    return call


float_power = math.pow
