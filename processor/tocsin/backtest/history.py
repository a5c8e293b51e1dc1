"""Past records, wherever they are kept, as all that reads them sees them."""

import logging
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tocsin.columns import Key, taken, whole_array
from tocsin.diagnostics.summary import ENGINE_SYMPTOMS, Summary, Symptom
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import UNDATED, Batch
from tocsin.engine.outputs import Outputs
from tocsin.files.inputs.tables import Files
from tocsin.language.model.plan import Plan
from tocsin.plugin import TIME_MAX, TIME_MIN, Capture

log = logging.getLogger(__name__)

KeepBad = Callable[[dict[str, Any]], None]
Progress = Callable[[float | None, int], None]
"""Takes the share of a read that is done, if that is known, and its number of records."""


class Probe(Protocol):
    """Looks inside engines. They may be in other processes, each with a copy of it."""

    def attach(self, engine: Engine) -> None: ...

    def findings(self) -> Any:
        """Hands over what this copy has seen, in a form that can be pickled."""

    def absorb(self, findings: Any) -> None: ...


@dataclass(frozen=True)
class Trial:
    plan: Plan
    files: Files = field(default_factory=lambda: Files({}))
    taps: Collection[str] = ()
    probe: Probe | None = None
    only: Mapping[str, Collection[Key]] | None = None
    """For some sources, the only keys that matter. A history may leave out the others, if this trial runs alone."""

    @property
    def reading(self) -> object:
        """Equal for trials that can share one read."""
        declared = {
            s.name: (s.topic, s.declared, list(s.keys), s.time_field, s.interval, s.explode, s.is_text, s.format)
            for s in self.plan.declared
        }
        # Whether a file is read through or stands beside another depends on the rest of the plan.
        shape = self.plan.text if any(source.can_repeat for source in self.plan.sources) else None
        return declared, self.files.paths, shape


@dataclass(frozen=True)
class Period:
    """The record times [start, end) whose firings count."""

    start: int = TIME_MIN
    end: int = TIME_MAX + 1


@dataclass
class Extent:
    """The times of the records that were read, and those of their keys that were sought."""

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
    """For a second read, whose faults have all been reported."""

    def add(self, outputs: Outputs) -> None:
        pass

    def bad_record(self, where: str, reason: str) -> None:
        pass

    def watch(self, symptom: Symptom, subject: str, count: int, total: int, hint: str = "") -> None:
        pass


class History(ABC):
    """Each replay reads the same records. Effects are dropped: no command runs and no alert is sent."""

    def __init__(self, period: Period, progress: Progress | None) -> None:
        self.period = period
        self.notes: list[str] = []
        """What a reader of the results should know of how they came about."""
        self.sought: frozenset[Key] = frozenset()
        """Keys for `extent` to tell of."""
        self._skips_records = False
        """Whether there are records before those that warm the plan up."""
        self._seen = Extent()
        self._progress: Progress = progress or (lambda share, records: None)

    @property
    def extent(self) -> Extent:
        """The part of the period that has records, after a replay."""
        seen = self._seen
        return Extent(max(seen.first, self.period.start), min(seen.last, self.period.end), seen.keys)

    def replay(
        self, trials: Sequence[Trial], summary: Summary, keep_bad: KeepBad | None = None
    ) -> Iterator[tuple[int, Outputs]]:
        """Gives a trial's number with some of its outputs. `summary` and `keep_bad` are for the first trial."""
        began, episodes = time.monotonic(), _Episodes(trials[0].plan, self.period)
        symptoms: dict[tuple[str, str], tuple[int, int]] = {}
        for numbers in sharing_reads(trials):
            own = (summary, keep_bad) if numbers[0] == 0 else (type(summary)(), None)
            for step in self._read([trials[n] for n in numbers], *own):
                for number, outputs in zip(numbers, step, strict=True):
                    if number == 0 and outputs.firings and self.period.start > TIME_MIN:
                        episodes.follow(outputs)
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
            self.note("no record is in the range of --from and --to")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            log.warning("%s", text)

    @abstractmethod
    def _read(self, trials: Sequence[Trial], summary: Summary, keep_bad: KeepBad | None) -> Iterator[list[Outputs]]:
        """One read. Adds to `_seen`, and leaves each probe with all that there was to find."""

    def _note_episodes(self, episodes: "_Episodes") -> None:
        if count := len(episodes.open_at_start):
            self.note(f"alerts that were open before the start, and so are not counted: {count:,}")
        for rule, count in (+episodes.doubtful).items() if self._skips_records else ():
            self.note(
                f"up to {count:,} of the firings of {rule} may not be new: UNTIL may have kept their episodes open "
                "since before the warm-up, and reading from further back would tell"
            )

    def _keep_to_period(self, outputs: Outputs) -> None:
        start, end = self.period.start, self.period.end
        outputs.firings = [fired for fired in outputs.firings if fired.listed and start <= fired.firing.time < end]
        outputs.files = {
            path: content
            for path, content in outputs.files.items()
            if not isinstance(content, Capture) or start <= content.firing.time < end
        }


class _Episodes:
    """What can be told of the episodes that began before a period."""

    def __init__(self, plan: Plan, period: Period) -> None:
        self.open_at_start: set[str] = set()
        self.doubtful: Counter[str] = Counter()
        """By rule with an UNTIL, the episodes that are their key's first, and so may have been open for long."""
        self._start, self._end = period.start, period.end
        self._rules = {(rule.stream.name, rule.name): rule for rule in plan.rules}
        self._fired: set[tuple[object, ...]] = set()

    def follow(self, outputs: Outputs) -> None:
        for firing in (fired.firing for fired in outputs.firings):
            rule = self._rules[firing.stream, firing.rule]
            if rule.until and (place := (rule, *firing.key.values())) not in self._fired:
                self._fired.add(place)
                self.doubtful[rule.name] += self._start <= firing.time < self._end
            if firing.time < self._start and firing.status == "firing" and rule.alerts:
                self.open_at_start.add(firing.episode)
            elif firing.time < self._start:
                self.open_at_start.discard(firing.episode)


def _hold_back_symptoms(outputs: Outputs, held: dict[tuple[str, str], tuple[int, int]]) -> None:
    """They are judged at the end, since conditions are NULL at the start of any history, while windows fill."""
    for name, subject, count, total in outputs.symptoms:
        before = held.get((name, subject), (0, 0))
        held[name, subject] = before[0] + count, before[1] + total
    outputs.symptoms = []


def sharing_reads(trials: Sequence[Trial]) -> list[list[int]]:
    groups: dict[int, list[int]] = {}
    readings = [trial.reading for trial in trials]
    for number, reading in enumerate(readings):
        groups.setdefault(readings.index(reading), []).append(number)
    return list(groups.values())
