"""`app.rules` changes and lists an app's stored rules."""

import builtins
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, cast

from tocsin.api.app_times import since_of, warm_up_of
from tocsin.api.calls import public
from tocsin.api.connection import Connection
from tocsin.api.shown import table_of
from tocsin.api.table import Table
from tocsin.control.rules import Outcome, RuleCommands
from tocsin.plugin import Field, Firing, Type

if TYPE_CHECKING:
    from tocsin.backtest.history import Progress
    from tocsin.backtest.stored_rules import DryRunner
    from tocsin.diagnostics.summary import Summary

_COLUMNS = [
    Field("rule", Type.STRING),
    Field("version", Type.BIGINT),
    Field("change", Type.STRING),
    Field("time", Type.TIMESTAMP),
    *(Field(name, Type.STRING) for name in ("actor", "text", "reason", "provenance")),
]


class RuleVersion(TypedDict):
    """This is one change of a stored rule, as `tocsin rules history --json` prints it."""

    rule: str
    version: int
    change: Literal["install", "update", "archive", "replay"]
    text: str
    generation: int
    time: str
    actor: str
    provenance: dict[str, Any] | None
    reason: str | None


class Rules:
    """Changes and lists the stored rules of one app. Every method blocks on Kafka.

    A mistake in a rule raises `PlanError`, and an `expected_version` that the rule isn't at raises `Conflict`.
    """

    @public
    def __init__(
        self,
        brokers: str | None = None,
        app: str | None = None,
        config: str | PathLike[str] | None = None,
        actor: str | None = None,
        plugins: Iterable[object] = (),
    ) -> None:
        """Connects by itself, for a script that needs no more of an `App`, whose arguments these are."""
        self._connection = Connection(brokers, app, config, actor, plugins)
        self._connection.check()

    @classmethod
    def _on(cls, connection: Connection) -> Self:
        rules = cls.__new__(cls)
        rules._connection = connection
        return rules

    @public
    def install(
        self, text: str, provenance: Mapping[str, Any] | None = None, warm_up: timedelta | str | None = None
    ) -> Outcome:
        """Stores a new rule. `warm_up` is how much input to warm it from, if not as much as its durations add up to."""
        reach = warm_up_of(warm_up)
        with self._commands() as commands:
            return commands.install(text, self._connection.actor, provenance, reach)

    @public
    def update(
        self,
        text: str,
        expected_version: int | None = None,
        provenance: Mapping[str, Any] | None = None,
        warm_up: timedelta | str | None = None,
    ) -> Outcome:
        """Stores the next version of a rule."""
        reach = warm_up_of(warm_up)
        with self._commands() as commands:
            return commands.update(text, expected_version, self._connection.actor, provenance, reach)

    @public
    def rollback(self, name: str, to: int, expected_version: int | None = None) -> Outcome:
        """Stores the text of version `to` as the rule's next version."""
        with self._commands() as commands:
            return commands.rollback(name, to, expected_version, self._connection.actor)

    @public
    def archive(self, name: str, expected_version: int | None = None, reason: str | None = None) -> Outcome:
        """Stops a rule, clears its state and resolves its alerts."""
        with self._commands() as commands:
            return commands.archive(name, expected_version, self._connection.actor, reason)

    @public
    def replay(self, name: str, since: datetime | timedelta | str | None = None) -> Outcome:
        """Has the workers warm a rule's windows again. A new or changed rule is warmed without this."""
        start = since_of(since)
        with self._commands() as commands:
            return commands.replay(name, self._connection.actor, start)

    @public
    def dry_run(self, text: str, since: datetime | timedelta | str | None = None) -> builtins.list[dict[str, Any]]:
        """Returns the firings that a rule would have had, as JSON objects, and stores nothing.

        It reads the last day unless `since` is given.
        """
        from tocsin.diagnostics.summary import Summary

        firings: list[Firing] = []
        dry_runner(self, Summary(), processes=1).dry_run(text, since_of(since), firings.extend)
        return [firing.to_json() for firing in firings]

    @public
    def list(self) -> Table:
        """Returns a table of the latest version of each stored rule, archived ones too."""
        with self._commands() as commands:
            latest = commands.current()
        rows = [(c.name, c.rule_version, c.kind, c.time, c.actor, c.text, c.reason, c.provenance) for c in latest]
        return table_of(_COLUMNS, rows)

    @public
    def current(self) -> builtins.list[RuleVersion]:
        """Returns the versions that `list` does, as JSON objects."""
        with self._commands() as commands:
            return [cast(RuleVersion, change.to_json()) for change in commands.current()]

    @public
    def history(self, name: str) -> builtins.list[RuleVersion]:
        """Returns every version of a rule as a JSON object, oldest first."""
        with self._commands() as commands:
            return [cast(RuleVersion, change.to_json()) for change in commands.history(name)]

    def _commands(self) -> AbstractContextManager[RuleCommands]:
        return self._connection.lent(RuleCommands, self._connection.catalog)


def dry_runner(
    rules: Rules, summary: "Summary", progress: "Progress | None" = None, processes: int | None = None
) -> "DryRunner":
    """Returns what makes dry runs for these rules. The command uses it to print firings as they come, on all cores."""
    from tocsin.backtest.stored_rules import DryRunner

    settings, catalog = rules._connection.settings, rules._connection.catalog
    return DryRunner(
        lambda: RuleCommands(*settings.open_app(), catalog), settings.registry, summary, progress, processes
    )
