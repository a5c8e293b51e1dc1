"""The commands on stored rules, for callers on many threads who want JSON."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from threading import Lock
from typing import Any

from tocsin.kafka.cluster import Cluster
from tocsin.kafka.topics import Names
from tocsin.language.catalog import Catalog
from tocsin.language.plan import Plan
from tocsin.runner.rule_commands import RuleCommands
from tocsin.server.descriptions import describe_rule

Json = dict[str, Any]


class Commands:
    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog) -> None:
        """The app need not exist yet."""
        self._cluster, self._names, self._catalog = cluster, names, catalog
        self._lock = Lock()

    @cached_property
    def _rules(self) -> RuleCommands:
        return RuleCommands(self._cluster, self._names, self._catalog)

    def plan(self) -> Plan:
        with self._lock:
            return self._rules.plan()

    def rules(self) -> list[Json]:
        with self._lock:
            return [change.to_json() for change in self._rules.current()]

    def history(self, rule: str) -> list[Json]:
        with self._lock:
            return [change.to_json() for change in self._rules.history(rule)]

    def check(self, text: str) -> Json:
        with self._lock:
            plan = self._rules.check(text)
        return describe_rule(plan, plan.rules[-1])

    def install(self, text: str, actor: str, provenance: Mapping[str, Any] | None) -> Json:
        with self._lock:
            return asdict(self._rules.install(text, actor, provenance))

    def update(self, text: str, expected: int | None, actor: str, provenance: Mapping[str, Any] | None) -> Json:
        with self._lock:
            return asdict(self._rules.update(text, expected, actor, provenance))

    def archive(self, rule: str, expected: int | None, actor: str, reason: str | None) -> Json:
        with self._lock:
            return asdict(self._rules.archive(rule, expected, actor, reason))
