"""Lists, acknowledges and resolves an app's open alerts from Python, as `tocsin alerts` does from the shell.

from tocsin.alerts import Alerts

alerts = Alerts(brokers="localhost:9092", app="plant")
alerts.acknowledge("3f9a1c07", note="on my way")
"""

from pathlib import Path
from typing import Any, cast

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import load_settings
from tocsin.bootstrap.users import login
from tocsin.common.errors import UsageError
from tocsin.control.alerts import AlertCommands
from tocsin.control.rules import Conflict
from tocsin.control.timelines import Timelines
from tocsin.server.queries.answerer import Answerer

__all__ = ["Alerts", "Conflict", "UsageError"]


class Alerts:
    """Works on the open alerts of one app. Every method blocks on Kafka.

    What isn't given comes from the settings, as for the command line, and the actor is the user's login. An id that
    names no alert or several raises `UsageError`, and that of an alert which has ended raises `Conflict`.
    """

    def __init__(
        self, brokers: str | None = None, app: str | None = None, config: Path | None = None, actor: str | None = None
    ) -> None:
        settings = load_settings(config, brokers=brokers, app=app)
        self._app = (*settings.open_app(), load_catalog())
        self._commands = AlertCommands(*self._app)
        self._registry = settings.registry
        self._actor = actor or login()

    def current(self) -> list[dict[str, Any]]:
        """Returns the rows of the view `alerts`."""
        return cast(
            list[dict[str, Any]], Answerer(*self._app, self._registry).answer('SELECT * FROM "@alerts"')["rows"]
        )

    def timeline(self, id: str) -> dict[str, Any]:
        """Returns where an alert was sent, why it was held, who acknowledged it and when it ended."""
        return Timelines(*self._app[:2]).of(id)

    def acknowledge(self, id: str, note: str | None = None) -> dict[str, Any]:
        """Stops an alert's reminders and escalation, until it ends or its severity rises. Returns who has it."""
        return self._commands.acknowledge(id, self._actor, note).to_json()

    def resolve(self, id: str, note: str | None = None) -> dict[str, Any]:
        """Has the workers end an alert's episode. If its condition still holds later, a new one opens."""
        return self._commands.resolve(id, self._actor, note).to_json()
