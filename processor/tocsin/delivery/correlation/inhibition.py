"""Knows the episodes of the rules that UNLESS names, and says which members they hold back."""

import math
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from tocsin.delivery.correlation.effects import Unless
from tocsin.delivery.correlation.records import InhibitorEpisode, Member, Name, Unsaved
from tocsin.language.analysis.inhibitors import inhibitors_by_rule
from tocsin.language.model.rules import Rule
from tocsin.plugin import SECOND, Firing

MOST_EPISODES = 500_000
"""Further open episodes of inhibitors hold nothing back."""
_MOST_ENDED, _SECONDS_KEPT = 50_000, 3600.0
"""Ended episodes are kept, since the alerts that they caused may come from a partition that is further behind."""

_Fields = tuple[str, ...]


class _Outage:
    """This has one inhibitor's episodes that agree on the fields after ON, and the members that wait for their end."""

    __slots__ = ("_spans", "episodes", "holds", "last_ended", "open")

    def __init__(self) -> None:
        self.episodes: dict[str, InhibitorEpisode] = {}
        self.open = 0
        self.last_ended: InhibitorEpisode | None = None
        self.holds: dict[Name, None] = {}
        self._spans: tuple[list[int], list[float]] | None = None

    def add(self, id: str, episode: InhibitorEpisode) -> None:
        self.episodes[id], self._spans = episode, None
        if episode.end is None:
            self.open += 1
        elif self.last_ended is None or _recency(episode) > _recency(self.last_ended):
            self.last_ended = episode

    def remove(self, id: str) -> None:
        self.open -= self.episodes.pop(id).end is None
        self._spans = None

    def spans(self, start: float, end: float) -> bool:
        """Returns whether an episode began no later than `start` and lasted until `end`, in event time."""
        if self._spans is None:
            ordered = sorted((e.start, math.inf if e.end is None else e.end) for e in self.episodes.values())
            self._spans = [start for start, _ in ordered], list(accumulate((end for _, end in ordered), max))
        starts, furthest_ends = self._spans
        return (found := bisect_right(starts, start)) > 0 and furthest_ends[found - 1] >= end


class Inhibitors:
    """This follows the inhibitors of the app's present rules. An UNLESS that they no longer have holds nothing."""

    def __init__(self, unsaved: Unsaved) -> None:
        self._unsaved = unsaved
        self._open: dict[str, InhibitorEpisode] = {}
        self._ended: OrderedDict[str, InhibitorEpisode] = OrderedDict()
        self._by_rule: dict[str, set[str]] = {}
        self._names: set[str] = set()
        self._renamed: dict[tuple[str, str], str] = {}
        self._renamed_inhibitors: dict[str, str] = {}
        self._outages: dict[str, dict[_Fields, dict[Hashable, _Outage]]] = defaultdict(dict)
        """This indexes each rule's episodes by each set of fields that a member has asked about."""

    def load(self, episodes: Mapping[str, InhibitorEpisode]) -> None:
        for id, episode in sorted(episodes.items(), key=lambda item: item[1].ended_at):
            (self._open if episode.end is None else self._ended)[id] = episode
        self._outages.clear()

    def follow(self, rules: Sequence[Rule]) -> None:
        """Takes the app's rules as they are now. The caller must then ask about every inhibited member again."""
        self._by_rule = inhibitors_by_rule(rules)
        self._names = {name for names in self._by_rule.values() for name in names}
        self._renamed = {(rule.stream.name, rule.renamed_from): rule.name for rule in rules if rule.renamed_from}
        self._renamed_inhibitors = {old: new for (_, old), new in self._renamed.items() if old not in self._names}
        self._outages.clear()
        for id, episode in [*self._open.items(), *self._ended.items()]:
            name = self._renamed_inhibitors.get(episode.rule, episode.rule)
            if name not in self._names:
                self._forget(id)
            elif name != episode.rule:
                episode.rule, self._unsaved["inhibitor", id] = name, episode

    def forget_all(self) -> None:
        """Forgets every episode. The caller must then ask about every inhibited member again."""
        self._outages.clear()
        for id in [*self._open, *self._ended]:
            self._forget(id)

    def note_start(self, firing: Firing) -> bool:
        """Notes an episode if it is an inhibitor's. Returns False if there is no room for it."""
        id, name = firing.episode, self._name_of(firing)
        if name not in self._names or id in self._open or id in self._ended:
            return True
        if len(self._open) >= MOST_EPISODES:
            return False
        self._remember(id, InhibitorEpisode(name, firing.key | firing.record, firing.time))
        return True

    def note_end(self, firing: Firing, now: float) -> list[Name]:
        """Notes the end of an episode, and returns the members that it may have been the last to hold."""
        if (episode := self._open.get(id := firing.episode)) is None:
            return []
        freed: list[Name] = []
        for outage in self._outages_of(episode):
            if outage.open == 1:
                freed += outage.holds
                outage.holds.clear()
        self._forget(id)
        self._remember(id, msgspec.structs.replace(episode, end=firing.time, ended_at=now))
        return freed

    def expire(self, now: float) -> None:
        while self._ended:
            id, oldest = next(iter(self._ended.items()))
            if len(self._ended) <= _MOST_ENDED and now < oldest.ended_at + _SECONDS_KEPT:
                return
            self._forget(id)

    def hold(self, member: Member) -> tuple[str | None, float]:
        """Returns the rule that holds an open member longest, and until when. That is infinite while the rule is open.

        A member stays held for its wait after the rule has ended, because it will likely end too. If the time is
        infinite, `note_end` will return the member.
        """
        holder, until = None, -math.inf
        for name, unless, outage in self._matches(member):
            if outage.open:
                outage.holds[member.name] = None
                return name, math.inf
            last = outage.last_ended
            if last and (last.end or 0) >= member.firing.time and last.ended_at + unless.wait / SECOND > until:
                holder, until = name, last.ended_at + unless.wait / SECOND
        return holder, until

    def let_go(self, member: Member) -> None:
        """Forgets that a member was held."""
        for _, _, outage in self._matches(member):
            outage.holds.pop(member.name, None)

    def explanation(self, member: Member, ended_at: int) -> str | None:
        """Returns the rule that accounts for a member that has ended, if any.

        This goes by event time, because a backlog brings the firings of hours together. A member that was never held
        must lie within one of the rule's episodes, give or take its wait. For one that was held, it is enough that
        they overlap, since two streams may date one outage differently, as a tumbling window does.
        """
        for name, unless, outage in self._matches(member):
            first, last = member.firing.time, ended_at
            if member.phase == "inhibited":
                first, last = last, first
            if outage.spans(first + unless.wait, last - unless.wait):
                return name
        return None

    def earlier_name(self, firing: Firing) -> str | None:
        """Returns what the firing's rule was RENAMED FROM, if anything."""
        now = firing.stream, firing.rule
        return next((old for (stream, old), new in self._renamed.items() if (stream, new) == now), None)

    def _name_of(self, firing: Firing) -> str:
        """Returns the present name of a firing's rule. An open episode keeps the one that it started with."""
        return self._renamed.get((firing.stream, firing.rule), firing.rule)

    def _matches(self, member: Member) -> Iterator[tuple[str, Unless, _Outage]]:
        for unless in member.request.unless:
            name = self._renamed_inhibitors.get(unless.rule, unless.rule)
            if name in self._by_rule.get(self._name_of(member.firing), ()):
                outages = self._index(name, tuple(unless.on))
                if outage := outages.get(_comparable(unless.on.values())):
                    yield name, unless, outage

    def _index(self, rule: str, fields: _Fields) -> dict[Hashable, _Outage]:
        if (outages := self._outages[rule].get(fields)) is None:
            outages = self._outages[rule][fields] = {}
            for id, episode in (*self._open.items(), *self._ended.items()):
                if episode.rule == rule:
                    _enter(outages, fields, id, episode)
        return outages

    def _outages_of(self, episode: InhibitorEpisode) -> Iterator[_Outage]:
        for fields, outages in self._outages[episode.rule].items():
            if outage := outages.get(_comparable(map(episode.values.get, fields))):
                yield outage

    def _remember(self, id: str, episode: InhibitorEpisode) -> None:
        (self._open if episode.end is None else self._ended)[id] = self._unsaved["inhibitor", id] = episode
        for fields, outages in self._outages[episode.rule].items():
            _enter(outages, fields, id, episode)

    def _forget(self, id: str) -> None:
        episode = self._open.pop(id, None) or self._ended.pop(id)
        self._unsaved["inhibitor", id] = None
        for fields, outages in self._outages[episode.rule].items():
            if outage := outages.get(values := _comparable(map(episode.values.get, fields))):
                outage.remove(id)
                if not outage.episodes:
                    del outages[values]


def _enter(outages: dict[Hashable, _Outage], fields: _Fields, id: str, episode: InhibitorEpisode) -> None:
    if (values := _comparable(map(episode.values.get, fields))) is not None:
        if values not in outages:
            outages[values] = _Outage()
        outages[values].add(id, episode)


def _recency(episode: InhibitorEpisode) -> tuple[float, int]:
    return episode.ended_at, episode.end or 0


def _comparable(values: Iterable[Any]) -> Hashable:
    """Returns JSON values as a key, or None if any is NULL, which equals nothing."""
    key = tuple(msgspec.json.encode(v, order="sorted") if isinstance(v, list | dict) else v for v in values)
    return None if None in key else key
