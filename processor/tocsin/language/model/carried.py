"""This module defines what crosses a change of key only for dumps: earlier streams' records, and their offsets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tocsin.language.model.expressions import Expression, FieldValue
from tocsin.language.model.relations import Inlet, Outlet
from tocsin.language.model.streams import Stream
from tocsin.plugin import Type

COORDINATES = ('"partition', '"offset')
"""These are the ids of the riders that say which Kafka message a record came of."""


@dataclass(frozen=True)
class Rider:
    """A rider is a column that travels to a stage's root after the root's own, and that no expression reads."""

    id: str
    like: Expression
    """The rider has this value's type."""
    null: Any = None


COORDINATE_RIDERS = [Rider(id, FieldValue(Type.BIGINT, (), "", 0, id)) for id in COORDINATES]


@dataclass(frozen=True, eq=False)
class Carried(Stream):
    """This stream has the records of a stream from before a change of key, under the new key. Its input is an inlet.

    It has only those records that gave the inlet one.
    """

    origin: Stream
    """This is that stream, in the stage that feeds the inlet. It is itself `Carried` after several changes of key."""
    sent: tuple[Expression, ...]
    """These are the columns' values in that stage. There are none if the inlet has just those records and columns."""

    always_runs = True

    @property
    def inlet(self) -> Inlet:
        assert isinstance(self.inputs[0], Inlet)
        return self.inputs[0]

    @property
    def reads(self) -> Sequence[Expression]:
        return () if self.sent else super().reads

    @property
    def riders(self) -> list[Rider]:
        """Returns a rider that says whether the row has a record of this stream, and then one for each column."""
        if not self.sent:
            return []
        columns = zip(self.column_ids, self.columns, strict=True)
        own = [Rider(f"{self.title}.{id}", column.value, column.null) for id, column in columns]
        return [Rider(f"{self.title}.", FieldValue(Type.BOOLEAN, (), "", 0, "")), *own]


def takes_riders(root: Stream) -> bool:
    """Returns whether the root is an inlet whose rows are single records of the stage before."""
    return isinstance(root, Inlet) and type(root.outlet) is Outlet and not root.outlet.rolled_up


def roots_with_coordinates(dumped: Iterable[Stream]) -> frozenset[str]:
    """Returns the names of the roots through which a message's partition and offset come to these streams."""
    found: set[Stream] = set()
    waiting = [root for stream in dumped for root in stream.origins]
    while waiting:
        if (root := waiting.pop()) not in found and (takes_riders(root) or not isinstance(root, Inlet)):
            found.add(root)
            waiting += root.outlet.origins if isinstance(root, Inlet) else ()
    return frozenset(root.name for root in found)
