"""Listeners: fleet with an index, alone and then beside a server with 301 listeners.

300 read every update of three queries, and must end with the right answers. One never reads, and must be cut off and
told; the server's `queue_size` is 100, so that this happens within a short run. Server and listeners share the machine
with the worker, so what it loses to them is processor time.
"""

import json
import selectors
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from urllib.parse import urlencode

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.messages import as_json
from benchmarks.data.readings import readings
from benchmarks.model import Entry, Measurement, RunError
from benchmarks.workloads import fleet

WATCHED = "Tocsin, 301 listeners"

_PLAN = fleet.PLAN + "INDEX latest ON readings TTL NONE\n"
_READERS = 300
_TIMEOUT_SECONDS = 300


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, data = bench.kafka, readings(bench.share(3))
    firings = fleet.firings(len(data))
    temps = dict(zip(data["device"].to_pylist(), data["temp"].to_pylist(), strict=True)).values()
    answers = {
        "SELECT SUM(to_integer(temp)) FROM latest": sum(map(int, temps)),
        "SELECT COUNT(*) FROM latest WHERE temp > 70": sum(temp > 70 for temp in temps),
        "SELECT COUNT(*) FROM alerts": sum(1 if firing.status == "firing" else -1 for firing in firings),
    }

    def run(watched: bool) -> Measurement:
        with tocsin.new_app(kafka, _PLAN) as app, ExitStack() as audience:
            app.run_to_end()  # The server needs the plan before anyone can listen.
            kafka.load(app.topic, as_json(data))
            if watched:
                audience.enter_context(_audience(app, answers))
            worker = app.run_to_end()
            audience.close()
            return tocsin.measurement([worker], app.firings())

    names = {tocsin.NAME: False, WATCHED: True}
    yield [Entry(name, tocsin.version(), partial(run, watched), len(data), firings) for name, watched in names.items()]


@contextmanager
def _audience(app: tocsin.App, answers: dict[str, int]) -> Iterator[None]:
    with ExitStack() as stack:
        reading = stack.enter_context(ThreadPoolExecutor(1))
        server = stack.enter_context(app.server(TOCSIN_SERVER_QUEUE_SIZE="100"))
        port = int(server.await_log(r"the console is at http://127.0.0.1:(\d+)")[1])
        server.await_log("answering for")
        queries = [list(answers)[n % len(answers)] for n in range(_READERS)]
        wanted = {stack.enter_context(_listen(port, query)): answers[query] for query in queries}
        stalled = stack.enter_context(_listen(port, "SELECT *, *, *, * FROM latest"))
        latest = dict.fromkeys(wanted)
        done = reading.submit(_read, latest)
        server.wait_until(lambda: all(latest.values()), "send the snapshots")
        yield
        server.wait_until(lambda: all(_value(latest[each]) == wanted[each] for each in wanted), "the right answers")
        server.await_log("cut off a listener")
        with stalled.makefile("rb") as lines:
            if b'"code":"slow"' not in lines.read():
                raise RunError("the listener that never read was not told why it was cut off")
        server.stop()
        done.result()


def _listen(port: int, query: str) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    listener.settimeout(_TIMEOUT_SECONDS)
    listener.connect(("127.0.0.1", port))
    request = f"GET /api/watch?{urlencode({'q': query})} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    listener.sendall(request.encode())
    return listener


def _read(latest: dict[socket.socket, bytes | None]) -> None:
    """Keeps each listener's last notice that has rows, until the server closes them all."""
    with selectors.DefaultSelector() as selector:
        for listener in latest:
            selector.register(listener, selectors.EVENT_READ, bytearray())
        while selector.get_map() and (ready := selector.select(30)):
            for key, _ in ready:
                if not (chunk := key.fileobj.recv(65_536)):
                    selector.unregister(key.fileobj)
                *lines, key.data[:] = (key.data + chunk).split(b"\n")
                latest[key.fileobj] = next((line for line in lines[::-1] if b'"rows"' in line), latest[key.fileobj])


def _value(line: bytes) -> int:
    [row] = json.loads(line.removeprefix(b"data: "))["rows"].values()
    [value] = row.values()
    return value
