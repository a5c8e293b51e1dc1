"""These streams join other streams, index them, group them, or take their records to another key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from tocsin.language.model.expressions import Expression, FieldValue, Total
from tocsin.language.model.periods import Periods
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Column, Stream
from tocsin.plugin import Fold


@dataclass(frozen=True, eq=False)
class Union(Stream):
    """A union has the records of both its inputs."""

    sides: tuple[tuple[Expression, ...], ...]
    """For each input, this has the value of each column."""

    @cached_property
    def copies(self) -> int:
        return sum(side.copies for side in self.inputs)

    @property
    def overlaps(self) -> bool:
        """Returns whether both inputs can have a record at the same instant, because they share a root."""
        return bool(set(self.inputs[0].roots) & set(self.inputs[1].roots))


@dataclass(frozen=True, eq=False)
class Paired(Stream):
    """This stream has each record of the first input, followed by the key's latest record of the second."""

    @property
    def record_inputs(self) -> Sequence[Stream]:
        return self.inputs[:1]


@dataclass(frozen=True)
class Match:
    """A match says how a record finds its row in a table: by the KEY fields, or by a range."""

    values: tuple[Expression, ...]
    """There is one value for each KEY field, or else the one value that is in the range."""
    bounds: tuple[int, int] | None = None
    """These are the positions of the fields that hold the range's ends."""
    open_ends: tuple[bool, bool] = (False, False)


@dataclass(frozen=True, eq=False)
class LookedUp(Stream):
    """This stream has each record of its input, followed by fields of a table's row."""

    table: Source
    match: Match
    places: tuple[int, ...]
    """These are the positions of those fields in the row."""
    owner: str
    """This is the name of the SELECT that has the LOOKUP."""

    @property
    def reads(self) -> Sequence[Expression]:
        return [*super().reads, *self.match.values]


@dataclass(frozen=True, eq=False)
class Index(Stream):
    """An index keeps each key's latest record. It has its input's columns, then `expired`."""

    ttl: int | None
    """This is None for entries that never expire. With `ttl_column`, it applies where that column is NULL."""
    ttl_column: int | None
    roster: LookedUp | None = None
    """With EXPECT, this is its input, which looks each key up in the table of the keys that ought to report."""

    stands = always_runs = True

    @property
    def makes_records(self) -> bool:
        return True


NullKeys = Literal["refused", "dropped", "kept"]


@dataclass(frozen=True, eq=False)
class Outlet(Stream):
    """An outlet is where records leave their stage, for an `Inlet` of another."""

    owner: str
    values: tuple[Expression, ...]
    key_values: tuple[Expression, ...]
    rolled_up: bool = False
    """If this is set, each record also goes to every shorter prefix of its key, filled up with NULLs."""
    null_keys: NullKeys = "refused"
    """This says what becomes of a record whose new key has a NULL."""

    always_runs = True

    @property
    def lateness(self) -> int:
        """Returns how far behind its stage's watermark it may date a record. Its inlet's stays so far back."""
        return 0

    @property
    def reads(self) -> Sequence[Expression]:
        return [*self.values, *self.key_values]

    @property
    def keeps_key(self) -> bool:
        return not self.rolled_up and self.key_values == tuple(self.keys.values())


@dataclass(frozen=True, eq=False, kw_only=True)
class EntryOutlet(Outlet):
    """This outlet tells live groups which entries join, change and leave them.

    Its inlet has two more columns at the end: which entry it is, and whether it is alive.
    """

    index: Index
    where: Expression | None
    keeps_expired: bool = False
    """This is set if the group's SELECT reads `expired`. An entry then stays in its group after it has expired."""

    @property
    def reads(self) -> Sequence[Expression]:
        return [*super().reads, *([self.where] if self.where else [])]


@dataclass(frozen=True, eq=False)
class FlushedGroups(Stream):
    """This stream is a GROUP BY that adds records up over a stretch of time. Its flushes leave for an `Inlet`."""

    owner: str
    totals: tuple[Total, ...]
    grace: int

    always_runs = True

    @property
    def reads(self) -> Sequence[Expression]:
        return [total.operands[0] for total in self.totals]


@dataclass(frozen=True, eq=False)
class TumblingWindows(FlushedGroups):
    """This stream is a GROUP BY ... EVERY."""

    periods: Periods

    @property
    def has_baselines(self) -> bool:
        """Returns whether a total starts from the last value of the window before, as INCREASE does."""
        return any(isinstance(total.aggregate, Fold) and total.aggregate.baseline for total in self.totals)


@dataclass(frozen=True, eq=False)
class Sessions(FlushedGroups):
    """This stream is a GROUP BY ... SESSION. A session is flushed once it has run out."""

    gap: int
    longest: int
    """A record that is more than this after a session's first begins another."""


@dataclass(frozen=True, eq=False)
class LiveGroups(Stream):
    """This stream is a GROUP BY over an index's entries. It has a column for each total."""

    owner: str
    totals: tuple[Total, ...]

    stands = always_runs = True

    @property
    def reads(self) -> Sequence[Expression]:
        """Returns which entry it is and whether it is alive, then the totals' operands."""
        return [*(column.value for column in self.inputs[0].columns[-2:]), *(t.operands[0] for t in self.totals)]


@dataclass(frozen=True, eq=False)
class Inlet(Stream):
    """An inlet is the root of a stage whose records come from another stage."""

    outlet: Outlet | TumblingWindows | Sessions
    local: bool
    """This is set if all of a key's records are in one partition already, so that they need no shuffle."""

    @cached_property
    def sources(self) -> list[Stream]:
        return self.outlet.sources

    @cached_property
    def copies(self) -> int:
        if not isinstance(self.outlet, Outlet):
            return 1
        return self.outlet.copies * (len(self.keys) + 1 if self.outlet.rolled_up else 1)

    @cached_property
    def holdback(self) -> int:
        own = self.outlet.periods.longest + self.outlet.grace if isinstance(self.outlet, TumblingWindows) else 0
        own += self.outlet.gap + self.outlet.grace if isinstance(self.outlet, Sessions) else 0
        own += self.outlet.lateness if isinstance(self.outlet, Outlet) else 0
        return own + max(root.holdback for root in self.outlet.roots)

    @cached_property
    def is_filled(self) -> bool:
        """Returns whether it gets the flushes of a group with FILL, at first hand or from a later stage."""
        if isinstance(self.outlet, TumblingWindows):
            return self.outlet.periods.fill > 0
        return any(isinstance(root, Inlet) and root.is_filled for root in self.outlet.origins)

    @cached_property
    def waits_for_flushes(self) -> bool:
        return not isinstance(self.outlet, Outlet) or any(root.waits_for_flushes for root in self.outlet.roots)

    @cached_property
    def awaits_watermark(self) -> bool:
        return isinstance(self.outlet, TumblingWindows) or any(root.awaits_watermark for root in self.outlet.roots)


def derived(name: str, parent: Stream, **changes: Any) -> dict[str, Any]:
    """Returns the constructor arguments for a stream that is no signal, and has its parent's key and records.

    `changes` replace or add arguments. A stream that drops or adds records must be given `records` of its own, or it
    shares its parent's `sequence`, and so has a record whenever its parent does.
    """
    traits = {"keys": parent.keys, "labels": parent.labels, "records": parent.records, "inputs": (parent,)}
    return {"name": name, "columns": (), "forget_after": None, "interval": None, "start": 0} | traits | changes


def held_by(stream: str, columns: Sequence[Column]) -> tuple[Column, ...]:
    """Returns the same columns, to be read from the named stream."""
    return tuple(
        Column(c.name, field_like(c.value, stream, n, c.value.fingerprint), c.first) for n, c in enumerate(columns)
    )


def field_like(value: Expression, stream: str, position: int, origin: str) -> FieldValue:
    """Returns a field with the type, shape and mask of `value`."""
    return FieldValue(value.type, (), stream, position, origin, length=value.length, size=value.size, mask=value.masked)
