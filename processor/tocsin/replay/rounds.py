"""The coordinator leads a replay in rounds. Each driver takes one turn, and then shuffle batches are exchanged."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tocsin.language.model.plan import Plan

Watermarks = Sequence[Mapping[str, int]]
"""This has, for each plan, each source's largest watermark."""


class Duty(Enum):
    """The phase says what a driver does in its turn, beside passing on shuffle batches."""

    READ = auto()
    READ_ANYWAY = auto()
    """The driver reads even inputs that are paused, since nothing else moves."""
    CLOSE = auto()
    """The input is over, and the driver calls `Engine.close`."""
    PASS_ON = auto()
    """The driver only passes on the rows that closing has sent."""
    FINISH = auto()
    """The driver calls `Engine.finish`."""


class Mail(NamedTuple):
    """This is an encoded shuffle batch for a partition that another driver has."""

    trial: int
    receiver: int
    batch: bytes


class Order(NamedTuple):
    """The coordinator sends this to a driver to start its turn."""

    duty: Duty = Duty.READ
    mail: Sequence[Mail] = ()
    watermarks: Sequence[Watermarks] = ()
    """These are the watermarks of all the drivers."""


class Report(NamedTuple):
    """A driver returns this after its turn. `moved` says that it got anywhere, and `unread` that input is left."""

    moved: bool
    unread: bool
    mail: Sequence[Mail]
    watermarks: Watermarks


class Rounds:
    """This decides what the drivers do next, and routes their batches. Partition n is with driver n % `drivers`."""

    def __init__(self, plans: Iterable[Plan], drivers: int = 1, closes: bool = True) -> None:
        """Unless it `closes`, a replay stops as a worker would: tumbling windows stay open, and dumps unfinished."""
        self._drivers = drivers
        # Between drivers, a row takes a round for each shuffle on its way. A lone driver carries it all the way.
        hops = max(sum(stage.shuffled for stage in plan.stages) for plan in plans) if drivers > 1 else 0
        closing = [Duty.CLOSE, *[Duty.PASS_ON] * hops, Duty.FINISH] if closes else []
        self._ending = iter([*[Duty.READ] * (hops + 1), *closing])
        self._patience, self._still = hops + 1, 0

    def next_orders(self, reports: Sequence[Report] = ()) -> list[Order]:
        """Returns a request for each driver, given the last round's results, or none once the replay is over."""
        if not reports:
            return [Order()] * self._drivers
        if (duty := self._next_duty(reports)) is None:
            return []
        if self._drivers == 1:
            return [Order(duty)]
        watermarks = [report.watermarks for report in reports]
        received: list[list[Mail]] = [[] for _ in range(self._drivers)]
        for report in reports:
            for batch in report.mail:
                received[batch.receiver % self._drivers].append(batch)
        return [Order(duty, batches, watermarks) for batches in received]

    def _next_duty(self, reports: Sequence[Report]) -> Duty | None:
        if not any(report.unread for report in reports):
            return next(self._ending, None)
        self._still = 0 if any(report.moved for report in reports) else self._still + 1
        if self._still <= self._patience:
            return Duty.READ
        # An input that can be read always moves, so only a journal that asks for the impossible gets further.
        return Duty.READ_ANYWAY if self._still == self._patience + 1 else None
