"""The coordinator leads a replay in rounds. Each driver takes one turn, and then shuffle batches are exchanged."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tocsin.language.model.plan import Plan

Watermarks = Sequence[Mapping[str, int]]
"""This has, for each plan, each source's largest watermark."""


class Phase(Enum):
    """The phase says what a driver does in its turn, beside passing on shuffle batches."""

    READ = auto()
    READ_ANYWAY = auto()
    """The driver reads even inputs that are paused, since nothing else moves."""
    CLOSE = auto()
    """The input is over, and the driver calls `Engine.close`."""
    FORWARD = auto()
    """The driver only passes on the rows that closing has sent."""
    FINISH = auto()
    """The driver calls `Engine.finish`."""


class RemoteBatch(NamedTuple):
    """This is an encoded shuffle batch for a partition that another driver has."""

    plan_index: int
    receiver: int
    batch: bytes


class TurnRequest(NamedTuple):
    """The coordinator sends this to a driver to start its turn."""

    phase: Phase = Phase.READ
    remote: Sequence[RemoteBatch] = ()
    watermarks: Sequence[Watermarks] = ()
    """These are the watermarks of all the drivers."""


class TurnResult(NamedTuple):
    """A driver returns this after its turn. `moved` says that it got anywhere, and `unread` that input is left."""

    moved: bool
    unread: bool
    remote: Sequence[RemoteBatch]
    watermarks: Watermarks


class Coordinator:
    """This decides what the drivers do next, and routes their batches. Partition n is with driver n % `drivers`."""

    def __init__(self, plans: Iterable[Plan], drivers: int = 1, closes: bool = True) -> None:
        """Unless it `closes`, a replay stops as a worker would: tumbling windows stay open, and dumps unfinished."""
        self._drivers = drivers
        # Between drivers, a row takes a round for each shuffle on its way. A lone driver carries it all the way.
        hops = max(sum(stage.shuffled for stage in plan.stages) for plan in plans) if drivers > 1 else 0
        closing = [Phase.CLOSE, *[Phase.FORWARD] * hops, Phase.FINISH] if closes else []
        self._ending = iter([*[Phase.READ] * (hops + 1), *closing])
        self._most_still_rounds, self._still_rounds = hops + 1, 0

    def next_round(self, results: Sequence[TurnResult] = ()) -> list[TurnRequest]:
        """Returns a request for each driver, given the last round's results, or none once the replay is over."""
        if not results:
            return [TurnRequest()] * self._drivers
        if (phase := self._next_phase(results)) is None:
            return []
        if self._drivers == 1:
            return [TurnRequest(phase)]
        watermarks = [result.watermarks for result in results]
        sent = [batch for result in results for batch in result.remote]
        received = ([batch for batch in sent if batch.receiver % self._drivers == n] for n in range(self._drivers))
        return [TurnRequest(phase, batches, watermarks) for batches in received]

    def _next_phase(self, results: Sequence[TurnResult]) -> Phase | None:
        if not any(result.unread for result in results):
            return next(self._ending, None)
        self._still_rounds = 0 if any(result.moved for result in results) else self._still_rounds + 1
        if self._still_rounds <= self._most_still_rounds:
            return Phase.READ
        # An input that can be read always moves, so only a journal that asks for the impossible gets further.
        return Phase.READ_ANYWAY if self._still_rounds == self._most_still_rounds + 1 else None
