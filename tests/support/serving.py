"""`tocsin serve`, and its clients."""

import json
import re
import socket
import time
from pathlib import Path
from urllib.parse import urlencode

import httpx
from websockets.sync.client import connect

from tests.support.queried import Reader
from tests.support.waiting import PATIENCE, wait_for


class Server:
    def __init__(self, app, *options):
        self.process = app.spawn("serve", "--listen", "0", *options)
        self.process.await_log("the console is at")
        self.port = int(re.search(r"the console is at http://127.0.0.1:(\d+)", self.process.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)
        if found := re.search(r"open the link in (\S+)", self.process.log):  # No token is set, so it has made one.
            self.link_file = Path(found[1])
            self.link = self.link_file.read_text().strip()
            self.token = self.link.partition("?token=")[2]
            self.http.headers["authorization"] = f"Bearer {self.token}"

    def ready(self):
        wait_for(lambda: self.http.get("/readyz").is_success, "the server to load")
        return self

    def rows(self, text):
        answer = self.http.get("/api/query", params={"q": text})
        assert answer.is_success, answer.text
        return [tuple(row.values()) for row in answer.json()["rows"]]

    def metric(self, name):
        return float(re.search(rf"^tocsin_server_{name}{{.*}} (.*)", self.http.get("/metrics").text, re.MULTILINE)[1])

    def websocket(self, text, headers=None, **options):
        url = f"ws://127.0.0.1:{self.port}/api/watch?{urlencode({'q': text} | options)}"
        return connect(url, additional_headers=headers, proxy=None, open_timeout=PATIENCE, max_size=None)

    def events(self, text, **options):
        return Events(self.port, text, **options)


class Events(Reader):
    """Server-sent events, read from the socket only when asked for."""

    def __init__(self, port, text, buffer=None, **options):
        super().__init__()
        self._socket = socket.socket()
        if buffer:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
        self._socket.settimeout(PATIENCE)
        self._socket.connect(("127.0.0.1", port))
        target = f"/api/watch?{urlencode({'q': text} | options)}"
        self._socket.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
        self._lines = self._socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()

    def next(self):
        """Heartbeats apart. None at the end."""
        deadline = time.monotonic() + PATIENCE
        for line in self._lines:
            assert time.monotonic() < deadline, "only heartbeats come"
            if line.startswith(b"data: ") and (notice := json.loads(line[6:]))["type"] != "heartbeat":
                return self.take(notice)
        return None


def received(websocket):
    while (notice := json.loads(websocket.recv(PATIENCE)))["type"] == "heartbeat":
        pass
    return notice
