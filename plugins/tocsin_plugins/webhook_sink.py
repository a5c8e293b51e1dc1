"""The `webhook` sink: one JSON POST a notice."""

import contextlib
import time
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from tocsin.plugin import Notice, Reject, Retry, Sink, SinkType, hookimpl

# The notice itself is at fault. Anything else, a wrong token or path too, someone can mend.
HOPELESS_STATUSES = frozenset({400, 413, 415, 422})


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    headers: dict[str, str] = {}
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 10


class WebhookSink(Sink):
    """Its errors never quote the URL or a header, which often hold a token."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        import httpx

        self._settings = msgspec.convert(settings, _Settings, strict=False)
        try:
            url = httpx.URL(self._settings.url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("url must be an http:// or https:// address")
        for name, value in self._settings.headers.items():
            if not (f"{name}{value}".isascii() and f"{name}{value}".isprintable()):
                raise ValueError(f"header {name!r} must be one line of ASCII")
        self._client = httpx.Client(headers=self._settings.headers, timeout=self._settings.timeout)

    def send(self, notice: Notice) -> None:
        import httpx

        headers = {"Idempotency-Key": notice.firing.id}
        try:
            response = self._client.post(self._settings.url, json=notice.to_json(), headers=headers)
        except httpx.ConnectError as error:
            raise Retry(f"no connection to the webhook: {error}") from None
        except httpx.HTTPError as error:
            raise Retry(f"no answer from the webhook: {type(error).__name__}") from None
        answer = f"the webhook answered {response.status_code}"
        if response.status_code in HOPELESS_STATUSES:
            raise Reject(answer)
        if not response.is_success:
            raise Retry(answer, _seconds(response.headers.get("Retry-After", "")))


def _seconds(retry_after: str) -> float | None:
    from email.utils import parsedate_to_datetime

    if retry_after.isdecimal():
        return float(retry_after)
    with contextlib.suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("webhook", WebhookSink)]
