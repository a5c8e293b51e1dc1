"""Follows the log of stored rules for a worker. Each change takes effect at its own offset in each input partition."""

import logging
import time
from collections.abc import Collection

from tocsin.common.clock import Every
from tocsin.common.errors import UsageError
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.logs.rules import PlansByEpoch, RuleLog
from tocsin.kafka.logs.tail import FRESH_SECONDS
from tocsin.kafka.topics.app_topics import Names, find_inputs, require_topics
from tocsin.language.model.plan import Plan

log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0
_SECONDS_BETWEEN_CHECKS = 10


class StoredRules:
    """Provides the plan for each epoch, which is the number of changes that have taken effect."""

    def __init__(self, cluster: Cluster, names: Names, plan: Plan, allowed: Collection[str]) -> None:
        self.allowed = sorted(allowed)
        self.log = with_retries(RuleLog(cluster, names).catch_up)
        self._by_epoch = PlansByEpoch(plan, self.log, allowed)
        self.horizon: int | None = None
        """While records are rerouted, this is how many changes may have taken effect by now."""
        self._plans: dict[int, Plan] = {}
        self._checks = Every(_SECONDS_BETWEEN_CHECKS)

    def require_fit(self, deployed: DeploymentLog) -> None:
        """Raises UsageError unless all the stored rules can run with this plan."""
        if not self.log.changes:
            return
        whole = self._by_epoch.plan_at()
        if faults := self._by_epoch.faults:
            name, fault = next(iter(faults.items()))
            raise UsageError(f"the stored rule {name} doesn't suit this plan: {fault}. Update or archive it first")
        try:
            require_topics(whole)
            find_inputs(self.log.cluster, whole, deployed.starts, deployed.counts)
        except UsageError as error:
            raise UsageError(f"the stored rules don't suit this plan: {error}") from None

    def look(self, before_a_batch: bool) -> None:
        """Reads the log again if the last look is too old, which is sooner before a batch. Raises KafkaException."""
        if time.monotonic() - self.log.looked_at > (FRESH_SECONDS if before_a_batch else _IDLE_SECONDS):
            self.log.catch_up()
            if self._checks.due() and self.log.write_back():
                log.error("the lost start of %s has been written back: check its retention", self.log.names.rules)

    def next_change(self, epoch: int, topic: Topic, partition: int) -> int | None:
        """Returns the offset at which the epoch ends in that partition, or None if no later change is due."""
        due = len(self.log.changes) if self.horizon is None else self.horizon
        return self.log.changes[epoch].begins_at(topic, partition) if epoch < due else None

    def plan_at(self, epoch: int) -> Plan:
        """Returns the plan with the stored rules of that epoch. Raises KafkaException."""
        if epoch not in self._plans:
            if epoch > len(self.log.changes) and epoch > len(self.log.catch_up().changes):
                raise self.log.lost()
            self._plans = dict(list(self._plans.items())[-8:]) | {epoch: self._by_epoch.plan_at(epoch)}
            for name, fault in self._by_epoch.faults.items():
                log.error("the stored rule %s is not in force: %s", name, fault)
        return self._plans[epoch]
