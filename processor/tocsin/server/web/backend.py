"""Provides what the routes work with. A route gets the `Backend` by declaring a parameter of type `AppBackend`."""

from typing import Annotated, Any

import msgspec
from fastapi import Depends, Response
from fastapi.requests import HTTPConnection

from tocsin.files.dumps.store import Store
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.catalog import Catalog
from tocsin.server.commands import Commands
from tocsin.server.explainer import Explainer
from tocsin.server.queries.follower import Follower
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.listeners import Limits
from tocsin.server.queries.updater import Updater


class Backend:
    """Holds the server's view of one app: its queries, its commands and its dump store."""

    def __init__(
        self, cluster: Cluster, names: Names, catalog: Catalog, registry: Registry, limits: Limits, store: Store
    ) -> None:
        self.cluster, self.names, self.store = cluster, names, store
        self.hub = Hub(catalog, limits)
        self.updater = Updater(self.hub, lambda: Follower(cluster, names, catalog, registry), patient=True)
        self.commands = Commands(cluster, names, catalog, registry)
        self.explainer = Explainer(cluster, names, catalog, registry)


async def _backend(connection: HTTPConnection) -> Backend:
    backend: Backend = connection.app.state.backend
    return backend


AppBackend = Annotated[Backend, Depends(_backend)]


def as_json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, media_type="application/json")
