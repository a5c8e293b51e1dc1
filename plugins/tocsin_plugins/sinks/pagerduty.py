"""Implements the `pagerduty` sink, which posts to PagerDuty's Events API v2."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from tocsin.plugin import Endpoint, Notice, Reject, Retry, Sink, SinkType, format_time, hookimpl, http_failure, show

# PagerDuty refuses a longer summary or source, and an event of over 512 KB.
_SUMMARY_BYTES, _SOURCE_BYTES, _DETAIL_BYTES, _DETAILS = 1024, 255, 1024, 60
_KEY = re.compile(r"[A-Za-z0-9]{32}")
_ABOUT_THE_KEY = re.compile(r"(routing|service|integration)[ _]key", re.IGNORECASE)
_REASON_BYTES = 300


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    url: str = "https://events.pagerduty.com/v2/enqueue"
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10


class _Errors(msgspec.Struct):
    message: str = ""
    errors: list[str] = []


class _EventsApi(Endpoint):
    def __init__(self, settings: _Settings) -> None:
        super().__init__("PagerDuty", settings.url, timeout=settings.timeout)
        self._key = settings.key

    def failure(self, status: int, retry_after: str, text: str) -> Retry | Reject:
        """Returns the error for an answer, with the key removed from its text.

        PagerDuty answers 400 both to a wrong event and to a wrong key, and only the text tells them apart. A wrong key
        can be mended, so its notices are tried again.
        """
        try:
            answer = msgspec.json.decode(text, type=_Errors)
            text = "; ".join(answer.errors) or answer.message
        except msgspec.DecodeError:  # A key that it doesn't know gets plain text.
            pass
        said = _cut(" ".join(text.replace(self._key, "[key]").split()), _REASON_BYTES)
        reason = f"PagerDuty answered {status}" + (f": {said}" if said and said.isprintable() else "")
        return http_failure(reason, status, retry_after, mendable=bool(_ABOUT_THE_KEY.search(text)))


class PagerDutySink(Sink):
    """This sink triggers an incident for each episode, and resolves it when the episode ends."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        settings = msgspec.convert(table, _Settings, strict=False)
        if not _KEY.fullmatch(settings.key):
            found = "other characters too" if len(settings.key) == 32 else f"{len(settings.key)} characters"
            raise ValueError(
                f"key must be an integration key of the Events API v2, which has 32 letters and digits, "
                f"but this one has {found}. A key of the REST API doesn't work here"
            )
        self._endpoint = _EventsApi(settings)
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
    return [SinkType("pagerduty", PagerDutySink, concurrency=4)]
