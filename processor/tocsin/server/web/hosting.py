"""Opens the server's socket, and runs uvicorn on it."""

import asyncio
import logging
import signal
import socket
import sys
from contextlib import nullcontext

import uvicorn
from starlette.types import ASGIApp

from tocsin.common.errors import RunError, UsageError
from tocsin.runner.monitoring.endpoints import Listen
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.listeners import Limits
from tocsin.server.web.access import Tokens, is_loopback
from tocsin.server.web.token_link import showing_link

log = logging.getLogger(__name__)

_SEND_BUFFER = 128 * 1024
_SECONDS_TO_READ_THE_LAST_NOTICE = 300
_SECONDS_TO_STOP = 3


def bind(address: Listen, tokens: Tokens, limits: Limits) -> socket.socket:
    """Returns a listening socket. Raises `UsageError` for an address beyond loopback if no token is set."""
    if tokens.made and not is_loopback(host := address.host):
        remedy = "set token in [server] or TOCSIN_SERVER_TOKEN, and write_token for changes"
        raise UsageError(f"to listen on {host}, {remedy}")
    listening = listen_on(address, "--listen")
    # Connections inherit these. The send buffer is small, since updates that wait in it can't be merged or counted.
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        patience = min(int(limits.max_wait) + _SECONDS_TO_READ_THE_LAST_NOTICE, 86_400)
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * patience)
    return listening


def listen_on(address: Listen, flag: str) -> socket.socket:
    """Returns a listening socket. Raises `RunError`, which points to the flag that gave the address."""
    host, port = address.host, address.ports[0]
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise RunError(f"can't listen on {host} port {port}: {error.strerror}; see {flag}") from None


def host(app: ASGIApp, listening: socket.socket, hub: Hub, tokens: Tokens) -> None:
    """Serves the app, and blocks until SIGTERM or SIGINT. Listeners are then told that the server is stopping."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await asyncio.to_thread(hub.end_all, "the server is stopping")
            asyncio.get_running_loop().call_later(_SECONDS_TO_STOP, self._drop_the_rest)
            await super().shutdown(sockets)

        def _drop_the_rest(self) -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=1024,
        ws_ping_interval=None,  # A listener that has stalled is cut off by the hub, which tells it why.
        ws_per_message_deflate=False,
    )
    # uvicorn raises the signal again once it has stopped, by design: https://github.com/Kludex/uvicorn/pull/1600
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    address, port = listening.getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    with showing_link(f"{url}/?token={tokens.write}") if tokens.made else nullcontext():
        log.info("the console is at %s", url)
        Server(config).run([listening])
