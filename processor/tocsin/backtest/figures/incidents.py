"""This module scores firings against known incidents."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from tocsin.backtest.figures.tally import Episode, Tally
from tocsin.plugin import TIME_MAX, show

WHOLE_KEY = "key"
NOT_ENDED = TIME_MAX


@dataclass(frozen=True, eq=False)
class Incident:
    """An incident is a span of time in which a rule should have fired."""

    key: Mapping[str, str]
    """This is by key field, or under WHOLE_KEY. The incident concerns every key that agrees with it."""
    start: int
    end: int
    """This may be NOT_ENDED, until a backtest has found where the history ends."""
    rule: str = ""
    """This is set if the incident is for one rule alone."""

    def is_caught_by(self, episode: Episode) -> bool:
        """Tells whether the episode started during the incident, or is an early warning that was still open.

        A warning may be early by at most the incident's length, or a rule that never ends would catch all.
        """
        start, end = episode
        return self.start <= start <= self.end or (2 * self.start - self.end <= start < self.start < end)


def key_texts(key: Mapping[str, Any]) -> dict[str, str]:
    """Returns a firing's key as an incident may name it: by each field, and as a whole."""
    texts = {name: show(value) for name, value in key.items()}
    return {WHOLE_KEY: ",".join(texts.values())} | texts if key else {}


class Incidents:
    """This indexes incidents, to find those that concern a rule or a key."""

    def __init__(self, incidents: Sequence[Incident]) -> None:
        self.all = incidents
        self._indexes: dict[tuple[str, ...], dict[tuple[str, ...], dict[tuple[str, ...], list[Incident]]]] = {}

    def of_rule(self, label: str) -> list[Incident]:
        return [incident for incident in self.all if incident.rule in ("", label)]

    def of(self, label: str, key: Mapping[str, Any]) -> Iterator[Incident]:
        """Yields the incidents of the rule and the key. A field that the key lacks rules nothing out."""
        texts = key_texts(key)
        for names, index in self._index(tuple(texts)).items():
            found = index.get(tuple(texts[name] for name in names), ())
            yield from (incident for incident in found if incident.rule in ("", label))

    def _index(self, fields: tuple[str, ...]) -> dict[tuple[str, ...], dict[tuple[str, ...], list[Incident]]]:
        if fields not in self._indexes:
            index = self._indexes[fields] = {}
            for incident in self.all:
                shared = {name: text for name, text in incident.key.items() if name in fields}
                index.setdefault(tuple(shared), {}).setdefault(tuple(shared.values()), []).append(incident)
        return self._indexes[fields]


@dataclass
class Score:
    """A score says how well firings match incidents. A firing that catches none of its key's is a false alarm."""

    incidents: set[Incident] = field(default_factory=set)
    caught: dict[Incident, tuple[int, str]] = field(default_factory=dict)
    """This has the time at which each was first caught, and by which rule."""
    false_alarms: int = 0
    foreseen: set[Incident] = field(default_factory=set)
    """These incidents began during an episode."""

    @property
    def time_to_detect(self) -> float | None:
        delays = [max(0, time - incident.start) for incident, (time, _) in self.caught.items()]
        return median(delays) if delays else None

    def catch(self, incident: Incident, catch: tuple[int, str]) -> None:
        self.caught[incident] = min(catch, self.caught.get(incident, catch))


def score_rule(tally: Tally, label: str, incidents: Incidents) -> Score:
    score = Score(set(incidents.of_rule(label)))
    for track in tally.tracks[label].values():
        own = list(incidents.of(label, track.key))
        episodes, true_alarms = track.episodes if own else [], set[int]()
        for incident in own:
            first, after = bisect_left(episodes, (incident.start,)), bisect_left(episodes, (incident.end + 1,))
            if first and episodes[first - 1][1] > incident.start:
                score.foreseen.add(incident)
                first -= incident.is_caught_by(episodes[first - 1])
            if first < after:
                score.catch(incident, (episodes[first][0], label))
            true_alarms.update(range(first, after))
        score.false_alarms += len(track.starts) - len(true_alarms)
    return score


def joint_score(scores: Iterable[Score]) -> Score:
    joint = Score()
    for score in scores:
        joint.incidents |= score.incidents
        joint.foreseen |= score.foreseen
        joint.false_alarms += score.false_alarms
        for incident, catch in score.caught.items():
            joint.catch(incident, catch)
    return joint
