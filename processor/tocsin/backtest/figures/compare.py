"""This module finds the firings that differ between two plans."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tocsin.backtest.figures.tally import OPEN, Episode, Tally, Track, has_ends
from tocsin.backtest.lookback import lookbacks
from tocsin.backtest.wording import spell_span
from tocsin.plugin import format_time

Kind = Literal["added", "removed", "moved"]
KINDS: tuple[Kind, ...] = ("added", "removed", "moved")

_Firing = tuple[Episode, int, int]
"""This has an episode, its `repeat`, and the index of its record."""


@dataclass(frozen=True, slots=True)
class Change:
    """A change is a firing that one plan has added, removed or moved, as against another."""

    rule: str
    key: dict[str, Any]
    now: Episode | None
    was: Episode | None
    has_ends: bool
    repeat: int = 0
    """This many firings of the rule and the key have the same time, and come first."""

    @property
    def kind(self) -> Kind:
        if self.now is None:
            return "removed"
        return "added" if self.was is None else "moved"

    @property
    def episode(self) -> Episode:
        episode = self.now or self.was
        assert episode
        return episode

    @property
    def detail(self) -> str:
        if not (self.now and self.was):
            return spell_episode(self.episode) if self.has_ends else ""
        (start, end), (old_start, old_end) = self.now, self.was
        parts = [f"fires {_shift(start - old_start)}"] if start != old_start else []
        if self.has_ends and end != old_end:
            if OPEN in (end, old_end):
                parts.append("stays open" if end == OPEN else "now ends")
            else:
                parts.append(f"ends {_shift(end - old_end)}")
        return ", ".join(parts)

    def to_json(self) -> dict[str, Any]:
        def times(episode: Episode | None) -> dict[str, Any] | None:
            if episode is None:
                return None
            start, end = episode
            return {"time": format_time(start), "end": format_time(end) if self.has_ends and end != OPEN else None}

        return {"kind": self.kind, "rule": self.rule, "key": self.key, "now": times(self.now), "was": times(self.was)}


def spell_episode(episode: Episode) -> str:
    return "open at the end" if episode[1] == OPEN else f"lasts {spell_span(episode[1] - episode[0])}"


def compare(new: Tally, old: Tally) -> list[Change]:
    """Returns the changes in time order. Rules are matched by name."""
    lookback = lookbacks(new.plan, 0) | lookbacks(old.plan, 0)
    changes = []
    for label in new.rules | old.rules:
        rules = [tally.rules[label] for tally in (new, old) if label in tally.rules]
        ends = all(map(has_ends, rules))
        slack = 0 if ends else max(lookback[rule] for rule in rules)
        sides = [tally.tracks.get(label, {}) for tally in (new, old)]
        for values, track in (sides[1] | sides[0]).items():
            ours, theirs = (_firings(side.get(values), ends) for side in sides)
            for now, was in _pairs(_only_in(ours, theirs), _only_in(theirs, ours), slack):
                shown = now or was
                assert shown
                changes.append(Change(label, track.key, now and now[0], was and was[0], ends, shown[1]))
    return sorted(changes, key=lambda change: change.episode[0])


def _firings(track: Track | None, ends: bool) -> list[_Firing]:
    found, repeats = [], Counter[int]()
    for start, end, index in zip(track.starts, track.ends, track.indexes, strict=True) if track else ():
        found.append(((start, end if ends else start), repeats[start], index))
        repeats[start] += 1
    return found


def _only_in(ours: Sequence[_Firing], theirs: Sequence[_Firing]) -> deque[_Firing]:
    """Returns the firings that the other plan lacks, in order. Among those of one time, their records tell which."""
    surplus = Counter(episode for episode, _, _ in ours) - Counter(episode for episode, _, _ in theirs)
    shared = {(episode, index) for episode, _, index in theirs if episode in surplus}
    found = []
    for firing in sorted((f for f in ours if f[0] in surplus), key=lambda f: (f[0], f[2]) in shared):
        if surplus[firing[0]]:
            surplus[firing[0]] -= 1
            found.append(firing)
    return deque(sorted(found))


def _pairs(new: deque[_Firing], old: deque[_Firing], slack: float) -> Iterator[tuple[_Firing | None, _Firing | None]]:
    """Pairs the firings that differ. Two are one firing, moved, if they overlap or are at most `slack` apart."""

    def is_before(one: _Firing, other: _Firing) -> bool:
        return one[0][1] + slack < other[0][0]

    while new or old:
        if not old or (new and is_before(new[0], old[0])):
            yield new.popleft(), None
        elif not new or is_before(old[0], new[0]):
            yield None, old.popleft()
        else:
            yield new.popleft(), old.popleft()


def _shift(length: int) -> str:
    return f"{spell_span(abs(length))} {'later' if length > 0 else 'earlier'}"
