"""An index of Riemann's events with no Kafka, and a client that can send ahead, or send what it shouldn't."""

import re
import socket

from tests.support.command import ROOT
from tests.support.messages import STAMP, messages
from tests.support.queried import Queried
from tests.support.waiting import PATIENCE
from tocsin.server.riemann.events import record_of
from tocsin.server.riemann.search import Search
from tocsin.server.riemann.wire import Msg

PLAN = (ROOT / "examples/riemann/plan.rql").read_text()
NOW = STAMP // 1000
"""When `Indexed` receives its events, in seconds."""


def records(*events):
    return [record_of(event, NOW * 10**6) for event in Msg(events=events).events]


class Indexed(Queried):
    def send(self, *events):
        self.driver.consume([messages([value], [key])[0] for key, value in records(*events)])  # All arrive at once.
        assert not self.driver.refused
        return self.commit()

    def events(self, query, index=None):
        return list(Msg.FromString(Search(self.hub, index).answer(query)[4:]).events)

    def hosts(self, query):
        return "".join(event.host for event in self.events(query))


def frame(*events, query=None):
    body = Msg(events=events, query=None if query is None else {"string": query}).SerializeToString()
    return len(body).to_bytes(4) + body


def attributes(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def port_in(log):
    return int(re.search(r"Riemann's protocol is at 127.0.0.1 port (\d+)", log)[1])


class Client:
    def __init__(self, port, tls=None, buffer=None):
        self.socket = socket.socket()
        if buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(("127.0.0.1", port))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._answers = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._answers.close()
        self.socket.close()

    def read(self):
        """The next answer, or None at the end."""
        header = self._answers.read(4)
        return Msg.FromString(self._answers.read(int.from_bytes(header))) if header else None

    def ask(self, data):
        self.socket.sendall(data)
        return self.read()

    def hosts(self, query):
        answer = self.ask(frame(query=query))
        assert answer.ok, answer.error
        return [event.host for event in answer.events]
