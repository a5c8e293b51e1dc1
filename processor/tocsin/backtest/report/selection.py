"""This module chooses the charts of a report. However many firings there are, few are drawn."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, islice, zip_longest
from typing import Any, Literal, TypeVar

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.figures.incidents import WHOLE_KEY, Incident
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
class ChartSpec:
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


def choose_charts(backtest: Backtest) -> list[ChartSpec]:
    """Returns up to MOST_CHARTS specs, for which each rule in turn offers its next most telling one."""
    tally = backtest.main.tally
    labels = sorted(tally.rules, key=tally.count, reverse=True)[:_MOST_RULES] if backtest.history.extent else []
    chosen: dict[object, ChartSpec] = {}
    for spec in _in_turn([_specs_of(backtest, label) for label in labels]):
        chosen.setdefault((spec.kind, spec.label, spec.values, spec.episode[0]), spec)
        if len(chosen) == MOST_CHARTS:
            break
    order = ("whole", "missed", "firing", "removed")
    return sorted(chosen.values(), key=lambda spec: (order.index(spec.kind), spec.episode[0], spec.label))


def time_ranges(backtest: Backtest, specs: Sequence[ChartSpec]) -> list[Episode]:
    """Returns each chart's range of time, with enough on either side to show how the episode came about."""
    extent, lookback = backtest.history.extent, lookbacks(backtest.main.trial.plan, 0)
    found = []
    for spec in specs:
        track = backtest.main.tally.tracks[spec.label].get(spec.values)
        # Of an episode that never ends, the start is what there is to see.
        start, end = spec.episode if spec.episode[1] != OPEN else (spec.episode[0],) * 2
        if backtest.incidents and spec.kind == "firing":
            incidents = backtest.incidents.of(spec.label, spec.key)
            start = min([start, *(each.start for each in incidents if each.is_caught_by(spec.episode))])
        spacing = (track.starts[-1] - extent.first) / track.index if track and track.index else 0
        margin = max((end - start) * 0.4, 3 * lookback[spec.rule], _RECORDS_AROUND * spacing)
        margin = margin or (extent.last - extent.first) / 20
        start, end = max(int(start - margin), min(extent.first, start)), min(int(end + margin), max(extent.last, start))
        found.append((start, max(end, start + MILLISECOND)))
    return found


def _specs_of(backtest: Backtest, label: str) -> Iterator[ChartSpec]:
    tally, extent = backtest.main.tally, backtest.history.extent
    rule, tracks = tally.rules[label], tally.tracks[label]
    noisiest = nlargest(MOST_CHARTS // 6, tracks.values(), key=lambda track: len(track.starts))
    keys = [track.key for track in noisiest[:_KEYS_IN_WHOLE]] or ([] if rule.stream.keys else [{}])
    wholes = [ChartSpec("whole", label, rule, key, (extent.first, extent.last)) for key in keys]
    changes = [c for c in backtest.changes if c.rule == label and list(c.key) == list(rule.stream.keys)]
    changed = (ChartSpec("firing" if c.now else "removed", label, rule, c.key, c.episode) for c in _spread(changes))
    telling = chain(noisiest, _spread(list(tracks.values())))
    firings = _in_turn([_firings_of(label, rule, track) for track in telling])
    return _in_turn([iter(wholes), firings, _incident_specs(backtest, label), changed])


def _firings_of(label: str, rule: Rule, track: Track) -> Iterator[ChartSpec]:
    for n in _spread(range(len(track.starts))):
        yield ChartSpec("firing", label, rule, track.key, (track.starts[n], track.ends[n]))


def _incident_specs(backtest: Backtest, label: str) -> Iterator[ChartSpec]:
    if backtest.incidents is None:
        return
    tally, score = backtest.main.tally, backtest.scores(backtest.main)[label]
    rule, by_all, masker = tally.rules[label], backtest.caught, backtest.main.trial.plan.masker
    for incident in _spread([i for i in backtest.incidents.of_rule(label) if i not in by_all]):
        if (key := _key_of(incident, rule, masker)) is not None:
            yield ChartSpec("missed", label, rule, key, (incident.start, incident.end), incident)
    for incident, (time, _) in _spread(list(score.caught.items())):
        key = _key_of(incident, rule, masker)
        track = None if key is None else tally.tracks[label].get(tuple(key.values()))
        if track and time in track.starts:
            yield ChartSpec("firing", label, rule, track.key, (time, track.ends[track.starts.index(time)]))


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


def _in_turn(iterators: Sequence[Iterator[ChartSpec]]) -> Iterator[ChartSpec]:
    return (spec for row in zip_longest(*iterators) for spec in row if spec)
