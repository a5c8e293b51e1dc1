"""This module scores firings against known incidents."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from tocsin.backtest.figures.tally import Episode, KeyValues, Tally
from tocsin.backtest.history import Period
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

        Such an episode is a true alarm. A warning may be early by at most the incident's length.
        """
        start, end = episode
        return self.start <= start <= self.end or (2 * self.start - self.end <= start < self.start < end)


def key_texts(key: Mapping[str, Any]) -> dict[str, str]:
    """Returns a firing's key as an incident may name it: by each field, and as a whole."""
    texts = {name: show(value) for name, value in key.items()}
    return {WHOLE_KEY: ",".join(texts.values())} | texts if key else {}


class Incidents:
    """This indexes incidents, to find those that concern a rule or a key."""

    def __init__(self, incidents: Sequence[Incident], outside: Sequence[Incident] = ()) -> None:
        """Those that are `outside` the period get no score, but a firing that catches one is no false alarm."""
        self.all, self._outside = incidents, outside
        self._indexes: dict[tuple[str, ...], dict[tuple[str, ...], dict[tuple[str, ...], list[Incident]]]] = {}

    def of_rule(self, label: str) -> list[Incident]:
        return [incident for incident in self.all if incident.rule in ("", label)]

    def of(self, label: str, key: Mapping[str, Any]) -> Iterator[Incident]:
        """Yields the incidents of the rule and the key, also outside the period.

        A field that the key lacks rules nothing out.
        """
        texts = key_texts(key)
        for names, index in self._index(tuple(texts)).items():
            found = index.get(tuple(texts[name] for name in names), ())
            yield from (incident for incident in found if incident.rule in ("", label))

    def _index(self, fields: tuple[str, ...]) -> dict[tuple[str, ...], dict[tuple[str, ...], list[Incident]]]:
        if fields not in self._indexes:
            index = self._indexes[fields] = {}
            for incident in (*self.all, *self._outside):
                shared = {name: text for name, text in incident.key.items() if name in fields}
                index.setdefault(tuple(shared), {}).setdefault(tuple(shared.values()), []).append(incident)
        return self._indexes[fields]


@dataclass(frozen=True, order=True)
class Catch:
    """A catch is the firing that has caught an incident. The least is the best."""

    is_standing: bool
    """The alert had opened long before or for an earlier incident, so nobody was told of this one."""
    time: int
    rule: str
    values: KeyValues = field(compare=False)
    episode: Episode = field(compare=False)

    def delay(self, incident: Incident) -> int | None:
        """Returns the time to detect. A standing alert has none, or a rule that always fires would be the quickest."""
        return None if self.is_standing else max(0, self.time - incident.start)


@dataclass
class Score:
    """A score says how well firings match incidents. A firing that catches none of its key's is a false alarm."""

    incidents: set[Incident] = field(default_factory=set)
    caught: dict[Incident, Catch] = field(default_factory=dict)
    false_alarms: int = 0
    foreseen: set[Incident] = field(default_factory=set)
    """These incidents began during an episode."""

    @property
    def time_to_detect(self) -> float | None:
        delays = [delay for incident, catch in self.caught.items() if (delay := catch.delay(incident)) is not None]
        return median(delays) if delays else None

    def catch(self, incident: Incident, catch: Catch) -> None:
        if incident in self.incidents:
            self.caught[incident] = min(catch, self.caught.get(incident, catch))


def score_rule(tally: Tally, label: str, incidents: Incidents, period: Period) -> Score:
    """Scores a rule. The tally has the firings outside the period too, so that a period changes no verdict."""
    score = Score(set(incidents.of_rule(label)))
    for values, track in tally.tracks[label].items():
        own = sorted(incidents.of(label, track.key), key=lambda incident: incident.start)
        episodes = track.episodes if own else []
        true_alarms: dict[int, int] = {}  # Each has the start of the first incident that it caught.
        for incident in own:
            first, after = bisect_left(episodes, (incident.start,)), bisect_left(episodes, (incident.end + 1,))
            if first and (early := episodes[first - 1])[1] > incident.start:
                score.foreseen.add(incident)
                if incident.is_caught_by(early):
                    true_alarms.setdefault(first - 1, incident.start)
                is_standing = true_alarms.get(first - 1) != incident.start or not incident.is_caught_by(early)
                score.catch(incident, Catch(is_standing, early[0], label, values, early))
            if first < after:
                score.catch(incident, Catch(False, episodes[first][0], label, values, episodes[first]))
            for n in range(first, after):
                true_alarms.setdefault(n, incident.start)
        score.false_alarms += sum(start in period for start in track.starts)
        score.false_alarms -= sum(episodes[n][0] in period for n in true_alarms)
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
