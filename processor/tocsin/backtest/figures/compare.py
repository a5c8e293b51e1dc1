"""This module finds the firings that differ between two plans."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tocsin.backtest.figures.tally import OPEN, Episode, Tally, has_ends
from tocsin.backtest.lookback import lookbacks
from tocsin.backtest.wording import spell_length
from tocsin.plugin import format_time

Kind = Literal["added", "removed", "moved"]
KINDS: tuple[Kind, ...] = ("added", "removed", "moved")


@dataclass(frozen=True, slots=True)
class Change:
    """A change is a firing that one plan has added, removed or moved, as against another."""

    rule: str
    key: dict[str, Any]
    now: Episode | None
    was: Episode | None
    has_ends: bool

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
    return "open at the end" if episode[1] == OPEN else f"lasts {spell_length(episode[1] - episode[0])}"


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
            now, was = (side[values].episodes if values in side else [] for side in sides)
            if not ends:
                now, was = ([(start, start) for start, _ in episodes] for episodes in (now, was))
            changes += [Change(label, track.key, *pair, ends) for pair in _differences(now, was, slack)]
    return sorted(changes, key=lambda change: change.episode[0])


def _differences(
    now: Sequence[Episode], was: Sequence[Episode], slack: float
) -> Iterator[tuple[Episode | None, Episode | None]]:
    """Pairs the episodes that differ. Two are one firing, moved, if they overlap or are at most `slack` apart."""
    new, old = (deque((Counter(ours) - Counter(theirs)).elements()) for ours, theirs in ((now, was), (was, now)))
    while new or old:
        if not old or (new and new[0][1] + slack < old[0][0]):
            yield new.popleft(), None
        elif not new or old[0][1] + slack < new[0][0]:
            yield None, old.popleft()
        else:
            yield new.popleft(), old.popleft()


def _shift(length: int) -> str:
    return f"{spell_length(abs(length))} {'later' if length > 0 else 'earlier'}"
