"""The `apprise` sink: Slack, Teams, mail and the other services that Apprise knows."""

import logging
import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from tocsin.plugin import Notice, Reject, Retry, Sink, SinkType, format_time, hookimpl

_TYPES = {"info": "info", "warning": "warning", "error": "failure", "critical": "failure"}
_MESSAGE_LENGTH, _LABEL_LENGTH = 2000, 200
# Chat services read @everyone, <!channel> and <at>name</at> as calls on people, even in plain text.
_MENTION = re.compile(r"(?<!\w)@(?=[\w&])|<(?=[!@#]|at>)", re.IGNORECASE)
_HOPELESS = re.compile(r"error=(400|413|415|422)\b")


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10


class AppriseSink(Sink):
    def __init__(self, table: Mapping[str, Any]) -> None:
        settings = msgspec.convert(table, _Settings, strict=False)
        try:
            import apprise
        except ImportError:
            raise ValueError("this sink needs Apprise: pip install 'tocsin[apprise]'") from None
        for library in ("apprise", "urllib3"):  # Their messages quote URLs, which hold tokens.
            logging.getLogger(library).propagate = False
        self._apprise = apprise.Apprise(
            asset=apprise.AppriseAsset(app_id="Tocsin", app_desc="Tocsin", async_mode=False)
        )
        if not self._apprise.add(settings.url):
            raise ValueError("url is not one that Apprise understands")
        if len(self._apprise) > 1:
            raise ValueError("url names several services: define a sink for each, so that each is retried alone")
        service = self._apprise[0]
        service.socket_connect_timeout = service.socket_read_timeout = settings.timeout
        self._service = str(service.service_name)

    def send(self, notice: Notice) -> None:
        firing = notice.firing
        status = "STILL FIRING" if notice.reminder else firing.status.upper()
        lines = [
            _plain(notice.message, _MESSAGE_LENGTH),
            *(_plain(f"{name}: {value}", _LABEL_LENGTH) for name, value in notice.labels.items()),
            f"time: {format_time(firing.time)}",
            *([f"reason: {firing.reason}"] if firing.reason else []),
            *([f"dump: {notice.link or notice.dump}"] if notice.dump else []),
        ]
        with self._apprise.notify(
            title=f"[{status}] {firing.rule} ({notice.app})",
            body="\n".join(lines),
            notify_type="success" if firing.status == "resolved" else _TYPES[notice.severity],
            body_format="text",
        ) as result:
            if result:
                return
            said = " ".join(entry.message for entry in result.logs())
        if hopeless := _HOPELESS.search(said):
            raise Reject(f"{self._service} answered {hopeless[1]}")
        answer = re.search(r"error=(\d{3})\b", said)
        raise Retry(f"{self._service} answered {answer[1]}" if answer else f"{self._service} did not take the notice")


def _plain(text: str, length: int) -> str:
    return _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", text if len(text) <= length else text[:length] + "...")


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("apprise", AppriseSink)]
