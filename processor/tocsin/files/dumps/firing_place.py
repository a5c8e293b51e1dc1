"""This module finds where among a dump's records its rule fired."""

from typing import NamedTuple

from tocsin.plugin import Capture


class FiringPlace(NamedTuple):
    before: int
    """This many of the dump's records came before the firing."""
    is_record: bool
    """This is set if the rule fired at the next record. Otherwise it fired between two, or outside the dump."""
    silence: int = 0
    """If time alone fired the rule, this is how long after the record before."""
    is_guess: bool = False
    """This is set if only the records' times tell, since an earlier release wrote the dump."""


def place_of_firing(dump: Capture) -> FiringPlace:
    firing, records, place, is_guess = dump.firing, dump.records, dump.trigger, False
    if records and dump.stream == firing.stream:
        # The firing names its record, which is not the newest if a record out of order had the rule judge again.
        numbered = (n for n, record in enumerate(records) if record[1] == firing.index)
        outside = -1 if firing.index < records[0][1] else len(records)
        place = next(numbered, outside if place is None else place)
    elif place is None:
        place, is_guess = max((n for n, record in enumerate(records) if record[0] <= firing.time), default=-1), True
    if not 0 <= place < len(records):
        return FiringPlace(0 if place < 0 else len(records), False, is_guess=is_guess)
    silence = firing.time - records[place][0]
    return FiringPlace(place + 1, False, silence, is_guess) if silence > 0 else FiringPlace(place, True, 0, is_guess)
