"""Plans and inputs as the tests see them. Times are datetimes, and durations timedeltas."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple


@dataclass
class Literal:
    value: Any
    let: str | None = None
    """The LET that stands for it in the text."""


@dataclass
class Column:
    name: str
    stream: str | None = None


@dataclass
class Variable:
    name: str


@dataclass
class Apply:
    """An operator, by its spelling, or a conversion, by its name."""

    symbol: str
    operands: list


@dataclass
class Case:
    subject: Any
    branches: list
    otherwise: Any
    floats: bool
    """Whether some result is a float, so that the whole ones become floats too."""


@dataclass
class Window:
    aggregate: str
    operand: Any
    """None for `*`."""
    width: int | timedelta
    distinct: bool = False
    share: float | None = None
    floats: bool = False
    """Whether it is a sum or a growth of floats, so that its zero is a float too."""


@dataclass
class Source:
    name: str
    fields: dict[str, str]
    keys: list[str]
    time: str
    forget_after: timedelta | None
    reorder: timedelta | None = None


@dataclass
class Select:
    name: str
    parent: str
    columns: dict[str, Any]
    where: Any
    forget_after: timedelta | None


@dataclass
class Set:
    variable: str
    value: Any


@dataclass
class Alert:
    pass


@dataclass
class System:
    pass


@dataclass
class Dump:
    start: int | timedelta
    end: int | timedelta
    of: str | None
    retention: int | None


@dataclass
class Rule:
    name: str
    stream: str
    condition: Any
    hold: timedelta | None
    until: Any
    mode: str | None
    """ONCE or EACH."""
    throttle: timedelta | None
    actions: list
    until_hold: timedelta | None = None
    """The FOR after UNTIL."""


@dataclass
class Plan:
    source: Source
    lets: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, tuple[str, Any]] = field(default_factory=dict)
    """The type and the initial value of each."""
    selects: list[Select] = field(default_factory=list)
    """Parents first."""
    rules: list[Rule] = field(default_factory=list)


class Record(NamedTuple):
    fields: dict[str, Any]
    arrival: datetime
    damage: dict[str, str] = {}  # noqa: RUF012
    """By field: the JSON that stands in the message in place of its value, and can't be read as one."""


class Tick(NamedTuple):
    """What a worker decides by the wall: `advance` or `idle` up to a time, or else `pause` or `resume`."""

    kind: str
    time: datetime | None = None
