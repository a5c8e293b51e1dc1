"""These functions match regular expressions. RE2 finds a match in linear time, so no record can stall a worker."""

import re
from functools import lru_cache
from typing import Any

from tocsin.plugin import Function, Type, hookimpl
from tocsin_plugins.functions._signatures import TEXT, WHOLE, check_length, fixed

LONGEST_PATTERN = 16_384
MOST_REPLACED = 10_000
_MOST_SCANNED = 10**9
"""A replacement scans at most this many characters in all. Each search may have to read all the rest of the text."""


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    import re2

    if len(pattern) > LONGEST_PATTERN:
        raise ValueError(f"a pattern has at most {LONGEST_PATTERN:,} characters")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"this is no pattern that RE2 takes ({reason[:100]})") from None


@lru_cache(maxsize=256)
def _check_group(pattern: str | None, group: int) -> None:
    if pattern is not None and not 0 <= group <= _compiled(pattern).groups:
        raise ValueError(f"the pattern has no group {group}")


def _like(text: str, pattern: str) -> bool:
    return _compiled(pattern).search(text.encode()) is not None  # With bytes, it skips counting characters.


def _extract(text: str, pattern: str, group: int = 0) -> str | None:
    _check_group(pattern, group)
    found = _compiled(pattern).search(data := text.encode())
    start, end = found.span(group) if found else (-1, -1)
    return None if start < 0 else data[start:end].decode(errors="replace")  # Only \C can split a character.


@lru_cache(maxsize=256)
def _pieces(pattern: str | None, replacement: str) -> list[str | int]:
    """Splits a replacement into plain text and the numbers of groups."""
    pieces: list[str | int] = []
    for n, piece in enumerate(re.split(r"\\(.?)", replacement)):
        if n % 2 == 0 or piece == "\\":
            pieces.append(piece)
        elif piece.isascii() and piece.isdigit():
            _check_group(pattern, int(piece))
            pieces.append(int(piece))
        else:
            raise ValueError(r"in a replacement, write \0 to \9 for a group and \\ for a backslash")
    return pieces


def _replace(text: str, pattern: str, replacement: str) -> str:
    pieces = _pieces(pattern, replacement)
    parts: list[str] = []
    length, done, most = len(text), 0, min(MOST_REPLACED, _MOST_SCANNED // (len(text) or 1))
    for count, found in enumerate(_compiled(pattern).finditer(text)):
        start, end = found.span()
        if count and end == done:  # An empty match where the last one ended.
            continue
        if len(parts) == 2 * most:
            raise OverflowError
        spans = [found.span(piece) for piece in pieces if isinstance(piece, int)]
        length += sum(len(p) for p in pieces if isinstance(p, str)) + sum(b - a for a, b in spans) - (end - start)
        check_length(length)
        parts += text[done:start], "".join(p if isinstance(p, str) else found[p] or "" for p in pieces)
        done = end
    return "".join(parts) + text[done:]


@hookimpl
def register_functions() -> list[Function]:
    pattern = TEXT.checked(_compiled)
    group = WHOLE.checked(_check_group, with_previous=True)
    replacement = TEXT.checked(_pieces, with_previous=True)
    return [
        fixed("regexp_like", Type.BOOLEAN, _like, text=TEXT, pattern=pattern),
        fixed("regexp_extract", Type.STRING, _extract, text=TEXT, pattern=pattern, group=group, optional=1),
        fixed("regexp_replace", Type.STRING, _replace, text=TEXT, pattern=pattern, replacement=replacement),
    ]
