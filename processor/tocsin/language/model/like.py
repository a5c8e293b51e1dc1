"""This module matches the patterns of LIKE and ILIKE."""

import re
from functools import lru_cache


def like(text: str, pattern: str, escape: str = "", any_case: bool = False) -> bool:
    """Matches a pattern. It takes the earliest match of each piece between the % signs, so it never backtracks."""
    (first, start), *rest = pieces_of(pattern, escape, any_case)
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


def like_in_any_case(text: str, pattern: str, escape: str = "") -> bool:
    return like(text, pattern, escape, True)


@lru_cache(maxsize=1024)
def pieces_of(pattern: str, escape: str, any_case: bool) -> list[tuple[re.Pattern[str], int]]:
    """Returns the pieces between the % signs, with their lengths. Raises ValueError for a bad use of the escape."""
    if len(escape) > 1:
        raise ValueError("an ESCAPE is one character")
    pieces: list[list[str]] = [[]]
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            if (escaped := next(characters, None)) is None:
                raise ValueError("the pattern ends in its ESCAPE; write that twice to match it")
            pieces[-1].append(re.escape(escaped))
        elif character == "%":
            pieces.append([])
        else:
            pieces[-1].append("." if character == "_" else re.escape(character))
    flags = re.DOTALL | (re.IGNORECASE if any_case else re.NOFLAG)
    return [(re.compile("".join(piece), flags), len(piece)) for piece in pieces]
