"""The `log` sink: one line a notice, on the worker's log."""

import logging
from collections.abc import Mapping
from typing import Any

from tocsin.plugin import Notice, Sink, SinkType, format_time, hookimpl

log = logging.getLogger("tocsin.alerts")


class LogSink(Sink):
    keeps_order = is_local = True

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if settings:
            raise ValueError(f"a log sink has no setting {next(iter(settings))!r}")

    def send(self, notice: Notice) -> None:
        firing = notice.firing
        key = "".join(f" {name}={value}" for name, value in firing.key.items())
        log.log(
            logging.INFO if firing.status == "resolved" else logging.WARNING,
            "%s %s [%s]%s at %s: %s%s%s",
            "STILL FIRING" if notice.reminder else firing.status.upper(),
            firing.rule,
            notice.severity,
            key,
            format_time(firing.time),
            notice.message,
            f" ({firing.reason})" if firing.reason else "",
            f" dump: {notice.dump}" if notice.dump else "",
        )


@hookimpl
def register_sinks() -> list[SinkType]:
    return [SinkType("log", LogSink, predefined=True, concurrency=1)]
