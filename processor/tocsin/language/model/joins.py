"""This module defines the stream of `a JOIN b ON ... WITHIN`."""

from collections.abc import Sequence
from dataclasses import dataclass

from tocsin.language.model.expressions import Expression, FieldValue
from tocsin.language.model.relations import Outlet


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Outlet):
    """A join pairs the records of its two inputs, which have the ON fields as their key.

    One record can make many pairs, so they leave the stage for a local `Inlet`. `condition` and `where` read the
    fields of that inlet.
    """

    sides: tuple[tuple[FieldValue, ...], ...]
    """For each input, this has its part of `values`."""
    is_left: bool
    """This is set for a LEFT JOIN, which also gives the first input's lone records."""
    within: int
    grace: int
    meaning: str = ""
    """This is the fingerprint of which records wait, and of which of them pair."""
    condition: Expression | None = None
    """This is the part of the ON that isn't the key."""
    where: Expression | None = None

    @property
    def reads(self) -> Sequence[Expression]:
        return [*self.values, *filter(None, [self.condition, self.where])]

    @property
    def waits(self) -> tuple[int, int]:
        """Returns how long after its time a record of each input is kept.

        The second input of a LEFT JOIN is kept longer, so that no record comes out alone for having come late.
        """
        wait = self.within + self.grace
        return wait, wait + self.within * self.is_left

    @property
    def lateness(self) -> int:
        return self.grace * self.is_left
