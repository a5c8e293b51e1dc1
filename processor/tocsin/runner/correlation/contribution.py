"""Tracks what one partition has written for the correlator, so that its host knows where to begin and when to stop."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

import msgspec

from tocsin.delivery.correlation.effects import ALERT, is_correlated
from tocsin.delivery.outbox.cursors import OutboxCursors
from tocsin.engine.engine import Engine
from tocsin.engine.outputs import Address, Fired
from tocsin.engine.rules.episodes import Episode
from tocsin.language.analysis.inhibitors import inhibitors_by_rule, needs_correlator
from tocsin.language.model.plan import Plan
from tocsin.runner.app import App


class QuietStretch(NamedTuple):
    """The latest stretch of a partition's firings that has nothing for the correlator, as of some checkpoint.

    What it says stays true, so a checkpoint that is out of date only makes the host read a little more.
    """

    start: int = 0
    end: int = 0
    is_over: bool = False
    """Whether firings from its end on may be for the correlator."""

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any], topic_id: str) -> Self:
        """Reads it from a checkpoint. `topic_id` is that of the firings topic now."""
        if (saved := checkpoint["contribution"]) is None:  # Then nothing so far is for the correlator.
            return cls(0, max((c["offset"] for c in checkpoint["cursors"] if c["topic_id"] == topic_id), default=0))
        return cls(saved["start"], saved["end"], saved["is_over"]) if saved["topic_id"] == topic_id else cls()

    def skip(self, offset: int) -> int:
        """Returns where a correlator that has read up to the offset can go on."""
        return max(offset, self.end) if offset >= self.start else offset

    def has_more_after(self, offset: int) -> bool:
        return self.is_over or offset < self.start


class Contribution:
    """One partition's part in correlation. Only the worker's loop calls it."""

    def __init__(self, app: App, engine: Engine, outbox: OutboxCursors, checkpoint: Mapping[str, Any]) -> None:
        self._app, self._engine, self._outbox = app, engine, outbox
        self._topic_id = app.topics.written[app.names.firings].id
        self._quiet = QuietStretch.of(checkpoint, self._topic_id)
        saved = checkpoint["contribution"]
        self._inhibitors = frozenset(saved["inhibitors"] if saved and saved["topic_id"] == self._topic_id else ())
        """The correlator has been told of these rules' open episodes."""
        self._epoch, self._is_needed = -1, False
        self._may_owe_ends: bool = checkpoint["rescaled"]
        """Whether an episode may be open whose end is for the correlator, although no rule needs that any more."""

    @property
    def changed(self) -> bool:
        return self._quiet.is_over != (self._is_needed or self._may_owe_ends)

    def follow_rules(self) -> None:
        """Repeats the open episodes of each rule that has just become an inhibitor. Raises KafkaException.

        Their starts may be long gone from the topic. Written here, they are in order with their ends.
        """
        if (epoch := len(self._app.rules.log.changes)) == self._epoch:
            return
        self._is_needed, inhibitors = needs_of(self._app.rules.plan_at(epoch))
        if new := inhibitors - self._inhibitors:
            # The correlator would never hear of the end of an episode that has no alert.
            episodes = (
                episode for rule, episode in self._open_episodes() if rule in new and ALERT in dict(episode.memos)
            )
            self._engine.outputs.firings += (Fired(episode.opening, [], listed=False) for episode in episodes)
        self._outbox.changed |= inhibitors != self._inhibitors
        self._epoch, self._inhibitors = epoch, inhibitors

    def is_read_by(self, offset: int) -> bool:
        """Returns whether all that has been committed for the correlator lies before the offset."""
        return offset >= (self._outbox.firings_end if self._quiet.is_over else self._quiet.start)

    def save(self) -> dict[str, Any]:
        """Returns the checkpoint's field. Call it once the commit's firings have been entered in the outbox."""
        quiet, end = self._quiet, self._outbox.firings_end
        contributes = self._is_needed or self._outbox.has_correlated
        if not self._is_needed and (contributes or quiet.is_over or self._may_owe_ends):
            self._may_owe_ends = any(_is_correlated(episode) for _, episode in self._open_episodes())
            contributes |= self._may_owe_ends
        if not (quiet.is_over and contributes):
            self._quiet = QuietStretch(end if quiet.is_over else quiet.start, end, contributes)
        origins = [*(source.name for source in self._app.plan.sources if source.topic), *self._engine.shuffle.merges]
        epoch = min((self._engine.epochs.get(origin, 0) for origin in origins), default=0)
        own = {"topic_id": self._topic_id, "inhibitors": sorted(self._inhibitors), "epoch": epoch}
        return self._quiet._asdict() | own

    def _open_episodes(self) -> Iterator[tuple[str, Episode]]:
        for task in self._engine.tasks:
            for rule, state in task.state.rules.items():
                yield from ((rule.name, each) for each in state.episodes.values() if not each.opening.is_shadow)


@lru_cache(1)
def needs_of(plan: Plan) -> tuple[bool, frozenset[str]]:
    """Returns whether the plan's rules need the correlator, and the names of their inhibitors."""
    return needs_correlator(plan.rules), frozenset[str]().union(*inhibitors_by_rule(plan.rules).values())


def _is_correlated(episode: Episode) -> bool:
    return any(is_correlated(Address(action, ""), msgspec.json.decode(memo)) for action, memo in episode.memos)
