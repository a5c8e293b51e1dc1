"""`tocsin serve` starts the HTTP server, and `tocsin mcp` the MCP server."""

from contextlib import ExitStack
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.bootstrap.users import login
from tocsin.cli import printing
from tocsin.cli.arguments import Actor, LogFormat, with_settings
from tocsin.common.errors import UsageError

_USUAL_PORT = "8460"


@with_settings
def serve(
    settings: Settings,
    listen: Annotated[str | None, Option(metavar="[HOST:]PORT", help="127.0.0.1:8460 unless set.")] = None,
    riemann: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Also serve Riemann's clients there.")] = None,
    log_format: LogFormat = None,
) -> None:
    """Serve an app's console and HTTP API."""
    from tocsin.bootstrap.destinations import open_store, store_url
    from tocsin.runner.monitoring.endpoints import Listen
    from tocsin.server.web.access import Tokens
    from tocsin.server.web.api import create_api
    from tocsin.server.web.backend import Backend
    from tocsin.server.web.hosting import bind, host, listen_on

    printing.log_as(log_format or settings.get("log_format"))
    table, limits = settings.values["server"], settings.server_limits()
    if (address := Listen.parse(listen or str(table.get("listen") or _USUAL_PORT))) is None:
        raise UsageError("--listen takes PORT or HOST:PORT here")
    tokens, app = Tokens.of(table.get("token"), table.get("write_token")), settings.names.app
    printing.log_with(app=app)
    options = settings.riemann(riemann)
    with ExitStack() as running:
        if riemann_address := options.address():
            tls = options.tls(riemann_address, tokens)
            if not (find_spec("google") and find_spec("google.protobuf")):
                raise UsageError("Riemann's protocol needs Protobuf: pip install '.[riemann]' in Tocsin's clone")
            riemann_socket = running.enter_context(listen_on(riemann_address, "--riemann"))
        socket = running.enter_context(bind(address, tokens, limits))
        store = open_store(settings, store_url(settings), app)
        backend = Backend(*settings.open_app(), load_catalog(), settings.registry, limits, store)
        running.enter_context(backend.updater.running())
        if riemann_address:
            from tocsin.server.riemann.hosting import serving_riemann

            running.enter_context(serving_riemann(riemann_socket, tls, options, backend))
        host(create_api(backend, tokens), socket, backend.hub, tokens)


@with_settings
def mcp(
    settings: Settings,
    read_only: Annotated[bool, Option("--read-only", help="Offer no tool that changes anything.")] = False,
    actor: Actor = None,
) -> None:
    """Offer an app's rules and queries as MCP tools. They are served on stdin and stdout."""
    if find_spec("mcp") is None:
        raise UsageError("this needs the MCP SDK: pip install '.[mcp]' in Tocsin's clone")
    from tocsin.server.mcp_tools import create_tools

    actor = None if read_only else actor or f"{login()} (MCP)"
    create_tools(*settings.open_app(), load_catalog(), settings.registry, actor).run()
