"""The gate of an app on Kafka: what its silences and its stored rules say now."""

import logging
import time
from collections.abc import Collection, Hashable
from functools import lru_cache
from threading import Lock
from typing import Any

from confluent_kafka import KafkaException

from tocsin.common.clock import wall
from tocsin.delivery.policy.deployed_actions import DeployedActions
from tocsin.delivery.policy.policy import CANCELLED, MUTED, DeliveryPolicy, Revision
from tocsin.delivery.policy.revisions import revise, successors
from tocsin.delivery.policy.silences import Silences
from tocsin.engine.outputs import Address
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.logs.rules import RuleChange, RuleLog
from tocsin.kafka.logs.silences import SilenceLog
from tocsin.kafka.logs.tail import FRESH_SECONDS
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.check.conditions import fault_of
from tocsin.language.check.stored_rules import check_stored
from tocsin.language.errors import PlanError
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule, Step
from tocsin.plugin import Firing

log = logging.getLogger(__name__)

_PATIENCE, _SECONDS_AFTER_A_FAILED_LOOK = 5.0, 1.0


class KafkaPolicy(DeliveryPolicy):
    def __init__(self, cluster: Cluster, names: Names, plan: Plan, allowed: Collection[str]) -> None:
        self._plan, self._allowed = plan, allowed
        self._rules = with_retries(RuleLog(cluster, names).catch_up)
        self._log = with_retries(SilenceLog(cluster, names).catch_up)
        self._silences = Silences(plan)
        self._deployed = DeployedActions(cluster, names, plan.catalog, plan, allowed)
        self._edition, self._changes, self._next_look = 0, 0, 0.0
        self._lock = Lock()
        self._checked = lru_cache(4096)(self._check)

    def look(self) -> Hashable:
        if time.monotonic() >= self._next_look:
            with self._lock:
                if time.monotonic() >= self._next_look:
                    self._catch_up()
        return self._edition

    def stops(self, address: Address, firing: Firing, place: int) -> str | None:
        if not self._is_an_actions(address):
            return None
        if self._is_archived(firing) or self._successors(firing).get((address, place), True) is None:
            return CANCELLED
        return MUTED if self._silences.mute(firing) else None

    def revise(self, address: Address, firing: Firing, place: int) -> Revision | None:
        step, versions = self._successors(firing).get((address, place)), self._versions(firing)
        return revise(step, firing, versions[1].version) if step and versions else None

    def authorise(self, address: Address, firing: Firing, payload: Any) -> None:
        self._deployed.require(address, firing.rule, payload)

    def _catch_up(self) -> None:
        next_look, now = self._read(), wall()
        self._log.silences = {id: silence for id, silence in self._log.silences.items() if not silence.is_over(now)}
        active = tuple(silence for silence in self._log.silences.values() if silence.state(now) == "active")
        if (active, len(self._rules.changes)) != (self._silences.active, self._changes):
            for silence in set(active) - set(self._silences.active):
                if fault := fault_of(self._plan, silence.where):
                    log.warning("the silence %s mutes nothing: %s", silence.id, fault)
            self._silences, self._changes = self._silences.with_active(active), len(self._rules.changes)
            self.may_revise = any(change.kind == "update" for change in self._rules.latest.values())
            self._edition += 1
        self._next_look = next_look

    def _read(self) -> float:
        """Gives the time of the next look."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            began = time.monotonic()
            try:
                self._log.catch_up()
                self._rules.catch_up()
                return began + FRESH_SECONDS
            except KafkaException as error:
                # Better a page that should have been muted, than none while one of these topics is away.
                if time.monotonic() > deadline:
                    log.warning("delivery goes by the silences and stored rules as last read: %s", describe(error))
                    return time.monotonic() + _SECONDS_AFTER_A_FAILED_LOOK
                time.sleep(0.1)

    def _is_an_actions(self, address: Address) -> bool:
        """A host's destination is for the firings themselves, which are all recorded."""
        return address.action.upper() in self._plan.catalog.actions

    def _latest(self, firing: Firing) -> RuleChange | None:
        """Of the firing's rule, if that is a stored one and has changed since."""
        latest = self._rules.latest.get(firing.rule)
        return latest if latest and firing.rule_version and latest.rule_version > firing.rule_version else None

    def _is_archived(self, firing: Firing) -> bool:
        """A rule that was installed again is another rule."""
        latest = self._latest(firing)
        return bool(latest and (latest.kind == "archive" or latest.installed > (firing.rule_version or 0)))

    def _versions(self, firing: Firing) -> tuple[Rule, Rule] | None:
        """The firing's and the latest, if they differ and the one can stand in for the other."""
        if (latest := self._latest(firing)) is None or self._is_archived(firing):
            return None
        old, new = (self._checked(latest.name, version) for version in (firing.rule_version, latest.rule_version))
        return (old, new) if old and new and old.stream is new.stream else None

    def _successors(self, firing: Firing) -> dict[tuple[Address, int], Step | None]:
        return successors(*versions) if (versions := self._versions(firing)) else {}

    def _check(self, name: str, version: int) -> Rule | None:
        change = next(c for c in reversed(self._rules.changes[:]) if (c.name, c.rule_version) == (name, version))
        try:
            return check_stored(self._plan, change.text, self._allowed, version=version)
        except PlanError:
            return None
