"""`app.alerts` lists, acknowledges and resolves an app's open alerts.

The commands are imported late, since they bring in the engine.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from tocsin.api.calls import public
from tocsin.api.connection import Connection
from tocsin.api.queries import Answer, answer
from tocsin.api.shown import Shown, table_of
from tocsin.api.table import Table
from tocsin.plugin import Field, Type, parse_time

if TYPE_CHECKING:
    from tocsin.control.alerts import AlertCommands, AlertOutcome

_EVENT_COLUMNS = [
    Field("time", Type.TIMESTAMP),
    *(Field(name, Type.STRING) for name in ("kind", "sink", "text")),
    Field("of_group", Type.BOOLEAN),
]


@dataclass(frozen=True, kw_only=True)
class Acknowledgement(Shown):
    """This says who has acknowledged an alert or, if its kind is "resolve", has asked for it to be ended."""

    kind: Literal["ack", "resolve"]
    title: str
    """This names the alert in words, as in `hot for device=pump-07`."""
    episode: str
    rule: str
    key: dict[str, Any]
    severity: str | None
    time: datetime
    actor: str
    note: str | None
    duplicate: bool
    """This is true if somebody had done it already. The time, the actor and the note are then theirs."""
    groups: list[str]
    """These are the titles of the groups that page for the alert. An acknowledgement covers them too."""


@dataclass(frozen=True, kw_only=True)
class Timeline(Shown):
    """A timeline tells what became of one alert. Its rule, stream and key are None if its start has aged out."""

    episode: str
    rule: str | None
    stream: str | None
    key: dict[str, Any] | None
    open: bool
    groups: list[str]
    """These are the episodes of the groups that it has joined."""
    left_out: int
    """This many events from the middle of a very long timeline are not in `events`."""

    @property
    def events(self) -> Table:
        """Returns a table of what has happened, oldest first. `text` says it in words."""
        events = (event | {"time": parse_time(event["time"])} for event in self.json["events"])
        return table_of(_EVENT_COLUMNS, [[event[field.name] for field in _EVENT_COLUMNS] for event in events])


class Alerts:
    """Works on the open alerts of one app. Every method blocks on Kafka.

    An id is that of any of an alert's notices, or the start of one. If it names no alert or several, that raises
    `UsageError`. To acknowledge or resolve an alert that has ended raises `Conflict`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @public
    def list(self) -> Answer:
        """Returns a table of the open alerts, oldest first."""
        return answer(self._connection, 'SELECT * FROM "@alerts"', {})

    @public
    def timeline(self, id: str) -> Timeline:
        """Returns where an alert was sent, why it was held, who acknowledged it and when it ended."""
        from tocsin.control.timelines import Timelines

        with self._connection.lent(Timelines) as timelines:
            return Timeline.of(timelines.of(id))

    @public
    def acknowledge(self, id: str, note: str | None = None) -> Acknowledgement:
        """Stops an alert's reminders and escalation, until it ends or its severity rises. Returns who has it."""
        with self._commands() as commands:
            return _shown(commands.acknowledge(id, self._connection.actor, note))

    @public
    def resolve(self, id: str, note: str | None = None) -> Acknowledgement:
        """Has the workers end an alert's episode. If its condition still holds later, a new one opens."""
        with self._commands() as commands:
            return _shown(commands.resolve(id, self._connection.actor, note))

    def _commands(self) -> AbstractContextManager["AlertCommands"]:
        from tocsin.control.alerts import AlertCommands

        return self._connection.lent(AlertCommands, self._connection.catalog)


def _shown(outcome: "AlertOutcome") -> Acknowledgement:
    alert = outcome.alert
    groups = [] if alert in alert.groups else list(dict.fromkeys(map(str, alert.groups)))
    return Acknowledgement.of(outcome.to_json(), title=str(alert), groups=groups)
