"""Decides who may read and who may change. Every request passes through `Guard` first."""

import hmac
import secrets
from dataclasses import dataclass, field
from enum import IntEnum
from ipaddress import ip_address
from typing import Any
from urllib.parse import parse_qs, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tocsin.common.errors import UsageError
from tocsin.server.web.backend import as_json
from tocsin.server.web.pages import POLICY, sign_in_page

_OPEN_PATHS = ("/healthz", "/readyz", "/metrics")
_SIGN_IN_PATHS = ("/", "/sign-in")
_POSTS_THAT_READ = ("/api/query", "/api/rules/check")
_SHORTEST_TOKEN = 16
_LARGEST_BODY = 256 * 1024
_HEADERS = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Right(IntEnum):
    """Says what a request may do. Each right includes those below it."""

    NONE = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Tokens:
    """Holds the server's read token and write token. Raises `UsageError` for one that is too weak."""

    read: str | None = field(default=None, repr=False)
    write: str | None = field(default=None, repr=False)
    made: bool = False
    """Whether the server made `write`, as no token was set. It then stays on loopback, where reading needs no token."""

    @classmethod
    def of(cls, read: Any, write: Any) -> "Tokens":
        """Returns the tokens of the settings `token` and `write_token`, and makes a write token if neither is set."""
        return cls(write=secrets.token_hex(24), made=True) if read is None and write is None else cls(read, write)

    def __post_init__(self) -> None:
        for name, token in (("token", self.read), ("write_token", self.write)):
            plain = isinstance(token, str) and all("!" <= character <= "~" for character in token)
            if token is not None and not (plain and len(token) >= _SHORTEST_TOKEN):
                raise UsageError(f"[server] {name} must be {_SHORTEST_TOKEN} or more ASCII characters, with no space")
        if self.read and self.read == self.write:
            raise UsageError("[server] token and write_token are the same: set write_token alone")

    def right_of(self, given: str, as_cookie: bool = False) -> Right:
        """Returns the right that a token grants, or that the cookie made from one does."""
        for token, right in ((self.write, Right.WRITE), (self.read, Right.READ)):
            if token and hmac.compare_digest(given.encode(), (_cookie_for(token) if as_cookie else token).encode()):
                return right
        return Right.NONE


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """This ASGI middleware refuses what a request may not do, signs browsers in, and adds security headers."""

    def __init__(self, app: ASGIApp, tokens: Tokens, name: str) -> None:
        # Cookies don't tell ports apart, so each app's cookie has the app's name in its own.
        self._app, self._tokens, self._cookie = app, tokens, f"tocsin-{name}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = await self._intercept(HTTPConnection(scope), receive)
        if refusal and scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await (refusal or self._app)(scope, receive, send_with_headers)

    async def _intercept(self, request: HTTPConnection, receive: Receive) -> Response | None:
        """Returns a refusal or a step of the sign-in, or None if the request may go on to its route."""
        path, headers, tokens = request.scope["path"], request.headers, self._tokens
        only_gets = request.scope.get("method", "GET") in ("GET", "HEAD")
        if path in _OPEN_PATHS and only_gets:
            return None
        if (path.startswith("/api/") or not only_gets) and _is_cross_site(request):
            return _refusal(403, "a page of another site can't use this server")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _LARGEST_BODY:
            return _refusal(413, f"a request's body needs a Content-Length of at most {_LARGEST_BODY:,}")
        # A name that some page has pointed at 127.0.0.1 would pass for the same site.
        if tokens.made and not is_loopback(_host_name(headers.get("host", ""))):
            return _refusal(403, "with no token set, this server answers only to localhost and loopback addresses")
        if path in _SIGN_IN_PATHS and not only_gets:
            form = parse_qs((await Request(request.scope, receive).body()).decode("latin-1"))
            return self._sign_in(request, form.get("token", [""])[0].strip())
        if path == "/sign-out" and not only_gets:
            return self._sign_out()
        # A token that was set lasts, and so must not get into a browser's history or a proxy's log.
        if path == "/" and tokens.made and "token" in request.query_params:
            return self._sign_in(request, request.query_params["token"])
        right = self._right_of(request)
        request.state.may_write, request.state.signed_in = right is Right.WRITE, bool(self._cookie_right(request))
        if path == "/sign-in" or (path == "/" and not right):
            return sign_in_page(made_token=tokens.made)
        if not right:
            return _refusal(401, "send a token, as Authorization: Bearer TOKEN")
        if not only_gets and path not in _POSTS_THAT_READ and right is not Right.WRITE:
            hint = ": the one in the link that tocsin serve showed, or set [server] write_token" if tokens.made else ""
            return _refusal(403, f"a change needs the write token{hint}")
        if not only_gets and headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            return _refusal(415, "send JSON, with Content-Type: application/json")
        return None

    def _right_of(self, request: HTTPConnection) -> Right:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        right = self._tokens.right_of(token.strip()) if scheme.lower() == "bearer" else self._cookie_right(request)
        return max(right, Right.READ) if self._tokens.made else right

    def _cookie_right(self, request: HTTPConnection) -> Right:
        return self._tokens.right_of(request.cookies.get(self._cookie, ""), as_cookie=True)

    def _sign_in(self, request: HTTPConnection, token: str) -> Response:
        if not self._tokens.right_of(token):
            return sign_in_page(wrong=True, made_token=self._tokens.made)
        response = RedirectResponse("./", 303)
        secure = request.headers.get("origin", "").startswith("https:")
        # With no path, the browser keeps the cookie to the folder that it sees, which under a proxy only it knows.
        response.set_cookie(self._cookie, _cookie_for(token), path=None, secure=secure, httponly=True, samesite="lax")
        return response

    def _sign_out(self) -> Response:
        response = Response(status_code=204)
        response.set_cookie(self._cookie, "", max_age=0, path=None, httponly=True)
        return response


def _cookie_for(token: str) -> str:
    return hmac.new(token.encode(), b"the console's cookie", "sha256").hexdigest()


def _is_cross_site(request: HTTPConnection) -> bool:
    """Returns whether a page of another site made the request.

    Programs send neither header. Browsers send Sec-Fetch-Site only to some addresses, and not for a WebSocket.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _refusal(status: int, message: str) -> Response:
    return as_json({"error": message}, status, {"www-authenticate": "Bearer"} if status == 401 else None)
