"""Adds, lists and ends an app's silences from Python, as `tocsin silences` does from the shell.

from tocsin.silences import Silences

silences = Silences(brokers="localhost:9092", app="plant")
silences.add("Weekly backup", rule="disk_busy", every="Sun 02:00-06:00", zone="Europe/Berlin")
"""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import load_settings
from tocsin.bootstrap.users import login
from tocsin.common.clock import wall
from tocsin.common.errors import UsageError
from tocsin.control.silences import SilenceCommands
from tocsin.language.errors import PlanError
from tocsin.plugin import from_datetime

__all__ = ["PlanError", "Silences", "UsageError"]


class Silences:
    """Works on the silences of one app. Every method blocks on Kafka, and returns silences as their JSON objects.

    What isn't given comes from the settings, as for the command line, and the actor is the user's login. A mistake in a
    condition raises `PlanError`, and any other wrong argument raises `UsageError`.
    """

    def __init__(
        self, brokers: str | None = None, app: str | None = None, config: Path | None = None, actor: str | None = None
    ) -> None:
        self._commands = SilenceCommands(*load_settings(config, brokers=brokers, app=app).open_app(), load_catalog())
        self._actor = actor or login()

    def add(
        self,
        reason: str,
        *,
        rule: str | None = None,
        where: str | None = None,
        duration: timedelta | None = None,
        until: datetime | None = None,
        starts: datetime | None = None,
        every: str | None = None,
        zone: str | None = None,
    ) -> dict[str, Any]:
        """Mutes a rule, or the firings that meet a condition. Only a silence with `every` may go without an end."""
        times = {
            "length": None if duration is None else duration // timedelta(microseconds=1),
            "until": None if until is None else from_datetime(until),
            "starts": None if starts is None else from_datetime(starts),
        }
        return self._commands.add(rule, where, reason, self._actor, every=every, zone=zone, **times).to_json(wall())

    def end(self, id: str) -> dict[str, Any]:
        """Ends a silence now, with all its later windows."""
        return self._commands.end(id, self._actor).to_json(wall())

    def current(self, over_too: bool = False) -> list[dict[str, Any]]:
        """Returns the silences that are active or pending. `over_too` adds those that are over."""
        return self._commands.listed(over_too)
