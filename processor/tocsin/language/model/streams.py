"""The streams of a checked plan."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, cast

from tocsin.language.model.expressions import Expression, FieldValue, element, fingerprint
from tocsin.plugin import Field, Type, to_json

if TYPE_CHECKING:
    from tocsin.language.model.sources import Output, Source


@dataclass(frozen=True)
class Column:
    """One value of a record. An array is one, and so is a run of fields that came from `@` or `[_]`."""

    name: str | None
    value: FieldValue
    first: int | None = None
    """For a run, whose fields are called `<name>_<first>` and onward. An unnamed run has 0."""

    @property
    def width(self) -> int:
        return self.value.length or 1

    @property
    def fields(self) -> list[Field]:
        return [self.field_at(n) for n in range(self.field_count)]

    @property
    def field_count(self) -> int:
        return 1 if self.first is None else self.width

    def field_at(self, position: int) -> Field:
        value = self.value
        if self.first is None:
            return Field(self.name or "", value.type, value.length, value.size)
        return Field(f"{self.name}_{self.first + position}", value.type, None, value.size)

    @property
    def null(self) -> Any:
        return None if self.value.length is None else [None] * self.value.length

    def find(self, name: str) -> Expression | None:
        if self.first is None:
            return self.value if name == self.name else None
        prefix, _, number = name.rpartition("_")
        if prefix != self.name or not number.isdecimal() or number != str(int(number)):
            return None
        return element(self.value, int(number) - self.first) if 0 <= int(number) - self.first < self.width else None


@dataclass(frozen=True, eq=False)
class Stream:
    name: str
    columns: tuple[Column, ...]
    inputs: tuple["Stream", ...]
    keys: Mapping[str, FieldValue]
    labels: frozenset[str]
    """The origins of the key and time fields, which say whose a sample is and are no part of it."""
    forget_after: int | None
    """Only where the stream has the clause itself."""
    records: str
    """The fingerprint of which records this stream has, whatever their fields."""
    interval: Fraction | None
    """In seconds. A stream that has one is a signal."""
    start: int
    """The number of its first record."""

    stands: ClassVar[bool] = False
    """Whether a record holds until the next one, so that time alone can complete a FOR."""
    makes_records: ClassVar[bool] = False
    """Whether timers give it records, with times that its input never had."""
    always_runs: ClassVar[bool] = False
    """Whether it is computed even if no rule needs it, for the sake of another flow or of queries."""

    @property
    def title(self) -> str:
        """What messages call it."""
        return self.name.lstrip('"').partition(" ")[0] if not self.is_named else self.name

    @property
    def reads(self) -> Sequence[Expression]:
        """What it computes from its inputs' records."""
        return [column.value for parent in self.inputs for column in parent.columns]

    @property
    def can_repeat(self) -> bool:
        return False

    @cached_property
    def holdback(self) -> int:
        """For a root: how far its clock can be behind its sources', because it waits for flushes."""
        return 0

    @cached_property
    def copies(self) -> int:
        """At most how many records one of each source gives it. Signals have a limit of their own."""
        return max((giver.copies for giver in self.givers), default=1)

    @cached_property
    def column_ids(self) -> list[str]:
        """Names under which saved values find their columns again after an edit."""
        seen: Counter[str] = Counter()
        ids = [f"{c.name}:{c.value.type.widest.name}{f'[{n}]' if (n := c.value.length) else ''}" for c in self.columns]
        for n, id in enumerate(ids):
            ids[n] += f":{seen[id]}" if seen[id] else ""
            seen[id] += 1
        return ids

    @property
    def is_named(self) -> bool:
        """Whether the plan names it. The result of an operator has a name that no plan could use."""
        return not self.name.startswith('"')

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(field for column in self.columns for field in column.fields)

    @cached_property
    def masked_names(self) -> frozenset[str]:
        return frozenset(field.name for column in self.columns if column.value.masked for field in column.fields)

    @cached_property
    def masked_places(self) -> list[int]:
        return [place for place, field in enumerate(self.fields) if field.name in self.masked_names]

    @cached_property
    def masked_keys(self) -> list[str]:
        return [name for name, value in self.keys.items() if value.masked]

    @cached_property
    def decimals(self) -> list[tuple[int, str]]:
        """The position and the name of each field that is one DECIMAL, and is not masked."""
        decimals = ((n, f.name) for n, f in enumerate(self.fields) if f.type is Type.DECIMAL and not f.length)
        return [(n, name) for n, name in decimals if name not in self.masked_names]

    @cached_property
    def readable(self) -> list[str]:
        """The names of the fields, then of the key fields that the stream doesn't carry."""
        return list(dict.fromkeys([*(field.name for field in self.fields), *self.keys]))

    def key_object(self, key: Any) -> dict[str, Any]:
        """A key as JSON, with its real values. What is shown comes from `Masker.key`."""
        return to_json(self._key_fields, key if isinstance(key, tuple) else [key])

    @cached_property
    def _key_fields(self) -> list[Field]:
        return [Field(name, value.type) for name, value in self.keys.items()]

    @cached_property
    def lineage(self) -> list["Stream"]:
        """This stream, then all that it is derived from under the same key."""
        return self._reached(lambda stream: stream.inputs)

    @property
    def givers(self) -> Sequence["Stream"]:
        """The inputs whose records become its own. The others only lend fields."""
        return self.inputs

    @cached_property
    def spine(self) -> list["Stream"]:
        """The part of its lineage that its records come through."""
        return self._reached(lambda stream: stream.givers)

    @cached_property
    def origins(self) -> frozenset["Stream"]:
        """The roots of its spine. Their records keep a key alive, and their tombstones retire it."""
        return frozenset(stream for stream in self.spine if not stream.inputs)

    @cached_property
    def standing(self) -> "Stream | None":
        """The stream that stands, if this one's records are some of that one's."""
        stream = self
        while not stream.stands and len(stream.givers) == 1:
            stream = stream.givers[0]
        return stream if stream.stands else None

    def _reached(self, parents: Callable[["Stream"], Sequence["Stream"]]) -> list["Stream"]:
        found, waiting = {self: None}, [self]
        for stream in waiting:
            waiting += [parent for parent in parents(stream) if parent not in found]
            found |= dict.fromkeys(parents(stream))
        return list(found)

    @cached_property
    def roots(self) -> list["Stream"]:
        """The sources and inlets in its lineage, from left to right."""
        found: dict[Stream, None] = {}
        waiting = [self]
        while waiting:
            if (stream := waiting.pop()) not in found:
                found[stream] = None
                waiting += reversed(stream.inputs)
        return [stream for stream in found if not stream.inputs]

    @cached_property
    def sources(self) -> list["Source"]:
        """The declared streams that it comes from, under whatever key."""
        if not self.inputs:
            return [cast("Source", self)]
        return list(dict.fromkeys(source for root in self.roots for source in root.sources))

    @cached_property
    def timeline(self) -> tuple[str, ...]:
        """The streams whose records move the key's latest time, as this stream's windows and rules see it."""
        return tuple(sorted(s.name for s in self.sequence.spine if s.makes_records or not s.inputs))

    @property
    def forgets_after(self) -> int | None:
        return max(stream.forget_after or 0 for stream in ([self.lifetime] if self.lifetime else self.origins)) or None

    @cached_property
    def sequence(self) -> "Stream":
        """The first stream that has the very records of this one."""
        return next(stream for stream in reversed(self.spine) if stream.records == self.records)

    @cached_property
    def lifetime(self) -> "Stream | None":
        """The SELECT whose FORGET AFTER rules this stream's state. None where the sources' does."""
        stream = self
        while len(stream.inputs) == 1 or (stream.inputs and stream.records == stream.inputs[0].records):
            if stream.forget_after:
                return stream
            stream = stream.inputs[0]
        return None

    @property
    def lag(self) -> Fraction:
        """At most how long after its own instant a signal's record can be computed."""
        stream = self
        while stream.inputs and not isinstance(stream, Rearranged):
            stream = stream.inputs[0]
        return stream.delay if isinstance(stream, Rearranged) else Fraction(0)

    @cached_property
    def drifts(self) -> bool:
        """Whether each record comes later after its instant than the one before."""
        picks = [feed for stream in self.lineage if isinstance(stream, Rearranged) for feed in stream.feeds]
        return any(feed.drifts for feed in picks)


@dataclass(frozen=True, eq=False)
class Select(Stream):
    """A reducer is one too."""

    expressions: tuple[Expression, ...]
    where: Expression | None
    output: "Output | None"

    @property
    def reads(self) -> Sequence[Expression]:
        return [*self.expressions, *([self.where] if self.where else [])]

    @property
    def parent(self) -> Stream:
        return self.inputs[0]


@dataclass(frozen=True)
class Pick:
    """Record n reads its operand's record floor(scale * n + offset)."""

    scale: Fraction
    offset: Fraction = Fraction(0)

    @staticmethod
    def ceiling(scale: Fraction, offset: Fraction = Fraction(0)) -> "Pick":
        return Pick(scale, offset + 1 - Fraction(1, math.lcm(scale.denominator, offset.denominator)))

    def at(self, n: int) -> int:
        return math.floor(self.scale * n + self.offset)

    def first_reaching(self, position: int) -> int:
        """The least n that reads this position or a later one."""
        return max(0, math.ceil((position - self.offset) / self.scale))


@dataclass(frozen=True)
class Feed:
    """What an operator reads of one operand."""

    stream: Stream
    values: tuple[Expression, ...]
    pick: Pick
    """Of the newest record that is read, or for `@`, of the newest of the flattened fields."""
    span: int | None = None
    """For `@`: how many flattened fields are read."""
    drifts: bool = False

    @property
    def per_record(self) -> int:
        """How many positions each record of the operand takes."""
        return sum(value.length or 1 for value in self.values) if self.span else 1

    @property
    def oldest(self) -> Pick:
        return Pick(self.pick.scale, self.pick.offset - (self.span or 1) + 1)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.stream.records, bool(self.span), *(value.fingerprint for value in self.values))


class Shape(Enum):
    SIDE_BY_SIDE = auto()
    """A record has the columns of each feed in turn."""
    ALTERNATING = auto()
    """It has those of the first feed where that one's pick is about to move on, or else the second's."""
    NEWEST_FIRST = auto()
    OLDEST_FIRST = auto()


@dataclass(frozen=True, eq=False)
class Rearranged(Stream):
    """The result of one operator of the algebra."""

    shape: Shape
    feeds: tuple[Feed, ...]
    delay: Fraction
    """Its lag."""


def samples(columns: Sequence[Column], labels: frozenset[str]) -> list[FieldValue]:
    """What `@`, `[_]` and the reducers take of a record."""
    return [column.value for column in columns if column.value.origin not in labels]
