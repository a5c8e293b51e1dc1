"""Install, update and archive: the one way in which stored rules change, whoever asks."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import msgspec

from tocsin.errors import RunError, UsageError
from tocsin.kafka.cluster import Cluster, patiently
from tocsin.kafka.deployments import History
from tocsin.kafka.firings import app_topic
from tocsin.kafka.logs import await_readers
from tocsin.kafka.rule_log import Rulebook, RuleChange, RuleLog
from tocsin.kafka.topics import Names, existing_topics
from tocsin.language.catalog import Catalog
from tocsin.language.check_stored import check_stored, definition, name_of, with_rules
from tocsin.language.checker import check
from tocsin.language.errors import PlanError
from tocsin.language.plan import Plan
from tocsin.language.rules import Rule
from tocsin.plugin import Services, did_you_mean
from tocsin.runner.app import wall

PROVENANCE_BYTES = 4096
_NOTE_LENGTH = 1000


class Conflict(RunError):
    """The rule is not in the state that the change was meant for."""


@dataclass(frozen=True)
class Outcome:
    rule: str
    version: int
    seq: int
    """The change's number among all of the app's, from 1."""
    duplicate: bool
    """It was so already, and nothing was stored."""


class RuleCommands:
    """Its methods raise PlanError for a wrong rule, UsageError for other wrong arguments, and Conflict."""

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog) -> None:
        app_topic(cluster, names, names.rules)
        self._cluster, self._names, self._catalog = cluster, names, catalog
        self._log = RuleLog(cluster, names)
        self._deployed = History(cluster, names)

    def install(self, text: str, actor: str, provenance: Mapping[str, Any] | None = None) -> Outcome:
        return self._put("install", text, None, actor, provenance)

    def update(
        self, text: str, expected_version: int | None, actor: str, provenance: Mapping[str, Any] | None = None
    ) -> Outcome:
        return self._put("update", text, expected_version, actor, provenance)

    def archive(self, name: str, expected_version: int | None, actor: str, reason: str | None = None) -> Outcome:
        def propose(current: RuleChange | None) -> RuleChange | None:
            if current is None:
                raise self._unknown(name)
            if current.kind == "archive":
                return None
            _expect(current, expected_version)
            return replace(current, kind="archive", provenance=None, reason=reason and reason[:_NOTE_LENGTH])

        return self._change(name, actor, propose)

    def check(self, text: str) -> Plan:
        """The app's plan as it would be with this rule, which is its last."""
        self._catch_up()
        plan = self._others(name_of(text))
        return with_rules(plan, [self._check(plan, text)])

    def plan(self) -> Plan:
        """The app's plan with its stored rules."""
        self._catch_up()
        return self._others(None)

    def current(self) -> list[RuleChange]:
        """The latest change of each rule, archived ones too."""
        return list(patiently(self._log.catch_up).latest.values())

    def history(self, name: str) -> list[RuleChange]:
        if name not in patiently(self._log.catch_up).latest:
            raise self._unknown(name)
        return [change for change in self._log.changes if change.name == name]

    def _put(
        self,
        kind: Literal["install", "update"],
        text: str,
        expected_version: int | None,
        actor: str,
        provenance: Mapping[str, Any] | None,
    ) -> Outcome:
        text, noted = text.strip(), _encode_provenance(provenance)
        name = name_of(text)

        def propose(current: RuleChange | None) -> RuleChange | None:
            active = current if current and current.kind != "archive" else None
            # Before the version is looked at, so that repeating a change which got through is no conflict.
            if active and active.text == text and noted in (None, active.provenance):
                return None
            if kind == "install" and active:
                raise Conflict(f"the rule {name} is installed already, at version {active.rule_version}: update it")
            if kind == "update":
                if not active:
                    raise Conflict(f"the rule {name} is archived: install it") if current else self._unknown(name)
                _expect(active, expected_version)
            plan = self._others(name)
            rule, generation = self._check(plan, text), current.generation + 1 if current else 0
            with suppress(PlanError):
                if active and definition(check_stored(plan, active.text, self._deployed.actions)) == definition(rule):
                    generation = active.generation
            installed = active.installed if active else (current.rule_version if current else 0) + 1
            return RuleChange("", name, 0, kind, text, generation, installed, 0, "", noted, None, [])

        return self._change(name, actor, propose)

    def _change(self, name: str, actor: str, propose: Callable[[RuleChange | None], RuleChange | None]) -> Outcome:
        """`propose` gets the rule as it stands, again after each race that is lost. None is for a duplicate."""
        log, id = self._log, uuid.uuid4().hex
        while True:
            self._catch_up()
            won = next((change for change in reversed(log.changes) if change.id == id), None)
            current = log.latest.get(name)
            if won or (proposal := propose(current)) is None:
                done = won or cast(RuleChange, current)
                await_readers()
                return Outcome(name, done.rule_version, log.changes.index(done) + 1, duplicate=won is None)
            version = (current.rule_version if current else 0) + 1
            stamped = replace(proposal, id=id, rule_version=version, time=wall(), actor=actor[:_NOTE_LENGTH])
            self._cluster.append(self._names.rules, replace(stamped, ends=self._ends()).encode())

    def _catch_up(self) -> None:
        patiently(self._deployed.catch_up)
        patiently(self._log.catch_up)
        if not self._deployed.text:
            raise RunError(f"the app {self._names.app} has no plan yet: run one first")

    def _others(self, name: str | None) -> Plan:
        plan = check(self._deployed.text, self._catalog)
        return Rulebook(plan, self._log, self._deployed.actions).plan_at(without=name)

    def _check(self, plan: Plan, text: str) -> Rule:
        rule = check_stored(plan, text, self._deployed.actions)
        for step in (step for step in rule.steps if step.needs.target is not None):
            # All else that connecting may need is for the workers to have.
            with suppress(Exception):
                step.action.connect(step.needs.target or "", cast(Services, asked := _SinksAsked()))
            for sink in set(asked.names) - set(self._deployed.sinks):
                hint = did_you_mean(sink, self._deployed.sinks) or f"they have {', '.join(self._deployed.sinks)}"
                raise UsageError(f"the workers have no sink {sink!r}: {hint}")
        return rule

    def _ends(self) -> list[dict[str, Any]]:
        sources = check(self._deployed.text, self._catalog).sources
        topics = existing_topics(self._cluster, {source.topic for source in sources if source.topic}).values()
        ends = patiently(lambda: self._cluster.ends(slot for topic in topics for slot in topic.slots))
        return [{"topic": t.name, "topic_id": t.id, "offsets": [ends[slot] for slot in t.slots]} for t in topics]

    def _unknown(self, name: str) -> UsageError:
        return UsageError(f"there is no stored rule {name}: {did_you_mean(name, self._log.latest) or 'install it'}")


class _SinksAsked:
    def __init__(self) -> None:
        self.names: list[str] = []

    def sink(self, name: str) -> None:
        self.names.append(name)
        raise ValueError(name)


def _expect(current: RuleChange, version: int | None) -> None:
    if version not in (None, current.rule_version):
        raise Conflict(f"the rule {current.name} is at version {current.rule_version}, and not {version}")


def _encode_provenance(provenance: Mapping[str, Any] | None) -> str | None:
    if provenance is None:
        return None
    if not isinstance(provenance, Mapping):
        raise UsageError("provenance is a JSON object")
    if len(data := msgspec.json.encode(dict(provenance), order="sorted")) > PROVENANCE_BYTES:
        raise UsageError(
            f"provenance is at most {PROVENANCE_BYTES // 1024} KiB of JSON, and this has {len(data):,} bytes"
        )
    return data.decode()
