"""These functions work on text. Positions count characters from 1, as in SQL."""

from collections.abc import Callable
from functools import partial

from tocsin.plugin import Function, Type, hookimpl
from tocsin_plugins.functions._signatures import SEPARATOR, TEXT, WHOLE, check_length, fixed


def _recased(recase: Callable[[str], str], text: str) -> str:
    check_length(len(result := recase(text)))  # One letter can become three.
    return result


def _substring(text: str, start: int, length: int | None = None) -> str:
    first = start - 1 if start >= 0 else len(text) + start
    if length is None:
        return text[max(first, 0) :]
    _check_count(length)
    return text[max(first, 0) : max(first + length, 0)]


def _check_count(length: int) -> None:
    if length < 0:
        raise ValueError("a length can't be below zero")


def _count(text: str, part: str) -> int:
    return text.count(part) if part else 0


def _replace(text: str, old: str, new: str) -> str:
    if not old:
        return text
    if len(new) > len(old):
        check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _split_part(text: str, separator: str, n: int) -> str:
    _check_part(n)
    parts = text.split(separator, n if n > 0 else -1)
    return "" if abs(n) > len(parts) else parts[n - 1 if n > 0 else n]


def _check_part(n: int) -> None:
    if not n:
        raise ValueError("parts count from 1, or from -1 at the end")


@hookimpl
def register_functions() -> list[Function]:
    trims = {"trim": str.strip, "ltrim": str.lstrip, "rtrim": str.rstrip}
    tests = {"starts_with": str.startswith, "ends_with": str.endswith, "contains": str.__contains__}
    length = WHOLE.checked(_check_count)
    return [
        fixed("lower", Type.STRING, partial(_recased, str.lower), text=TEXT),
        fixed("upper", Type.STRING, partial(_recased, str.upper), text=TEXT),
        *(fixed(name, Type.STRING, code, text=TEXT, characters=TEXT, optional=1) for name, code in trims.items()),
        *(fixed(name, Type.BOOLEAN, code, text=TEXT, part=TEXT) for name, code in tests.items()),
        fixed("strpos", Type.INTEGER, lambda text, part: text.find(part) + 1, text=TEXT, part=TEXT),
        fixed("count_substrings", Type.INTEGER, _count, text=TEXT, part=TEXT),
        fixed("replace", Type.STRING, _replace, text=TEXT, old=TEXT, new=TEXT),
        fixed("substring", Type.STRING, _substring, text=TEXT, start=WHOLE, length=length, optional=1),
        fixed("split_part", Type.STRING, _split_part, text=TEXT, separator=SEPARATOR, n=WHOLE.checked(_check_part)),
    ]
