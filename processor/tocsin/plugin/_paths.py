"""Where a value is in a document of dicts and lists."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

_MOST_STEPS = 32
_STEP = re.compile(
    r"""\.(?P<name>[^.\[\]"]+) | \.?"(?P<quoted>[^"]*)" | \["(?P<bracketed>[^"]*)"\]
    | \[(?P<position>-?[0-9]{1,9})\] | \[\*?\] | \[(?P<member>[^\]=]+)="?(?P<value>[^\]"]*)"?\]""",
    re.VERBOSE,
)


class Having(NamedTuple):
    """The first object of an array whose member has this value."""

    member: str
    value: str


Step = str | int | Having | None
"""A member, a position, a search, or None for each item of an array."""


@dataclass(frozen=True, slots=True)
class Path:
    text: str
    steps: tuple[Step, ...]
    level: int | None = None
    """What the steps start from: 0 is the whole document, 1 the item of the first exploded array, and so on.

    None is the innermost of those that has the first step.
    """

    @staticmethod
    def parse(text: str) -> "Path":
        """Raises ValueError."""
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
            else:
                steps.append(int(found["position"]) if found["position"] else found[found.lastgroup or 0])
                steps[-1] = steps[-1] if found.lastgroup else None
            rest = rest[found.end() :]
        return Path(text, tuple(steps), 0 if rooted else None)

    @staticmethod
    def of(*steps: Step) -> "Path":
        text = "".join(map(_spelt, steps)).removeprefix(".")
        return Path(text or "$", steps)

    @property
    def names(self) -> tuple[str, ...] | None:
        """Its steps, if each is a member's name."""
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
    """None where the way ends early."""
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
