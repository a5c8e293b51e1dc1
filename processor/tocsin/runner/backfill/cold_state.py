"""Tracks what is cold in one partition, through the plan's deployment and the changes of stored rules."""

import logging
from functools import cache, lru_cache

from tocsin.engine.backfill.cuts import Cut, cut_of, origins_of
from tocsin.engine.backfill.suspensions import Cause, Standing, Suspension
from tocsin.engine.engine import Engine
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.inputs.gaps import Gap
from tocsin.kafka.logs.rules import PlansByEpoch, RuleChange
from tocsin.language.analysis.state_parts import Part, new_parts, windows_of
from tocsin.language.errors import PlanError
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import sources_of
from tocsin.runner.app import App
from tocsin.runner.commit.empty_checkpoint import Checkpoint

log = logging.getLogger(__name__)


class ColdState:
    """Suspends the rules that read cold state, and saves the cut at which it did: the offsets and the watermarks."""

    def __init__(self, app: App, saved: Checkpoint, offsets: dict[str, int], added: dict[PartitionId, int]) -> None:
        """`saved` is the partition's checkpoint. `offsets` and `added` are its own mappings, which move on."""
        self.suspensions = Standing.decode(saved["warming"]).suspensions
        self._app, self._offsets, self._added, self._origins = app, offsets, added, origins_of(app.plan)
        self._uncut: list[tuple[str, Suspension]] = []
        self._skipped: dict[str, int] = {}
        """For each topic that the partition begins to read past its start, the time at which it does."""
        # A partition that the first release added has an empty fingerprint, and the state of the keys that moved to it.
        if saved["plan"] not in (app.fingerprint, ""):
            self.suspensions.keep_only(self._origins)
            self._follow_deployment(saved)

    def follow(self, origin: str, epochs: range, plan: Plan) -> None:
        """Adds and lifts suspensions, before the origin takes the changes of these epochs. `plan` is the one after
        them.
        """
        rules, suspensions = self._app.rules.log, self.suspensions
        known = max((each.cause.epoch for each in suspensions.by_origin.get(origin, ())), default=0)
        for change in (rules.changes[n] for n in epochs if n >= known):
            cause = Cause(change.seq, 0)
            if change.kind == "warmed" and change.warming:
                suspensions.lift(origin, change.warming["causes"])
            elif change.kind == "archive":
                suspensions.forget_rule(origin, change.name)
            elif change.is_of_a_rule and str(cause) not in rules.warmed:
                self._add(origin, plan, Suspension(cause, change.time, self._warm_up(change), _cold(change, plan)))

    def note_cuts(self, engine: Engine) -> None:
        """Sets the cuts of new suspensions. Call it once the engine is restored, and whenever it has taken changes."""
        while self._uncut:
            origin, suspension = self._uncut.pop()
            suspension.cut = self._cut(engine, origin)
            if suspension.cause.deployment and origin in engine.sources:
                suspension.cut.skipped_before = self._skipped.get(self._topic(origin))

    def cross(self, gap: Gap) -> None:
        """Moves the cuts that lie past the end of a gap back to there, since their offsets are no more."""
        for source in (source for source in self._app.plan.sources if source.topic == gap.topic):
            for suspension in self.suspensions.by_origin.get(source.name, ()):
                suspension.cut.offset = min(suspension.cut.offset, gap.end)

    def halted(self, engine: Engine) -> set[str]:
        """Returns the origins that have come to a halt, and have to stay as they are."""
        rules = self._app.rules.log
        return {origin for origin, epoch in engine.epochs.items() if rules.halts(epoch) and origin in self._origins}

    def save(self, engine: Engine) -> bytes | None:
        """Returns what the checkpoint keeps, or None if nothing is cold or halted."""
        if not (self.suspensions or self.halted(engine)):
            return None
        return Standing(self.suspensions, {origin: self._cut(engine, origin) for origin in self._origins}).encode()

    def _follow_deployment(self, saved: Checkpoint) -> None:
        app, deployed, epochs = self._app, self._app.deployed, saved["epochs"]
        try:
            earlier = _earlier_plan(app, saved["plan"]) if saved["plan"] else None
        except (PlanError, KeyError):
            log.warning("nothing is warmed for this edit, since the plan that ran before it doesn't check any more")
            return
        read = {source.topic for source in earlier.plan_at(0).sources} if earlier else set()
        starts = {topic: start["skipped_before"] for topic, start in deployed.starts.items() if topic not in read}
        self._skipped = {topic: time for topic, time in starts.items() if time is not None}
        if not (with_a_past := read | self._skipped.keys()):
            return  # The app reads all that there is.

        @cache
        def cold_at(epoch: int) -> list[Part]:
            found = new_parts(earlier.plan_at(epoch) if earlier else None, app.rules.plan_at(epoch))
            return [
                part for part, holder in found.items() if with_a_past & {s.topic for s in sources_of(holder.stream)}
            ]

        for origin in self._origins:
            epoch = epochs.get(origin, max(epochs.values(), default=0))
            cause = Cause(epoch, deployed.number)
            suspension = Suspension(cause, app.clock.wall(), app.options.warm_up, cold_at(epoch))
            self._add(origin, app.rules.plan_at(epoch), suspension)

    def _add(self, origin: str, plan: Plan, suspension: Suspension) -> None:
        if self.suspensions.add(origin, plan, suspension):
            self._uncut.append((origin, suspension))

    def _warm_up(self, change: RuleChange) -> int | None:
        """Returns how far back to read. A replay is asked for by name, so it holds even if warm-up is turned off."""
        if change.warm_up is not None:
            return change.warm_up
        setting = self._app.options.warm_up
        return None if setting == 0 and change.kind == "replay" else setting

    def _cut(self, engine: Engine, origin: str) -> Cut:
        topic = self._topic(origin) if origin in engine.sources else ""
        cut = cut_of(engine, origin, self._offsets.get(topic, 0))
        cut.added = {number: offset for (name, number), offset in self._added.items() if name == topic}
        return cut

    def _topic(self, source: str) -> str:
        return next(each.topic or "" for each in self._app.plan.sources if each.name == source)


def _cold(change: RuleChange, plan: Plan) -> list[Part]:
    return windows_of(plan, change.name) if change.kind == "replay" else [Part(*part) for part in change.cold]


@lru_cache(maxsize=1)
def _earlier_plan(app: App, fingerprint: str) -> PlansByEpoch:
    return PlansByEpoch(app.deployed.plan(app.plan.catalog, fingerprint), app.rules.log, app.rules.allowed)
