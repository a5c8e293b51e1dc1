"""A path says where a value is in a document of dicts and lists."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_MOST_STEPS = 32
_STEP = re.compile(
    r"""\.(?P<name>[^.\[\]"]+) | \.?"(?P<quoted>[^"]*)" | \["(?P<bracketed>[^"]*)"\]
    | \[(?P<position>-?[0-9]{1,9})\] | \[\*?\] | \[(?P<member>[^\]=]+)="?(?P<value>[^\]"]*)"?\]""",
    re.VERBOSE,
)


class Having(NamedTuple):
    """This step finds the first object of an array whose member has this value."""

    member: str
    value: str


Step = str | int | Having | None
"""A step is a member's name, a position, a search, or None for each item of an array."""


@dataclass(frozen=True, slots=True)
class Path:
    """A path is the parsed form of what follows PATH or EXPLODE."""

    text: str
    steps: tuple[Step, ...]
    level: int | None = None
    """This says where the steps start: 0 is the whole document, 1 the item of the first exploded array, and so on.

    With None, they start from the innermost of those that has the first step.
    """

    @staticmethod
    def parse(text: str) -> "Path":
        """Returns the path that a text such as `a.b[0]` spells. Raises ValueError."""
        rooted = re.match(r"\$($|[.\[])", text)
        rest = text[1:] if rooted else text if text.startswith("[") else f".{text}"
        steps: list[Step] = []
        while rest:
            if not (found := _STEP.match(rest)):
                raise ValueError(f"this path can't be read from {rest[:20]!r} on")
            if len(steps) == _MOST_STEPS:
                raise ValueError(f"a path has at most {_MOST_STEPS} steps")
            if found["member"]:
                steps.append(Having(found["member"].strip(), found["value"].strip()))
            elif found["position"]:
                steps.append(int(found["position"]))
            else:
                steps.append(found.lastgroup and found[found.lastgroup])
            rest = rest[found.end() :]
        return Path(text, tuple(steps), 0 if rooted else None)

    @staticmethod
    def of(*steps: Step) -> "Path":
        text = "".join(map(_spelt, steps)).removeprefix(".")
        return Path(text or "$", steps)

    @property
    def legs(self) -> list[tuple[Step, ...]]:
        """Returns, for the path of an EXPLODE, the steps to each array from an item of the one before."""
        legs: list[tuple[Step, ...]] = [()]
        steps = self.steps[:-1] if self.steps[-1:] == (None,) else self.steps
        for step in steps:
            if step is None:
                legs.append(())
            else:
                legs[-1] += (step,)
        return legs

    def within(self, explode: "Path | None") -> "Path":
        """Returns the path, made to start from an exploded array's item if it leads through one.

        It raises ValueError for a [*] that the stream doesn't explode.
        """
        legs = explode.legs if explode else []
        for level in range(len(legs), 0, -1):
            way = tuple(step for leg in legs[:level] for step in (*leg, None))
            rest = self.steps[len(way) :]
            if self.steps[: len(way)] == way and None not in rest:
                return Path(self.text, rest, level)
            rest = self.steps[len(way) - 1 :]  # The last [*] may be left out.
            if self.steps[: len(way) - 1] == way[:-1] and None not in rest and (not rest or type(rest[0]) is str):
                return Path(self.text, rest, level)
        if None in self.steps:
            raise ValueError("[*] stands only for an array that the stream explodes")
        return self

    def start(self, scopes: Sequence[Any]) -> Any:
        """Returns the value that the steps start from. `scopes` has the document, then each exploded array's item."""
        if self.level is not None:
            return scopes[self.level]
        first = self.steps[0]
        for scope in scopes[:0:-1]:
            if first in scope if type(scope) is dict else type(scope) is list and type(first) is not str:
                return scope
        return scopes[0]

    @property
    def names(self) -> tuple[str, ...] | None:
        """Returns the steps if each is a member's name, and else None."""
        names = tuple(step for step in self.steps if isinstance(step, str))
        return names if names and len(names) == len(self.steps) else None


def _spelt(step: Step) -> str:
    match step:
        case Having(member, value):
            return f"[{member}={value}]"
        case str():
            return f".{step}" if re.fullmatch(r'[^.\[\]"$][^.\[\]"]*', step) else f'."{step}"'
    return "[*]" if step is None else f"[{step}]"


def walk(value: Any, steps: tuple[Step, ...]) -> Any:
    """Returns the value that the steps lead to, or None if the way ends early."""
    for step in steps:
        if type(step) is str:
            value = value.get(step) if type(value) is dict else None
        elif type(value) is not list:
            return None
        elif isinstance(step, Having):
            member, wanted = step
            value = next((v for v in value if type(v) is dict and member in v and str(v[member]) == wanted), None)
        else:
            value = value[step] if isinstance(step, int) and -len(value) <= step < len(value) else None
    return value
