"""What the routes work with."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Response
from fastapi.requests import HTTPConnection

from tocsin.files.store import Store
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.topics import Names
from tocsin.server.commands import Commands
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.updater import Updater


@dataclass(frozen=True)
class Backend:
    cluster: Cluster
    names: Names
    hub: Hub
    updater: Updater
    store: Store
    commands: Commands


async def _backend(connection: HTTPConnection) -> Backend:
    backend: Backend = connection.app.state.backend
    return backend


Given = Annotated[Backend, Depends(_backend)]


def as_json(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
