"""Checks that an effect that was read from Kafka comes from one of the app's rules.

An effect waits in a topic, where anyone with the right to write could have put it. So a command is run only
if a rule holds it. Earlier plans and earlier versions of stored rules count too, since effects outlive edits.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from threading import Lock
from typing import Any

from confluent_kafka import KafkaException

from tocsin.engine.outputs import Address
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.logs.rules import RuleLog
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.catalog import Catalog
from tocsin.language.check.stored_rules import check_stored
from tocsin.language.errors import PlanError
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import Reject, Retry

Allowed = Collection[str] | None
"""Stored rules may use these actions. None stands for those that the last worker to start allowed."""


class DeployedActions:
    """This knows the actions of every rule that the app has had. Any thread may ask it."""

    def __init__(
        self, cluster: Cluster, names: Names, catalog: Catalog, running: Plan | None = None, allowed: Allowed = None
    ) -> None:
        """A worker passes the plan that it runs, and the actions that its settings allow. Others pass neither."""
        self._catalog, self._allowed = catalog, allowed
        self._deployed, self._stored = DeploymentLog(cluster, names), RuleLog(cluster, names)
        self._plans: dict[str, Plan | None] = {}
        self._stored_rules: dict[tuple[str, str], Rule | None] = {}
        """The key is the fingerprint of the plan that the rule was checked against, and the rule's text."""
        self._known: list[Rule] = list(running.rules) if running else []
        """These rules are running or were found to hold an effect, so their effects need no request to Kafka."""
        self._lock = Lock()

    def require(self, address: Address, rule: str, payload: Any) -> None:
        """Raises Reject if no rule holds the effect, and Retry if Kafka can't tell now. It may block."""
        action = self._catalog.actions.get(address.action.upper())
        if action is None or not action.needs_a_rule:
            return

        def holder(rules: Iterable[Rule]) -> Rule | None:
            steps = ((each, step) for each in rules for step in each.steps if step.action.name == action.name)
            return next((each for each, step in steps if action.could_emit(step.call, address.target, payload)), None)

        if holder(self._known):
            return
        with self._lock:
            try:
                self._deployed.catch_up()
                self._stored.catch_up()
            except KafkaException as error:
                raise Retry(f"the app's rules can't be read: {describe(error)}", refused=True) from None
            if (found := holder(self._history(rule))) is None:
                raise Reject(f"no deployed plan and no allowed stored rule holds this {action.name}, so it was not run")
            self._known.append(found)

    def _history(self, stored_name: str) -> Iterable[Rule]:
        """Yields the rules of every plan, the newest first, each with the versions of one stored rule that suit it."""
        texts = {change.text for change in self._stored.changes if change.name == stored_name}
        allowed = self._deployed.actions if self._allowed is None else self._allowed
        for fingerprint in reversed(self._deployed.earlier):
            if plan := self._plan(fingerprint):
                yield from plan.rules
                for text in texts:
                    if (fingerprint, text) not in self._stored_rules:
                        self._stored_rules[fingerprint, text] = None
                        with suppress(PlanError):
                            self._stored_rules[fingerprint, text] = check_stored(plan, text, allowed)
                yield from filter(None, (self._stored_rules[fingerprint, text] for text in texts))

    def _plan(self, fingerprint: str) -> Plan | None:
        """Returns a deployed plan, or None if it is no longer valid here, say because one of its plugins is gone."""
        if fingerprint not in self._plans:
            self._plans[fingerprint] = None
            with suppress(PlanError):
                self._plans[fingerprint] = self._deployed.plan(self._catalog, fingerprint)
        return self._plans[fingerprint]
