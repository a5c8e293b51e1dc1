"""Finds what an app still has to send to sinks that its plan or its settings no longer name."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from tocsin.common.errors import UsageError
from tocsin.delivery.correlation.effects import ALERT
from tocsin.delivery.outbox.saved_alerts import saved_alerts
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.logs.rules import PlansByEpoch, RuleLog
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule


@dataclass
class SinkUse:
    """This counts what still needs a sink. It is false if nothing does."""

    alerts: int = 0
    notices: int = 0
    correlated: int = 0
    stored_rules: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.alerts or self.notices or self.correlated or self.stored_rules)

    def __str__(self) -> str:
        counts = {"open alerts": self.alerts, "waiting notices": self.notices}
        counts["open alerts with GROUP BY or UNLESS"] = self.correlated
        parts = [f"{what}: {count:,}" for what, count in counts.items() if count]
        return "; ".join(parts + ([f"stored rules: {', '.join(self.stored_rules)}"] if self.stored_rules else []))

    def refusal(self, sink: str) -> str:
        return (
            f"the settings have no sink {sink!r}, but the app still needs it ({self}). Define [sinks.{sink}] again, or "
            f'give the sink that replaces it renamed_from = "{sink}". If it is gone for good, give it type = "log"'
        )


def sinks_of(rules: Iterable[Rule]) -> set[str]:
    """Returns the names of the sinks that the rules alert."""
    return {step.needs.target or "" for rule in rules for step in rule.steps if step.action.name == ALERT}


def use_of_sinks(cluster: Cluster, deployed: DeploymentLog, plan: Plan, skip: Collection[str]) -> dict[str, SinkUse]:
    """Returns the use of each sink that the app has sent to or that a stored rule names, other than those in `skip`."""
    names, uses = deployed.names, dict[str, SinkUse]()
    stored = PlansByEpoch(plan, with_retries(RuleLog(cluster, names).catch_up), deployed.actions).plan_at()
    for rule in stored.rules[len(plan.rules) :]:
        for sink in sinks_of([rule]).difference(skip):
            uses.setdefault(sink, SinkUse()).stored_rules.append(rule.name)
    if (state := with_retries(lambda: cluster.topics([names.state])).get(names.state)) is None:
        return uses
    checkpoints = [saved.checkpoint for saved in last_checkpoints(cluster, names.app, state).values()]
    cursors = [cursor for checkpoint in checkpoints for cursor in checkpoint["cursors"]]
    cursors = [cursor for cursor in cursors if cursor["action"] == ALERT and cursor["target"] not in skip]
    alerts = saved_alerts(cluster, names.app, state) if cursors else []
    still_open = Counter(sink for sink, _, alert in alerts if alert.phase != "resolved")
    for cursor in cursors:
        use = uses.setdefault(cursor["target"], SinkUse())
        use.alerts, use.notices = still_open[cursor["target"]], use.notices + cursor["emitted"] - cursor["settled"]
    for correlator in filter(None, (checkpoint["correlator"] for checkpoint in checkpoints)):
        for sink in correlator["alerts"].keys() - set(skip):
            uses.setdefault(sink, SinkUse()).correlated = correlator["alerts"][sink]
    return uses


def require_sinks(cluster: Cluster, names: Names, plan: Plan, defined: Collection[str]) -> None:
    """Raises UsageError if a sink that the last worker to start had is no longer defined, and is still needed.

    A sink that went earlier stops no worker, since a restart with the same settings must always succeed.
    """
    deployed = with_retries(DeploymentLog(cluster, names).catch_up)
    if removed := set(deployed.sinks).difference(defined):
        for sink, use in sorted(use_of_sinks(cluster, deployed, plan, defined).items()):
            if use and sink in removed:
                raise UsageError(use.refusal(sink))
