"""The `pagerduty` sink: Events API v2."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from tocsin.plugin import Endpoint, Notice, Sink, SinkType, format_time, hookimpl, show

# PagerDuty refuses a longer summary or source, and an event of over 512 KB.
_SUMMARY_BYTES, _SOURCE_BYTES, _DETAIL_BYTES, _DETAILS = 1024, 255, 1024, 60


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    key: Annotated[str, msgspec.Meta(min_length=1)]
    url: str = "https://events.pagerduty.com/v2/enqueue"
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10


class PagerDutySink(Sink):
    def __init__(self, table: Mapping[str, Any]) -> None:
        settings = msgspec.convert(table, _Settings, strict=False)
        self._endpoint = Endpoint("PagerDuty", settings.url, timeout=settings.timeout)
        self._key = settings.key

    def probe(self) -> str:
        return self._endpoint.probe()

    def send(self, notice: Notice) -> None:
        event = {"event_action": "resolve"} if notice.firing.status == "resolved" else _trigger(notice)
        identity = {"routing_key": self._key, "dedup_key": f"{notice.app}/{notice.firing.episode}"}
        self._endpoint.post(msgspec.json.encode(identity | event))


def _trigger(notice: Notice) -> dict[str, Any]:
    firing = notice.firing
    details = ({"dump": notice.dump} if notice.dump else {}) | dict(notice.labels)
    details |= {name: show(value) for name, value in firing.record.items() if name not in details}
    return {
        "event_action": "trigger",
        "client": "Tocsin",
        "links": [{"href": notice.link, "text": "Dump"}] if notice.link else [],
        "payload": {
            "summary": _cut(notice.message.strip() or firing.rule, _SUMMARY_BYTES),
            "source": _cut(" ".join(map(show, firing.key.values())).strip() or notice.app, _SOURCE_BYTES),
            "severity": notice.severity,
            "timestamp": format_time(firing.time),
            "group": notice.app,
            "class": _cut(firing.rule, _SOURCE_BYTES),
            "custom_details": {name: _cut(text, _DETAIL_BYTES) for name, text in list(details.items())[:_DETAILS]},
        },
    }


def _cut(text: str, size: int) -> str:
    return text if len(text.encode()) <= size else text.encode()[: size - 3].decode(errors="ignore") + "..."


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("pagerduty", PagerDutySink)]
