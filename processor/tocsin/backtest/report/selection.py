"""This module chooses the charts of a report. However many firings there are, few are drawn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, count, islice, zip_longest
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.figures.compare import Change
from tocsin.backtest.figures.incidents import WHOLE_KEY, Catch, Incident
from tocsin.backtest.figures.tally import OPEN, Episode, Track
from tocsin.backtest.lookback import lookbacks
from tocsin.backtest.probes import watched_key
from tocsin.backtest.wording import counted
from tocsin.common.arguments import argument
from tocsin.language.model.masks import Masker
from tocsin.language.model.rules import Rule
from tocsin.plugin import MILLISECOND

T = TypeVar("T")

Kind = Literal["whole", "missed", "standing", "firing", "removed"]

USUAL_CHARTS, MOST_CHARTS = 60, 200
"""A plan with many rules gets more than is usual, so that each rule has two."""
_KEYS_IN_WHOLE, _STRETCHES = 3, 64
_RECORDS_AROUND = 40


@dataclass(frozen=True, eq=False)
class ChartSpec:
    """A spec says which rule, key and stretch of time one chart shows."""

    kind: Kind
    label: str
    rule: Rule
    key: dict[str, Any]
    episode: Episode
    """This is a firing's episode, an incident, or the whole history."""
    incident: Incident | None = None
    repeat: int = 0
    """This many firings of the rule and the key have the same time, and come first."""

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(self.key.values())

    @property
    def place(self) -> tuple[object, ...]:
        """Returns a value that is equal for the specs of one chart."""
        return self.kind, self.label, self.values, self.episode[0], self.repeat, self.incident


def choose_charts(backtest: Backtest) -> list[ChartSpec]:
    """Returns some specs, for which each rule in turn offers its next most telling one."""
    tally = backtest.main.tally
    labels = sorted(tally.rules, key=tally.count, reverse=True) if backtest.history.extent else []
    chosen: dict[object, ChartSpec] = {}
    changes: dict[str, list[Change]] = defaultdict(list)
    for change in backtest.changes:
        changes[change.rule].append(change)
    offers = [_specs_of(backtest, label, changes[label]) for label in labels]
    offers += [_change_specs(backtest, own) for label, own in changes.items() if label not in tally.rules]
    room = min(max(USUAL_CHARTS, 2 * len(offers)), MOST_CHARTS)
    for spec in chain(islice(_one_for_each_incident(backtest, labels), room // 3), _in_turn(offers)):
        chosen.setdefault(spec.place, spec)
        if len(chosen) == room:
            break
    kinds = get_args(Kind)
    return sorted(chosen.values(), key=lambda spec: (kinds.index(spec.kind), spec.episode[0], spec.label, spec.repeat))


def left_out(backtest: Backtest, specs: Sequence[ChartSpec]) -> str:
    """Says what has no chart, and how to see it."""
    tally, kinds = backtest.main.tally, Counter(spec.kind for spec in specs)
    firings = sum(spec.kind == "firing" and spec.episode[0] in backtest.history.period for spec in specs)
    missed = len(backtest.incidents.all) - len(backtest.caught) if backtest.incidents else 0
    shares = {
        "firing": (firings, sum(map(tally.count, tally.rules))),
        "missed incident": (len({spec.incident for spec in specs if spec.kind == "missed"}), missed),
        "removed firing": (kinds["removed"], sum(change.now is None for change in backtest.changes)),
    }
    parts = [f"{drawn:,} of {counted(total, noun)}" for noun, (drawn, total) in shares.items() if drawn < total]
    if not parts:
        return ""
    undrawn = {label for label in tally.rules if tally.tracks[label]} - {spec.label for spec in specs}
    rules = f" There is none for {counted(len(undrawn), 'rule')} that fired." if undrawn else ""
    if kinds["removed"] < shares["removed firing"][1] and not backtest.may_draw_baseline:
        rules += " The other plan's values are not drawn, since this plan masks more."
    narrower = f"a narrower {argument('--from')} and {argument('--to')}"
    return f"There are charts of {', '.join(parts)}.{rules} For any other, use {narrower}, or tocsin explain."


def spec_of_change(backtest: Backtest, change: Change) -> ChartSpec | None:
    """Takes the other plan's rule if the main plan has none under that key. Returns None if neither may be drawn."""
    plans = [backtest.main, *([backtest.baseline] if backtest.baseline and backtest.may_draw_baseline else [])]
    rules = filter(None, (each.tally.rules.get(change.rule) for each in plans))
    if not (rule := next((rule for rule in rules if list(rule.stream.keys) == list(change.key)), None)):
        return None
    kind: Kind = "firing" if change.now else "removed"
    return ChartSpec(kind, change.rule, rule, change.key, change.episode, repeat=change.repeat)


def spec_of_catch(backtest: Backtest, incident: Incident, catch: Catch) -> ChartSpec:
    whole = backtest.main.whole
    rule, key = whole.rules[catch.rule], whole.tracks[catch.rule][catch.values].key
    if catch.is_standing:
        return ChartSpec("standing", catch.rule, rule, key, (incident.start, incident.end), incident)
    return ChartSpec("firing", catch.rule, rule, key, catch.episode)


def time_ranges(backtest: Backtest, specs: Sequence[ChartSpec]) -> list[Episode]:
    """Returns each chart's range of time, with enough on either side to show how the episode came about."""
    history, lookback = backtest.history, lookbacks(backtest.main.trial.plan, 0)
    lookback |= lookbacks(backtest.baseline.trial.plan, 0) if backtest.baseline else {}
    found = []
    for spec in specs:
        extent = history.extent if spec.episode[0] in history.period else history.seen
        tracks = (each.whole.tracks.get(spec.label, {}).get(spec.values) for each in backtest.candidates)
        track = next(filter(None, tracks), None)  # Any plan's firing tells how often the key has a record.
        # Of an episode that never ends, the start is what there is to see.
        start, end = spec.episode if spec.episode[1] != OPEN else (spec.episode[0],) * 2
        if backtest.incidents and spec.kind == "firing":
            incidents = backtest.incidents.of(spec.label, spec.key)
            start = min([start, *(each.start for each in incidents if each.is_caught_by(spec.episode))])
        spacing = (track.starts[-1] - history.seen.first) / track.index if track and track.index else 0
        margin = max((end - start) * 0.4, 3 * lookback[spec.rule], _RECORDS_AROUND * spacing)
        margin = margin or (extent.last - extent.first) / 20
        start, end = max(int(start - margin), min(extent.first, start)), min(int(end + margin), max(extent.last, start))
        found.append((start, max(end, start + MILLISECOND)))
    return found


def _specs_of(backtest: Backtest, label: str, changes: Sequence[Change]) -> Iterator[ChartSpec]:
    tally, extent = backtest.main.tally, backtest.history.extent
    rule, tracks = tally.rules[label], list(tally.tracks[label].values())
    noisiest = nlargest(_KEYS_IN_WHOLE, tracks, key=lambda track: len(track.starts))
    keys = [track.key for track in noisiest] or ([] if rule.stream.keys else [{}])
    wholes = [ChartSpec("whole", label, rule, key, (extent.first, extent.last)) for key in keys]
    changed = _change_specs(backtest, changes)
    incidents = (spec for _, spec in _incident_specs(backtest, label))
    return _in_turn([iter(wholes), _firings_of(label, rule, tracks), incidents, changed])


def _change_specs(backtest: Backtest, changes: Sequence[Change]) -> Iterator[ChartSpec]:
    return filter(None, (spec_of_change(backtest, change) for change in _spread(changes)))


def _firings_of(label: str, rule: Rule, tracks: Sequence[Track]) -> Iterator[ChartSpec]:
    """Yields firings from equal stretches of time in turn, each for a key that has had the fewest so far."""
    if not tracks:
        return
    counts = [len(track.starts) for track in tracks]
    times = np.concatenate([track.starts for track in tracks])
    owners, offsets = np.repeat(np.arange(len(tracks)), counts), np.cumsum([0, *counts])
    order = times.argsort(kind="stable")
    edges = np.linspace(times.min(), times.max(), _STRETCHES, endpoint=False)[1:]
    stretches = [part for part in np.split(order, times[order].searchsorted(edges)) if len(part)]
    uses = np.zeros(len(tracks), np.int64)

    def from_stretch(left: Any) -> Iterator[ChartSpec]:
        for share in islice(_shares(), min(len(left), MOST_CHARTS)):
            used = uses[owners[left]]
            fresh = (used == used.min()).nonzero()[0]
            at = fresh[int(share * len(fresh))]
            owner = owners[left[at]]
            track, n = tracks[owner], int(left[at] - offsets[owner])
            left = np.delete(left, at)
            uses[owner] += 1
            episode = track.starts[n], track.ends[n]
            yield ChartSpec("firing", label, rule, track.key, episode, repeat=track.places(episode[0]).index(n))

    yield from _in_turn([from_stretch(stretch) for stretch in _spread(stretches)])


def _one_for_each_incident(backtest: Backtest, labels: Sequence[str]) -> Iterator[ChartSpec]:
    """Yields one spec of each incident. Every rule draws a missed one, so a few would take the room of all others."""
    drawn: set[Incident] = set()
    for incident, spec in (pair for label in labels for pair in _incident_specs(backtest, label)):
        if incident not in drawn:
            drawn.add(incident)
            yield spec


def _incident_specs(backtest: Backtest, label: str) -> Iterator[tuple[Incident, ChartSpec]]:
    if backtest.incidents is None:
        return
    rule, caught, masker = backtest.main.tally.rules[label], backtest.caught, backtest.main.trial.plan.masker
    own = backtest.incidents.of_rule(label)
    for incident in _spread([incident for incident in own if incident not in caught]):
        if (key := _key_of(incident, rule, masker)) is not None:
            yield incident, ChartSpec("missed", label, rule, key, (incident.start, incident.end), incident)
    for incident in _spread([incident for incident in own if incident in caught and caught[incident].rule == label]):
        yield incident, spec_of_catch(backtest, incident, caught[incident])


def _key_of(incident: Incident, rule: Rule, masker: Masker) -> dict[str, Any] | None:
    """Returns the incident's key as the rule's firings have it, or None if it doesn't name one whole key."""
    names = list(rule.stream.keys)
    whole = incident.key.get(WHOLE_KEY) if names else None
    texts = [incident.key.get(name) for name in names] if whole is None else whole.split(",", len(names) - 1)
    with suppress(ValueError):
        if None not in texts:
            return masker.key(rule.stream, watched_key(masker, rule.stream, tuple(texts)))
    return None


def _shares() -> Iterator[float]:
    """Yields 0, 1/2, 1/4, 3/4, 1/8, 5/8 and so on. Any first few of them are spread over [0, 1)."""
    return (int(f"{n:b}"[::-1], 2) / 2 ** n.bit_length() for n in count())


def _spread(items: Sequence[T]) -> Iterator[T]:
    """Yields up to MOST_CHARTS of the items, in such an order that any first few are spread over them all."""
    places = [0, len(items) - 1, *(int(share * len(items)) for share in islice(_shares(), 2 * MOST_CHARTS))]
    return (items[place] for place in islice(dict.fromkeys(places), MOST_CHARTS) if items)


def _in_turn(iterators: Sequence[Iterator[ChartSpec]]) -> Iterator[ChartSpec]:
    return (spec for row in zip_longest(*iterators) for spec in row if spec)
