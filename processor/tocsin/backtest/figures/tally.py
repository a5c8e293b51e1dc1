"""A tally records when each rule fired for each key, in 24 bytes a firing."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import TIME_MAX, Firing

OPEN = TIME_MAX + 1
"""This stands for the end of an episode that had none."""

Episode = tuple[int, int]
KeyValues = tuple[Any, ...]


@dataclass(slots=True)
class Track:
    """A track has one rule's firings for one key. Where the rule reports no ends, each ends as it starts."""

    key: dict[str, Any]
    starts: "array[int]" = field(default_factory=lambda: array("q"))
    ends: "array[int]" = field(default_factory=lambda: array("q"))
    indexes: "array[int]" = field(default_factory=lambda: array("q"))
    """These are the indexes of the records that fired, which tell apart the firings of one time."""

    @property
    def index(self) -> int:
        return self.indexes[-1]

    def places(self, time: int) -> list[int]:
        """Returns the positions of the firings that have this time."""
        return (np.asarray(self.starts) == time).nonzero()[0].tolist()  # type: ignore[no-any-return]

    @property
    def episodes(self) -> list[Episode]:
        return sorted(zip(self.starts, self.ends, strict=True))

    def time_firing(self, last: int) -> int:
        return sum(max(0, min(end, last) - start) for start, end in zip(self.starts, self.ends, strict=True))


def has_ends(rule: Rule) -> bool:
    """Tells whether the rule reports the ends of its episodes."""
    return rule.episodic and rule.alerts


def labelled_rules(plan: Plan) -> dict[str, Rule]:
    """Returns the rules by label. A label is the rule's name, after its stream's where two rules share a name."""
    uses = Counter(rule.name for rule in plan.rules)
    return {rule.name if uses[rule.name] == 1 else f"{rule.stream.name}.{rule.name}": rule for rule in plan.rules}


class Tally:
    """This holds the tracks of one plan's rules, by label and key."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.rules = {label: rule for label, rule in labelled_rules(plan).items() if rule.leaves_firing}
        self.tracks: dict[str, dict[KeyValues, Track]] = {label: {} for label in self.rules}
        self._by_name = {(r.stream.name, r.name): (self.tracks[label], has_ends(r)) for label, r in self.rules.items()}

    def add(self, firing: Firing, rule: str) -> None:
        """Counts a firing. `rule` is the name that the firing's rule has in this tally's plan."""
        tracks, ends = self._by_name[firing.stream, rule]
        track = tracks.get(values := tuple(firing.key.values()))
        if firing.is_start:
            track = track or tracks.setdefault(values, Track(firing.key))
            track.starts.append(firing.time)
            track.ends.append(OPEN if ends else firing.time)
            track.indexes.append(firing.index)
        elif firing.status == "resolved" and track and track.ends[-1] == OPEN:
            track.ends[-1] = max(firing.time, track.starts[-1])

    def count(self, label: str) -> int:
        return sum(len(track.starts) for track in self.tracks[label].values())
