"""The course of a replay. Each driver takes one turn in a round, and parcels travel between the rounds."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tocsin.language.model.plan import Plan

Watermarks = Sequence[Mapping[str, int]]
"""For each plan, each source's largest clock."""


class Duty(Enum):
    READ = auto()
    READ_ANYWAY = auto()
    """Even what is far ahead, since nothing else moves."""
    CLOSE = auto()
    PASS_ON = auto()
    FINISH = auto()


class Mail(NamedTuple):
    """An encoded parcel, for a partition that another driver has."""

    trial: int
    receiver: int
    batch: bytes


class Order(NamedTuple):
    duty: Duty = Duty.READ
    mail: Sequence[Mail] = ()
    watermarks: Sequence[Watermarks] = ()
    """Those of the other drivers."""


class Report(NamedTuple):
    """What a driver says after its turn."""

    moved: bool
    unread: bool
    mail: Sequence[Mail]
    watermarks: Watermarks


class Rounds:
    """Decides what the drivers do next, and sorts their mail. Partition n is with driver n % `drivers`."""

    def __init__(self, plans: Iterable[Plan], drivers: int = 1, closes: bool = True) -> None:
        """Unless it `closes`, a replay stops as a worker would: periods stay open, and dumps unfinished."""
        self._drivers = drivers
        # Between drivers, a row takes a round for each shuffle on its way. A lone driver carries it all the way.
        hops = max(sum(stage.shuffled for stage in plan.stages) for plan in plans) if drivers > 1 else 0
        closing = [Duty.CLOSE, *[Duty.PASS_ON] * hops, Duty.FINISH] if closes else []
        self._ending = iter([*[Duty.READ] * (hops + 1), *closing])
        self._patience, self._still = hops + 1, 0

    def next_orders(self, reports: Sequence[Report] = ()) -> list[Order]:
        """One for each driver, given their reports of the last round. There are none once nothing more can be done."""
        if not reports:
            return [Order()] * self._drivers
        if (duty := self._next_duty(reports)) is None:
            return []
        if self._drivers == 1:
            return [Order(duty)]
        mail, watermarks = (
            [letter for report in reports for letter in report.mail],
            [report.watermarks for report in reports],
        )
        return [
            Order(duty, [m for m in mail if m.receiver % self._drivers == n], watermarks) for n in range(self._drivers)
        ]

    def _next_duty(self, reports: Sequence[Report]) -> Duty | None:
        if not any(report.unread for report in reports):
            return next(self._ending, None)
        self._still = 0 if any(report.moved for report in reports) else self._still + 1
        if self._still <= self._patience:
            return Duty.READ
        # An input that can be read always moves, so only a journal that asks for the impossible gets further.
        return Duty.READ_ANYWAY if self._still == self._patience + 1 else None
