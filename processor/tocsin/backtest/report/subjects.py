"""This module chooses the charts of a report. However many firings there are, few are drawn."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, islice, zip_longest
from typing import Any, Literal, TypeVar

from tocsin.backtest.figures.incidents import WHOLE_KEY, Incident
from tocsin.backtest.figures.study import Study
from tocsin.backtest.figures.tally import OPEN, Episode, Track
from tocsin.backtest.lookback import lookbacks
from tocsin.backtest.probes import watched_key
from tocsin.language.model.masks import Masker
from tocsin.language.model.rules import Rule
from tocsin.plugin import MILLISECOND

T = TypeVar("T")

MOST_CHARTS = 60
_MOST_RULES, _KEYS_IN_WHOLE = 20, 3
_RECORDS_AROUND = 40


@dataclass(frozen=True, eq=False)
class Subject:
    """A spec says which rule, key and stretch of time one chart shows."""

    kind: Literal["whole", "missed", "firing", "removed"]
    label: str
    rule: Rule
    key: dict[str, Any]
    episode: Episode
    """This is a firing's episode, an incident, or the whole history."""
    incident: Incident | None = None

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(self.key.values())


def choose_subjects(study: Study) -> list[Subject]:
    """Returns up to MOST_CHARTS specs, for which each rule in turn offers its next most telling one."""
    tally = study.main.tally
    labels = sorted(tally.rules, key=tally.count, reverse=True)[:_MOST_RULES] if study.history.extent else []
    chosen: dict[object, Subject] = {}
    for subject in _in_turn([_subjects_of(study, label) for label in labels]):
        chosen.setdefault((subject.kind, subject.label, subject.values, subject.episode[0]), subject)
        if len(chosen) == MOST_CHARTS:
            break
    order = ("whole", "missed", "firing", "removed")
    return sorted(chosen.values(), key=lambda subject: (order.index(subject.kind), subject.episode[0], subject.label))


def stretches(study: Study, subjects: Sequence[Subject]) -> list[Episode]:
    """Returns each chart's range of time, with enough on either side to show how the episode came about."""
    extent, lookback = study.history.extent, lookbacks(study.main.trial.plan, 0)
    found = []
    for subject in subjects:
        track = study.main.tally.tracks[subject.label].get(subject.values)
        # Of an episode that never ends, the start is what there is to see.
        start, end = subject.episode if subject.episode[1] != OPEN else (subject.episode[0],) * 2
        if study.incidents and subject.kind == "firing":
            incidents = study.incidents.of(subject.label, subject.key)
            start = min([start, *(each.start for each in incidents if each.is_caught_by(subject.episode))])
        spacing = (track.starts[-1] - extent.first) / track.index if track and track.index else 0
        margin = max((end - start) * 0.4, 3 * lookback[subject.rule], _RECORDS_AROUND * spacing)
        margin = margin or (extent.last - extent.first) / 20
        start, end = max(int(start - margin), min(extent.first, start)), min(int(end + margin), max(extent.last, start))
        found.append((start, max(end, start + MILLISECOND)))
    return found


def _subjects_of(study: Study, label: str) -> Iterator[Subject]:
    tally, extent = study.main.tally, study.history.extent
    rule, tracks = tally.rules[label], tally.tracks[label]
    noisiest = nlargest(MOST_CHARTS // 6, tracks.values(), key=lambda track: len(track.starts))
    keys = [track.key for track in noisiest[:_KEYS_IN_WHOLE]] or ([] if rule.stream.keys else [{}])
    wholes = [Subject("whole", label, rule, key, (extent.first, extent.last)) for key in keys]
    changes = [c for c in study.changes if c.rule == label and list(c.key) == list(rule.stream.keys)]
    changed = (Subject("firing" if c.now else "removed", label, rule, c.key, c.episode) for c in _spread(changes))
    telling = chain(noisiest, _spread(list(tracks.values())))
    firings = _in_turn([_firings_of(label, rule, track) for track in telling])
    return _in_turn([iter(wholes), firings, _incident_subjects(study, label), changed])


def _firings_of(label: str, rule: Rule, track: Track) -> Iterator[Subject]:
    for n in _spread(range(len(track.starts))):
        yield Subject("firing", label, rule, track.key, (track.starts[n], track.ends[n]))


def _incident_subjects(study: Study, label: str) -> Iterator[Subject]:
    if study.incidents is None:
        return
    tally, score = study.main.tally, study.scores(study.main)[label]
    rule, by_all, masker = tally.rules[label], study.caught, study.main.trial.plan.masker
    for incident in _spread([i for i in study.incidents.of_rule(label) if i not in by_all]):
        if (key := _key_of(incident, rule, masker)) is not None:
            yield Subject("missed", label, rule, key, (incident.start, incident.end), incident)
    for incident, (time, _) in _spread(list(score.caught.items())):
        key = _key_of(incident, rule, masker)
        track = None if key is None else tally.tracks[label].get(tuple(key.values()))
        if track and time in track.starts:
            yield Subject("firing", label, rule, track.key, (time, track.ends[track.starts.index(time)]))


def _key_of(incident: Incident, rule: Rule, masker: Masker) -> dict[str, Any] | None:
    """Returns the incident's key as the rule's firings have it, or None if it doesn't name one whole key."""
    names = list(rule.stream.keys)
    whole = incident.key.get(WHOLE_KEY) if names else None
    texts = [incident.key.get(name) for name in names] if whole is None else whole.split(",", len(names) - 1)
    with suppress(ValueError):
        if None not in texts:
            return masker.key(rule.stream, watched_key(masker, rule.stream, tuple(texts)))
    return None


def _spread(items: Sequence[T]) -> Iterator[T]:
    """Yields some of the items, in such an order that any first few are spread over them all."""
    places = [0, len(items) - 1]
    places += [len(items) * odd // 2**depth for depth in range(1, 8) for odd in range(1, 2**depth, 2)]
    return (items[place] for place in islice(dict.fromkeys(places), MOST_CHARTS) if items)


def _in_turn(iterators: Sequence[Iterator[Subject]]) -> Iterator[Subject]:
    return (subject for row in zip_longest(*iterators) for subject in row if subject)
