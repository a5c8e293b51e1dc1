"""`tocsin.App` works with an app that has run on Kafka. Its parts are in the modules beside this one."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from os import PathLike
from typing import Self
from weakref import WeakSet

from tocsin.api.alerts import Alerts
from tocsin.api.app_times import length_of
from tocsin.api.calls import public
from tocsin.api.connection import Connection
from tocsin.api.queries import Answer, answer, query_values
from tocsin.api.rules import Rules
from tocsin.api.silences import Silences
from tocsin.api.table import Table
from tocsin.api.watching import Watch
from tocsin.common.errors import UsageError
from tocsin.kafka.records.listings import read_firings
from tocsin.operations.status import Status, status_of
from tocsin.plugin import Firing


class App:
    """An app's queries, stored rules, silences and alerts. It talks to Kafka alone, and every call blocks on that.

    What isn't given comes from the settings, as for the command line. Threads may share it.
    """

    @public
    def __init__(
        self,
        brokers: str | None = None,
        name: str | None = None,
        *,
        config: str | PathLike[str] | None = None,
        actor: str | None = None,
        plugins: Iterable[object] = (),
        lazy: bool = False,
    ) -> None:
        """Connects, and raises `RunError` if no broker answers or there is no such app. `lazy` leaves that for later.

        Changes are recorded under `actor`, or else the user's login. `plugins` are those of the app's plan that aren't
        installed or in the settings.
        """
        self._connection = connection = Connection(brokers, name, config, actor, plugins)
        self._watches: WeakSet[Watch] = WeakSet()
        self.rules = Rules._on(connection)
        self.silences = Silences(connection)
        self.alerts = Alerts(connection)
        if not lazy:
            if not connection.settings.get("app"):
                raise UsageError("name the app, as in App(brokers, name), or set TOCSIN_APP or app in tocsin.toml")
            connection.check()

    @property
    def name(self) -> str:
        return self._connection.settings.names.app

    @public
    def query(self, text: str, values: Mapping[str, object] | None = None) -> Answer:
        """Answers a query from all that was committed before the call. `?name` in it stands for `values[name]`.

        The rows that it reads stay in memory, so that a later query on them reads only the commits since.
        """
        return answer(self._connection, text, {} if values is None else values)

    @public
    def watch(
        self,
        text: str,
        values: Mapping[str, object] | None = None,
        *,
        mode: str = "sync",
        duration: timedelta | str | None = None,
    ) -> Watch:
        """Returns an iterator of a query's answer and then of each change to it, which ends after `duration`, if given.

        With the mode "conflate", the changes that pile up are merged into one.
        """
        values = query_values(text, {} if values is None else values)
        watch = Watch(self._connection, text, values, mode, length_of(duration, "--for"))
        self._watches.add(watch)
        return watch

    @public
    def firings(self) -> Table:
        """Returns a table of all the firings that Kafka still has, in order of time."""
        from tocsin.api.firings import firings_of  # It brings in the engine.

        return firings_of(self._connection)

    def read_firings(self, follow: bool = False) -> Iterator[list[Firing]]:
        """Yields the committed firings in batches, for ever if it is to `follow`. Those of one key come in order."""
        return (batch for batch in read_firings(*self._connection.open(), follow) if batch)

    @public
    def status(self) -> Status:
        """Returns each partition's owner, lag and waiting deliveries."""
        return status_of(*self._connection.open())

    def close(self) -> None:
        """Closes the watches and the clients, and frees the rows of earlier queries. A later call connects again."""
        for watch in list(self._watches):
            watch.close()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        settings = self._connection.settings
        return f"App({settings.get('brokers')!r}, {settings.get('app')!r})"
