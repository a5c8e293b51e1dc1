"""A path says where a value is in a document of dicts and lists."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from tocsin.plugin._json_text import json_in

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
    or_message: bool = False
    """With this, EXPLODE takes a message that lacks the first array as that array's one item."""
    _firsts: frozenset[Step] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_firsts", frozenset(name for name, _ in first_members(self.steps)))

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
        first, is_long = self.steps[0], len(self._firsts) > 1
        for scope in scopes[:0:-1]:
            if type(scope) is dict:
                if first in scope or (is_long and not scope.keys().isdisjoint(self._firsts)):
                    return scope
            elif type(first) is not str if type(scope) is list else walk(scope, self.steps) is not None:
                return scope
        return scopes[0]

    @property
    def undotted(self) -> "Path":
        """Returns the path with a step for each part of a dotted name, which reads the nested form too."""
        parts = (step.split(".") if type(step) is str and all(step.split(".")) else [step] for step in self.steps)
        return Path.of(*(step for part in parts for step in part))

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


@lru_cache(maxsize=1024)
def first_members(steps: tuple[Step, ...]) -> list[tuple[str, tuple[Step, ...]]]:
    """Returns each member that the steps may enter first, with the steps that are then left, in the order to try them.

    For `a.b.c` those members are `a`, `a.b` and `a.b.c`.
    """
    names = [str(step) for step in takewhile(lambda step: type(step) is str, steps)]
    return [(".".join(names[:count]), steps[count:]) for count in range(1, len(names) + 1)]


def walk(value: Any, steps: tuple[Step, ...], parsed: dict[str, Any] | None = None) -> Any:
    """Returns the value that the steps lead to, or None if there is none.

    The steps go through dotted names, and into JSON that is held as text. Such texts are kept in `parsed`, so that a
    caller with several paths has each text parsed only once.
    """
    found = value
    for step in steps:  # Nearly all values are plainly nested, and this loop finds those far sooner than a search.
        if type(found) is dict:
            found = found.get(step) if type(step) is str else None
        elif type(found) is list:
            found = _item(found, step)
        else:
            break
    else:
        if found is not None or len(steps) < 2:
            return found
    return _search(value, steps, {} if parsed is None else parsed)


def _search(value: Any, steps: tuple[Step, ...], parsed: dict[str, Any]) -> Any:
    if value is None or not steps:
        return value
    if type(value) is str:
        value = parsed[value] if value in parsed else parsed.setdefault(value, json_in(value))
    if type(value) is list:
        return _search(_item(value, steps[0]), steps[1:], parsed)
    if type(value) is dict:
        for name, rest in first_members(steps):
            if name in value and (found := _search(value[name], rest, parsed)) is not None:
                return found
    return None


def _item(items: list[Any], step: Step) -> Any:
    if isinstance(step, Having):
        member, wanted = step
        return next((v for v in items if type(v) is dict and member in v and str(v[member]) == wanted), None)
    return items[step] if isinstance(step, int) and -len(items) <= step < len(items) else None
