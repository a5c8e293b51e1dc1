"""Changes an app's stored rules from Python, as `tocsin rules` does from the shell.

from tocsin.rules import Rules

rules = Rules(brokers="localhost:9092", app="plant")
rules.install("RULE hot ON readings WHEN temp > 90 DO ALERT 'log'")
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from tocsin.backtest.stored_rules import DryRunner
from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import load_settings
from tocsin.bootstrap.users import login
from tocsin.common.errors import UsageError
from tocsin.control.rules import Conflict, Outcome, RuleCommands
from tocsin.diagnostics.summary import Summary
from tocsin.engine.backfill.suspensions import ALL
from tocsin.language.errors import PlanError
from tocsin.plugin import Firing, from_datetime

__all__ = ["Conflict", "Outcome", "PlanError", "Rules", "UsageError"]


class Rules:
    """Changes and lists the stored rules of one app. Every method blocks on Kafka.

    What isn't given comes from the settings, as for the command line, and the actor is the user's login. A mistake in a
    rule raises `PlanError`, and an `expected_version` that the rule isn't at raises `Conflict`.
    """

    def __init__(
        self, brokers: str | None = None, app: str | None = None, config: Path | None = None, actor: str | None = None
    ) -> None:
        settings = load_settings(config, brokers=brokers, app=app)
        self._commands = RuleCommands(*settings.open_app(), load_catalog())
        self._registry = settings.registry
        self._actor = actor or login()

    def install(
        self, text: str, provenance: Mapping[str, Any] | None = None, warm_up: timedelta | None = None
    ) -> Outcome:
        """Stores a new rule. `warm_up` is how much input to warm it from, if not as much as its durations add up to."""
        return self._commands.install(text, self._actor, provenance, _length(warm_up))

    def update(
        self,
        text: str,
        expected_version: int | None = None,
        provenance: Mapping[str, Any] | None = None,
        warm_up: timedelta | None = None,
    ) -> Outcome:
        """Stores the next version of a rule."""
        return self._commands.update(text, expected_version, self._actor, provenance, _length(warm_up))

    def rollback(self, name: str, to: int, expected_version: int | None = None) -> Outcome:
        """Stores the text of version `to` as the rule's next version."""
        return self._commands.rollback(name, to, expected_version, self._actor)

    def archive(self, name: str, expected_version: int | None = None, reason: str | None = None) -> Outcome:
        """Stops a rule, clears its state and resolves its alerts."""
        return self._commands.archive(name, expected_version, self._actor, reason)

    def dry_run(self, text: str, since: datetime | None = None) -> list[dict[str, Any]]:
        """Returns the firings that a rule would have had, and stores nothing.

        It reads the last day unless `since` is given.
        """
        firings: list[Firing] = []
        trials = DryRunner(lambda: self._commands, self._registry, Summary(), processes=1)
        trials.dry_run(text, _time(since), firings.extend)
        return [firing.to_json() for firing in firings]

    def replay(self, name: str, since: datetime | None = None) -> Outcome:
        """Has the workers warm a rule's windows again. A new or changed rule is warmed without this."""
        return self._commands.replay(name, self._actor, _time(since))

    def current(self) -> list[dict[str, Any]]:
        """Returns the latest version of each stored rule, archived ones too."""
        return [change.to_json() for change in self._commands.current()]

    def history(self, name: str) -> list[dict[str, Any]]:
        """Returns every version of a rule, oldest first."""
        return [change.to_json() for change in self._commands.history(name)]


def _length(duration: timedelta | None) -> int | None:
    if duration is not None and duration < timedelta():
        raise UsageError("warm_up can't be negative")
    return None if duration is None else min(duration // timedelta(microseconds=1), ALL)


def _time(moment: datetime | None) -> int | None:
    return None if moment is None else from_datetime(moment)
