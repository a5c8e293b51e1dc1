"""This module counts what a run has done, for its log, its metrics and its last line."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tocsin.common.errors import RunError
from tocsin.engine.failures import Failures
from tocsin.engine.outputs import OVER_A_CAP, Outputs
from tocsin.engine.tables.lookalikes import DIFFERENCES
from tocsin.guards.failures import Failure, Listening
from tocsin.plugin import format_time

log = logging.getLogger(__name__)

BAD_RECORDS = "bad records"
REFUSED = "records that a stream refused"
_LOGGED_A_MINUTE = 10
"""This many bad records, and failures of each plugin, are logged in a minute. The rest are only counted."""
_WATCHES = 10_000
_ROUND = 100
"""While a run goes on, a symptom is judged in rounds of at least this many cases."""
_QUIET_SECONDS = 600


@dataclass(frozen=True)
class Symptom:
    """A symptom is something that is usual now and then, and means a mistake when it is nearly always so."""

    name: str
    """This is the label in metrics."""
    text: str
    """This is the warning, with {subject}, and with {cases} for "n of m"."""
    share: float = 0.9
    """The symptom shows at this share of recent cases. At 1 all cases count, so one exception settles it for good."""
    live: bool = True
    """This is False if only a whole history can tell, as in a backtest."""
    always_told: bool = False
    """If this is set, a single case gets a warning in the log and the closing summary, though it is no mistake."""


UNREADABLE = Symptom("unreadable_field", "the field {subject} is unreadable in {cases} records", always_told=True)

_NULL_CONDITION = "the condition of rule {subject} was NULL for {cases} records, so it couldn't fire"
_NO_ROW = "the LOOKUP of {subject} found no row for {cases} records"
ENGINE_SYMPTOMS = {
    symptom.name: symptom
    for symptom in (
        Symptom("null_conditions", _NULL_CONDITION),
        Symptom("never_warm", _NULL_CONDITION + "; is a window too wide for the input?", share=1, live=False),
        Symptom("lookup_misses", _NO_ROW),
        Symptom(
            "lookalike_keys",
            f"{_NO_ROW} whose key differs from a row's only in {DIFFERENCES}: spell the table's keys as the records do",
            always_told=True,
        ),
        Symptom("cut_sessions", "{cases} sessions of {subject} were ended by their MAX", always_told=True),
        Symptom("too_old", "{cases} records were too old for the window {subject}"),
        Symptom("refused", "{subject} refused {cases} records, as late or for their key"),
    )
}


@dataclass
class Watch:
    """A watch counts the cases of one symptom in one subject, such as a rule or a field."""

    symptom: Symptom
    subject: str
    count: int = 0
    total: int = 0
    hint: str = ""
    _before: tuple[int, int] = (0, 0)
    """These were the count and the total when the current round began."""
    _last_round: tuple[int, int] = (0, 0)
    _logged_at: float | None = None
    _has_been_raised: bool = False

    def add(self, count: int, total: int) -> bool:
        """Counts more cases, and returns whether to log a warning now."""
        self.count += count
        self.total += total
        worth_telling = count > 0 and self.symptom.always_told
        if self.total - self._before[1] >= _ROUND:
            self._last_round = self.count - self._before[0], self.total - self._before[1]
            self._before = self.count, self.total
            if self.raised and not self._has_been_raised:  # An earlier word of a few cases must not hold this back.
                self._has_been_raised, self._logged_at = True, None
            worth_telling |= self.raised
        if worth_telling and (self._logged_at is None or time.monotonic() - self._logged_at > _QUIET_SECONDS):
            self._logged_at = time.monotonic()
            return True
        return False

    @property
    def raised(self) -> bool:
        """Returns whether the symptom shows now."""
        by_round = self.symptom.share < 1 and self._before[1]
        return self._shows(*self._last_round) if by_round else self.shows_overall

    @property
    def shows_overall(self) -> bool:
        """Returns whether the symptom shows over the whole run."""
        return self._shows(self.count, self.total)

    def _shows(self, count: int, total: int) -> bool:
        return count > 0 and count >= self.symptom.share * total

    def __str__(self) -> str:
        count, total = self._last_round
        only_lately = self.raised and not self.shows_overall
        cases = f"{count:,} of the last {total:,}" if only_lately else f"{self.count:,} of {self.total:,}"
        return self.symptom.text.format(subject=self.subject, cases=cases) + (f"; {self.hint}" if self.hint else "")


@dataclass
class Summary:
    """A summary holds the counts and warnings of one run, and logs the first few of each kind as they come."""

    records: int = 0
    judged: int = 0
    """This counts the records that a stream has taken. One that several streams read counts for each."""
    shuffled: int = 0
    """This counts the rows that have come out of the shuffle. The work on a record isn't over before that."""
    seconds: float = 0.0
    gap_met_at: int = 0
    """This is when a worker last met a gap in its input or moved offsets, in microseconds."""
    counts: Counter[str] = field(default_factory=Counter)
    watches: dict[tuple[str, str], Watch] = field(default_factory=dict)
    """These are keyed by the symptom's name and the subject."""
    mistyped: Counter[str] = field(default_factory=Counter)
    """This counts, for each field, the unreadable values that were no placeholder such as "-" or NaN."""
    plugin_failures: Counter[str] = field(default_factory=Counter)
    """This counts, for each plugin such as "function odd", how often it has raised or returned the wrong type."""
    logs: bool = True
    """This is False if the summary's owner reports the symptoms in its own way."""
    _logged: Counter[str] = field(default_factory=Counter)
    _logged_since: float = 0.0

    def add(self, outputs: Outputs) -> None:
        self.counts["firings"] += sum(fired.listed for fired in outputs.firings)
        self.counts.update(outputs.counts)
        for refused in outputs.refused:
            self._refusal(REFUSED, f"{refused.stream} refused a record of {format_time(refused.time)}", refused.reason)
        self.add_failures(outputs.failures)
        if outputs.counts[OVER_A_CAP]:
            log.error("%s records are over a cap, and no rule has judged them", f"{outputs.counts[OVER_A_CAP]:,}")
        for name, subject, count, total in outputs.symptoms:
            if ENGINE_SYMPTOMS[name].live:
                self.watch(ENGINE_SYMPTOMS[name], subject, count, total)

    def add_failures(self, failures: Failures) -> None:
        self.plugin_failures.update(failures.counts)
        for failure, where in failures.examples:
            self._log_a_few(failure.plugin, logging.ERROR, failure.told(where))

    def listening(self, where: Callable[[Failure], str], has_secrets: bool) -> Listening:
        """Returns a context that counts and logs a format's failures, which happen outside the engine."""

        def listener(failure: Failure) -> None:
            failures = Failures(keeps_details=not has_secrets)
            failures.add(failure, where(failure))
            self.add_failures(failures)

        return Listening(listener)

    def absorb(self, part: "Summary") -> None:
        """Adds the summary of another process to this one."""
        self.records += part.records
        self.seconds = max(self.seconds, part.seconds)
        self.counts.update(part.counts)
        self.mistyped.update(part.mistyped)
        self.plugin_failures.update(part.plugin_failures)
        for subject, watch in part.watches.items():
            if (known := self.watches.setdefault(subject, watch)) is not watch:
                known.count, known.total = known.count + watch.count, known.total + watch.total

    def bad_record(self, where: str, reason: str) -> None:
        self._refusal(BAD_RECORDS, f"bad record at {where}", reason)

    def _refusal(self, kind: str, what: str, reason: str) -> None:
        self.counts[kind] += 1
        self._log_a_few(BAD_RECORDS, logging.WARNING, f"{what}: {reason}")

    def _log_a_few(self, kind: str, level: int, text: str) -> None:
        if time.monotonic() - self._logged_since > 60:
            self._logged, self._logged_since = Counter(), time.monotonic()
        self._logged[kind] += 1
        if self._logged[kind] <= _LOGGED_A_MINUTE:
            more = " (more are only counted, for a minute)" if self._logged[kind] == _LOGGED_A_MINUTE else ""
            log.log(level, "%s%s", text, more)

    def watch(self, symptom: Symptom, subject: str, count: int, total: int, hint: str = "") -> None:
        """Counts `total` more cases, of which `count` had the symptom. Call it for the good cases too."""
        if (watch := self.watches.get((symptom.name, subject))) is None:
            if len(self.watches) >= _WATCHES:
                return
            watch = self.watches[symptom.name, subject] = Watch(symptom, subject)
        watch.hint = hint or watch.hint
        if watch.add(count, total) and self.logs:
            log.warning("%s", str(watch))

    @property
    def warnings(self) -> list[str]:
        watches = self.watches.values()
        return [str(watch) for watch in watches if watch.shows_overall or (watch.count and watch.symptom.always_told)]

    @property
    def unreadable(self) -> list[Watch]:
        """Returns a watch for each field that has had an unreadable value."""
        return [watch for watch in list(self.watches.values()) if watch.symptom == UNREADABLE and watch.count]

    @property
    def misdeclared(self) -> list[Watch]:
        """Returns the watches of the fields that no value has fitted, where placeholders alone don't explain that."""
        return [watch for watch in self.unreadable if watch.count == watch.total and self.mistyped[watch.subject] > 1]

    @property
    def dead_letters(self) -> int:
        return self.counts[BAD_RECORDS] + self.counts[REFUSED]

    def require_a_good_record(self) -> None:
        """Raises RunError if all records, or all values of a field, were refused.

        The file or the plan is then the wrong one, and "no firings" would be a false comfort.
        """
        if 0 < self.records == self.counts[BAD_RECORDS]:
            hints = [watch.hint for watch in self.watches.values() if watch.symptom.name == "refused" and watch.hint]
            raise RunError("; ".join(["every record of the input was refused", *hints[:1]]))
        for watch in self.misdeclared:
            raise RunError(f"no value of {watch.subject} fits the type that the plan declares; {watch.hint}")

    @property
    def figures(self) -> dict[str, int]:
        """Returns all that has been counted, by the words that the last line has for it."""
        counts = {"firings": 0} | +self.counts
        counts |= {f"unreadable values of {watch.subject}": watch.count for watch in self.unreadable}
        return counts | {f"failures of the {plugin}": count for plugin, count in self.plugin_failures.items()}

    def __str__(self) -> str:
        figures = [f"read {self.records:,} records in {self.seconds:.2f} s"]
        figures += [f"{what}: {n:,}" for what, n in self.figures.items()]
        return "\n".join([*(f"warning: {warning}" for warning in self.warnings), "; ".join(figures)])
