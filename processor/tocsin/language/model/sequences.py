"""This module defines the stream of a SEQUENCE, which has one record for each match."""

from collections.abc import Sequence
from dataclasses import dataclass

from tocsin.language.model.expressions import Expression, FieldValue, nodes_in
from tocsin.language.model.streams import Stream

TAKEN = '"taken'
"""A `FieldValue` has this as its stream if a condition reads `step.field`. Its position is that in the result."""


@dataclass(frozen=True)
class SequenceStep:
    """This is one STEP of a sequence."""

    name: str
    condition: Expression
    start: int
    """An attempt has taken this many records when it comes to the step."""
    times: int
    """The step takes this many records. A NOT step takes none."""


@dataclass(frozen=True)
class Origin:
    """This says where one column of a match comes from."""

    column: int
    """This is the position of the column in the sequence's input."""
    record: int | None
    """This is the number of the record within the match, or None for a list with the values of them all."""


@dataclass(frozen=True, eq=False)
class EventSequence(Stream):
    """This stream is a SEQUENCE. It has the key's fields, then each `step.field`, then each `matched.field`."""

    steps: tuple[SequenceStep, ...]
    within: int
    taken: tuple[Origin, ...]
    """This has the origin of each column after the key's."""

    passes_records_on = False
    always_runs = True  # So a stored rule finds the attempts warm.

    @property
    def length(self) -> int:
        """Returns how many records a match has."""
        return self.steps[-1].start + self.steps[-1].times

    @property
    def makes_records(self) -> bool:
        return not self.steps[-1].times

    @property
    def reads(self) -> Sequence[Expression]:
        return [*super().reads, *(step.condition for step in self.steps)]


def taken_fields(expression: Expression) -> list[FieldValue]:
    """Returns the uses of `step.field` in a step's condition."""
    return [field for field in nodes_in([expression], FieldValue) if field.stream == TAKEN]
