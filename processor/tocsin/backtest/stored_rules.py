"""Stored rules over an app's history: a dry run, and the replay that warms a rule's windows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from tocsin.backtest.history import Period, Progress, Trial
from tocsin.backtest.lookback import time_to_fill, warm_up
from tocsin.backtest.topics.history import Options, TopicHistory
from tocsin.backtest.wording import counted
from tocsin.clock import wall
from tocsin.control.rules import Outcome, RuleCommands
from tocsin.engine.engine import Engine
from tocsin.engine.warming import gather
from tocsin.errors import RunError, UsageError
from tocsin.files.tables import Files
from tocsin.kafka.cluster import Slot
from tocsin.kafka.formats import Registry
from tocsin.kafka.logs.warmings import MOST_BYTES
from tocsin.kafka.topics import find_inputs
from tocsin.language.check_stored import name_of
from tocsin.language.expressions import Window
from tocsin.language.plan import Plan
from tocsin.language.relations import Index, Inlet, Periods
from tocsin.language.rules import Rule
from tocsin.language.streams import Stream
from tocsin.plugin import DAY, SECOND, TIME_MIN, Firing, format_time
from tocsin.summary import Summary


@dataclass(frozen=True)
class DryRun:
    rule: Rule
    since: int
    firings: int
    """Not counting the ends of episodes."""
    keys: int
    current_firings: int | None
    """Those of the version that an update would replace."""
    notes: Sequence[str]

    def __str__(self) -> str:
        if not self.rule.leaves_firing:
            return f"{self.rule.name} leaves no firings to show"
        period = f"since {format_time(self.since // SECOND * SECOND)}"
        period = "in all that is retained" if self.since == TIME_MIN else period
        before = "" if self.current_firings is None else f", against {self.current_firings:,} for the current version"
        fired = f"{counted(self.firings, 'time')} for {counted(self.keys, 'key')}"
        return f"{self.rule.name} would have fired {fired} {period}{before}"


@dataclass(frozen=True)
class Warmed:
    rule: str
    keys: int
    outcome: Outcome | None
    """None if no key was found. Nothing is stored then, so that it can be tried on more history."""

    def to_json(self) -> dict[str, Any]:
        return (asdict(self.outcome) if self.outcome else {"rule": self.rule}) | {"keys": self.keys}


class RuleTrials:
    """`since` is a record time. Tables come from the journal, and signals' files from the working folder.

    A backtest forks, which no Kafka client may see, so each step connects anew. With threads, give 1 for `processes`.
    """

    def __init__(
        self,
        connect: Callable[[], RuleCommands],
        registry: Registry,
        summary: Summary,
        progress: Progress | None = None,
        processes: int | None = None,
    ) -> None:
        self._connect, self._summary, self._progress = connect, summary, progress
        self._options = Options(registry, processes=processes)

    def dry_run(
        self,
        text: str,
        since: int | None,
        show: Callable[[list[Firing]], None],
        kind: Literal["install", "update"] | None = None,
        expected_version: int | None = None,
    ) -> DryRun:
        """It refuses what the change itself would. Without a `kind`, that is whichever fits."""
        commands, since = self._connect(), wall() - DAY if since is None else since
        active = any(change.name == name_of(text) and change.kind != "archive" for change in commands.current())
        kind = kind or ("update" if active else "install")
        plan, current = commands.check_change(kind, text, expected_version), commands.plan()
        rule, keys = plan.rules[-1], set[str]()
        trials = [_trial(plan, rule), *(_trial(current, other) for other in current.rules if other.name == rule.name)]
        # What no length of time is sure to warm up gets as long again as the run itself.
        lookback, counts = max(warm_up(trial.plan) for trial in trials), [0] * len(trials)
        history = self._history(commands, since, max(wall() - since, 0) if lookback == math.inf else lookback)
        del commands
        for number, outputs in history.replay(trials, self._summary):
            firings = [fired.firing for fired in outputs.firings if fired.firing.rule == rule.name]
            starts = [firing for firing in firings if firing.status != "resolved"]
            counts[number] += len(starts)
            if firings and number == 0:
                keys.update(repr(firing.key) for firing in starts)
                show([replace(firing, rule_version=None) for firing in firings])
        return DryRun(rule, since, counts[0], len(keys), counts[1] if counts[1:] else None, history.notes)

    def replay(self, name: str, actor: str, since: int | None = None) -> Warmed:
        commands = self._connect()
        plan, rule, began = commands.generation(name)
        if outcome := commands.warmed(began):
            return Warmed(name, 0, outcome)
        probe = _Gatherer(plan, rule)
        trial = _trial(plan, rule, probe)
        lookback, topics = time_to_fill(trial.plan), find_inputs(commands.cluster, plan).values()
        start = since if since is not None else TIME_MIN if lookback == math.inf else began.time - int(lookback)
        history = self._history(commands, start, 0)
        del commands
        history.read_to({slot: began.begins_at(t, slot[1]) for t in topics for slot in t.slots}, trial, self._summary)
        outcome = self._connect().warm(began, probe.origin, probe.found, actor) if probe.found else None
        return Warmed(name, probe.keys, outcome)

    def _history(self, commands: RuleCommands, start: int, warm_up: float) -> "_AppHistory":
        options = replace(self._options, app=commands.names.app, warm_up=warm_up)
        return _AppHistory(commands.cluster.clients, Period(start), options, self._progress)


class _AppHistory(TopicHistory):
    def read_to(self, ends: Mapping[Slot, int], trial: Trial, summary: Summary) -> None:
        """For the sake of its probe."""
        self._ends |= ends
        for _ in self._read([trial], summary, None):
            pass

    def note(self, text: str) -> None:
        super().note(text.replace("--from and --to", "--since"))


class _Gatherer:
    """A probe that reads the windows of a rule's condition once the history is through."""

    def __init__(self, plan: Plan, rule: Rule) -> None:
        self.keys = 0
        self.found: dict[int, bytes] = {}
        self._engines: list[Engine] = []
        nodes = (node for test in (rule.condition, rule.until) if test for node in test.walk())
        windows = {node.fingerprint: node for node in nodes if isinstance(node, Window)}
        origins = plan.origins(next(flow for flow in plan.flows if rule in flow.rules))
        self._names, self._by_timers = list(windows), _comes_from_timers(rule.stream)
        if not windows:
            raise UsageError(f"the condition of {rule.name} has no window to warm")
        if len(origins) > 1:
            raise UsageError(f"{rule.name} can't be warmed: its stream lines up the signals {' and '.join(origins)}")
        if self._by_timers and not all(window.timed for window in windows.values()):
            raise UsageError(
                f"{rule.name} can't be warmed: {rule.stream.name} gets records from timers, and a window of records "
                "doesn't tell which of those it has had. Give it windows of time"
            )
        self.origin = origins[0]

    def attach(self, engine: Engine) -> None:
        self._engines.append(engine)

    def findings(self) -> Any:
        engines, self._engines = self._engines, []
        return [(engine.partition, *gather(engine.spaces, self._names, self._by_timers)) for engine in engines]

    def absorb(self, findings: Any) -> None:
        for partition, keys, data in findings:
            if len(data) > MOST_BYTES:
                raise RunError(
                    f"the windows of partition {partition} hold {len(data) / 2**20:,.0f} MiB, and a replay carries at "
                    f"most {MOST_BYTES // 2**20} MiB for each: give a later --since"
                )
            if keys:
                self.keys, self.found[partition] = self.keys + keys, data


def _trial(plan: Plan, rule: Rule, probe: _Gatherer | None = None) -> Trial:
    """Other rules run only if it may read what they set."""
    lean = _with_only(plan, [rule])
    if any(flow.variable_users for flow in lean.flows_for(())):
        lean = _with_only(plan, [r for r in plan.rules if r is rule or any(step.variables for step in r.steps)])
    paths = {source.name: source.file for source in plan.declared if source.file and Path(source.file).exists()}
    for source in (source for source in plan.sources if source.file and source.name not in paths):
        raise UsageError(f"the app's plan reads {source.file}, which isn't here: run this in the plan's folder")
    return Trial(lean, Files(paths), (), probe)


def _with_only(plan: Plan, rules: Sequence[Rule]) -> Plan:
    flows = tuple(replace(flow, rules=tuple(rule for rule in flow.rules if rule in rules)) for flow in plan.flows)
    return replace(plan, rules=tuple(rules), flows=flows)


def _comes_from_timers(stream: Stream) -> bool:
    return any(
        isinstance(part, Periods)
        or (isinstance(part, Index) and (part.ttl, part.ttl_column) != (None, None))
        or (isinstance(part, Inlet) and _comes_from_timers(part.outlet))
        for part in stream.spine
    )
