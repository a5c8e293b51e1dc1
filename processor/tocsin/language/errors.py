"""Mistakes in a plan, with their place."""

from collections.abc import Iterable
from dataclasses import dataclass

from tocsin.plugin import did_you_mean

_EXCERPT_WIDTH = 120


@dataclass(frozen=True, slots=True)
class Place:
    line: int
    column: int
    length: int = 1


class Mistake(Exception):
    def __init__(self, place: Place, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.place = place
        self.message = message
        self.hint = hint

    def render(self, text: str, origin: str) -> str:
        place = self.place
        line = text.split("\n")[place.line - 1].rstrip().replace("\t", " ")
        skipped = max(0, place.column - _EXCERPT_WIDTH)
        excerpt = line[skipped : place.column + _EXCERPT_WIDTH]
        indent = place.column - 1 - skipped
        lines = [
            f"{origin}:{place.line}:{place.column}: {self.message}",
            f"    {excerpt}",
            f"    {' ' * indent}{'^' * max(1, min(place.length, len(excerpt) - indent))}",
        ]
        return "\n".join([*lines, f"    hint: {self.hint}"] if self.hint else lines)


class PlanError(Exception):
    """All the mistakes that were found in one plan."""

    def __init__(self, mistakes: Iterable[Mistake], text: str, origin: str) -> None:
        self.mistakes = sorted(mistakes, key=lambda mistake: (mistake.place.line, mistake.place.column))
        super().__init__("\n".join(mistake.render(text, origin) for mistake in self.mistakes))


def unknown(place: Place, message: str, word: str, known: Iterable[str]) -> Mistake:
    """A name that isn't among the `known`, with the nearest of them or else a few."""
    names = list(known)
    listed = f"the choices are {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}" if names else None
    return Mistake(place, message, did_you_mean(word, names) or listed)
