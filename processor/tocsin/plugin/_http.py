"""Posting to a web service, for sinks."""

import contextlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from tocsin.plugin._delivery import Reject, Retry

# The notice itself is at fault. Anything else, a wrong token or path too, someone can mend.
_HOPELESS_STATUSES = frozenset({400, 413, 415, 422})
_UNAVAILABLE = 503


class Endpoint:
    """An address that takes JSON. Its errors never quote the URL or a header, which often hold a token."""

    def __init__(self, title: str, url: str, headers: Mapping[str, str] | None = None, timeout: float = 10) -> None:
        """`title` is what errors call it. Raises ValueError."""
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
        self._client = httpx.Client(headers={"Content-Type": "application/json"}, timeout=timeout)
        self._client.headers.update(headers or {})

    def post(self, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Raises Reject if the body is at fault, and Retry for any other failure."""
        response = self._ask("POST", self._url, content=body, headers=headers)
        answer = f"{self._title} answered {response.status_code}"
        if response.status_code in _HOPELESS_STATUSES:
            raise Reject(answer)
        if not response.is_success:
            refused = response.is_client_error or response.status_code == _UNAVAILABLE
            raise Retry(answer, _seconds(response.headers.get("Retry-After", "")), refused)

    def probe(self) -> str:
        """Asks for the host's root, since any request for the address itself might set something off."""
        self._ask("HEAD", self._url.copy_with(raw_path=b"/"))
        return "its host answers"

    def _ask(self, method: str, url: Any, **parts: Any) -> Any:
        import httpx

        try:
            return self._client.request(method, url, **parts)
        except httpx.ConnectError as error:
            raise Retry(f"no connection to {self._title}: {error}", refused=True) from None
        except httpx.HTTPError as error:
            raise Retry(f"no answer from {self._title}: {type(error).__name__}") from None


def _seconds(retry_after: str) -> float | None:
    from email.utils import parsedate_to_datetime

    if retry_after.isdecimal():
        return float(retry_after)
    with contextlib.suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - datetime.now().timestamp()
    return None
