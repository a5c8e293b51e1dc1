"""Runs delivery on a clock that its caller moves, with no threads, so that a backtest can tell who would be paged."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tocsin.delivery.correlation.correlator import Correlator
from tocsin.delivery.correlation.effects import ALERT, is_correlated
from tocsin.delivery.correlation.timers import Timers
from tocsin.delivery.policy.routes import Routes, origin_of
from tocsin.delivery.scheduling.effects import QueuedEffect, queued_effects
from tocsin.delivery.scheduling.jobs import UnsavedQueue
from tocsin.delivery.scheduling.scheduler import Scheduler
from tocsin.delivery.scheduling.state import DestinationState
from tocsin.delivery.sending.destinations import Destinations
from tocsin.engine.outputs import Address, Fired
from tocsin.files.dumps.store import FolderStore
from tocsin.language.analysis.inhibitors import inhibitors_by_rule
from tocsin.language.catalog import Catalog
from tocsin.language.model.rules import Rule
from tocsin.plugin import DAY, SECOND, Firing, Notice, RateLimit, Sink

Kind = Literal["alerts", "rises", "reminders", "escalations", "summaries", "updates", "ends"]
"""This is what a notice is to whoever gets it. `updates` are those of a group whose severity stays as it was."""
OnNotice = Callable[[str, Kind, Firing, int], None]
"""This is called with the sink, the kind of notice, its firing, and the time at which it is sent."""

_SHARDS = 256
"""A scheduler goes through all its alerts for each reminder. With no limit to share, they are spread over this many."""
_STEPS_A_FIRING = 20
_FIRINGS_BETWEEN_SWEEPS = 4096
_HEAD_START = 10_000 * DAY
"""The clock starts this far from zero, which a scheduler takes for long ago."""


@dataclass(frozen=True)
class SinkSettings:
    """These are the settings that decide where and when a notice goes. They have no address and no secret."""

    app: str = ""
    limits: Mapping[str, RateLimit] = field(default_factory=dict)
    routes: Routes = field(default_factory=Routes.none)


class TooManySteps(Exception):
    """A simulation has been woken by its timers more often than it may."""


class Simulation:
    """A simulation has the correlator and the schedulers of an app with one worker. Nothing is sent anywhere.

    Every sink takes every notice at once. Nothing is silenced, and nobody acknowledges. The clock jumps from one firing
    or timer to the next, and never goes back. Times are in microseconds. After `most_steps` timers, and a few more for
    each firing, `take` and `finish` raise TooManySteps.
    """

    def __init__(
        self, rules: Sequence[Rule], catalog: Catalog, settings: SinkSettings, on_notice: OnNotice, most_steps: float
    ) -> None:
        self._receivers = _Receivers(catalog, settings, on_notice)
        self._correlator = Correlator(routed_labels=settings.routes.labels_tested)
        self._correlator.follow(rules)
        self._inhibitors = {name for names in inhibitors_by_rule(rules).values() for name in names}
        self._shards: dict[tuple[Address, int], _Shard] = {}
        self._timers: Timers[_Shard] = Timers()
        self._origin: int | None = None
        self._now = 0.0
        self._steps_left, self._taken = most_steps, 0

    def is_immediate(self, fired: Fired, rule: str) -> bool:
        """Returns whether nothing can hold, redirect or repeat the alerts of an episode with this start.

        Its firings may then go to `send_at_once`, in any order. `rule` is the name of the firing's rule.
        """
        for address, payload in fired.effects:
            if address.action == ALERT and not self._receivers.is_immediate(address, payload):
                return False
        return rule not in self._inhibitors

    def send_at_once(self, fired: Fired, time: int) -> None:
        """Does what `take` would come to for an immediate episode, in a small part of its time."""
        self._receivers.time = time
        for address, payload in fired.effects:
            if address.action == ALERT:
                self._receivers.deliver(address, fired.firing, payload)

    def take(self, fired: Fired, time: int) -> None:
        """Does all that is due before this time, and then takes a firing."""
        self._advance(time)
        self._correlator.take(fired, self._now)
        self._queue([fired])
        self._taken += 1
        self._steps_left += _STEPS_A_FIRING
        if self._taken % _FIRINGS_BETWEEN_SWEEPS == 0:
            self._correlator.changes()  # Nothing is saved, but they would pile up.

    def finish(self, time: int) -> None:
        """Runs up to this time. Groups and summaries that only wait for their time then go out, as in embedded runs."""
        self._advance(time)
        self._queue(self._correlator.flush(self._now))
        for shard in list(self._shards.values()):
            self._poll(shard, last_chance=True)

    def _advance(self, time: int) -> None:
        if self._origin is None:
            self._origin = time // DAY * DAY - _HEAD_START
        until = (time - self._origin) / SECOND
        while (due := min(self._correlator.next_due, self._timers.next_due)) < until:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise TooManySteps
            self._set_clock(due)
            if self._correlator.next_due <= self._now:
                self._queue(self._correlator.poll(self._now))
            else:
                self._poll(next(self._timers.take_due(self._now)))
        self._set_clock(until)

    def _set_clock(self, now: float) -> None:
        self._now = max(self._now, now)
        self._receivers.time = round(self._now * SECOND) + (self._origin or 0)

    def _queue(self, firings: Iterable[Fired]) -> None:
        for fired in firings:
            for address, effect in queued_effects(fired):
                if address.action == ALERT and not is_correlated(address, effect.payload):
                    self._queue_effect(address, effect)

    def _queue_effect(self, address: Address, effect: QueuedEffect) -> None:
        receivers, firing = self._receivers, effect.firing
        number = 0 if receivers.limit(address.target) else hash(firing.episode) % _SHARDS
        shard = self._shards.get((address, number))
        # An end doesn't say whether its start had a REPEAT or an ESCALATE.
        may_have_start = shard and firing.status == "resolved" and any(shard.state.by_phase.values())
        if not may_have_start and receivers.is_immediate(address, effect.payload):
            receivers.deliver(address, firing, effect.payload)
            return
        if shard is None:
            shard = self._shards[address, number] = _Shard(address, receivers, lambda: self._now)
        shard.scheduler.take(shard, effect)
        self._poll(shard)

    def _poll(self, shard: "_Shard", last_chance: bool = False) -> None:
        shard.scheduler.poll(last_chance=last_chance)
        self._timers.cancel(shard)
        if (due := shard.scheduler.next_due) < math.inf:
            self._timers.set(shard, due)
        shard.polls += 1
        if shard.state.forwards or shard.polls % 16 == 0:  # The state's changes would pile up too.
            self._queue(shard.state.take()[-1])


class _Shard(UnsavedQueue):
    """This is a delivery queue for some of a sink's alerts, with a scheduler of its own."""

    def __init__(self, address: Address, destinations: Destinations, clock: Callable[[], float]) -> None:
        self.state, self.polls = DestinationState(address), 0
        self.scheduler = Scheduler(address, destinations, clock, clock)
        self.scheduler.own([self])


class _Receivers(Destinations):
    """These destinations have a sink of every name, which only tells of its notices."""

    def __init__(self, catalog: Catalog, settings: SinkSettings, on_notice: OnNotice) -> None:
        super().__init__(catalog, settings.app, FolderStore(Path()), {}, limits=settings.limits, routes=settings.routes)
        self.time = 0
        self._on_notice = on_notice
        self._groups: dict[tuple[Address, str], str] = {}
        """This has the severity of each open group."""
        self._unhindered: dict[Address, bool] = {}

    def is_immediate(self, address: Address, payload: Any) -> bool:
        if address not in self._unhindered:
            self._unhindered[address] = not (self.limit(address.target) or self.routes.is_route(address))
        if not self._unhindered[address] or is_correlated(address, payload) or not (pager := self.pager(address)):
            return False
        if origin_of(address, payload):  # A routed update opens the alert at a sink that has had no start.
            return False
        return pager.repeat_seconds(payload) is None and pager.escalation_seconds(payload) is None

    def deliver(self, address: Address, firing: Firing, payload: Any) -> None:
        self.tell(address.target, self._kind(address, firing, payload), firing)

    def tell(self, sink: str, kind: Kind, firing: Firing) -> None:
        self._on_notice(self.routes.present_name(sink), kind, firing, self.time)

    def sink(self, name: str) -> Sink:
        return _FollowUpSink(name, self)

    def limit(self, sink: str) -> RateLimit | None:
        return self.limits.get(self.routes.present_name(sink))

    def _kind(self, address: Address, firing: Firing, payload: Any) -> Kind:
        before = self._groups.pop((address, firing.episode), None) if "group" in payload else None
        if firing.status == "resolved":
            return "ends"
        if "group" in payload and firing.is_open:
            self._groups[address, firing.episode] = payload["severity"]
        if firing.status == "updated":
            return "updates" if before == payload["severity"] else "rises"
        return "escalations" if "after" in payload else "alerts"


class _FollowUpSink(Sink):
    """This sink gets the notices that are no effect of a firing, which are reminders and a rate limit's summaries."""

    is_local = True

    def __init__(self, name: str, receivers: _Receivers) -> None:
        self._name, self._receivers = name, receivers

    def send(self, notice: Notice) -> None:
        self._receivers.tell(self._name, "reminders" if notice.reminder else "summaries", notice.firing)
