"""These helpers let a sink post to a web service, and turn its failures into Retry or Reject."""

import contextlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from tocsin.plugin._delivery import Reject, Retry

# The notice itself is at fault. Anything else, a wrong token or path too, someone can mend.
_HOPELESS_STATUSES = frozenset({400, 413, 415, 422})
_UNAVAILABLE = 503
_AWAY_STATUSES = frozenset({408, 429, 502, _UNAVAILABLE, 504})


def http_failure(reason: str, status: int, retry_after: str = "", mendable: bool = False) -> Retry | Reject:
    """Returns the error for a failed HTTP request: Reject if the notice is at fault, and Retry otherwise.

    `retry_after` is the header of that name. `mendable` says that the notice is not at fault, whatever the status.
    """
    if status in _HOPELESS_STATUSES and not mendable:
        return Reject(reason)
    refused = 400 <= status < 500 or status == _UNAVAILABLE
    return Retry(reason, _seconds(retry_after), refused, away=mendable or status in _AWAY_STATUSES)


class Endpoint:
    """An endpoint is an HTTP address that takes JSON. Its requests block, and any number of threads may make them.

    Its errors never quote the URL or a header, which often hold a token.
    """

    def __init__(self, title: str, url: str, headers: Mapping[str, str] | None = None, timeout: float = 10) -> None:
        """Checks the URL and the headers, without connecting, or raises ValueError. `title` is what errors call it."""
        import httpx

        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ValueError("url must be an http:// or https:// address")
        for name, value in (headers or {}).items():
            if not (f"{name}{value}".isascii() and f"{name}{value}".isprintable()):
                raise ValueError(f"header {name!r} must be one line of ASCII")
        self._title = title
        # The sink's concurrency bounds the connections.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        self._client = httpx.Client(headers={"Content-Type": "application/json"}, timeout=timeout, limits=limits)
        self._client.headers.update(headers or {})

    def post(self, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Posts a JSON body. Raises Reject if the body is at fault, and Retry for any other failure."""
        self._require_success(self._ask("POST", self._url, content=body, headers=headers))

    def get(self) -> tuple[Any, Mapping[str, str]]:
        """Returns the answer's JSON and its headers. Raises as `post` does, and ValueError if the answer is no JSON."""
        response = self._require_success(self._ask("GET", self._url))
        return response.json(), response.headers

    def ping(self) -> None:
        """Requests the address, and ignores the answer's text. Raises as `post` does."""
        self._require_success(self._ask("GET", self._url))

    def failure(self, status: int, retry_after: str, text: str) -> Retry | Reject:
        """Returns the error for an answer. A subclass that knows its service can read more from the answer's text."""
        return http_failure(f"{self._title} answered {status}", status, retry_after)

    def probe(self) -> str:
        """Checks that the host answers, or raises Retry.

        It asks for the root, since the address may set something off.
        """
        self._ask("HEAD", self._url.copy_with(raw_path=b"/"))
        return "its host answers"

    def _require_success(self, response: Any) -> Any:
        if not response.is_success:
            raise self.failure(response.status_code, response.headers.get("Retry-After", ""), response.text)
        return response

    def _ask(self, method: str, url: Any, **parts: Any) -> Any:
        import httpx

        try:
            return self._client.request(method, url, **parts)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Retry(f"no connection to {self._title}: {error}", refused=True, away=True) from None
        except httpx.HTTPError as error:
            raise Retry(f"no answer from {self._title}: {type(error).__name__}") from None


def _seconds(retry_after: str) -> float | None:
    from email.utils import parsedate_to_datetime

    if retry_after.replace(".", "", 1).isdecimal():  # Some services send a fraction.
        return float(retry_after)
    with contextlib.suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - datetime.now().timestamp()
    return None
