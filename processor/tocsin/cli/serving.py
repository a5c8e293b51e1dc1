"""`tocsin serve`: puts the server together from the settings."""

from tocsin.cli import printing
from tocsin.cli.destinations import open_store, store_url
from tocsin.cli.queries import limits_of
from tocsin.cli.registry import load_catalog
from tocsin.cli.running import connect
from tocsin.cli.settings import Settings
from tocsin.errors import UsageError
from tocsin.kafka.topics import Names
from tocsin.runner.endpoints import Listen
from tocsin.server.commands import Commands
from tocsin.server.queries.follower import Follower
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.updater import Updater
from tocsin.server.web.access import Tokens
from tocsin.server.web.api import create_api
from tocsin.server.web.backend import Backend
from tocsin.server.web.hosting import bind, host

_USUAL_PORT = "8460"


def run_server(settings: Settings, listen: str | None) -> None:
    table, limits = settings.values["server"], limits_of(settings)
    if (address := Listen.parse(listen or str(table.get("listen") or _USUAL_PORT))) is None:
        raise UsageError("--listen takes PORT or HOST:PORT here")
    tokens = Tokens(table.get("token"), table.get("write_token"))
    names, catalog = Names(settings.require("app")), load_catalog()
    printing.log_with(app=names.app)
    with bind(address, tokens, limits) as socket:
        cluster, hub = connect(settings), Hub(catalog, limits)
        updater = Updater(hub, lambda: Follower(cluster, names, catalog, settings.registry), patient=True)
        store = open_store(settings, store_url(settings), names.app)
        backend = Backend(cluster, names, hub, updater, store, Commands(cluster, names, catalog))
        with updater.running():
            host(create_api(backend, tokens), socket, hub)
