"""Works out what an edit of an app's plan would do to its state, for `tocsin check` to show before it is deployed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from tocsin.backtest.wording import counted, spell_length
from tocsin.common.errors import RunError
from tocsin.engine.backfill.suspensions import ALL
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.logs.rules import PlansByEpoch
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.analysis.cold_dependents import dependents
from tocsin.language.analysis.state_parts import Holder, Part, is_built, parts_of, to_warm, warmable_tasks
from tocsin.language.analysis.warm_up_reach import reach
from tocsin.language.check.stored_rules import definition
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import LiveGroups, Sessions, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.wording import Wording
from tocsin.runner.stored_rules import StoredRules


@dataclass(frozen=True)
class Edit:
    """An edit leads from the deployed plan to a new one. Both include the app's stored rules."""

    old: Plan
    new: Plan
    warm_up: int | None

    @staticmethod
    def of_app(cluster: Cluster, names: Names, plan: Plan, warm_up: int | None) -> "Edit":
        """Compares a plan with the app's. Raises UsageError if workers would refuse it because of a stored rule."""
        app_topic(cluster, names, names.plans)
        deployed = with_retries(DeploymentLog(cluster, names).catch_up)
        if deployed.loss and not deployed.text:
            raise RunError(deployed.loss)
        rules = StoredRules(cluster, names, plan, deployed.actions)
        if deployed.text != plan.text:
            rules.require_fit(deployed)
        old = PlansByEpoch(deployed.plan(plan.catalog), rules.log, deployed.actions).plan_at()
        return Edit(old, rules.plan_at(len(rules.log.changes)), warm_up)

    @cached_property
    def resolved(self) -> list[Rule]:
        """Returns the old plan's rules whose open episodes would be ended."""
        kept = {(task, r.stream.name, name) for task, r in _episodic(self.new) for name in (r.name, r.renamed_from)}
        return [rule for task, rule in _episodic(self.old) if (task, rule.stream.name, rule.name) not in kept]

    def describe(self, open_alerts: Mapping[tuple[str, str], int]) -> Iterator[tuple[str, str]]:
        """Yields each verb with what it applies to. `open_alerts` counts the open alerts by stream and rule."""
        before, after = parts_of(self.old), parts_of(self.new)
        added = [part for part, holder in after.items() if not is_built(part, holder, before)]
        warmable = warmable_tasks(self.new)
        cold = to_warm([part for part in added if part.task_name in warmable], self.warm_up)
        old, new = _labels(self.old, before), _labels(self.new, after)
        verbs = dict.fromkeys(filter(None, new.values()), "keeps")
        verbs |= {label: "starts empty" for part in added if (label := new[part])}
        verbs |= {label: "warms" for part in cold if (label := new[part])}
        staying = {part[:3] for part in after}
        dropped = [label for part, label in old.items() if label and part[:3] not in staying and label not in verbs]
        lines = [*((verb, label) for label, verb in verbs.items()), *self._of_variables(), *self._of_rules(open_alerts)]
        lines += [("drops", label) for label in dict.fromkeys(dropped)]
        order = ["keeps", "warms", "starts empty", "drops", "resolves", "reopens"]
        yield from sorted(lines, key=lambda line: order.index(line[0]))
        waiting = dependents(self.new, set(cold))
        yield from (("delays", f"{id}, until that is warm") for id in sorted(waiting))
        for source, lengths in reach(self.new, set(cold), waiting).items():
            length = self.warm_up if self.warm_up and lengths.needed < math.inf else lengths.useful
            amount = "all that is retained" if length >= ALL else spell_length(length)
            yield "reads", f"{amount} of {source}"

    def _of_variables(self) -> Iterator[tuple[str, str]]:
        old, new = _variables(self.old), _variables(self.new)
        for column, name in old.items():
            yield "keeps" if column in new else "drops", f"the variable ?{new.get(column, name)}"
        yield from (("starts empty", f"the variable ?{name}") for column, name in new.items() if column not in old)

    def _of_rules(self, open_alerts: Mapping[tuple[str, str], int]) -> Iterator[tuple[str, str]]:
        old = {(rule.stream.name, rule.name) for rule in self.old.rules}
        renamed = {(r.stream.name, r.renamed_from): f", as {r.name}" for r in self.new.rules if r.renamed_from}
        shadows = {(r.stream.name, name) for r in self.new.rules if r.shadow for name in (r.name, r.renamed_from)}
        added = [rule for rule in self.new.rules if (rule.stream.name, rule.name) not in old]
        newcomers = {definition(rule): rule for rule in added if not rule.renamed_from}
        for rule in (rule for rule in self.old.rules if rule.episodic):
            names = rule.stream.name, rule.name
            if rule not in self.resolved and rule.shadow != (names in shadows):
                opened = counted(open_alerts.get(names, 0), "open alert")
                change = "for real, since SHADOW is removed" if rule.shadow else f"in SHADOW, which resolves {opened}"
                yield "reopens", f"the episodes of {rule.id} {change}"
                continue
            if rule not in self.resolved:
                yield "keeps", f"the episodes of {rule.id}{renamed.get(names, '')}"
                continue
            twin = newcomers.get(definition(rule))
            hint = f"; RULE {twin.name} RENAMED FROM {rule.name} would keep them" if twin else ""
            yield "resolves", f"the episodes of {rule.id} ({counted(open_alerts.get(names, 0), 'open alert')}){hint}"


def _episodic(plan: Plan) -> list[tuple[str, Rule]]:
    """Returns the rules that have episodes, each with its task's name."""
    return [(stage.task_name, rule) for stage in plan.stages for rule in stage.rules if rule.episodic]


def _variables(plan: Plan) -> dict[tuple[str, str], str]:
    """Returns the variables' names, by the names of their task and their state column."""
    return {(s.task_name, plan.variables[name].column_name): name for s in plan.stages for name in s.variable_users}


def _labels(plan: Plan, parts: Mapping[Part, Holder]) -> dict[Part, str | None]:
    """Returns what to call each part of the state, or None for a part that is told of with its rule or its group."""
    with_windows = {holder.stream for holder in parts.values() if holder.window}
    wordings = {stream: Wording(plan, stream) for stream in with_windows}

    def label(part: Part, holder: Holder) -> str | None:
        stream = holder.stream
        if holder.window:
            return f"the window {wordings[stream](holder.window)} on {stream.title}"
        if isinstance(stream, Sessions):
            return f"the open sessions of {stream.owner}"
        if isinstance(stream, TumblingWindows | LiveGroups):
            return f"the {'open periods' if part.kind == 'periods' else 'live groups'} of {stream.owner}"
        if part.kind == "attempts":
            return f"the attempts of {stream.name}"
        if part.kind == "waiting":
            return f"the records that wait in the JOIN of {stream.title}"
        if part.kind == "partner":
            return f"the right side of {' + '.join(side.title for side in stream.inputs)}"
        return f"the index {stream.name}" if part.kind == "entry" else None

    return {part: label(part, holder) for part, holder in parts.items()}
