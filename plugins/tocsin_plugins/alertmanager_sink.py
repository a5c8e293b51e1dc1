"""The `alertmanager` sink: Prometheus Alertmanager's API v2."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec

from tocsin.plugin import SECOND, Endpoint, Notice, Sink, SinkType, format_time, hookimpl

_PATH = "/api/v2/alerts"
# Every end is sent, so a short life would gain nothing, and would resolve alerts whenever Tocsin is down.
_LIFE_IN_RESENDS = 60


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    headers: dict[str, str] = {}
    resend: Annotated[float, msgspec.Meta(ge=1, le=86_400)] = 60
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10


class AlertmanagerSink(Sink):
    def __init__(self, table: Mapping[str, Any]) -> None:
        settings = msgspec.convert(table, _Settings, strict=False)
        base, mark, query = settings.url.partition("?")
        url = base.rstrip("/").removesuffix(_PATH) + _PATH + mark + query
        self._endpoint = Endpoint("Alertmanager", url, settings.headers, settings.timeout)
        self._life = round(settings.resend * _LIFE_IN_RESENDS * SECOND)
        self.refresh_seconds = settings.resend

    def probe(self) -> str:
        return self._endpoint.probe()

    def send(self, notice: Notice) -> None:
        self.refresh([notice])

    def refresh(self, notices: Sequence[Notice]) -> None:
        now = time.time_ns() // 1000
        self._endpoint.post(msgspec.json.encode([self._alert(notice, now) for notice in notices]))

    def _alert(self, notice: Notice, now: int) -> dict[str, Any]:
        """Its end goes by the wall, since the event's time may be long past."""
        firing = notice.firing
        texts = {"summary": notice.message, "dump": notice.link or notice.dump, "reason": firing.reason}
        alert: dict[str, Any] = {
            "labels": _labels(notice),
            "annotations": {"episode": firing.episode} | {name: text for name, text in texts.items() if text},
            "startsAt": format_time(max(SECOND, min(firing.time, now))),
        }
        # A lone firing has no end, and lasts for Alertmanager's own resolve_timeout.
        if firing.status != "fired":
            alert["endsAt"] = format_time(now if firing.status == "resolved" else now + self._life)
        return alert | ({"generatorURL": notice.link} if notice.link else {})


def _labels(notice: Notice) -> dict[str, str]:
    """They are an alert's identity there, so two of ours must never get the same."""
    labels = {"alertname": notice.firing.rule, "stream": notice.firing.stream}
    for name, value in notice.labels.items():
        name = re.sub(r"[^A-Za-z0-9_]", "_", name)
        while name in labels or not re.match(r"(?!__)[A-Za-z_]", name):
            name = f"field_{name}"
        labels[name] = value
    return labels


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("alertmanager", AlertmanagerSink)]
