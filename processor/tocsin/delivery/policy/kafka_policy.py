"""Implements the delivery policy of an app on Kafka, from its silences, stored rules and acknowledgements."""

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
from tocsin.kafka.logs.acknowledgements import AcknowledgementLog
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
    """This policy follows three of the app's logs. Making one blocks until it has read them."""

    def __init__(self, cluster: Cluster, names: Names, plan: Plan, allowed: Collection[str]) -> None:
        self._plan, self._allowed = plan, allowed
        self._rule_log = with_retries(RuleLog(cluster, names).catch_up)
        self._silence_log = with_retries(SilenceLog(cluster, names).catch_up)
        self._acknowledgements = with_retries(AcknowledgementLog(cluster, names).catch_up)
        self._acknowledgements_seen = self._acknowledgements.version
        self._silences = Silences(plan)
        self._deployed = DeployedActions(cluster, names, plan.catalog, plan, allowed)
        self._version, self._changes, self._next_look = 0, 0, 0.0
        self._lock = Lock()
        self._checked = lru_cache(4096)(self._check)

    def catch_up(self) -> Hashable:
        if time.monotonic() >= self._next_look:
            with self._lock:
                if time.monotonic() >= self._next_look:
                    self._update()
        return self._version

    def stop_reason(self, address: Address, firing: Firing, place: int) -> str | None:
        if address.action.upper() not in self._plan.catalog.actions:
            return None  # A host's destination is for the firings themselves, which are all recorded.
        if self._is_archived(firing) or self._successors(firing).get((address, place), True) is None:
            return CANCELLED
        return MUTED if self._silences.mute(firing) else None

    def is_acknowledged(self, firing: Firing, payload: Any) -> bool:
        found = self._acknowledgements.by_episode.get(firing.episode)
        return found is not None and found.holds_for(firing, payload)

    def why_resolved(self, episode: str) -> str | None:
        found = self._acknowledgements.by_episode.get(episode)
        return found.reason if found and found.kind == "resolve" else None

    def describe_stop(self, reason: str, firing: Firing) -> dict[str, Any]:
        silence = self._silences.muting(firing) if reason == MUTED else None
        return super().describe_stop(reason, firing) | ({"silence": silence.id} if silence else {})

    def revise(self, address: Address, firing: Firing, place: int) -> Revision | None:
        step, versions = self._successors(firing).get((address, place)), self._versions(firing)
        return revise(step, firing, versions[1].version) if step and versions else None

    def authorise(self, address: Address, firing: Firing, payload: Any) -> None:
        self._deployed.require(address, firing.rule, payload)

    def _update(self) -> None:
        next_look = self._read()
        now, known = wall(), self._silence_log.silences
        self._silence_log.silences = known = {id: silence for id, silence in known.items() if not silence.is_over(now)}
        active = tuple(silence for silence in known.values() if silence.state(now) == "active")
        if (active, len(self._rule_log.changes)) != (self._silences.active, self._changes):
            for silence in set(active) - set(self._silences.active):
                if fault := fault_of(self._plan, silence.where):
                    log.warning("the silence %s mutes nothing: %s", silence.id, fault)
            self._silences, self._changes = self._silences.with_active(active), len(self._rule_log.changes)
            self.may_revise = any(change.kind == "update" for change in self._rule_log.latest.values())
            self._version += 1
        if self._acknowledgements.version != self._acknowledgements_seen:
            self._acknowledgements_seen = self._acknowledgements.version
            self._version += 1
        self._next_look = next_look

    def _read(self) -> float:
        """Reads the logs to their ends, and returns the monotonic time at which to read them next."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            began = time.monotonic()
            try:
                self._silence_log.catch_up()
                self._rule_log.catch_up()
                self._acknowledgements.catch_up()
                return began + FRESH_SECONDS
            except KafkaException as error:
                # Better a page that should have been muted, than none while one of these topics is away.
                if time.monotonic() > deadline:
                    log.warning("delivery goes by the app's logs as last read: %s", describe(error))
                    return time.monotonic() + _SECONDS_AFTER_A_FAILED_LOOK
                time.sleep(0.1)

    def _latest(self, firing: Firing) -> RuleChange | None:
        """Returns the latest change of the firing's rule, if that is a stored rule and has changed since the firing."""
        latest = self._rule_log.latest.get(firing.rule)
        return latest if latest and firing.rule_version and latest.rule_version > firing.rule_version else None

    def _is_archived(self, firing: Firing) -> bool:
        """Returns whether the firing's rule was archived. A rule that was installed again counts as another rule."""
        latest = self._latest(firing)
        return bool(latest and (latest.kind == "archive" or latest.installed > (firing.rule_version or 0)))

    def _versions(self, firing: Firing) -> tuple[Rule, Rule] | None:
        """Returns the firing's version of its rule and the latest, if they differ and are on the same stream."""
        if (latest := self._latest(firing)) is None or self._is_archived(firing):
            return None
        old, new = (self._checked(latest.name, version) for version in (firing.rule_version, latest.rule_version))
        return (old, new) if old and new and old.stream is new.stream else None

    def _successors(self, firing: Firing) -> dict[tuple[Address, int], Step | None]:
        return successors(*versions) if (versions := self._versions(firing)) else {}

    def _check(self, name: str, version: int) -> Rule | None:
        change = next(c for c in reversed(self._rule_log.changes[:]) if (c.name, c.rule_version) == (name, version))
        try:
            return check_stored(self._plan, change.text, self._allowed, version=version)
        except PlanError:
            return None
