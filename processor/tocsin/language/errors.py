"""These errors report the mistakes in a plan, each with its line and column."""

from collections.abc import Iterable
from dataclasses import dataclass

from tocsin.language.hints import Hints, hint_for_word
from tocsin.plugin import did_you_mean

_EXCERPT_WIDTH = 120


@dataclass(frozen=True, slots=True)
class Place:
    """A place is a stretch of one line of text. Lines and columns count from 1."""

    line: int
    column: int
    length: int = 1


class Mistake(Exception):
    """A mistake is one error in a plan. The parser and the checker raise it, and users get it in a `PlanError`."""

    lacks_field = False
    """This is set if the text reads a field that the record doesn't have."""
    is_typo = False
    """This is set if the hint offers a name that is spelt almost the same."""

    def __init__(self, place: Place, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.place = place
        self.message = message
        self.hint = hint

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.place, self.message, self.hint)

    def render(self, text: str, origin: str) -> str:
        """Returns the message, followed by the line of `text` with the place underlined, and the hint."""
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


class Unexpected(Mistake):
    """The text has one kind of word or value where another kind is expected."""


class PlanError(Exception):
    """This error reports all the mistakes that were found in one text, in their order in it.

    `line`, `column`, `message` and `hint` are those of the first. `origin` is the text's name, such as its path.
    """

    def __init__(self, mistakes: Iterable[Mistake], text: str, origin: str) -> None:
        self.mistakes = sorted(mistakes, key=lambda mistake: (mistake.place.line, mistake.place.column))
        super().__init__("\n".join(mistake.render(text, origin) for mistake in self.mistakes))
        first = self.mistakes[0]
        self.line, self.column = first.place.line, first.place.column
        self.message, self.hint = first.message, first.hint
        self.origin, self._text = origin, text

    def __reduce__(self) -> tuple[object, ...]:
        """Lets the error come back from a pool of processes."""
        return type(self), (self.mistakes, self._text, self.origin)


def unknown(place: Place, message: str, word: str, known: Iterable[str]) -> Mistake:
    """Returns the mistake for a name that the plan hasn't defined. Its hint offers the nearest, or else lists a few."""
    names = list(known)
    nearest = did_you_mean(word, names)
    mistake = Mistake(place, message, nearest or _choices(names))
    mistake.is_typo = nearest is not None
    return mistake


def unknown_word(place: Place, message: str, word: str, known: Iterable[str], others: Hints | None = None) -> Mistake:
    """Returns the mistake for a word that the language doesn't have. `others` has those of other languages."""
    names = list(known)
    return Mistake(place, message, hint_for_word(word, names, others) or _choices(names))


def _choices(names: list[str]) -> str | None:
    return f"the choices are {', '.join([*names[:12], '...'] if names[12:] else names)}" if names else None
