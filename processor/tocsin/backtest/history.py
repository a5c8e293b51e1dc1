"""A `History` is a range of past records, in files or topics, that plans can be replayed on."""

import logging
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tocsin.columns import Key, taken, whole_array
from tocsin.common.arguments import argument
from tocsin.diagnostics.summary import ENGINE_SYMPTOMS, Summary, Symptom
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import UNDATED, Batch
from tocsin.engine.outputs import Fired, Outputs
from tocsin.files.inputs.tables import Files
from tocsin.language.model.plan import Plan
from tocsin.plugin import TIME_MAX, TIME_MIN, Capture

log = logging.getLogger(__name__)

IN_RANGE = "records in the range"
"""A summary has this count if the period has a start or an end."""

KeepBad = Callable[[dict[str, Any]], None]
Progress = Callable[[float | None, int], None]
"""This is called with the share of a read that is done, if that is known, and its number of records."""
Watch = Callable[[int, Sequence[Fired]], None]
"""This is called with a trial's position and all its new firings, also those outside the period."""


class Probe(Protocol):
    """A probe looks inside the engines of a replay. They may be in other processes, each with a copy of it."""

    def attach(self, engine: Engine) -> None:
        """Hooks into an engine before its first record."""

    def findings(self) -> Any:
        """Returns what this copy has seen, in a form that can be pickled. It is called at the end of the replay."""

    def absorb(self, findings: Any) -> None:
        """Adds the findings of a copy, or of this probe itself, to its own."""


@dataclass(frozen=True)
class Trial:
    """A trial is a plan to replay, with its files and what is to be collected from it."""

    plan: Plan
    files: Files = field(default_factory=lambda: Files({}))
    taps: Collection[str] = ()
    probe: Probe | None = None
    only: Mapping[str, set[Key]] | None = None
    """For some sources, only these keys matter. A history may leave out those that matter to no trial."""

    @property
    def reading(self) -> object:
        """Returns a value that is equal for trials that can share one read of the history."""
        declared = {
            s.name: (s.topic, s.declared, list(s.keys), s.time_field, s.interval, s.explode, s.is_text, s.format)
            for s in self.plan.declared
        }
        # Whether a file is read through or stands beside another depends on the rest of the plan.
        shape = self.plan.text if any(source.can_repeat for source in self.plan.sources) else None
        return declared, self.files.paths, shape


@dataclass(frozen=True)
class Period:
    """A backtest counts the firings whose times are in [start, end)."""

    start: int = TIME_MIN
    end: int = TIME_MAX + 1

    def __contains__(self, time: int) -> bool:
        return self.start <= time < self.end

    @property
    def is_bounded(self) -> bool:
        return self != Period()

    def count(self, batch: Batch, summary: Summary) -> None:
        """Adds the batch's records that are in the period to the summary."""
        if self.is_bounded:
            times = whole_array(batch.times)
            summary.counts[IN_RANGE] += int(((self.start <= times) & (times < self.end)).sum())


@dataclass
class Extent:
    """An extent has the first and last times of the records that were read, and the sought keys among them."""

    first: int = TIME_MAX
    last: int = TIME_MIN
    keys: set[Key] = field(default_factory=set)

    def __bool__(self) -> bool:
        return self.first <= self.last

    def add(self, batch: Batch, sought: frozenset[Key]) -> None:
        times = whole_array(batch.times)
        if (first := times.min()) == UNDATED:
            first = times[times != UNDATED].min(initial=TIME_MAX)
        self.include(Extent(int(first), int(times.max())))
        if unseen := sought - self.keys:
            from tocsin.files.inputs.arrow_columns import positions_of

            self.keys.update(taken(batch.keys, positions_of(unseen, batch.keys)))

    def include(self, other: "Extent") -> None:
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.keys |= other.keys


class QuietSummary(Summary):
    """This summary reports nothing. It serves a second read, whose faults have all been reported."""

    def add(self, outputs: Outputs) -> None:
        pass

    def bad_record(self, where: str, reason: str) -> None:
        pass

    def watch(self, symptom: Symptom, subject: str, count: int, total: int, hint: str = "") -> None:
        pass


class History(ABC):
    """Each replay of a history reads the same records. Effects are dropped: no command runs and no alert is sent."""

    def __init__(self, period: Period, progress: Progress | None) -> None:
        self.period = period
        self.notes: list[str] = []
        """These tell a reader of the results how they came about."""
        self.doubts: list[str] = []
        """These are the notes that say why a later replay may not have had the records of the first."""
        self.sought: frozenset[Key] = frozenset()
        """`extent` tells which of these keys had records."""
        self._skips_records = False
        """This says that there are records before those that warm the plan up."""
        self.seen = Extent()
        """This covers all that was read, also outside the period, and any firing that came after the last record."""
        self._progress: Progress = progress or (lambda share, records: None)

    @property
    def extent(self) -> Extent:
        """Returns the part of the period that has records. It is known after a replay."""
        seen = self.seen
        return Extent(max(seen.first, self.period.start), min(seen.last, self.period.end), seen.keys)

    def replay(
        self, trials: Sequence[Trial], summary: Summary, keep_bad: KeepBad | None = None, watch: Watch | None = None
    ) -> Iterator[tuple[int, Outputs]]:
        """Yields a trial's position with some of its outputs. `summary` and `keep_bad` are for the first trial."""
        began, episodes = time.monotonic(), _Episodes(trials[0].plan, self.period)
        symptoms: dict[tuple[str, str], tuple[int, int]] = {}
        for numbers in sharing_reads(trials):
            own = (summary, keep_bad) if numbers[0] == 0 else (type(summary)(), None)
            for step in self._read([trials[n] for n in numbers], *own):
                for number, outputs in zip(numbers, step, strict=True):
                    if number == 0 and outputs.firings and self.period.start > TIME_MIN:
                        episodes.follow(outputs)
                    if outputs.firings:  # In an app's journal, time goes on after the last record.
                        self.seen.last = max(self.seen.last, *(fired.firing.time for fired in outputs.firings))
                    if watch:
                        watch(number, outputs.firings)
                    self._keep_to_period(outputs)
                    if number == 0:
                        _hold_back_symptoms(outputs, symptoms)
                        summary.add(outputs)
                    summary.seconds = time.monotonic() - began
                    yield number, outputs
        for (name, subject), counts in symptoms.items():
            summary.watch(ENGINE_SYMPTOMS[name], subject, *counts)
        if not isinstance(summary, QuietSummary):
            self._note_episodes(episodes)
        if summary.records and not self.extent:
            self.note(f"no record is in the range of {argument('--from')} and {argument('--to')}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            log.warning("%s", text)

    def doubt(self, text: str) -> None:
        if text not in self.doubts:
            self.doubts.append(text)
        self.note(text)

    @abstractmethod
    def _read(self, trials: Sequence[Trial], summary: Summary, keep_bad: KeepBad | None) -> Iterator[list[Outputs]]:
        """Reads the history once, and yields each trial's outputs step by step.

        It must add to `seen`, and leave each probe with all the findings.
        """

    def _note_episodes(self, episodes: "_Episodes") -> None:
        if count := len(episodes.open_at_start):
            self.note(f"alerts that were open before the start, and so are not counted as firings: {count:,}")
        if not self._skips_records:
            return
        for rule, count in (+episodes.doubtful).items():
            self.note(
                f"up to {count:,} of the firings of {rule} may not be new: UNTIL may have kept their episodes open "
                "since before the warm-up, and reading from further back would tell"
            )

    def _keep_to_period(self, outputs: Outputs) -> None:
        outputs.firings = [fired for fired in outputs.firings if fired.listed and fired.firing.time in self.period]
        for path, content in list(outputs.files.items()):
            if isinstance(content, Capture) and content.firing.time not in self.period:
                del outputs.files[path]


class _Episodes:
    """This follows the episodes that began before the period, or may have."""

    def __init__(self, plan: Plan, period: Period) -> None:
        self.open_at_start: set[str] = set()
        self.doubtful: Counter[str] = Counter()
        """This counts, by rule with an UNTIL, the episodes that are their key's first, and so may be older."""
        self._start, self._end = period.start, period.end
        self._rules = {(rule.stream.name, rule.name): rule for rule in plan.rules}
        self._fired: set[tuple[object, ...]] = set()

    def follow(self, outputs: Outputs) -> None:
        for firing in (fired.firing for fired in outputs.firings):
            rule = self._rules[firing.stream, firing.rule]
            if rule.until and (place := (rule, *firing.key.values())) not in self._fired:
                self._fired.add(place)
                self.doubtful[rule.name] += self._start <= firing.time < self._end
            if firing.time < self._start and firing.is_open and rule.alerts:
                self.open_at_start.add(firing.episode)
            elif firing.time < self._start:
                self.open_at_start.discard(firing.episode)


def _hold_back_symptoms(outputs: Outputs, held: dict[tuple[str, str], tuple[int, int]]) -> None:
    """Moves the symptoms to `held`, to be judged at the end: any history starts with NULLs, while windows fill."""
    for name, subject, count, total in outputs.symptoms:
        before = held.get((name, subject), (0, 0))
        held[name, subject] = before[0] + count, before[1] + total
    outputs.symptoms = []


def keys_that_matter(trials: Sequence[Trial]) -> dict[str, set[Key]]:
    """Returns the `only` of several trials that share a read."""
    onlys = [trial.only or {} for trial in trials]
    names = (name for name in onlys[0] if all(name in only for only in onlys))
    return {name: {key for only in onlys for key in only[name]} for name in names}


def sharing_reads(trials: Sequence[Trial]) -> list[list[int]]:
    """Groups the positions of the trials that can share one read."""
    groups: dict[int, list[int]] = {}
    readings = [trial.reading for trial in trials]
    for number, reading in enumerate(readings):
        groups.setdefault(readings.index(reading), []).append(number)
    return list(groups.values())
