"""Stored rules from Python.

from tocsin.rules import Rules

rules = Rules(brokers="localhost:9092", app="plant")
rules.install("RULE hot ON readings WHEN temp > 90 DO ALERT 'log'")
"""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from tocsin.backtest.stored_rules import RuleTrials
from tocsin.cli.arguments import login
from tocsin.cli.registry import load_catalog
from tocsin.cli.settings import load_settings
from tocsin.control.rules import Conflict, Outcome, RuleCommands
from tocsin.errors import UsageError
from tocsin.language.errors import PlanError
from tocsin.plugin import Firing, from_datetime
from tocsin.summary import Summary

__all__ = ["Conflict", "Outcome", "PlanError", "Rules", "UsageError"]


class Rules:
    """What isn't given comes from the settings, as for the command line. The actor is the user's login."""

    def __init__(
        self, brokers: str | None = None, app: str | None = None, config: Path | None = None, actor: str | None = None
    ) -> None:
        settings = load_settings(config, brokers=brokers, app=app)
        self._commands = RuleCommands(*settings.open_app(), load_catalog())
        self._registry = settings.registry
        self._actor = actor or login()

    def install(self, text: str, provenance: Mapping[str, Any] | None = None) -> Outcome:
        return self._commands.install(text, self._actor, provenance)

    def update(
        self, text: str, expected_version: int | None = None, provenance: Mapping[str, Any] | None = None
    ) -> Outcome:
        return self._commands.update(text, expected_version, self._actor, provenance)

    def rollback(self, name: str, to: int, expected_version: int | None = None) -> Outcome:
        """Stores the text of version `to` as the rule's next version."""
        return self._commands.rollback(name, to, expected_version, self._actor)

    def archive(self, name: str, expected_version: int | None = None, reason: str | None = None) -> Outcome:
        return self._commands.archive(name, expected_version, self._actor, reason)

    def dry_run(self, text: str, since: datetime | None = None) -> list[dict[str, Any]]:
        """The firings that the rule would have had, over the last day unless `since` is given. Nothing is stored."""
        firings: list[Firing] = []
        self._trials().dry_run(text, _time(since), firings.extend)
        return [firing.to_json() for firing in firings]

    def replay(self, name: str, since: datetime | None = None) -> int:
        """Warms a rule's windows from the records before it. Gives the number of keys."""
        return self._trials().replay(name, self._actor, _time(since)).keys

    def current(self) -> list[dict[str, Any]]:
        return [change.to_json() for change in self._commands.current()]

    def history(self, name: str) -> list[dict[str, Any]]:
        return [change.to_json() for change in self._commands.history(name)]

    def _trials(self) -> RuleTrials:
        return RuleTrials(lambda: self._commands, self._registry, Summary(), processes=1)


def _time(moment: datetime | None) -> int | None:
    return None if moment is None else from_datetime(moment)
