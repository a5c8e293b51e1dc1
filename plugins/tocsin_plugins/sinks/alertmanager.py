"""Implements the `alertmanager` sink, which posts to Prometheus Alertmanager's API v2."""

import logging
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any

import msgspec

from tocsin.plugin import SECOND, Notice, Reject, Retry, Sink, SinkType, format_time, hookimpl
from tocsin_plugins.sinks._alertmanager_member import DEFAULT_WAITS, Member
from tocsin_plugins.sinks._open_label_sets import OpenLabelSets

log = logging.getLogger("tocsin.alerts")

# Every end is sent, so a short life would gain nothing, and would resolve alerts whenever Tocsin is down.
_LIFE_IN_RESENDS = 60
# Alertmanager merges an end that lies in its future into the open alert, and keeps the later of the two ends.
_BACKDATED_SECONDS = 5


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    url: str | Annotated[list[str], msgspec.Meta(min_length=1)]
    headers: dict[str, str] = {}
    resend: Annotated[float, msgspec.Meta(ge=1, le=86_400)] = 60
    hold: Annotated[float, msgspec.Meta(ge=0, le=86_400)] | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10


class AlertmanagerSink(Sink):
    """This sink posts to every member of a cluster, as they don't share alerts. One that takes an alert is enough."""

    resend_end_seconds = 300

    def __init__(self, table: Mapping[str, Any]) -> None:
        self._settings = settings = msgspec.convert(table, _Settings, strict=False)
        urls = [settings.url] if isinstance(settings.url, str) else settings.url
        titles = [f"Alertmanager {n + 1} of {len(urls)}" for n in range(len(urls))] if urls[1:] else ["Alertmanager"]
        self._members = [Member(*each, settings.headers, settings.timeout) for each in zip(titles, urls, strict=True)]
        self.refresh_seconds = settings.resend
        self._open = OpenLabelSets(life=3 * settings.resend)
        self._set_hold()

    def probe(self) -> str:
        answers = [member.alerts.probe() for member in self._members]
        return f"all {len(answers)} hosts answer" if answers[1:] else answers[0]

    def send(self, notice: Notice) -> None:
        self.refresh([notice])

    def refresh(self, notices: Sequence[Notice]) -> None:
        notices = [each for each in notices if self._open.admit(frozenset(_labels(each).items()), each.firing)]
        if not notices:
            return
        now = time.monotonic()
        working = [member for member in self._members if member.skipped_until <= now]
        errors: list[Retry | Reject] = []
        for members in (working, [member for member in self._members if member not in working]):
            outcomes = self._post_to_all(members, notices)
            errors += filter(None, outcomes)
            if None in outcomes:
                for error in errors:
                    log.warning("%s; another member took the alerts, and this one gets them at a resend", error)
                return
        raise _combined(errors)

    def _post_to_all(self, members: list[Member], notices: Sequence[Notice]) -> list[Retry | Reject | None]:
        if len(members) < 2:
            return [self._post(notices, member) for member in members]
        with ThreadPoolExecutor(len(members)) as threads:  # One that hangs must not keep the others waiting.
            return list(threads.map(partial(self._post, notices), members))

    def _post(self, notices: Sequence[Notice], member: Member) -> Retry | Reject | None:
        if member.skipped_until:  # One call at a time finds out whether it is back.
            member.skipped_until = time.monotonic() + self._settings.resend
        now = time.time_ns() // 1000 - round(member.behind * SECOND)
        try:
            member.alerts.post(msgspec.json.encode([self._alert(notice, now) for notice in notices]))
        except Reject as error:
            return error
        except Retry as error:
            member.skipped_until = time.monotonic() + self._settings.resend
            return error
        member.skipped_until = 0.0
        member.read_status()
        self._set_hold()
        return None

    def _set_hold(self) -> None:
        """Sets how long an end is held. That includes the time by which it is backdated, so it never precedes its
        start.
        """
        waits = [member.longest_wait for member in self._members if member.longest_wait is not None]
        needed = max(waits or DEFAULT_WAITS.values()) + _BACKDATED_SECONDS
        self.hold_end_seconds = needed if self._settings.hold is None else self._settings.hold

    def _alert(self, notice: Notice, now: int) -> dict[str, Any]:
        """Returns a notice in the API's form. Its end goes by the wall clock, as the event may be long past."""
        firing = notice.firing
        is_end, life = firing.status == "resolved", round(self._settings.resend * _LIFE_IN_RESENDS * SECOND)
        ends_at = now - _BACKDATED_SECONDS * SECOND if is_end else now + life
        texts = {"summary": notice.message, "dump": notice.link or notice.dump, "reason": firing.reason}
        alert: dict[str, Any] = {
            "labels": _labels(notice),
            "annotations": {"episode": firing.episode} | {name: text for name, text in texts.items() if text},
            "startsAt": format_time(max(SECOND, min(firing.time, now, ends_at))),
        }
        # A lone firing has no end, and lasts for Alertmanager's own resolve_timeout.
        if firing.status != "fired":
            alert["endsAt"] = format_time(ends_at)
        return alert | ({"generatorURL": notice.link} if notice.link else {})


def _combined(errors: list[Retry | Reject]) -> Retry | Reject:
    """Returns the error of a cluster none of whose members took the alerts."""
    reason, retries = "; ".join(map(str, errors)), [error for error in errors if isinstance(error, Retry)]
    if not retries:
        return Reject(reason)
    after = min(error.after or 0 for error in retries)
    return Retry(reason, after, all(error.refused for error in retries), all(error.away for error in retries))


def _labels(notice: Notice) -> dict[str, str]:
    """Returns a notice's labels under valid names. They are its identity there, so two names must never become one."""
    labels = {"alertname": notice.firing.rule, "stream": notice.firing.stream}
    for name, value in notice.labels.items():
        name = re.sub(r"[^A-Za-z0-9_]", "_", name)
        while name in labels or not re.match(r"(?!__)[A-Za-z_]", name):
            name = f"field_{name}"
        labels[name] = value
    return labels


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("alertmanager", AlertmanagerSink, concurrency=8)]
