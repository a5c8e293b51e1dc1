"""This module says how a GROUP BY ... EVERY cuts time. `engine/time/calendars.py` finds the bounds."""

from dataclasses import dataclass

from tocsin.plugin import DAY, HOUR, format_duration

UNITS = {"w": 7 * DAY, "mo": 31 * DAY}
"""These are the calendar's units, each with the length that it counts as."""


@dataclass(frozen=True)
class Periods:
    """Time is cut into *periods*, and at the end of each a key flushes the *window* that ends with it."""

    every: int
    """This is a period's length. The calendar can make it shorter, and a change of the clocks longer too."""
    unit: str | None = None
    """This is one of `UNITS` if the periods begin on a Monday, or on the first of a month."""
    zone: str | None = None
    span: int = 1
    """A window has this many periods. A tumbling window has one, and a hopping window more."""
    fill: int = 0
    """A key flushes this many empty windows after one that has a record."""

    @property
    def is_even(self) -> bool:
        """Returns whether all periods are equally long."""
        return not self.zone and self.unit != "mo"

    @property
    def longest(self) -> int:
        return self.every + (3 * HOUR if self.zone else 0)

    @property
    def reach(self) -> int:
        """Returns how many flushes one record can bring about."""
        return self.span + self.fill

    @property
    def id(self) -> int | str:
        """Returns what stands for the periods in fingerprints and in the names of state. It is part of the format."""
        traits = [self.unit, self.zone, self.span > 1 and f"over {self.span}", self.fill and "filled"]
        return " ".join(map(str, [self.every, *filter(None, traits)])) if any(traits) else self.every

    def spelt(self, count: int = 1) -> str:
        """Returns the length of that many periods, as a plan would write it."""
        length = self.every * count
        return f"{length // UNITS[self.unit]}{self.unit}" if self.unit else format_duration(length)
