"""A `Backtest` runs a plan, its baseline and its variants over one history, and computes their figures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import Any

from tocsin.backtest.figures.compare import KINDS, Change, compare
from tocsin.backtest.figures.incidents import (
    NOT_ENDED,
    WHOLE_KEY,
    Catch,
    Incident,
    Incidents,
    Score,
    joint_score,
    key_texts,
    score_rule,
)
from tocsin.backtest.figures.pages import Pages, Paging
from tocsin.backtest.figures.ranking import best_of, place_among, spell_let, values_of
from tocsin.backtest.figures.sweeps import sharing_streams, side_by_side
from tocsin.backtest.figures.tally import Tally, has_ends
from tocsin.backtest.history import History, Period, Trial
from tocsin.backtest.keepers import Keeper, Keepers
from tocsin.backtest.out_folder import OutFolder
from tocsin.backtest.wording import counted
from tocsin.columns import Key
from tocsin.common.arguments import argument
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Fired
from tocsin.engine.tables.lookalikes import DIFFERENCES, plain_spelling
from tocsin.language.analysis.inhibitors import alert_steps
from tocsin.plugin import DAY, SECOND, Firing, Type, format_time, quote, show

ALL_RULES = "(all)"


@dataclass(eq=False)
class Candidate:
    """A candidate is one of the plans of a backtest, with the tally of what it fired."""

    name: str
    """This is the name of the plan's file."""
    overrides: Mapping[str, str]
    trial: Trial
    tally: Tally = field(init=False)
    whole: Tally = field(init=False)
    """This also has the firings before and after the period, as far as the history was read."""

    def __post_init__(self) -> None:
        self.tally = self.whole = Tally(self.trial.plan)

    @cached_property
    def masked_names(self) -> set[str]:
        """Returns the names of the declared fields, and of the rules' keys, that the plan masks."""
        plan = self.trial.plan
        return self.masked_keys | {name for source in plan.declared for name in source.masked_names}

    @cached_property
    def masked_keys(self) -> set[str]:
        return {name for rule in self.trial.plan.rules for name in rule.stream.masked_keys}

    def count(self, firing: Firing, rule: str, period: Period) -> None:
        """Takes a firing of any time. An episode that starts in the period has its end, even if that comes later."""
        self.whole.add(firing, rule)
        if self.tally is not self.whole and (firing.time in period or not firing.is_start):
            self.tally.add(firing, rule)


@dataclass(eq=False)
class Backtest:
    """A backtest has figures only once `run` has come to its end."""

    history: History
    main: Candidate
    baseline: Candidate | None = None
    variants: Sequence[Candidate] = ()
    """These are the rows of a sweep. If none has the main plan's values, one that has is added."""
    incidents: Incidents | None = None
    """After the run, these are only the incidents that the history could have shown."""
    paging: Paging = field(default_factory=Paging)

    def __post_init__(self) -> None:
        self.swept = [name for name in self.variants[0].overrides if self._is_swept(name)] if self.variants else []
        """These are the names of the LETs that the sweep varies."""
        self.current = self._current_row() if self.variants else None
        self._totals: dict[Candidate, list[dict[str, Any]]] = {}
        self._best: dict[str, list[Candidate]] = {}
        self.candidates = [self.main, *([self.baseline] if self.baseline else []), *self.variants]
        for candidate in self.candidates if self.history.period.is_bounded else ():
            candidate.whole = Tally(candidate.trial.plan)
        self._scores: dict[Candidate, dict[str, Score]] = {}
        alerting = [each for each in self.candidates if any(map(alert_steps, each.trial.plan.rules))]
        self.pages = {
            each: Pages(each.trial.plan, self.paging, self.history.period, len(alerting)) for each in alerting
        }
        """Only a plan with an ALERT has a count of its pages."""

    @property
    def compared(self) -> list[Candidate]:
        """Returns the candidates that get rows of figures."""
        return [*(self.variants or [self.main]), *([self.baseline] if self.baseline else [])]

    @cached_property
    def may_draw_baseline(self) -> bool:
        """Tells whether there is a baseline whose values give away nothing that the main plan masks."""
        return self.baseline is not None and self.main.masked_names <= self.baseline.masked_names

    def run(
        self, summary: Summary, out: Path | None = None, tallies: bool = True, keeper: Keeper | None = None
    ) -> Iterator[list[Firing]]:
        """Yields the main plan's firings as they come. Without `tallies`, pages are the only figures."""
        trial = self.main.trial
        sought = self._sought()
        self.history.sought = frozenset(key for keys in sought.values() for key in keys)
        with OutFolder(out, trial.plan, bool(trial.taps)) if out else nullcontext() as folder:
            keepers = Keepers([each for each in (folder, keeper) if each])
            alone = self.candidates[: len(self.candidates) - len(self.variants)]
            groups = [[candidate] for candidate in alone]
            groups += [[self.variants[n] for n in group] for group in sharing_streams([v.trial for v in self.variants])]
            joined = [side_by_side([candidate.trial for candidate in group]) for group in groups]
            trials, owners = zip(*joined, strict=True)

            def count(number: int, all_fired: Sequence[Fired]) -> None:
                for fired in all_fired:
                    member, rule = owners[number][fired.firing.rule]
                    candidate = groups[number][member]
                    if fired.effects and (pages := self.pages.get(candidate)):
                        pages.add(fired, rule)
                    if tallies and fired.listed:
                        firing = self._as_shown(fired.firing) if candidate is self.baseline else fired.firing
                        candidate.count(firing, rule, self.history.period)

            keep_bad = keepers.add_dead_letter if keepers.all else None
            for number, outputs in self.history.replay(trials, summary, keep_bad, count):
                if number == 0:
                    keepers.add(outputs)
                if number == 0 and outputs.firings:
                    yield [fired.firing for fired in outputs.firings]
        self._finish_pages(summary)
        if self.baseline and (names := self.baseline.masked_keys & self._shown_keys()):
            self.history.note(
                f"only the other plan masks {min(names)}, so its firings match neither this plan's nor any incident: "
                "take MASK out of it for the comparison"
            )
        if self.incidents is not None:
            self.incidents = self._in_reach(self.incidents.all, sought)

    def _as_shown(self, firing: Firing) -> Firing:
        """Masks the key of a baseline's firing as the main plan would. It then matches, and gives nothing away."""
        masked, pseudonym = self.main.masked_names, self.main.trial.plan.masker.pseudonym
        if masked.isdisjoint(firing.key):
            return firing
        return replace(firing, key={n: pseudonym(v) if n in masked else v for n, v in firing.key.items()})

    def _shown_keys(self) -> set[str]:
        return {name for rule in self.main.trial.plan.rules for name in rule.stream.keys} - self.main.masked_keys

    @cached_property
    def changes(self) -> list[Change]:
        return self._changes_of(self.main)

    def _changes_of(self, candidate: Candidate) -> list[Change]:
        """Compares all that was read, since a firing that has moved out of the period has not been removed."""
        changes, period = compare(candidate.whole, self.baseline.whole) if self.baseline else [], self.history.period
        return [each for each in changes if any(side and side[0] in period for side in (each.now, each.was))]

    def scores(self, candidate: Candidate) -> dict[str, Score]:
        """Returns a score for each rule and one under ALL_RULES, or none if there are no incidents."""
        if self.incidents is not None and candidate not in self._scores:
            tally, period = candidate.whole, self.history.period
            scores = {label: score_rule(tally, label, self.incidents, period) for label in tally.rules}
            self._scores[candidate] = scores | {ALL_RULES: joint_score(scores.values())}
        return self._scores.get(candidate, {})

    def totals(self, candidate: Candidate) -> list[dict[str, Any]]:
        """Returns a JSON object for each rule and, if there are several, one for them all."""
        about: dict[str, Any] = {"kind": "totals", "plan": candidate.name, "set": candidate.overrides}
        rows = [about | row for row in self._figures_by_rule(candidate)]
        for row in rows if self.variants else ():
            row |= {"current": candidate is self.current, "best": candidate in self.best(row["rule"])}
        return rows

    def best(self, label: str) -> list[Candidate]:
        """Returns the rows of the sweep that are best for a rule, or for ALL_RULES. Without incidents none is."""
        if label not in self._best:
            scores = {row: score for row in self.variants if (score := self.scores(row).get(label))}
            self._best[label] = best_of(scores) if scores else []
        return self._best[label]

    def rows_differ(self, label: str) -> bool:
        """Tells whether the rows of the sweep have different figures for a rule, or for ALL_RULES."""
        rows = [row for variant in self.variants for row in self._figures_by_rule(variant) if row["rule"] == label]
        return any(row != rows[0] for row in rows)

    def _is_swept(self, name: str) -> bool:
        return any(variant.overrides[name] != self.main.overrides.get(name) for variant in self.variants)

    def _current_row(self) -> Candidate:
        plan, rows = self.main.trial.plan, list(self.variants)
        values, own = [values_of(row.trial.plan, self.swept) for row in rows], values_of(plan, self.swept)
        if own in values:
            return rows[values.index(own)]
        spelt = {name: self.main.overrides.get(name) or spell_let(plan, name) for name in rows[0].overrides}
        current = Candidate(self.main.name, spelt, replace(self.main.trial, taps=()))
        rows.insert(place_among(values, own), current)
        self.variants = rows
        return current

    def _figures_by_rule(self, candidate: Candidate) -> list[dict[str, Any]]:
        if candidate in self._totals:
            return self._totals[candidate]
        tally, extent, scores = candidate.tally, self.history.extent, self.scores(candidate)
        compared = self.baseline is not None and candidate is not self.baseline
        changes = self.changes if candidate is self.main or not compared else self._changes_of(candidate)
        kinds = Counter((rule, change.kind) for change in changes for rule in (change.rule, ALL_RULES))
        groups = {label: [label] for label in tally.rules}
        if len(groups) > 1:
            groups[ALL_RULES] = list(groups)
        rows = self._totals[candidate] = []
        for name, labels in groups.items():
            tracks = [track for label in labels for track in tally.tracks[label].values()]
            lasting = any(has_ends(tally.rules[label]) for label in labels)
            row: dict[str, Any] = {
                "rule": name,
                "firings": sum(len(track.starts) for track in tracks),
                "keys": len({tuple(track.key.items()) for track in tracks}),
                "seconds_firing": sum(t.time_firing(extent.last) for t in tracks) / SECOND if lasting else None,
            }
            if pages := self.pages.get(candidate):
                rules = [(tally.rules[label].stream.name, tally.rules[label].name) for label in labels]
                row |= pages.of_rules(rules if len(labels) < len(tally.rules) else None)
            row |= {kind: kinds[name, kind] for kind in KINDS if compared}
            rows.append(row | (self._figures(scores[name]) if scores else {}))
        return rows

    def sinks(self, candidate: Candidate) -> list[dict[str, Any]]:
        """Returns a JSON object for each sink that would have got a notice from any of the candidates."""
        names = {name for pages in self.pages.values() if pages.is_complete for name in pages.by_sink}
        about = {"kind": "pages", "plan": candidate.name, "set": candidate.overrides}
        return [about | figures for figures in self.pages[candidate].of_sinks(names)] if candidate in self.pages else []

    @property
    def caught(self) -> dict[Incident, Catch]:
        """Returns the firing by which the main plan first caught each incident that it did catch."""
        return self.scores(self.main)[ALL_RULES].caught if self.incidents else {}

    def outcomes(self) -> list[dict[str, Any]]:
        """Returns a JSON object for each incident, which says whether the main plan caught it."""
        return [self._outcome(incident) for incident in self.incidents.all] if self.incidents else []

    def _finish_pages(self, summary: Summary) -> None:
        if self.paging.is_asked_for and not self.pages:
            self.history.note("there are no pages to count, as the plan has no ALERT")
        for pages in self.pages.values():
            pages.finish(self.history.seen)
            if not (pages.is_complete or self.paging.is_asked_for):
                self.history.note(
                    f"the pages of a plan are not counted, as that would take a while: add {argument('--pages', True)}"
                )
            elif not pages.is_complete:
                self.history.note(
                    "the pages of a plan are not counted, as it has too many reminders to follow: "
                    f"try a longer REPEAT, fewer combinations, or an earlier {argument('--to')}"
                )
        if self.main in self.pages:
            figures = self.pages[self.main].of_rules()
            summary.counts.update({name.replace("_", " "): count or 0 for name, count in figures.items()})

    def _outcome(self, incident: Incident) -> dict[str, Any]:
        catch = self.caught.get(incident)
        delay = catch.delay(incident) if catch else None
        return {
            "kind": "caught" if catch else "missed",
            "key": incident.key,
            "start": format_time(incident.start),
            "end": format_time(incident.end),
            "for_rule": incident.rule or None,
            "rule": catch.rule if catch else None,
            "time": format_time(catch.time) if catch else None,
            "already_firing": incident in self.scores(self.main)[ALL_RULES].foreseen,
            "standing": bool(catch and catch.is_standing),
            "seconds_to_detect": None if delay is None else delay / SECOND,
        }

    def _figures(self, score: Score) -> dict[str, Any]:
        extent, delay = self.history.extent, score.time_to_detect
        days = (extent.last - extent.first) / DAY
        return {
            "caught": len(score.caught),
            "standing": sum(catch.is_standing for catch in score.caught.values()),
            "missed": len(score.incidents) - len(score.caught),
            "false_alarms": score.false_alarms,
            "false_alarms_a_day": score.false_alarms / days if days > 0 else None,
            "seconds_to_detect": None if delay is None else delay / SECOND,
        }

    def _sought(self) -> dict[Incident, list[Key]]:
        """Returns what each incident's key would be in a source, if rules go by their sources' one key field."""
        plans = [candidate.trial.plan for candidate in self.candidates]
        keys = [list(source.keys.values()) for plan in plans for source in plan.sources if not source.can_repeat]
        plain = all(len(fields) == 1 and fields[0].type.widest in (Type.STRING, Type.BIGINT) for fields in keys)
        if self.incidents is None or not keys or not plain or any(plan.inlets for plan in plans):
            return {}
        sought: dict[Incident, list[Key]] = {i: [*i.key.values()] for i in self.incidents.all if len(i.key) == 1}
        for spellings in sought.values():
            with suppress(ValueError):
                spellings.append(int(spellings[0]))
        return sought

    def _masked(self, incidents: list[Incident]) -> list[Incident]:
        """Puts pseudonyms in place of masked keys, as firings have. A key that has fired as it is written stays."""
        plan = self.main.trial.plan
        streams = [rule.stream for rule in plan.rules if rule.stream.masked_keys]
        if not streams:
            return incidents
        masked = {name for stream in streams for name in stream.masked_keys}
        fired = {",".join(map(show, key)) for tracks in self.main.whole.tracks.values() for key in tracks}

        def shown(name: str, text: str) -> str:
            if name != WHOLE_KEY or text in fired:
                return str(plan.masker.pseudonym(text)) if name in masked else text
            names = list(streams[0].keys)
            return ",".join(map(shown, [n if n in masked else "" for n in names], text.split(",", len(names) - 1)))

        return [replace(each, key={name: shown(name, text) for name, text in each.key.items()}) for each in incidents]

    def _note_lookalikes(self, incidents: Sequence[Incident]) -> None:
        """Tells of the incidents whose key has not fired, where a lookalike of it has."""
        keys = [track.key for tracks in self.main.whole.tracks.values() for track in tracks.values()]
        fired = {pair for key in keys for pair in key_texts(key).items()}
        by_plain = {plain_spelling(pair): pair[1] for pair in sorted(fired)}
        unfired = (pair for incident in incidents for pair in incident.key.items() if pair not in fired)
        for pair in unfired:
            if (other := by_plain.get(plain_spelling(pair))) is not None:
                self.history.note(
                    f"the incidents' key {quote(pair[1])} doesn't match {quote(other)}, which has fired and differs "
                    f"only in {DIFFERENCES}: spell the incidents' keys as the records do"
                )
                return

    def _in_reach(self, incidents: Sequence[Incident], sought: Mapping[Incident, list[Key]]) -> Incidents:
        """Returns the incidents that the period has records for, and notes how many it has not."""
        extent, seen, period, note = self.history.extent, self.history.seen, self.history.period, self.history.note

        def is_timely(incident: Incident) -> bool:
            return bool(extent) and incident.start < period.end and period.start <= incident.end

        def as_scored(some: Iterable[Incident]) -> list[Incident]:
            ended = [replace(each, end=seen.last) if each.end == NOT_ENDED else each for each in some]
            return sorted(self._masked(ended), key=lambda incident: incident.start)

        read = [incident for incident in incidents if incident.start <= seen.last and seen.first <= incident.end]
        timely = list(filter(is_timely, read))
        if outside := len(incidents) - len(timely):
            span = "the range or the time" if period.is_bounded else "the time"
            note(f"left out, as outside {span} of the records: {counted(outside, 'incident')}")
        strangers = {i: sought[i][0] for i in timely if i in sought and extent.keys.isdisjoint(sought[i])}
        if strangers:
            example = quote(next(iter(self._masked(list(strangers))[0].key.values())))
            note(f"left out, as no record has their key, such as {example}: {counted(len(strangers), 'incident')}")
        self._note_lookalikes(self._masked(timely))
        kept = [incident for incident in timely if incident not in strangers]
        if unended := sum(incident.end == NOT_ENDED for incident in kept):
            note(f"taken to last until the last record, as they have no end: {counted(unended, 'incident')}")
        if cut := sum(each.start < seen.first or seen.last < each.end < NOT_ENDED for each in kept):
            note(f"scored on a part, as they reach beyond the records that were read: {counted(cut, 'incident')}")
        if len({tuple(incident.key.values()) for incident in kept}) > 1:
            named = {name for incident in kept for name in incident.key}
            for label, rule in self.main.tally.rules.items():
                if not rule.stream.keys or named.isdisjoint([WHOLE_KEY, *rule.stream.keys]):
                    lacking = "none of the incidents' key fields" if rule.stream.keys else "no key"
                    note(f"the rule {label} has {lacking}, so it is scored on the incidents of all keys")
        return Incidents(as_scored(kept), as_scored(filterfalse(is_timely, read)))
