"""A dry run shows what a stored rule would have fired over an app's history."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from tocsin.backtest.history import Period, Progress, Trial
from tocsin.backtest.lookback import brief_warm_up
from tocsin.backtest.topics.history import Options, TopicHistory
from tocsin.backtest.wording import counted
from tocsin.common.clock import wall
from tocsin.common.errors import UsageError
from tocsin.control.rules import RuleCommands
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.parts.file_set import FileSet
from tocsin.files.inputs.tables import Files
from tocsin.kafka.inputs.formats import Registry
from tocsin.language.check.stored_rules import name_of
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import DAY, SECOND, TIME_MIN, Firing, format_time


@dataclass(frozen=True)
class DryRun:
    """This is the result of a dry run."""

    rule: Rule
    since: int
    firings: int
    """The count leaves out the ends of episodes."""
    keys: int
    current_firings: int | None
    """This is the count for the version that an update would replace."""
    notes: Sequence[str]

    def __str__(self) -> str:
        if not self.rule.leaves_firing:
            return f"{self.rule.name} leaves no firings to show"
        period = f"since {format_time(self.since // SECOND * SECOND)}"
        period = "in all that is retained" if self.since == TIME_MIN else period
        before = "" if self.current_firings is None else f", against {self.current_firings:,} for the current version"
        fired = f"{counted(self.firings, 'time')} for {counted(self.keys, 'key')}"
        return f"{self.rule.name} would have fired {fired} {period}{before}"


@dataclass
class DryRunner:
    """This makes dry runs. Tables come from the journal, and signals' files from the working folder.

    A backtest forks, which no Kafka client may see, so each step connects anew. With threads, give 1 for `processes`.
    """

    connect: Callable[[], RuleCommands]
    registry: Registry = field(repr=False)
    summary: Summary
    progress: Progress | None = None
    processes: int | None = None

    def dry_run(
        self,
        text: str,
        since: int | None,
        show: Callable[[list[Firing]], None],
        kind: Literal["install", "update"] | None = None,
        expected_version: int | None = None,
    ) -> DryRun:
        """Backtests the rule from the record time `since`, or for a day, and calls `show` with its firings.

        It raises whatever the change itself would. Without a `kind`, that is whichever of the two fits.
        """
        commands, since = self.connect(), wall() - DAY if since is None else since
        active = any(change.name == name_of(text) and change.kind != "archive" for change in commands.current())
        kind = kind or ("update" if active else "install")
        plan, current = commands.check_change(kind, text, expected_version), commands.plan()
        rule, keys = plan.rules[-1], set[str]()
        trials = [_trial(plan, rule), *(_trial(current, other) for other in current.rules if other.name == rule.name)]
        length, counts = max(brief_warm_up(trial.plan, max(wall() - since, 0)) for trial in trials), [0] * len(trials)
        options = Options(self.registry, commands.names.app, warm_up=length, processes=self.processes)
        history = _AppHistory(commands.cluster.clients, Period(since), options, self.progress)
        del commands  # Its Kafka clients must be gone before the fork.
        for number, outputs in history.replay(trials, self.summary):
            firings = [fired.firing for fired in outputs.firings if fired.firing.rule == rule.name]
            starts = [firing for firing in firings if firing.is_start]
            counts[number] += len(starts)
            if firings and number == 0:
                keys.update(repr(firing.key) for firing in starts)
                show([replace(firing, rule_version=None) for firing in firings])
        return DryRun(rule, since, counts[0], len(keys), counts[1] if counts[1:] else None, history.notes)


class _AppHistory(TopicHistory):
    def note(self, text: str) -> None:
        super().note(text.replace("--from and --to", "--since"))


def _trial(plan: Plan, rule: Rule) -> Trial:
    """Returns a trial of the rule. Other rules run with it only if it may read variables that they set."""
    lean = _with_only(plan, [rule])
    if any(stage.variable_users for stage in lean.stages_for(())):
        lean = _with_only(plan, [r for r in plan.rules if r is rule or any(step.variables for step in r.steps)])
    paths = {source.name: source.file for source in plan.declared if source.file and FileSet.of(source.file).exists}
    if missing := [source.file for source in plan.sources if source.file and source.name not in paths]:
        raise UsageError(f"the app's plan reads {missing[0]}, which isn't here: run this in the plan's folder")
    return Trial(lean, Files(paths), ())


def _with_only(plan: Plan, rules: Sequence[Rule]) -> Plan:
    stages = tuple(replace(stage, rules=tuple(rule for rule in stage.rules if rule in rules)) for stage in plan.stages)
    return replace(plan, rules=tuple(rules), stages=stages)
