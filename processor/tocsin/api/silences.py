"""`app.silences` adds, lists and ends an app's silences."""

import builtins
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from tocsin.api.app_times import length_of, time_of
from tocsin.api.calls import public
from tocsin.api.connection import Connection
from tocsin.api.shown import Shown, table_of
from tocsin.api.table import Table
from tocsin.common.arguments import argument
from tocsin.common.clock import wall
from tocsin.control.silences import SilenceCommands, require_length
from tocsin.plugin import Field, Type, from_datetime

_COLUMNS = [
    *(Field(name, Type.STRING) for name in ("id", "state", "rule", "where")),
    *(Field(name, Type.TIMESTAMP) for name in ("starts", "until", "ended")),
    *(Field(name, Type.STRING) for name in ("every", "zone", "actor", "reason", "ended_by", "fault")),
]


@dataclass(frozen=True)
class Window:
    """A recurring silence mutes from `starts` to `until`."""

    starts: datetime
    until: datetime


@dataclass(frozen=True, kw_only=True)
class Silence(Shown):
    """This is a silence as it stood when it was read."""

    id: str
    state: Literal["pending", "active", "expired", "ended"]
    rule: str | None
    where: str | None
    starts: datetime
    until: datetime | None
    """This is None for a recurring silence that goes on until it is ended."""
    ended: datetime | None
    """This is when somebody ended it early."""
    every: str | None
    zone: str | None
    window: Window | None
    """This is a recurring silence's present or next window."""
    actor: str
    reason: str
    ended_by: str | None
    fault: str | None = None
    """This says why its condition mutes nothing under the present plan."""


class Silences:
    """Works on the silences of one app. Every method blocks on Kafka.

    A mistake in a condition raises `PlanError`, and any other wrong argument raises `UsageError`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @public
    def add(
        self,
        reason: str,
        *,
        rule: str | None = None,
        where: str | None = None,
        duration: timedelta | str | None = None,
        until: datetime | str | None = None,
        start: datetime | str | None = None,
        every: str | None = None,
        zone: str | None = None,
    ) -> Silence:
        """Mutes a rule, or the firings that meet a condition. Only a silence with `every` may go without an end."""
        require_length(duration, until, (argument("--for"), argument("--until")), every is not None)
        times = {"length": length_of(duration, "--for"), "until": time_of(until, "--until")}
        times["starts"] = time_of(start, "--from")
        with self._commands() as commands:
            added = commands.add(rule, where, reason, self._connection.actor, every=every, zone=zone, **times)
        return Silence.of(added.to_json(wall()))

    @public
    def end(self, id: str) -> Silence:
        """Ends a silence now, with all its later windows."""
        with self._commands() as commands:
            return Silence.of(commands.end(id, self._connection.actor).to_json(wall()))

    @public
    def covered(self, *, rule: str | None = None, where: str | None = None) -> builtins.list[str]:
        """Returns the names of the rules that such a silence would apply to, and stores nothing."""
        with self._commands() as commands:
            return commands.covered(rule, where)

    @public
    def current(self, over_too: bool = False) -> builtins.list[Silence]:
        """Returns the silences that are active or pending, oldest first. `over_too` adds those that are over."""
        with self._commands() as commands:
            return [Silence.of(each) for each in commands.listed(over_too)]

    @public
    def list(self, over_too: bool = False) -> Table:
        """Returns a table of the silences that `current` does."""
        rows = ([getattr(silence, field.name) for field in _COLUMNS] for silence in self.current(over_too))
        return table_of(_COLUMNS, [[from_datetime(v) if isinstance(v, datetime) else v for v in r] for r in rows])

    def _commands(self) -> AbstractContextManager[SilenceCommands]:
        return self._connection.lent(SilenceCommands, self._connection.catalog)
