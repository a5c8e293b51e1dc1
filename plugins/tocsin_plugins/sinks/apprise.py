"""Implements the `apprise` sink, which reaches Slack, Teams, mail and the other services that Apprise knows."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from threading import Lock
from typing import Annotated, Any

import msgspec

from tocsin.plugin import Notice, Reject, Retry, Sink, SinkType, format_time, hookimpl, http_failure
from tocsin_plugins.sinks._apprise_service import TOO_MANY_REQUESTS, Answer, notify

_TYPES = {"info": "info", "warning": "warning", "error": "failure", "critical": "failure"}
_MESSAGE_LENGTH, _LABEL_LENGTH, _ID_LENGTH = 2000, 200, 12
_ROOM_FOR_MARKUP = 16
"""Apprise puts line breaks or tags between a title and a body that share one limit."""
# Chat services read @everyone, <!channel> and <at>name</at> as calls on people, even in plain text.
_MENTION = re.compile(r"(?<!\w)@(?=[\w&])|<(?=[!@#]|at>)", re.IGNORECASE)
_TRIES_AT_THE_REST = 5
_MOST_REMEMBERED = 10_000


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10


@dataclass
class _Progress:
    """This records how far one notice has come with a URL that has several targets, such as channels."""

    reached: set[Any] = field(default_factory=set)
    tries: int = 0


class AppriseSink(Sink):
    """This sink sends each notice as plain text to one service. A retry goes only to the targets that lack it."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        settings = msgspec.convert(table, _Settings, strict=False)
        try:
            import apprise
        except ImportError:
            raise ValueError("this sink needs Apprise: pip install '.[apprise]' in Tocsin's clone") from None
        for library in ("apprise", "urllib3"):  # Their messages quote URLs, which hold tokens.
            logging.getLogger(library).propagate = False
        # With a service_timeout, Apprise would leave a slow try running, and its retry would be a duplicate.
        asset = apprise.AppriseAsset(app_id="Tocsin", app_desc="Tocsin", async_mode=False, service_timeout=0)
        self._client = apprise.Apprise(asset=asset)
        if not self._client.add(settings.url):
            raise ValueError("url is not one that Apprise understands")
        if len(self._client) > 1:
            raise ValueError("url names several services: define a sink for each, so that each is retried alone")
        service: Any = self._client[0]
        service.socket_connect_timeout = service.socket_read_timeout = settings.timeout
        service.retry = 0
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
        self._service, self._truncates = service, service.overflow_mode == apprise.OverflowMode.TRUNCATE
        self._lock = Lock()  # A service keeps its own pace, and is not made for several threads.
        self._unfinished: dict[str, _Progress] = {}
        self._has_dead_target = False

    def send(self, notice: Notice) -> None:
        firing = notice.firing
        title = f"[{notice.heading}] {firing.rule} ({notice.app})"
        kind = "success" if firing.status == "resolved" else _TYPES[notice.severity]
        text = {"title": title, "body": _body(notice, self._room(title)), "body_format": "text"}
        with self._lock:
            progress = self._unfinished.pop(notice.id, None) or _Progress()
            outcome = notify(self._client, progress.reached, notify_type=kind, **text)
            if outcome.sent:
                self._has_dead_target = False
            elif progress.reached:
                raise self._partial_failure(notice.id, progress, outcome.failures)
            else:
                raise self._failure(outcome.failures)

    def _room(self, title: str) -> int | None:
        """Returns how many characters a body may have, or None if Apprise is to split or attach a long one."""
        service = self._service
        shares = service.overflow_amalgamate_title or service.title_maxlen <= 0
        taken = len(title) + _ROOM_FOR_MARKUP if shares else 0
        return service.body_maxlen - taken if self._truncates else None

    def _failure(self, answers: list[Answer]) -> Retry | Reject:
        """Returns the error for a failed try. Of several targets' answers, the one that asks for the longest wait
        counts.
        """
        name = self._service.service_name
        errors = [http_failure(f"{name} answered {answer.status}", *answer) for answer in answers]
        if not errors:
            return Retry(f"{name} did not take the notice")
        worst = max(errors, key=lambda error: (error.after or 0) if isinstance(error, Retry) else -1)
        # A target that gave no answer may have the notice.
        in_doubt = len(self._service) > 1
        return Retry(str(worst), worst.after, away=worst.away) if isinstance(worst, Retry) and in_doubt else worst

    def _partial_failure(self, id: str, progress: _Progress, answers: list[Answer]) -> Retry | Reject:
        """Returns the error for a try that reached only some targets.

        A dead target is soon given up, since the others get no end for the alert while its start is being tried.
        """
        error = self._failure(answers)
        reason = f"{error} for some of its targets, while the others have the notice"
        if not any(answer.status == TOO_MANY_REQUESTS for answer in answers):
            progress.tries += 1
            if self._has_dead_target or isinstance(error, Reject) or progress.tries == _TRIES_AT_THE_REST:
                self._has_dead_target = True
                return Reject(reason)
        if len(self._unfinished) == _MOST_REMEMBERED:  # A notice that is muted or moved never comes again.
            del self._unfinished[next(iter(self._unfinished))]
        self._unfinished[id] = progress
        return Retry(reason, error.after, away=error.away) if isinstance(error, Retry) else Retry(reason)


def _body(notice: Notice, room: int | None) -> str:
    """Returns a notice's text. Where room is short, the message and the labels are cut before the time and the link."""
    firing = notice.firing
    labels = (_plain(f"{name}: {value}", _LABEL_LENGTH) for name, value in notice.labels.items())
    head = "\n".join([_plain(notice.message, _MESSAGE_LENGTH), *labels])
    details = {"id": None if firing.status in ("fired", "resolved") else firing.episode[:_ID_LENGTH]}
    details |= {"time": format_time(firing.time), "reason": _plain(firing.reason or "", _MESSAGE_LENGTH)}
    details["dump"] = notice.dump and (notice.link or notice.dump)
    tail = [f"\n{name}: {text}" for name, text in details.items() if text]
    if room is not None:
        while tail and sum(map(len, tail)) > room - min(len(head), room // 2):
            tail.pop()
        head = _cut(head, room - sum(map(len, tail)))
    return head + "".join(tail)


def _plain(text: str, length: int) -> str:
    """Cuts a text to length, and breaks up whatever a chat service would read as a mention."""
    return _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", _cut(text, length))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: max(length - 3, 0)] + "..."


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("apprise", AppriseSink, concurrency=1)]
