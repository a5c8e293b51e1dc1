"""This module accepts Riemann's clients. They get an event loop and a thread of their own, beside the HTTP server's."""

import asyncio
import logging
import resource
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from threading import Thread

from tocsin.server.riemann.connection import READ_BYTES, Connection, Room
from tocsin.server.riemann.options import RiemannOptions
from tocsin.server.riemann.publisher import Publisher
from tocsin.server.riemann.responder import Responder
from tocsin.server.riemann.search import Search
from tocsin.server.riemann.troubles import Troubles
from tocsin.server.riemann.wire import refusal
from tocsin.server.web.backend import Backend

log = logging.getLogger(__name__)

_SECONDS_TO_SHAKE_HANDS = 10
_OTHER_FILES = 2048
"""This many open files are left for Kafka's connections and the HTTP server's."""


@contextmanager
def serving_riemann(
    listening: socket.socket, tls: ssl.SSLContext | None, options: RiemannOptions, backend: Backend
) -> Iterator[None]:
    """Serves an app to Riemann's clients within the context."""
    # An acknowledgement needs the interpreter's lock several times, and would wait 5 ms for a scan each time.
    sys.setswitchinterval(0.001)
    publisher = Publisher(backend.cluster, options.topic, options.partitions or -1) if options.topic else None
    search = Search(backend.hub, options.index)
    with closing(Responder(search, lambda: backend.updater.is_fresh, backend.cluster, publisher)) as responder:
        acceptor = Acceptor(responder, tls, _affordable(options.max_connections), backend.hub.limits.max_wait)
        with acceptor.running(listening):
            host, port = listening.getsockname()[:2]
            who = "with TLS" if tls else "with no TLS, so any user of this machine may connect"
            log.info("Riemann's protocol is at %s port %d, %s", host, port, who)
            yield


@dataclass
class Acceptor:
    responder: Responder
    tls: ssl.SSLContext | None
    max_connections: int
    patience: float
    room: Room = field(default_factory=Room)
    _clients: set[asyncio.Task[None]] = field(default_factory=set)
    _troubles: Troubles = field(default_factory=Troubles)

    @contextmanager
    def running(self, listening: socket.socket) -> Iterator[None]:
        """Accepts clients within the context. Its end drops them, with whatever has not been acknowledged."""
        listening.setblocking(False)
        listening.listen(socket.SOMAXCONN)  # After a restart, all clients come at once.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        loop = asyncio.new_event_loop()
        accepting = loop.create_task(self._accept_all(listening))

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:  # It cancels the clients' tasks at its end.
                runner.run(asyncio.wait([accepting]))

        thread = Thread(target=run, name="riemann", daemon=True)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(accepting.cancel)
            thread.join(5)

    async def _accept_all(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, address = await loop.sock_accept(listening)
            except OSError as error:
                self._troubles.tell(f"can't accept one: {error.strerror}")
                await asyncio.sleep(0.1)
                continue
            if len(self._clients) < self.max_connections:
                self._clients.add(task := loop.create_task(self._serve(client, address[0])))
                task.add_done_callback(self._clients.discard)
            else:
                reason = f"the server has its {self.max_connections:,} connections: see max_connections in [riemann]"
                self._troubles.tell(reason)
                with client, suppress(OSError):
                    client.send(b"" if self.tls else refusal(reason))
            await asyncio.sleep(0)  # A flood of new clients must not keep the others waiting.

    async def _serve(self, client: socket.socket, host: str) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(READ_BYTES)
        protocol, seconds = asyncio.StreamReaderProtocol(reader), _SECONDS_TO_SHAKE_HANDS if self.tls else None
        try:
            transport, _ = await loop.connect_accepted_socket(
                lambda: protocol, client, ssl=self.tls, ssl_handshake_timeout=seconds
            )
        except OSError as error:
            client.close()
            if str(error):  # A health check connects and leaves, with no reason to tell.
                self._troubles.tell(f"refused {host}: {error}")
            return
        writer = asyncio.StreamWriter(transport, protocol, reader, loop)
        await Connection(reader, writer, self.responder, self.room, self.patience).serve()


def _affordable(connections: int) -> int:
    """Raises the limit on open files for that many connections. Returns fewer if the system won't allow them."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + _OTHER_FILES
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return connections
    raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if (allowed := min(connections, max(files - _OTHER_FILES, files // 2))) < connections:
        log.warning("the limit of %d open files leaves room for only %d of Riemann's clients", files, allowed)
    return allowed
