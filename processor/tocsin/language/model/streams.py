"""This module defines `Stream`, and the streams of a SELECT and of the signal algebra. `relations.py` has the rest."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar

from tocsin.language.model.encodings import Output
from tocsin.language.model.expressions import Expression, FieldValue, element, fingerprint
from tocsin.plugin import Field, Type, to_json


@dataclass(frozen=True)
class Column:
    """A column is one value of a record. An array is one, and so is a run of fields that came from `@` or `[_]`."""

    name: str | None
    value: FieldValue
    first: int | None = None
    """The fields of a run are called `<name>_<first>` and onward. It is 0 for an unnamed run, and None for no run."""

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
        """Returns the value of the field with this name, if the column has it."""
        if self.first is None:
            return self.value if name == self.name else None
        prefix, _, number = name.rpartition("_")
        if prefix != self.name or not number.isdecimal() or number != str(int(number)):
            return None
        return element(self.value, int(number) - self.first) if 0 <= int(number) - self.first < self.width else None


@dataclass(frozen=True, eq=False)
class Stream:
    """A stream is a node in the plan's graph: a sequence of records for each key, computed from its `inputs`.

    A stream with no inputs is a root, which is a `Source` or an `Inlet`.
    """

    name: str
    columns: tuple[Column, ...]
    inputs: tuple["Stream", ...]
    keys: Mapping[str, FieldValue]
    labels: frozenset[str]
    """These are the origins of the key and time fields, which identify a sample and are no part of its values."""
    forget_after: int | None
    """This is set only if the stream itself has a FORGET AFTER. See also `forgets_after`."""
    records: str
    """This is the fingerprint of which records the stream has, whatever their fields."""
    interval: Fraction | None
    """This is the time between records, in seconds. A stream that has one is a signal."""
    start: int
    """This is the number of the first record."""

    stands: ClassVar[bool] = False
    """If this is set, a record holds until the next one, so that time alone can complete a FOR."""
    passes_records_on: ClassVar[bool] = True
    """This is unset if a record is made of several of the input's, so that it doesn't stand even if those do."""
    always_runs: ClassVar[bool] = False
    """If this is set, the stream is computed even if no rule needs it, for another stage or for queries."""

    @property
    def title(self) -> str:
        """Returns the name by which messages call the stream."""
        return title_of(self.name)

    @property
    def reads(self) -> Sequence[Expression]:
        """Returns the expressions that the stream computes from its inputs' records."""
        return [column.value for parent in self.inputs for column in parent.columns]

    @property
    def makes_records(self) -> bool:
        """Returns whether timers give the stream records, with times that its input never had."""
        return False

    @property
    def can_repeat(self) -> bool:
        return False

    @cached_property
    def holdback(self) -> int:
        """Returns how far a root's watermark can be behind that of its sources, because of flushes and joins."""
        return 0

    @cached_property
    def waits_for_flushes(self) -> bool:
        """Returns whether any of a root's records come of a group's flushes."""
        return False

    @cached_property
    def awaits_watermark(self) -> bool:
        """Returns whether a root has records that idle time can't bring, since they come of tumbling windows."""
        return False

    @cached_property
    def copies(self) -> int:
        """Returns the most records that one record of each source can become here. Signals have their own limit."""
        return max((giver.copies for giver in self.record_inputs), default=1)

    @cached_property
    def column_ids(self) -> list[str]:
        """Returns the names under which saved values find their columns again after an edit."""
        seen: Counter[str] = Counter()
        ids = [f"{c.name}:{c.value.type.widest.name}{f'[{n}]' if (n := c.value.length) else ''}" for c in self.columns]
        for n, id in enumerate(ids):
            ids[n] += f":{seen[id]}" if seen[id] else ""
            seen[id] += 1
        return ids

    @property
    def is_named(self) -> bool:
        """Returns whether the plan names the stream. The result of an operator has a name that no plan could use."""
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
        """Returns the position and the name of each field that is one DECIMAL, and is not masked."""
        decimals = ((n, f.name) for n, f in enumerate(self.fields) if f.type is Type.DECIMAL and not f.length)
        return [(n, name) for n, name in decimals if name not in self.masked_names]

    @cached_property
    def readable(self) -> list[str]:
        """Returns the names of the fields, then of the key fields that the stream doesn't carry."""
        return list(dict.fromkeys([*(field.name for field in self.fields), *self.keys]))

    def key_object(self, key: Any) -> dict[str, Any]:
        """Returns a key as JSON, with its real values. To show a key, use `Masker.key`."""
        return to_json(self._key_fields, key if isinstance(key, tuple) else [key])

    @cached_property
    def _key_fields(self) -> list[Field]:
        return [Field(name, value.type) for name, value in self.keys.items()]

    @cached_property
    def lineage(self) -> list["Stream"]:
        """Returns this stream, then all that it is derived from under the same key."""
        return self._reached(lambda stream: stream.inputs)

    @property
    def record_inputs(self) -> Sequence["Stream"]:
        """Returns the inputs whose records become this stream's. The other inputs only add fields."""
        return self.inputs

    @cached_property
    def spine(self) -> list["Stream"]:
        """Returns the part of the lineage that the stream's records come through."""
        return self._reached(lambda stream: stream.record_inputs)

    @cached_property
    def origins(self) -> frozenset["Stream"]:
        """Returns the roots of the spine. Their records keep a key alive, and their tombstones retire it."""
        return frozenset(stream for stream in self.spine if not stream.inputs)

    @cached_property
    def standing(self) -> "Stream | None":
        """Returns the index or live groups whose records this stream passes on, if there is one. See `stands`."""
        stream = self
        while not stream.stands and stream.passes_records_on and len(stream.record_inputs) == 1:
            stream = stream.record_inputs[0]
        return stream if stream.stands else None

    def _reached(self, parents: Callable[["Stream"], Sequence["Stream"]]) -> list["Stream"]:
        found, waiting = {self: None}, [self]
        for stream in waiting:
            waiting += [parent for parent in parents(stream) if parent not in found]
            found |= dict.fromkeys(parents(stream))
        return list(found)

    @cached_property
    def roots(self) -> list["Stream"]:
        """Returns the sources and inlets in the lineage, from left to right."""
        return roots_of(self, lambda stream: stream.inputs)

    @cached_property
    def sources(self) -> list["Stream"]:
        """Returns the declared streams that this one comes from, under whatever key."""
        if not self.inputs:
            return [self]
        return list(dict.fromkeys(source for root in self.roots for source in root.sources))

    @cached_property
    def timeline(self) -> tuple[str, ...]:
        """Returns the names of the streams whose records move a key's latest time, as this one's windows and rules see
        it.
        """
        return tuple(sorted(s.name for s in self.sequence.spine if s.makes_records or not s.inputs))

    @property
    def forgets_after(self) -> int | None:
        """Returns the FORGET AFTER that applies to the stream's state, wherever it is written."""
        return max(stream.forget_after or 0 for stream in ([self.lifetime] if self.lifetime else self.origins)) or None

    @cached_property
    def sequence(self) -> "Stream":
        """Returns the first stream that has exactly the same records as this one."""
        return next(stream for stream in reversed(self.spine) if stream.records == self.records)

    @cached_property
    def lifetime(self) -> "Stream | None":
        """Returns the SELECT whose FORGET AFTER applies to this stream's state, or None if that of the sources does."""
        stream = self
        while len(stream.inputs) == 1 or (stream.inputs and stream.records == stream.inputs[0].records):
            if stream.forget_after:
                return stream
            stream = stream.inputs[0]
        return None

    @property
    def lag(self) -> Fraction:
        """Returns the most seconds after its own instant at which a signal's record can be computed."""
        stream = self
        while stream.inputs and not isinstance(stream, Rearranged):
            stream = stream.inputs[0]
        return stream.delay if isinstance(stream, Rearranged) else Fraction(0)

    @cached_property
    def drifts(self) -> bool:
        """Returns whether each record comes later after its instant than the one before."""
        picks = [feed for stream in self.lineage if isinstance(stream, Rearranged) for feed in stream.feeds]
        return any(feed.drifts for feed in picks)


@dataclass(frozen=True, eq=False)
class Select(Stream):
    """This stream computes an expression for each column. It stands for a SELECT, or for a reducer in a FROM."""

    expressions: tuple[Expression, ...]
    where: Expression | None = None
    output: Output | None = None
    is_having: bool = False
    """If this is set, `where` is the HAVING of a group, whose episodes end when it fails that."""

    @property
    def reads(self) -> Sequence[Expression]:
        return [*self.expressions, *([self.where] if self.where else [])]

    @property
    def parent(self) -> Stream:
        return self.inputs[0]


@dataclass(frozen=True)
class Pick:
    """A pick says that record n of an operator reads record floor(scale * n + offset) of its operand."""

    scale: Fraction
    offset: Fraction = Fraction(0)

    @staticmethod
    def ceiling(scale: Fraction, offset: Fraction = Fraction(0)) -> "Pick":
        return Pick(scale, offset + 1 - Fraction(1, math.lcm(scale.denominator, offset.denominator)))

    def at(self, n: int) -> int:
        return math.floor(self.scale * n + self.offset)

    def first_reaching(self, position: int) -> int:
        """Returns the least n that reads this position or a later one."""
        return max(0, math.ceil((position - self.offset) / self.scale))


@dataclass(frozen=True)
class Feed:
    """A feed says what an operator reads of one operand."""

    stream: Stream
    values: tuple[Expression, ...]
    pick: Pick
    """This picks the newest record that is read, or for `@`, the newest of the flattened fields."""
    span: int | None = None
    """For `@`, this is how many flattened fields are read."""
    drifts: bool = False

    @property
    def per_record(self) -> int:
        """Returns how many positions each record of the operand takes."""
        return sum(value.length or 1 for value in self.values) if self.span else 1

    @property
    def oldest(self) -> Pick:
        return Pick(self.pick.scale, self.pick.offset - (self.span or 1) + 1)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.stream.records, bool(self.span), *(value.fingerprint for value in self.values))


class Shape(Enum):
    """A shape says how an operator lays out what it reads."""

    SIDE_BY_SIDE = auto()
    """A record has the columns of each feed in turn."""
    ALTERNATING = auto()
    """A record has the first feed's columns where that feed's pick is about to move on, and else the second's."""
    NEWEST_FIRST = auto()
    OLDEST_FIRST = auto()


@dataclass(frozen=True, eq=False)
class Rearranged(Stream):
    """This stream is the result of one operator of the signal algebra."""

    shape: Shape
    feeds: tuple[Feed, ...]
    delay: Fraction
    """This is the stream's `lag`."""


def title_of(name: str) -> str:
    """Returns the plan's own name in a stream's name. See `Stream.is_named`."""
    return name.lstrip('"').partition(" ")[0] if name.startswith('"') else name


def roots_of(last: Stream, parents: Callable[[Stream], Sequence[Stream]]) -> list[Stream]:
    """Returns the roots above a stream, depth first. `parents` returns a stream's inputs in the order to visit."""
    found: dict[Stream, None] = {}
    waiting = [last]
    while waiting:
        if (stream := waiting.pop()) not in found:
            found[stream] = None
            waiting += reversed(parents(stream))
    return [stream for stream in found if not stream.inputs]


def samples(columns: Sequence[Column], labels: frozenset[str]) -> list[FieldValue]:
    """Returns the values that `@`, `[_]` and the reducers take of a record, which are all but its key and time."""
    return [column.value for column in columns if column.value.origin not in labels]
