"""Installs, updates, rolls back and archives stored rules. Every change of one goes through here, whoever asks."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import msgspec

from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.logs.rules import PlansByEpoch, RuleChange, RuleLog, ends_of
from tocsin.kafka.logs.tail import await_readers
from tocsin.kafka.topics.app_topics import Names, app_topic, existing_topics, find_inputs, require_topics
from tocsin.language.analysis.state_parts import new_parts, windows_of
from tocsin.language.catalog import Catalog
from tocsin.language.check.stored_rules import check_among_others, check_stored, definition, name_of, with_rules
from tocsin.language.errors import PlanError
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import Services, did_you_mean

PROVENANCE_BYTES = 4096
NOTE_LENGTH = 1000

Kind = Literal["install", "update"]
Provenance = Mapping[str, Any] | None
Reach = int | None
"""A warm-up reads this many microseconds back. With None it reads as far as the workers would."""
Propose = Callable[[RuleChange | None], RuleChange | None]
"""Makes a change from the rule's latest one, or returns None for a duplicate. It is called again after each lost race.
"""


class Conflict(RunError):
    """The rule is not in the state that the change was meant for."""


@dataclass(frozen=True)
class Outcome:
    """An outcome says where a rule stands after a command."""

    rule: str
    version: int
    seq: int
    """This is the change's number among all of the app's, from 1."""
    duplicate: bool
    """This is true if the rule was as asked already, so that nothing was stored."""


class RuleCommands:
    """These are the commands for one app's stored rules. Every method blocks on Kafka.

    They raise PlanError for a wrong rule, UsageError for other wrong arguments, and Conflict if the rule is not in the
    state that the change expects.
    """

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog) -> None:
        app_topic(cluster, names, names.rules)
        self.cluster, self.names, self._catalog = cluster, names, catalog
        self._log = RuleLog(cluster, names)
        self._deployed = DeploymentLog(cluster, names)

    def install(self, text: str, actor: str, provenance: Provenance = None, warm_up: Reach = None) -> Outcome:
        """Stores the first version of a rule, or the next version of an archived one."""
        return self._change(name_of(text), actor, self._proposer("install", text, None, provenance, warm_up))

    def update(
        self, text: str, expected_version: int | None, actor: str, provenance: Provenance = None, warm_up: Reach = None
    ) -> Outcome:
        """Stores the next version of an active rule."""
        return self._change(name_of(text), actor, self._proposer("update", text, expected_version, provenance, warm_up))

    def rollback(self, name: str, to: int, expected_version: int | None, actor: str) -> Outcome:
        """Stores the text of an earlier version as the next one. That installs an archived rule again."""
        texts = {c.rule_version: c.text for c in self.history(name) if c.kind in ("install", "update")}
        if to not in texts:
            raise UsageError(f"the rule {name} has no text at version {to}: choose from {', '.join(map(str, texts))}")

        def propose(current: RuleChange | None) -> RuleChange | None:
            assert current
            if current.kind == "archive":
                _expect(current, expected_version)
            kind: Kind = "install" if current.kind == "archive" else "update"
            change = self._proposer(kind, texts[to], expected_version, None)(current)
            return change and replace(change, reason=f"rolled back to version {to}")

        return self._change(name, actor, propose)

    def archive(self, name: str, expected_version: int | None, actor: str, reason: str | None = None) -> Outcome:
        """Stops a rule, as its next version."""

        def propose(current: RuleChange | None) -> RuleChange | None:
            if current is None:
                raise self._unknown(name)
            if current.kind == "archive":
                return None
            _expect(current, expected_version)
            return replace(current, kind="archive", provenance=None, reason=reason and as_note(reason), cold=[])

        return self._change(name, actor, propose)

    def replay(self, name: str, actor: str, since: int | None = None) -> Outcome:
        """Has the workers warm a rule's windows. Without `since`, it is a duplicate if that has been asked for."""

        def propose(current: RuleChange | None) -> RuleChange | None:
            active = self._active(name, current)
            if not windows_of(self._others(None), name):
                raise UsageError(f"{name} has no window that can be warmed")
            own = [c for c in self._log.changes if (c.name, c.generation) == (name, active.generation)]
            if since is None and any(c.kind == "replay" or (c.cold and c.warm_up != 0) for c in own):
                return None
            warm_up = None if since is None else max(wall() - since, 1)
            return replace(active, kind="replay", provenance=None, reason=None, cold=[], warm_up=warm_up)

        return self._change(name, actor, propose)

    def check_change(self, kind: Kind, text: str, expected_version: int | None) -> Plan:
        """Returns the same as `check`, but raises whatever the change itself would."""
        plan = self.check(text)
        self._proposer(kind, text, expected_version, None)(self._log.latest.get(name_of(text)))
        return plan

    def check(self, text: str) -> Plan:
        """Returns the app's plan as it would be with this rule, which comes last in it. Nothing is stored."""
        self._catch_up()
        plan = self._others(name_of(text))
        return with_rules(plan, [self._check(plan, text)])

    def plan(self) -> Plan:
        """Returns the app's plan with its stored rules."""
        self._catch_up()
        return self._others(None)

    def current(self) -> list[RuleChange]:
        """Returns the latest change of each rule, archived ones too."""
        return list(with_retries(self._log.catch_up).latest.values())

    def history(self, name: str) -> list[RuleChange]:
        if name not in with_retries(self._log.catch_up).latest:
            raise self._unknown(name)
        return [change for change in self._log.changes if change.name == name]

    def _proposer(
        self, kind: Kind, text: str, expected_version: int | None, provenance: Provenance, warm_up: Reach = None
    ) -> Propose:
        text, noted = text.strip(), _encode_provenance(provenance)
        name = name_of(text)

        def propose(current: RuleChange | None) -> RuleChange | None:
            active = current if current and current.kind != "archive" else None
            # This comes before the check of the version, so that repeating a change which got through is no conflict.
            if active and active.text == text and noted in (None, active.provenance):
                return None
            if kind == "install" and active:
                raise Conflict(f"the rule {name} is installed already, at version {active.rule_version}: update it")
            if kind == "update":
                _expect(self._active(name, current), expected_version)
            plan = self._others(name)
            rule = self._check(plan, text)
            generation = current.generation + 1 if current else 0
            with suppress(PlanError):
                if active and definition(check_stored(plan, active.text, self._deployed.actions)) == definition(rule):
                    generation = active.generation
            last_version = current.rule_version if current else 0
            installed = active.installed if active else last_version + 1
            change = RuleChange("", 0, name, 0, kind, text, generation, installed, 0, "", noted, None, [])
            change = replace(change, window_generation=active.windows if active else generation, warm_up=warm_up)
            after = with_rules(plan, [check_stored(plan, text, self._deployed.actions, change.windows)])
            return replace(change, cold=list(map(list, new_parts(self._others(None) if active else plan, after))))

        return propose

    def _change(self, name: str, actor: str, propose: Propose) -> Outcome:
        """Appends a proposed change to the log. If another change takes its number first, it proposes again."""
        log, id = self._log, uuid.uuid4().hex
        while True:
            self._catch_up()
            won = next((change for change in reversed(log.changes) if change.id == id), None)
            current = log.latest.get(name)
            if won or (proposal := propose(current)) is None:
                await_readers()
                stored = won or cast(RuleChange, current)
                return Outcome(stored.name, stored.rule_version, stored.seq, duplicate=won is None)
            version = (current.rule_version if current else 0) + (proposal.kind != "replay")
            numbered = replace(proposal, id=id, seq=len(log.changes) + 1, rule_version=version)
            stamped = replace(numbered, time=wall(), actor=as_note(actor), ends=self._ends())
            self.cluster.append(self.names.rules, stamped.encode())

    def _active(self, name: str, current: RuleChange | None) -> RuleChange:
        if current is None:
            raise self._unknown(name)
        if current.kind == "archive":
            raise Conflict(f"the rule {name} is archived: install it")
        return current

    def _catch_up(self) -> None:
        with_retries(self._deployed.catch_up)
        with_retries(self._log.catch_up)
        if not self._deployed.text:
            raise RunError(f"the app {self.names.app} has no plan yet: run one first")

    def _others(self, name: str | None) -> Plan:
        """Returns the app's plan with all stored rules but the named one."""
        plan = self._deployed.plan(self._catalog)
        return PlansByEpoch(plan, self._log, self._deployed.actions).plan_at(without=name)

    def _check(self, plan: Plan, text: str) -> Rule:
        rule = check_stored(plan, text, self._deployed.actions)
        check_among_others(plan, rule, text)
        require_topics(whole := with_rules(plan, [rule]))
        find_inputs(self.cluster, whole, self._deployed.starts, self._deployed.counts)
        for step in (step for step in rule.steps if step.needs.target is not None):
            # Connecting shows which sink the action asks for. Whatever else it needs is for the workers to have.
            asked = _SinksAsked()
            with suppress(Exception):
                step.action.connect(step.needs.target or "", cast(Services, asked))
            for sink in asked.difference(self._deployed.sinks):
                hint = did_you_mean(sink, self._deployed.sinks) or f"they have {', '.join(self._deployed.sinks)}"
                raise UsageError(f"the workers have no sink {sink!r}: {hint}")
        return rule

    def _ends(self) -> list[dict[str, Any]]:
        sources = self._deployed.plan(self._catalog).sources
        names = {source.topic for source in sources if source.topic}
        topics = existing_topics(self.cluster, names, may_be_absent=names).values()
        return ends_of(topics, with_retries(lambda: self.cluster.ends(tp for topic in topics for tp in topic.tps)))

    def _unknown(self, name: str) -> UsageError:
        return UsageError(f"there is no stored rule {name}: {did_you_mean(name, self._log.latest) or 'install it'}")


class _SinksAsked(set[str]):
    """This stands in for an action's services, and collects the names of the sinks that the action asks for."""

    def sink(self, name: str) -> None:
        self.add(name)
        raise ValueError(name)


def as_note(text: str) -> str:
    """Returns an actor or a reason as it is stored: cut to length, and valid as UTF-8."""
    return text[:NOTE_LENGTH].encode(errors="replace").decode()


def _expect(current: RuleChange, version: int | None) -> None:
    if version not in (None, current.rule_version):
        raise Conflict(f"the rule {current.name} is at version {current.rule_version}, and not {version}")


def _encode_provenance(provenance: Provenance) -> str | None:
    if provenance is None:
        return None
    if not isinstance(provenance, Mapping):
        raise UsageError("provenance is a JSON object")
    try:
        data = msgspec.json.encode(dict(provenance), order="sorted")
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"provenance is a JSON object: {error}") from None
    if len(data) > PROVENANCE_BYTES:
        limit = f"{PROVENANCE_BYTES // 1024} KiB"
        raise UsageError(f"provenance is at most {limit} of JSON, and this has {len(data):,} bytes")
    return data.decode()
