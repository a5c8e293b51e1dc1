"""A connection is what the parts of an `App` share: its settings, its plugins and its clients."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar, cast

from tocsin.api.calls import plugins_of
from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import load_settings
from tocsin.bootstrap.users import login
from tocsin.control.reopening import Reopening
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog

T = TypeVar("T")


class Connection:
    """It connects at its first use, and again after `close`. Any thread may use it."""

    def __init__(
        self,
        brokers: str | None,
        app: str | None,
        config: str | PathLike[str] | None,
        actor: str | None,
        plugins: Iterable[object],
    ) -> None:
        self.settings = load_settings(None if config is None else Path(config), brokers=brokers, app=app)
        self.actor = actor or login()
        self._plugins = plugins_of(plugins)
        self._lock = RLock()
        self._app: tuple[Cluster, Names] | None = None
        self._kept: dict[object, Reopening[Any]] = {}

    @cached_property
    def catalog(self) -> Catalog:
        return load_catalog([*self.settings.plugins, *self._plugins])

    def open(self) -> tuple[Cluster, Names]:
        """Returns the cluster and the app's names. Raises RunError if no broker answers."""
        with self._lock:
            self._app = self._app or self.settings.open_app()
            return self._app

    def check(self) -> None:
        """Connects and loads the plugins now. Raises RunError if the app isn't there."""
        cluster, names = self.open()
        app_topic(cluster, names, names.plans)
        _ = self.catalog

    def lent(self, kind: Callable[..., T], *more: object) -> AbstractContextManager[T]:
        """Lends this connection's object of a kind, which is made from the cluster, the names and `more`."""
        with self._lock:
            if kind not in self._kept:
                self._kept[kind] = Reopening(*self.open(), lambda cluster, names: kind(cluster, names, *more))
            return cast(Reopening[T], self._kept[kind])()

    def close(self) -> None:
        """Lets go of the clients and of all that was read. A call that is under way keeps what it needs."""
        with self._lock:
            self._app, self._kept = None, {}
