"""Serves /healthz, /readyz and /metrics."""

import errno
import logging
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

from tocsin.common.errors import RunError, UsageError
from tocsin.runner.monitoring.metrics import exposition
from tocsin.runner.monitoring.vitals import Report

log = logging.getLogger(__name__)

Reports = Callable[[bool], Mapping[int, Report]]
"""Returns each worker's report, by its number. The argument says whether samples are wanted."""

_LOOPBACK = "127.0.0.1"
_USUAL_PORTS = (*range(9464, 9564), 0)


@dataclass(frozen=True)
class Listen:
    """Says where to listen, as --listen does."""

    host: str
    ports: tuple[int, ...]
    """The first that is free is taken."""

    @classmethod
    def parse(cls, text: str | None) -> "Listen | None":
        """Returns None for "off". Raises UsageError for anything that is not PORT or HOST:PORT."""
        if not text:
            return cls(_LOOPBACK, _USUAL_PORTS)
        if text.lower() == "off":
            return None
        host, _, port = text.rpartition(":")
        if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
            raise UsageError(f"--listen takes PORT, HOST:PORT or off, and not {text!r}")
        return cls(host.strip("[]") or _LOOPBACK, (int(port),))


def answer(path: str, app: str, reports: Reports) -> tuple[HTTPStatus, bytes]:
    """Returns the status and the body for a GET of that path."""
    if path == "/metrics":
        return HTTPStatus.OK, exposition(app, {number: report.samples for number, report in reports(True).items()})
    if path not in ("/healthz", "/readyz"):
        return HTTPStatus.NOT_FOUND, b"there are /healthz, /readyz and /metrics\n"
    workers = reports(False).values()
    good = all(report.ready if path == "/readyz" else not report.stuck for report in workers)
    text = "".join(f"{'stuck while ' if report.stuck else ''}{report.phase}\n" for report in workers)
    return HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE, text.encode()


@contextmanager
def serving(listen: Listen | None, app: str, reports: Reports) -> Iterator[None]:
    """Answers requests on a thread while the block runs. Raises RunError if it can't listen."""
    if listen is None:
        yield
        return

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = answer(urlsplit(self.path).path, app, reports)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with _bind(listen, Handler) as server:
        host = f"[{listen.host}]" if ":" in listen.host else listen.host
        log.info("health and metrics at http://%s:%d", host, server.server_address[1])
        Thread(target=server.serve_forever, args=[0.1], name="endpoints", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _bind(listen: Listen, handler: type[BaseHTTPRequestHandler]) -> ThreadingTCPServer:
    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: Any) -> None:
            log.debug("a request for health or metrics failed", exc_info=True)  # A probe that gave up, as a rule.

    for port in listen.ports:
        try:
            return Server((listen.host, port), handler)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or port == listen.ports[-1]:
                raise RunError(f"can't listen on {listen.host} port {port}: {error.strerror}; see --listen") from None
    raise AssertionError
