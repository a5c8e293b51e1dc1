"""Implements the `webhook` sink, which makes one JSON POST for each notice."""

import base64
import hmac
import time
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from tocsin.plugin import Endpoint, Notice, Sink, SinkType, hookimpl


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    headers: dict[str, str] = {}
    secret: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10


class WebhookSink(Sink):
    """This sink signs its requests as Standard Webhooks specifies, so that receivers can use its libraries."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        settings = msgspec.convert(table, _Settings, strict=False)
        self._endpoint = Endpoint("the webhook", settings.url, settings.headers, settings.timeout)
        self._key = _key(settings.secret) if settings.secret else None

    def probe(self) -> str:
        return self._endpoint.probe()

    def send(self, notice: Notice) -> None:
        body = msgspec.json.encode(notice.to_json())
        headers = {"Idempotency-Key": notice.id}
        if self._key is not None:
            now = str(int(time.time()))
            signature = base64.b64encode(hmac.digest(self._key, f"{notice.id}.{now}.".encode() + body, "sha256"))
            headers |= {"Webhook-Id": notice.id, "Webhook-Timestamp": now}
            headers["Webhook-Signature"] = f"v1,{signature.decode()}"
        self._endpoint.post(body, headers)


def _key(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        raise ValueError("a secret that starts with whsec_ must go on in base64") from None


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("webhook", WebhookSink, concurrency=32)]
