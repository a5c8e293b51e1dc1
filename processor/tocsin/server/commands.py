"""Offers the commands on stored rules, silences and alerts to the HTTP API and the MCP tools."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from threading import Lock
from typing import Any

from tocsin.backtest.stored_rules import DryRunner
from tocsin.backtest.times import parse_date, parse_length, parse_moment
from tocsin.common.clock import wall
from tocsin.common.errors import RunError
from tocsin.control.alerts import AlertCommands
from tocsin.control.reopening import Reopening
from tocsin.control.rules import RuleCommands
from tocsin.control.silences import SilenceCommands, require_length
from tocsin.control.timelines import Timelines
from tocsin.diagnostics.summary import Summary
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.catalog import Catalog
from tocsin.language.model.plan import Plan
from tocsin.server.descriptions import describe_rule
from tocsin.server.trial_firings import TrialFirings

Json = dict[str, Any]


class Commands:
    """Wraps `RuleCommands` and `SilenceCommands` for use from many threads, and returns their results as JSON values.

    Every method blocks on Kafka, and those on rules run one at a time, as do those on silences and on alerts.
    """

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog, registry: Registry) -> None:
        self._registry, self._open_rules = registry, partial(RuleCommands, cluster, names, catalog)
        self._rules = Reopening(cluster, names, partial(RuleCommands, catalog=catalog))
        self._silences = Reopening(cluster, names, partial(SilenceCommands, catalog=catalog))
        self._alerts = Reopening(cluster, names, partial(AlertCommands, catalog=catalog))
        self._timelines = Reopening(cluster, names, Timelines)
        self._trial_lock = Lock()

    def plan(self) -> Plan:
        with self._rules() as rules:
            return rules.plan()

    def rules(self) -> list[Json]:
        with self._rules() as rules:
            return [change.to_json() for change in rules.current()]

    def history(self, rule: str) -> list[Json]:
        with self._rules() as rules:
            return [change.to_json() for change in rules.history(rule)]

    def check(self, text: str) -> Json:
        with self._rules() as rules:
            plan = rules.check(text)
        return describe_rule(plan, plan.rules[-1])

    def install(self, text: str, actor: str, provenance: Mapping[str, Any] | None) -> Json:
        with self._rules() as rules:
            return asdict(rules.install(text, actor, provenance))

    def update(self, text: str, expected: int | None, actor: str, provenance: Mapping[str, Any] | None) -> Json:
        with self._rules() as rules:
            return asdict(rules.update(text, expected, actor, provenance))

    def rollback(self, rule: str, to: int, expected: int | None, actor: str) -> Json:
        with self._rules() as rules:
            return asdict(rules.rollback(rule, to, expected, actor))

    def archive(self, rule: str, expected: int | None, actor: str, reason: str | None) -> Json:
        with self._rules() as rules:
            return asdict(rules.archive(rule, expected, actor, reason))

    def dry_run(self, text: str, since: str | None) -> Json:
        """Returns what a rule would have fired. Raises `RunError` if another dry run is under way.

        It may take long, so it holds up no other command. Only one runs, since it shares this process's core.
        """
        fired = TrialFirings()
        if not self._trial_lock.acquire(blocking=False):
            raise RunError("another dry run is under way: try again when it is done")
        try:
            trials = DryRunner(self._open_rules, self._registry, Summary(), processes=1)
            found = trials.dry_run(text, _since(since), fired.add)
        finally:
            self._trial_lock.release()
        counts = {"firings": found.firings, "keys": found.keys, "current_firings": found.current_firings}
        return {"summary": str(found), **counts, "notes": found.notes, **fired.to_json(found.since, wall())}

    def replay(self, rule: str, actor: str, since: str | None) -> Json:
        with self._rules() as rules:
            return asdict(rules.replay(rule, actor, _since(since)))

    def silences(self, over_too: bool) -> list[Json]:
        with self._silences() as silences:
            return silences.listed(over_too)

    def add_silence(
        self,
        reason: str,
        actor: str,
        rule: str | None,
        where: str | None,
        duration: str | None,
        until: str | None,
        starts: str | None,
        every: str | None,
        zone: str | None,
    ) -> Json:
        require_length(duration, until, ("duration", "until"), every is not None)
        times = {
            "length": None if duration is None else parse_length(duration, "duration"),
            "until": None if until is None else parse_date(until, "until"),
            "starts": None if starts is None else parse_date(starts, "starts"),
        }
        with self._silences() as silences:
            return silences.add(rule, where, reason, actor, every=every, zone=zone, **times).to_json(wall())

    def end_silence(self, id: str, actor: str) -> Json:
        with self._silences() as silences:
            return silences.end(id, actor).to_json(wall())

    def acknowledge(self, id: str, actor: str, note: str | None) -> Json:
        with self._alerts() as alerts:
            return alerts.acknowledge(id, actor, note).to_json()

    def resolve(self, id: str, actor: str, note: str | None) -> Json:
        with self._alerts() as alerts:
            return alerts.resolve(id, actor, note).to_json()

    def timeline(self, id: str) -> Json:
        """Returns an alert's timeline. An old one may take long, so it holds up no other command."""
        with self._timelines() as timelines:
            pass  # It has a lock of its own, for which nobody waits long.
        return timelines.of(id)

    def acknowledgements(self, limit: int) -> dict[str, Json]:
        with self._alerts() as alerts:
            return {each.episode: each.to_json() for each in list(alerts.acknowledgements().values())[-limit:]}

    def check_silence(self, rule: str | None, where: str | None) -> None:
        """Raises whatever `add_silence` would for this rule and condition."""
        with self._silences() as silences:
            silences.covered(rule, where)


def _since(text: str | None) -> int | None:
    return None if text is None else parse_moment(text, "since")
