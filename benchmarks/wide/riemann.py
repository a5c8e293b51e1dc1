"""Plays Riemann's clients against a server. Frames are made beforehand, so that the server is what is timed."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

from benchmarks.model import RunError
from benchmarks.wide.cases import Case
from tests.support.riemann import Client, attributes, frame
from tocsin.server.riemann.wire import ACKNOWLEDGEMENT

_KEYS = 1000


def exchange(case: Case, records: int, port: int) -> Callable[[], None]:
    """Returns the function to time. It asks the case's query once, or else sends that many events."""
    if not case.sending:
        return lambda: _ask(case.text, port)
    clients, size, is_ahead = case.sending
    distinct = [frame(*map(_event, range(start, start + size))) for start in range(0, _KEYS, size)]
    frames = [distinct[n % len(distinct)] for n in range(records // size)]

    def send() -> None:
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(lambda n: _send(frames[n::clients], is_ahead, port), range(clients)))

    return send


def _event(n: int) -> dict:
    fields = {"host": f"web-{n // 10}", "service": f"disk {n % 10}", "state": "ok", "metric_d": n / 7, "ttl": 60}
    return fields | {"tags": ["production"], "attributes": attributes(region="eu")}


def _ask(query: str, port: int) -> None:
    with Client(port) as client:
        if not (answer := client.ask(frame(query=query))).events:
            raise RunError(f"the answer has no events: {answer.error}")


def _send(frames: list[bytes], is_ahead: bool, port: int) -> None:
    with Client(port) as client, client.socket.makefile("rb") as answers:
        for data, count in [(b"".join(frames), len(frames))] if is_ahead else [(each, 1) for each in frames]:
            if is_ahead:
                Thread(target=client.socket.sendall, args=[data], daemon=True).start()
            else:
                client.socket.sendall(data)
            if answers.read(count * len(ACKNOWLEDGEMENT)) != count * ACKNOWLEDGEMENT:
                raise RunError("some events were not acknowledged")
