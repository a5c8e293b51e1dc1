"""This module records what is cold in one partition, who waits for it, and since where. The checkpoint saves that."""

from collections.abc import Collection, Iterable

import msgspec

from tocsin.engine.backfill.cuts import Cut
from tocsin.language.analysis.cold_dependents import dependents, readers
from tocsin.language.analysis.state_parts import Part, to_warm
from tocsin.language.model.plan import Plan

ALL = 2**62
"""The warm-up that reads all that is retained."""


class Cause(msgspec.Struct, frozen=True, order=True):
    """A deployment or a change of stored rules. Causes sort in the order in which they take effect."""

    epoch: int
    deployment: int
    """The deployment's number, or 0 for a change of stored rules."""

    def __str__(self) -> str:
        return f"{self.epoch}.{self.deployment}"


class Suspension(msgspec.Struct):
    """What one cause has done to one origin, which is a source or a shuffled task."""

    cause: Cause
    time: int
    """When it took effect, by the wall clock."""
    warm_up: int | None
    """How far back to read, if not as far as the durations add up to."""
    parts: list[Part]
    """All that it has made cold, in any origin."""
    waiting: list[str] = []
    """The ids of the origin's rules and output topics that have been given no record since the cut."""
    cut: Cut = msgspec.field(default_factory=Cut)


class Suspensions(msgspec.Struct):
    by_origin: dict[str, list[Suspension]] = {}

    def __bool__(self) -> bool:
        return bool(self.by_origin)

    @property
    def all(self) -> list[Suspension]:
        return [suspension for suspensions in self.by_origin.values() for suspension in suspensions]

    @property
    def waiting(self) -> frozenset[str]:
        return frozenset(id for suspension in self.all for id in suspension.waiting)

    def add(self, origin: str, plan: Plan, new: Suspension) -> bool:
        """Adds a suspension, and works out who waits for it. One that changes nothing is left out, with False."""
        earlier = self.by_origin.get(origin, [])
        parts = to_warm(new.parts, new.warm_up)
        if not (parts or earlier):
            return False
        waiting = dependents(plan, set(parts))
        if earlier:
            already = {id for suspension in earlier for id in suspension.waiting}
            cold = {*parts, *(part for suspension in earlier for part in suspension.parts)}
            others = dependents(plan, cold, already) - already
            if not (parts or others):
                return False
            waiting |= others
        own = {id for stage in plan.stages if plan.origins(stage)[0] == origin for id, _, _ in readers(plan, stage)}
        new.parts, new.waiting, new.warm_up = parts, sorted(waiting & own), new.warm_up or None
        self.by_origin[origin] = [*earlier, new]
        return True

    def forget_rule(self, origin: str, name: str) -> None:
        """Forgets an archived rule, so that a new one under its name doesn't judge what the old one missed."""
        for suspension in self.by_origin.get(origin, ()):
            suspension.waiting = [id for id in suspension.waiting if not id.startswith(f"rule {name} on ")]

    def lift(self, origin: str, causes: Collection[str]) -> None:
        if left := [each for each in self.by_origin.pop(origin, ()) if str(each.cause) not in causes]:
            self.by_origin[origin] = left

    def keep_only(self, origins: Iterable[str]) -> None:
        self.by_origin = {origin: self.by_origin[origin] for origin in origins if origin in self.by_origin}


class Standing(msgspec.Struct):
    """What a partition's checkpoint says while anything in it is cold, or while it is halted."""

    suspensions: Suspensions = msgspec.field(default_factory=Suspensions)
    now: dict[str, Cut] = {}

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def decode(data: bytes | None) -> "Standing":
        return msgspec.msgpack.decode(data, type=Standing) if data else Standing()
