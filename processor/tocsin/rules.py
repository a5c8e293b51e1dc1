"""Stored rules from Python.

from tocsin.rules import Rules

rules = Rules(brokers="localhost:9092", app="plant")
rules.install("RULE hot ON readings WHEN temp > 90 DO ALERT 'log'")
"""

import getpass
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tocsin.cli.registry import load_catalog
from tocsin.cli.running import connect
from tocsin.cli.settings import load_settings
from tocsin.errors import UsageError
from tocsin.kafka.topics import Names
from tocsin.language.errors import PlanError
from tocsin.runner.rule_commands import Conflict, Outcome, RuleCommands

__all__ = ["Conflict", "Outcome", "PlanError", "Rules", "UsageError"]


class Rules:
    """What isn't given comes from the settings, as for the command line. The actor is the user's login."""

    def __init__(
        self, brokers: str | None = None, app: str | None = None, config: Path | None = None, actor: str | None = None
    ) -> None:
        settings = load_settings(config, brokers=brokers, app=app)
        names = Names(settings.require("app"))
        self._commands = RuleCommands(connect(settings), names, load_catalog())
        self._actor = actor or getpass.getuser()

    def install(self, text: str, provenance: Mapping[str, Any] | None = None) -> Outcome:
        return self._commands.install(text, self._actor, provenance)

    def update(
        self, text: str, expected_version: int | None = None, provenance: Mapping[str, Any] | None = None
    ) -> Outcome:
        return self._commands.update(text, expected_version, self._actor, provenance)

    def archive(self, name: str, expected_version: int | None = None, reason: str | None = None) -> Outcome:
        return self._commands.archive(name, expected_version, self._actor, reason)

    def current(self) -> list[dict[str, Any]]:
        return [change.to_json() for change in self._commands.current()]

    def history(self, name: str) -> list[dict[str, Any]]:
        return [change.to_json() for change in self._commands.history(name)]
