"""Who gets past the guard."""

import asyncio
import os
import pty

import httpx
import pytest
from starlette.responses import PlainTextResponse

from tests.support.command import tocsin
from tocsin.common.errors import UsageError
from tocsin.server.web.access import Guard, Tokens
from tocsin.server.web.token_link import showing_link

READ, WRITE = "r" * 16, "w" * 16
MADE, BOTH = Tokens(write="m" * 16, made=True), Tokens.of(READ, WRITE)


def ask(tokens, method, path, headers=(), **body):
    async def run():
        transport = httpx.ASGITransport(Guard(PlainTextResponse("inside"), tokens, "app"))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8460") as client:
            return await client.request(method, path, headers=headers, **body or {"json": {}})

    return asyncio.run(run())


def bearer(token):
    return {"authorization": f"Bearer {token}"}


WRITER = bearer(MADE.write)


@pytest.mark.parametrize(
    ("tokens", "line", "headers", "status"),
    [
        (MADE, "POST /api/silences/add", {}, 403),
        (MADE, "POST /api/alerts/ack", {}, 403),
        (MADE, "POST /api/alerts/resolve", {}, 403),
        (MADE, "POST /api/silences/add", bearer(WRITE), 403),
        (MADE, f"POST /api/silences/add?token={MADE.write}", {}, 403),
        (MADE, "POST /api/query", {}, 200),
        (MADE, "POST /api/rules", WRITER, 200),
        (MADE, "POST /api/rules", WRITER | {"origin": "http://127.0.0.1:8460", "sec-fetch-site": "same-origin"}, 200),
        (MADE, "GET /?token=of-an-earlier-start", {}, 401),
        (BOTH, f"GET /?token={WRITE}", {}, 401),
        (MADE, "GET /api/app", {"host": "[::1]:8460"}, 200),
        (MADE, "GET /", {"sec-fetch-site": "cross-site"}, 200),
        (MADE, "GET /api/app", {"sec-fetch-site": "cross-site"}, 403),
        (MADE, "POST /api/rules", WRITER | {"sec-fetch-site": "same-site"}, 403),
        (MADE, "POST /api/rules", WRITER | {"origin": "http://127.0.0.1:3000"}, 403),
        (MADE, "POST /api/rules", WRITER | {"origin": "null"}, 403),
        (MADE, "POST /api/rules", WRITER | {"content-type": "text/plain"}, 415),
        (MADE, "POST /api/rules", WRITER | {"host": "page.example:8460", "origin": "http://page.example:8460"}, 403),
        (MADE, "GET /api/app", {"host": "localhost.page.example"}, 403),
        (MADE, "POST /api/rules", WRITER | {"content-length": "9999999"}, 413),
        (BOTH, "POST /sign-out", {}, 204),
        (BOTH, "POST /sign-out", {"sec-fetch-site": "cross-site"}, 403),
        (BOTH, "GET /healthz", {}, 200),
        (BOTH, "GET /metrics", {}, 200),
        *[(BOTH, f"GET {path}", {}, 401) for path in ("/", "/console/main.js", "/openapi.json", "/api/query")],
        (BOTH, "GET /api/app", bearer("x" * 16), 401),
        (BOTH, "GET /api/app", {"cookie": "tocsin-app="}, 401),
        (BOTH, "POST /api/query", bearer(READ) | {"host": "tocsin.example"}, 200),
        (BOTH, "POST /api/rules", bearer(READ), 403),
        (BOTH, "DELETE /api/rules/x", bearer(READ), 403),
        (BOTH, "POST /api/rules", bearer(WRITE), 200),
        (Tokens(READ), "POST /api/rules", bearer(READ), 403),
        (Tokens(READ), "POST /api/rules", bearer(""), 401),
    ],
)
def test_the_guard(tokens, line, headers, status):
    response = ask(tokens, *line.split(), headers)
    assert (response.status_code, response.text == "inside") == (status, status == 200)
    assert "default-src 'none'" in response.headers["content-security-policy"]


def test_signing_in_gives_a_cookie_that_other_sites_cannot_use():
    assert ask(BOTH, "POST", "/sign-in", data={"token": "é"}).status_code == 401
    set_cookie = ask(BOTH, "POST", "/sign-in", data={"token": WRITE}).headers["set-cookie"]
    assert "HttpOnly" in set_cookie
    assert WRITE not in set_cookie
    cookie = {"cookie": set_cookie.partition(";")[0]}
    assert ask(BOTH, "POST", "/api/rules", cookie).status_code == 200
    assert ask(BOTH, "POST", "/api/rules", cookie | {"origin": "http://127.0.0.1:3000"}).status_code == 403


@pytest.mark.parametrize("pair", [("short", None), (None, ""), (READ, READ), (12345678901234567, None)])
def test_weak_tokens_are_refused(pair):
    with pytest.raises(UsageError):
        Tokens(*pair)


def test_it_does_not_leave_loopback_without_a_token(tmp_path):
    done = tocsin(tmp_path, "serve", "--app", "a", "--listen", "192.0.2.1:0", code=2)
    assert "TOCSIN_SERVER_TOKEN" in done.stderr


def test_a_made_token_is_new_each_time_and_a_read_token_alone_makes_none():
    assert Tokens.of(None, None).write != Tokens.of(None, None).write
    assert Tokens.of(READ, None).write is None


def test_the_link_is_shown_on_a_terminal_and_not_logged(monkeypatch, caplog):
    caplog.set_level("INFO")
    ours, theirs = pty.openpty()
    with os.fdopen(ours) as screen, os.fdopen(theirs, "w") as terminal:
        monkeypatch.setattr("sys.stdout", terminal)
        with showing_link("http://127.0.0.1:8460/?token=t"):
            assert screen.readline().endswith(" http://127.0.0.1:8460/?token=t\n")
    assert caplog.text == ""
